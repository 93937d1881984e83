//! Each way in which a turn can end gets the right outcome, and the user's files and input work.

use std::process::Stdio;

use collab_testkit::{McpServer, eventually};
use harness_collab::{
    Codex,
    codex::app_server::{Client, Options},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::collab::{Collab, Running, on_both_hosts, signal, text, unconfined};

on_both_hosts!(
    a_turn_that_a_hook_stops_has_failed,
    a_schema_of_any_draft_reaches_the_model_and_is_enforced,
    an_mcp_file_works_as_in_claude_code,
    a_spent_quota_is_no_rate_limit,
);

/// Gives the user one hook, which prints `output`.
async fn install_hook(collab: &Collab, host: &str, event: &str, output: Value) {
    let command = format!("echo '{output}'");
    let hooks = json!({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}});
    let home = collab.sealed.home();
    if host == "claude" {
        return collab.write(home.join(".claude/settings.json"), hooks);
    }
    collab.write(home.join(".codex/hooks.json"), hooks);
    let codex = Codex::new().env_clear().envs(collab.sealed.env());
    let (client, _) = Client::connect(&codex, Options::new().cwd(home)).await.unwrap();
    let listed = client.request_raw("hooks/list", json!({})).await.unwrap();
    let hook = &listed["data"][0]["hooks"][0];
    let trust =
        format!("\n[hooks.state.{}]\ntrusted_hash = {}\n", hook["key"], hook["currentHash"]);
    collab.configure_codex(|config| config + &trust);
}

async fn a_turn_that_a_hook_stops_has_failed(host: &str) {
    let stop = json!({"continue": false, "stopReason": "not today"});
    let block = json!({"decision": "block", "reason": "not today"});
    let before_tool = if host == "claude" { "PreToolUse" } else { "SessionStart" };
    let cases = [
        ("UserPromptSubmit", &block),
        ("UserPromptSubmit", &stop),
        (before_tool, &stop),
        ("Stop", &stop),
    ];
    for (event, output) in cases {
        let collab = Collab::new();
        install_hook(&collab, host, event, output.clone()).await;
        let ended = collab.run(host, &[unconfined(host), &["@@run true"]].concat()).await;
        let message = text(&ended.exits(1)["error"]["message"]);
        assert!(message.contains(event) && message.contains("not today"), "{event}: {message}");
    }
}

#[tokio::test]
async fn a_deferred_tool_fails_its_turn_and_no_resume_runs_it_unasked() {
    let collab = Collab::new();
    let defer = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "defer"}});
    install_hook(&collab, "claude", "PreToolUse", defer).await;
    let ended = collab.run("claude", &["--approve", "all", "@@run touch ran"]).await;
    let session = text(&ended.exits(1)["session"]);

    let allow = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}});
    install_hook(&collab, "claude", "PreToolUse", allow).await;
    let refused = collab.json(&["send", &session, "@@say next"]).await;
    assert!(refused.refused(2, "conversation_in_use").contains("deferred"));
    assert!(!collab.file("ran").exists());
}

#[tokio::test]
async fn an_answer_that_was_cut_is_whole_if_the_host_goes_on_and_has_failed_if_not() {
    let collab = Collab::new();
    assert_eq!(collab.run("claude", &["@@cut straw berry"]).await.exits(0)["text"], "strawberry");
    assert_eq!(collab.run("codex", &["@@cut straw berry"]).await.exits(1)["text"], "straw");
}

/// The host finishes the turn while its worker stands still, and the worker is then killed.
async fn recovered(collab: &Collab, host: &str, prompt: &str) -> Value {
    let gate = "touch asked; while [ ! -e go ]; do sleep 0.05; done";
    let copy = collab.sealed.wrapper(&format!(r#"{host} "$@" | tee output"#));
    let first = format!("@@run {gate}\n@@then {prompt}");
    let session = collab
        .detach(host, &[unconfined(host), &["--host-bin", copy.to_str().unwrap(), &first]].concat())
        .await;
    eventually("the tool runs", || collab.file("asked").exists()).await;
    let worker = collab.ok(&["status", &session]).await["worker_pid"].as_i64().unwrap() as i32;
    signal(worker, Signal::SIGSTOP);
    collab.write("go", "");
    let has_ended = || {
        [r#""type":"result""#, "turn/completed"]
            .iter()
            .any(|end| collab.read("output").contains(end))
    };
    eventually("the turn ends", has_ended).await;
    collab.kill_worker(&session).await;
    let ended = collab.json(&["wait", &session]).await.lines.pop().unwrap();
    assert_eq!(ended["recovered"], true, "{ended}");
    ended
}

#[tokio::test]
async fn recovery_finds_the_whole_of_an_answer_that_was_cut() {
    assert_eq!(
        recovered(&Collab::new(), "claude", "@@cut straw berry").await["text"],
        "strawberry"
    );
}

#[tokio::test]
async fn recovery_takes_no_turn_that_a_hook_stopped_for_completed() {
    let stop = json!({"continue": false, "stopReason": "not today"});
    for event in ["PostToolUse", "Stop"] {
        let collab = Collab::new();
        install_hook(&collab, "claude", event, stop.clone()).await;
        let ended = recovered(&collab, "claude", "@@say done").await;
        assert!(text(&ended["error"]["message"]).contains("not today"), "{ended}");
    }
}

#[tokio::test]
async fn what_a_mode_denies_is_listed_and_shown() {
    let collab = Collab::new();
    let args = ["--permission-mode", "dontAsk", "@@run touch denied"];
    let ended = collab.run("claude", &args).await;
    assert_eq!(ended.exits(0)["denied"][0]["summary"], "touch denied");
    let shown =
        collab.command(&["wait", &text(&ended.exits(0)["session"])]).output().await.unwrap();
    assert!(String::from_utf8(shown.stderr).unwrap().contains("denied: touch denied"));
}

#[tokio::test]
async fn an_agent_cannot_move_its_session() {
    let collab = Collab::new();
    let ended = collab
        .run("claude", &["--approve", "all", r#"@@tool EnterWorktree {"name":"away"}"#])
        .await;
    assert_eq!(ended.of_type("tool_ended")[0]["ok"], false);
    assert!(!collab.file(".claude/worktrees").exists());
}

async fn a_schema_of_any_draft_reaches_the_model_and_is_enforced(host: &str) {
    let collab = Collab::new();
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "x-generator": "by hand",
        "properties": {
            "coordinates": {"type": "array", "prefixItems": [{"type": "integer", "format": "uint32"}], "items": false},
            "name": {"$ref": "#/$defs/Name", "description": "optional"},
        },
        "$defs": {"Name": {"oneOf": [{"type": "string", "pattern": r"^[\w\-]+$"}, {"type": "null"}]}},
        "unevaluatedProperties": false,
    });
    collab.write("schema.json", schema);
    let right = collab
        .run(host, &["--schema", "schema.json", r#"@@json {"coordinates":[1],"name":"a-b"}"#])
        .await;
    assert_eq!(right.exits(0)["output"]["coordinates"], json!([1]));
    let request = collab.sealed.model().requests().remove(0);
    assert!(request.body().unwrap().contains("prefixItems"));
    assert_ne!(
        request.json().unwrap()["text"]["format"]["strict"],
        true,
        "the service would refuse it"
    );

    let wrong =
        collab.run(host, &["--schema", "schema.json", r#"@@json {"coordinates":["one"]}"#]).await;
    assert_eq!(wrong.exits(1)["error"]["code"], "schema");
}

async fn an_mcp_file_works_as_in_claude_code(host: &str) {
    let (server, collab) = (McpServer::start(), Collab::new().with("SHELL_NAME", "bash"));
    collab.configure_codex(|config| {
        config + "\n[mcp_servers.kit]\ncommand = 'false'\nenabled = false\n"
    });
    let mut args = server.args();
    args[0] = "${NO_SUCH_VARIABLE:---norc}".to_owned();
    let kit = json!({"type": "stdio", "command": "${SHELL_NAME}", "args": args, "timeout": 30_000, "description": "x"});
    let off = json!({"command": "touch", "args": ["started"], "disabled": true});
    collab.write("mcp.json", json!({"mcpServers": {"kit": kit, "off": off}}));
    let call = r#"@@tool mcp__kit__echo {"text":"hi"}"#;
    let ended = collab.run(host, &["--approve", "all", "--mcp-config", "mcp.json", call]).await;
    assert!(
        text(&ended.exits(0)["text"]).contains("echo: hi") && !collab.file("started").exists(),
        "{ended:?}"
    );

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let remote = json!({"type": "streamable-http", "url": format!("http://{}/", listener.local_addr().unwrap())});
    collab.write("mcp.json", json!({"mcpServers": {"kit": remote}}));
    tokio::select! {
        biased;
        called = listener.accept() => drop(called.unwrap()),
        ended = collab.run(host, &["--mcp-config", "mcp.json", "hi"]) => panic!("it was never called: {ended:?}"),
    }
    drop(listener);

    collab.write("unset.json", json!({"mcpServers": {"kit": {"command": "${NO_SUCH_VARIABLE}"}}}));
    let refused = collab.run(host, &["--mcp-config", "unset.json", "@@say unset"]).await;
    assert!(refused.refused(2, "invalid_argument").contains("NO_SUCH_VARIABLE"));
}

#[tokio::test]
async fn a_question_that_codex_asks_in_passing_is_a_review() {
    let collab = Collab::new();
    let (client, _) =
        Client::connect(&Codex::new().env_clear().envs(collab.sealed.env()), Options::new())
            .await
            .unwrap();
    let model =
        client.models().await.unwrap().into_iter().find(|model| model.is_default).unwrap().model;
    let asked = json!({"questions": [{"title": "Which colour?", "options": ["red", "blue"]}]});
    // The model asks, and then works on until it is answered.
    let prompt = format!("@@tool request_user_input_async {asked}\n@@then @@hold never");
    let mut running = collab.spawn(&["run", "--host", "codex", "--model", &model, &prompt]);
    let review = running.until("review_requested").await;
    assert_eq!(
        [&review["kind"], &review["questions"][0]["options"][1]["label"]],
        ["question", "blue"]
    );
    let (session, review) = (text(&review["session"]), text(&review["review"]));
    assert_eq!(collab.ok(&["status", &session]).await["phase"], "waiting");
    collab.ok(&["answer", &session, &review, "accept", "--text", "teal"]).await;
    collab
        .sealed
        .model()
        .wait_for(|request| request.body().is_some_and(|body| body.contains("teal")))
        .await;
}

async fn a_spent_quota_is_no_rate_limit(host: &str) {
    assert_eq!(Collab::new().run(host, &["@@quota"]).await.exits(1)["error"]["code"], "quota");
}

#[tokio::test]
async fn text_on_stdin_is_appended_refused_or_reported_and_never_dropped() {
    let collab = Collab::new();
    let piped = |args: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = collab.command(&[&["run", "--host", "codex"], args].concat());
        let running = Running::start(command.stdin(Stdio::from(reader)));
        (running, tokio::net::unix::pipe::Sender::from_owned_fd(writer.into()).unwrap())
    };

    let (running, mut pipe) = piped(&["--stdin", "Review this"]);
    pipe.write_all(b"@@say the diff").await.unwrap();
    drop(pipe);
    assert_eq!(running.finish().await.exits(0)["text"], "the diff");

    // The data comes only once the host is starting.
    let slow = collab.sealed.wrapper("touch starting; exec sleep 600");
    let (running, mut pipe) = piped(&["--host-bin", slow.to_str().unwrap(), "@@say dropped"]);
    eventually("the host starts", || collab.file("starting").exists()).await;
    pipe.write_all(b"the diff").await.unwrap();
    let message = running.finish().await.refused(2, "invalid_argument");
    assert!(message.contains("--stdin") && message.contains("</dev/null"), "{message}");

    let (mut running, mut pipe) = piped(&["@@hold late"]);
    running.until("text_delta").await;
    pipe.write_all(b"the diff").await.unwrap();
    collab.sealed.model().release("late");
    let ended = running.finish().await;
    assert!(
        ended.code == Some(0) && text(&ended.of_type("warning")[0]["message"]).contains("stdin")
    );
}

#[tokio::test]
async fn a_store_that_is_misnamed_is_refused() {
    let collab = Collab::new();
    let keywords = collab.run("codex", &["--store", "host=db dbname=c", "hi"]).await;
    assert!(keywords.refused(2, "invalid_argument").contains("postgres://"));
    assert!(
        collab
            .json(&["ls", "--store", "typo.db"])
            .await
            .refused(3, "store_unavailable")
            .contains("typo.db")
    );
    assert!(!collab.file("host=db dbname=c").exists() && !collab.file("typo.db").exists());
}
