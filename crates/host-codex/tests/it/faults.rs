//! What the real Codex cannot be made to do to a session's connection.

use collab_core::{Code, TurnId};
use harness_session::{
    Decision, Ending, Settings,
    host::{Activity, HostEvent, Recorded},
};
use proc_group::{Grace, Signal};
use serde_json::{Value, json};

use crate::stage::{
    Stage, THREAD, accepted, approval, delta, ended, item, notice, opened, started,
};

fn diagnostics(seen: &[HostEvent]) -> String {
    let texts = seen.iter().filter_map(|event| match event {
        HostEvent::Diagnostic(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn an_exit_before_the_handshake_gives_its_status_and_stderr() {
    let (stage, mut link) = Stage::start(Settings::new()).await;
    stage.run.write_stderr("bad config\n").await;
    stage.run.exit(3).await;
    let error = link.connection.open().await.unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::HostExited, "codex ended with exit code 3: bad config")
    );
    assert_eq!(link.exit().await, error.message());
}

#[tokio::test]
async fn a_host_that_is_too_old_or_drops_the_prompts_id_is_refused() {
    let (stage, link) = Stage::start(Settings::new()).await;
    let (refusal, ()) = tokio::join!(link.connection.open(), stage.greet("0.99.0"));
    assert_eq!(refusal.unwrap_err().code(), Code::HostTooOld);

    let (stage, mut link) = Stage::open().await;
    stage.begin(&link).await;
    stage
        .say([item("t", json!({"type": "userMessage", "id": "u"})), ended("t", "completed", "")])
        .await;
    assert!(link.exit().await.contains("does not keep the ids of prompts"));
}

#[tokio::test]
async fn any_other_setting_than_the_one_asked_for_is_refused() {
    for (field, value, code) in [
        ("/sandbox", json!({"type": "dangerFullAccess"}), Code::PermissionMismatch),
        ("/sandbox/type", json!("fromALaterVersion"), Code::PermissionMismatch),
        ("/sandbox/networkAccess", json!(true), Code::PermissionMismatch),
        ("/sandbox/writableRoots", json!(["/etc"]), Code::PermissionMismatch),
        ("/approvalPolicy", json!("never"), Code::PermissionMismatch),
        ("/approvalsReviewer", json!("auto_review"), Code::PermissionMismatch),
        ("/cwd", json!("/usr"), Code::BindingMismatch),
        ("/model", json!("other"), Code::HostRefused),
        ("/thread/status/type", json!("active"), Code::ConversationInUse),
    ] {
        let (stage, link) = Stage::start(Settings::new().model("m")).await;
        let mut report = opened();
        *report.pointer_mut(field).unwrap() = value;
        assert_eq!(stage.report(&link, report).await.unwrap_err().code(), code, "{field}");
    }
    let read_only = host_codex::CodexPermissions::new().sandbox(host_codex::Sandbox::ReadOnly);
    let (stage, link) = Stage::start(Settings::new().permissions(read_only)).await;
    assert_eq!(stage.report(&link, opened()).await.unwrap_err().code(), Code::PermissionMismatch);
}

#[tokio::test]
async fn noise_and_unknown_messages_are_diagnostics_and_the_turn_completes() {
    let (stage, mut link) = Stage::start(Settings::new()).await;
    stage.run.write("Welcome!\n\r\n\n").await;
    stage.report(&link, opened()).await.unwrap();
    let turn = stage.begin(&link).await;
    let command = json!({"type": "commandExecution", "id": "c", "command": "ls", "cwd": "/", "status": "paused"});
    stage
        .say([
            notice("later/method", json!({"a": 1})),
            item("t", json!({"type": "laterItem"})),
            item("t", command),
        ])
        .await;
    stage.say([json!({"id": "x", "method": "later/request"})]).await;
    let reply = stage.run.read_json().await;
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!("x"), &json!(-32601)));

    let deep = format!(r#"{{"type":"laterItem","deep":{}{}}}"#, "[".repeat(9999), "]".repeat(9999));
    let end = ended("t", "completed", "done")
        .to_string()
        .replace(r#""items":["#, &format!(r#""items":[{deep},"#));
    stage.run.write(end + "\r\n").await;
    assert_eq!(link.outcome(turn).await.text, "done");
    let told = diagnostics(&link.seen);
    assert_eq!(
        told,
        "Welcome!\nlater/method {\"a\":1}\n{\"type\":\"laterItem\"}\nlater/request null"
    );
    assert!(link.activities().any(|it| matches!(it, Activity::ToolEnded(it) if !it.ok)));
}

#[tokio::test]
async fn an_unpaired_surrogate_or_a_bad_byte_loses_no_message() {
    let (stage, mut link) = Stage::open().await;
    let turn = stage.begin(&link).await;
    for message in
        [delta("t", "a% b&"), approval(0, "t", "a% b&"), ended("t", "completed", "a% b&")]
    {
        let line = message.to_string().replace('%', r"\ud83d") + "\n";
        let bytes = line.bytes().map(|byte| if byte == b'&' { 0xff } else { byte });
        stage.run.write(bytes.collect::<Vec<_>>()).await;
    }
    let texts = [link.text().await, link.review().await.1.summary, link.outcome(turn).await.text];
    assert_eq!(texts, ["a\u{fffd} b\u{fffd}"; 3]);
}

#[tokio::test]
async fn a_flood_of_lines_is_read_whole_by_a_slow_reader() {
    let (stage, mut link) = Stage::open().await;
    let turn = stage.begin(&link).await;
    let flood = format!("{}\n", delta("t", &"x".repeat(1024))).repeat(20_000);
    let flood = format!("{flood}{}\n", ended("t", "interrupted", ""));
    let ((), outcome) = tokio::join!(stage.run.write(flood), link.outcome(turn));
    assert_eq!(outcome.text.len(), 20_000 * 1024);
}

#[tokio::test]
async fn a_turn_that_ends_before_the_reply_to_its_start_ends_once() {
    let (stage, mut link) = Stage::open().await;
    for (native, echoed) in [("echoed", true), ("silent", false)] {
        let script = |request: &Value| {
            let id = &request["params"]["clientUserMessageId"];
            let echo = echoed.then(|| item(native, json!({"type": "userMessage", "clientId": id})));
            let end = ended(native, "completed", native);
            let rest = [
                end.clone(),
                accepted(request, native),
                end,
                started(native),
                notice("last", json!({})),
            ];
            [started(native)].into_iter().chain(echo).chain(rest).collect()
        };
        let turn = stage.send(&link, script).await;
        assert_eq!(link.outcome(turn).await.text, native);
    }
    stage.run.exit(0).await;
    link.exit().await;
    let count = |is: fn(&HostEvent) -> bool| link.seen.iter().filter(|event| is(event)).count();
    assert_eq!(count(|event| matches!(event, HostEvent::TurnEnded(..))), 2);
    assert_eq!(count(|event| matches!(event, HostEvent::HostTurnBegan(_))), 0);
}

#[tokio::test]
async fn no_other_turn_or_thread_answers_for_ours() {
    let (stage, mut link) = Stage::open().await;
    let empty_success = |request: &Value| {
        vec![
            started("other"),
            ended("other", "completed", ""),
            accepted(request, "t"),
            started("t"),
        ]
    };
    let turn = stage.send(&link, empty_success).await;
    let foreign = [started("t"), delta("t", "theirs"), ended("t", "completed", "theirs")].map(
        |mut message| {
            message["params"]["threadId"] = json!("sub-agent");
            message
        },
    );
    stage.say(foreign).await;
    stage.say([delta("t", "ours"), ended("t", "completed", "ours")]).await;
    assert_eq!(link.text().await, "ours");
    assert_eq!(link.outcome(turn).await.text, "ours");
    assert!(matches!(link.seen[0], HostEvent::HostTurnBegan(id) if id != turn));
}

#[tokio::test]
async fn an_interrupt_waits_for_the_start_and_returns_with_the_end_unanswered() {
    let (stage, mut link) = Stage::open().await;
    let turn = stage.send(&link, |request| vec![accepted(request, "t")]).await;
    let script = async {
        // Had an interrupt been written by now, it would come before this reply.
        stage.say([json!({"id": 7, "method": "later/request"})]).await;
        assert_eq!(stage.run.read_json().await["id"], 7);
        stage.say([started("t")]).await;
        stage.expect("turn/interrupt").await;
        stage.expect("turn/interrupt").await;
        let turn = json!({"id": "t", "status": "interrupted", "error": {"message": "aborted"}});
        stage.say([notice("turn/completed", json!({"threadId": THREAD, "turn": turn}))]).await;
    };
    let interrupt = || link.connection.interrupt(turn);
    assert_eq!(tokio::join!(interrupt(), interrupt(), script), (Ok(()), Ok(()), ()));
    let outcome = link.outcome(turn).await;
    assert_eq!((outcome.ending, outcome.error), (Ending::Interrupted, None));
}

#[tokio::test]
async fn a_request_is_answered_once_also_after_its_turn_and_under_a_used_id() {
    let (stage, mut link) = Stage::open().await;
    let turn = stage.begin(&link).await;
    let resolved = notice("serverRequest/resolved", json!({"threadId": THREAD, "requestId": 0}));
    let late = approval(0, "t", "late");
    stage
        .say([approval(0, "t", "early"), resolved, ended("t", "completed", ""), late.clone(), late])
        .await;
    let (withdrawn, _) = link.review().await;
    link.outcome(turn).await;
    let (request, subject) = link.review().await;
    assert_eq!(subject.summary, "late");

    let answer = async |request| {
        link.connection.answer(request, &Decision::Accept).await.map_err(|it| it.code())
    };
    assert_eq!(answer(&withdrawn).await, Err(Code::StaleReview));
    assert_eq!((answer(&request).await, answer(&request).await), (Ok(()), Err(Code::StaleReview)));
    assert_eq!(stage.run.read_json().await, json!({"id": 0, "result": {"decision": "accept"}}));
}

#[tokio::test]
async fn the_last_line_is_read_while_a_descendant_holds_the_output() {
    let (stage, mut link) = Stage::open().await;
    let turn = stage.begin(&link).await;
    stage.run.leave_descendant().await;
    stage.run.write(ended("t", "completed", "last").to_string()).await;
    stage.run.exit(0).await;
    assert_eq!(link.outcome(turn).await.text, "last");
    link.exit().await;
    link.kill().await;
}

#[tokio::test]
async fn a_stop_escalates_and_fails_a_call_that_waits() {
    let (stage, link) = Stage::open().await;
    stage.run.ignore_eof_and_term().await;
    let stop = async {
        stage.expect("thread/turns/list").await;
        let moment = std::time::Duration::from_millis(20);
        link.connection.stop(Grace::default().stdin(moment).term(moment)).await
    };
    let ids = [TurnId::random()];
    let (waiting, report) = tokio::join!(link.connection.history(&ids), stop);
    assert_eq!(waiting.unwrap_err().code(), Code::HostExited);
    assert!(report.stopped() && report.signals().contains(&Signal::Kill));
}

#[tokio::test]
async fn an_end_that_cannot_be_read_ends_the_connection_rather_than_hang_the_turn() {
    let oversized = ended("t", "completed", "%").to_string().replace('%', &"x".repeat(64 << 20));
    let misshapen = notice("turn/completed", json!({"threadId": THREAD, "turn": "t"})).to_string();
    for (line, words) in [(oversized, "more than 67108864 bytes"), (misshapen, "cannot be read")] {
        let (stage, mut link) = Stage::open().await;
        stage.begin(&link).await;
        stage.run.write(line + "\n").await;
        assert!(link.exit().await.contains(words));
    }
}

#[tokio::test]
async fn history_follows_cursors_and_fails_on_one_that_goes_nowhere() {
    let (stage, link) = Stage::open().await;
    let ids = [TurnId::random()];
    let items = json!([{"type": "contextCompaction"}, {"type": "userMessage", "clientId": ids[0]}]);
    let script = async {
        stage.answer("thread/turns/list", json!({"data": [], "nextCursor": "2"})).await;
        stage.answer("thread/turns/list", json!({"data": [], "nextCursor": "3"})).await;
        let data = json!([{"id": "t", "status": "inProgress", "items": items}]);
        stage.answer("thread/turns/list", json!({"data": data, "nextCursor": "4"})).await
    };
    let (found, last) = tokio::join!(link.connection.history(&ids), script);
    assert_eq!(
        (found.unwrap(), &last["params"]["cursor"]),
        (vec![Recorded::Unfinished], &json!("3"))
    );

    let script = async {
        for _ in 0..2 {
            stage.answer("thread/turns/list", json!({"data": [], "nextCursor": "same"})).await;
        }
    };
    assert_eq!(
        tokio::join!(link.connection.history(&ids), script).0.unwrap_err().code(),
        Code::HostProtocol
    );
}
