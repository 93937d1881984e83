//! Each directive, on both real hosts.

use std::fs;

use collab_testkit::{ScriptedModel, Sealed};
use serde_json::{Value, json};

use crate::headless::{Host, Run, on_both_hosts};

on_both_hosts!(
    say_then_resume,
    run,
    patch,
    tool,
    json,
    think,
    stream,
    big,
    hold,
    fail,
    limit,
    flaky
);

async fn say_then_resume(host: Host) {
    let sealed = Sealed::new();
    let directive = r#"@@say héllo "you" \ @@run nothing"#;
    let first = host.run(&sealed, &[], &format!("Please\r\n{directive}\r\nthanks")).await;
    assert_eq!(first.answer(), r#"héllo "you" \ @@run nothing"#);

    let resume: &[&str] =
        if host == Host::Claude { &["--continue"] } else { &["resume", "--last"] };
    assert_eq!(host.run(&sealed, resume, "no directive").await.answer(), "ok");

    let [first, second] = &sealed.model().requests()[..] else {
        panic!("{:?}", sealed.model().requests())
    };
    assert_eq!((first.api(), first.directive()), (host.api(), Some(directive)));
    assert_eq!(first.json().unwrap()["model"], first.model());
    assert_eq!((second.prompt(), second.directive()), ("no directive", None));
    assert_eq!(second.directives(), [directive]);
    assert_eq!(sealed.model().times_prompted(directive), 1);
    assert_eq!(sealed.model().times_prompted("no directive"), 1);
}

async fn run(host: Host) {
    let sealed = Sealed::new();
    fs::write(sealed.project().join("note"), "from the file").unwrap();
    let run = host.run(&sealed, &[], "@@run cat note").await;
    assert!(run.answer().starts_with("ran: ") && run.answer().contains("from the file"), "{run:?}");
    let after_tool: Vec<_> =
        sealed.model().requests().iter().map(|request| request.after_tool()).collect();
    assert_eq!(after_tool, [false, true]);
    assert_eq!(sealed.model().times_prompted("@@run cat note"), 1);
}

async fn patch(host: Host) {
    let sealed = Sealed::new();
    let run = host.run(&sealed, &[], "@@patch new.txt it's $HOME").await;
    assert_eq!(fs::read_to_string(sealed.project().join("new.txt")).unwrap(), "it's $HOME\n");
    match host {
        Host::Claude => run.event("/message/content/0/name", "Write"),
        Host::Codex => run.event("/item/type", "file_change"),
    };
}

/// Codex offers other tools to the models that it knows: `apply_patch` to some, only JavaScript to others.
#[tokio::test]
async fn patch_on_the_models_of_codexs_catalogue() {
    let sealed = Sealed::new();
    for model in ["gpt-5.5", "gpt-5.6-sol"] {
        let run =
            Host::Codex.run(&sealed, &["--model", model], &format!("@@patch {model} text")).await;
        run.event("/item/type", "file_change");
        assert_eq!(fs::read_to_string(sealed.project().join(model)).unwrap(), "text\n");
    }
}

async fn tool(host: Host) {
    let sealed = Sealed::new();
    fs::write(sealed.project().join("note"), "from the file").unwrap();
    let (name, input) = match host {
        Host::Claude => ("Read", json!({"file_path": sealed.project().join("note")})),
        Host::Codex => ("exec_command", json!({"cmd": "cat note"})),
    };
    let run = host.run(&sealed, &[], &format!("@@tool {name} {input}")).await;
    assert!(run.answer().contains("from the file"), "{run:?}");
    assert!(sealed.model().requests()[0].tools().iter().any(|tool| tool == name));
}

async fn json(host: Host) {
    let sealed = Sealed::new();
    let schema = r#"{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}"#;
    fs::write(sealed.project().join("schema.json"), schema).unwrap();
    let options = if host == Host::Claude {
        ["--json-schema", schema]
    } else {
        ["--output-schema", "schema.json"]
    };
    let run = host.run(&sealed, &options, r#"@@json {"n": 7}"#).await;
    let output: Value = match host {
        Host::Claude => run.event("/type", "result")["structured_output"].clone(),
        Host::Codex => serde_json::from_str(run.answer()).unwrap(),
    };
    assert_eq!(output, json!({"n": 7}));
}

async fn think(host: Host) {
    let run = host.run(&Sealed::new(), &[], "@@think let me see").await;
    assert_eq!(run.answer(), "done thinking");
    match host {
        Host::Claude => {
            assert_eq!(run.event("/message/content/0/thinking", "let me see")["type"], "assistant")
        }
        Host::Codex => {
            assert_eq!(run.event("/item/type", "reasoning")["item"]["text"], "let me see")
        }
    }
}

async fn stream(host: Host) {
    assert_eq!(host.run(&Sealed::new(), &[], "@@stream 3 1").await.answer().trim_end(), "w0 w1 w2");
}

async fn big(host: Host) {
    assert!(host.run(&Sealed::new(), &[], "@@big 300000").await.answer() == "x".repeat(300_000));
}

async fn hold(host: Host) {
    let sealed = Sealed::new();
    let child = host.spawn(&sealed, &[], "@@hold gate");
    sealed.model().wait_for_prompt("@@hold gate").await;
    sealed.model().release("gate");
    assert_eq!(Run::finish(child).await.answer(), "holding released");
}

async fn fail(host: Host) {
    let sealed = Sealed::new();
    for status in ["401", "429"] {
        let run = host.run(&sealed, &[], &format!("@@fail {status}")).await;
        match host {
            Host::Claude => {
                assert_eq!(run.event("/type", "result")["api_error_status"].to_string(), status)
            }
            Host::Codex => assert!(run.failure(host).contains(status), "{run:?}"),
        }
    }
    assert_eq!(sealed.model().requests().len(), 2, "a sealed host retries nothing");
}

async fn limit(host: Host) {
    let run = host.run(&Sealed::new().with_claude_subscription(), &[], "@@limit").await;
    match host {
        Host::Claude => assert_eq!(
            run.event("/type", "rate_limit_event")["rate_limit_info"]["resetsAt"],
            ScriptedModel::RATE_LIMIT_RESET
        ),
        // The date is in local time.
        Host::Codex => {
            assert!(["2099", "2100"].iter().any(|year| run.failure(host).contains(year)), "{run:?}")
        }
    }
}

async fn flaky(host: Host) {
    let sealed = Sealed::new().with_retries(2);
    assert_eq!(host.run(&sealed, &[], "@@flaky 2 500").await.answer(), "recovered");
    assert_eq!(sealed.model().times_prompted("@@flaky 2 500"), 3);
}
