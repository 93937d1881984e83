//! What the real host cannot be made to do, done by a puppet.

use collab_core::{Code, Error, TurnId};
use collab_testkit::{Puppet, PuppetRun};
use harness_session::{
    Decision, Ending, FailureKind, HostSettings,
    host::{Activity, HostEvent, Launch, Opened, Start},
};
use host_claude::Claude;
use proc_group::{Grace, Signal};
use serde_json::{Value, json};

use crate::support::Driver;

struct Stage {
    host: Driver,
    run: PuppetRun,
    _puppet: Puppet,
    _home: tempfile::TempDir,
}

impl Stage {
    async fn started() -> Self {
        let (puppet, home) = (Puppet::new(), tempfile::tempdir().unwrap());
        let claude = Claude::new()
            .binary(puppet.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .home(home.path());
        let launch = Launch::new(home.path().into(), Start::New, HostSettings::default());
        let host = Driver::start(&claude, launch).await.unwrap();
        Self { host, run: puppet.started().await, _puppet: puppet, _home: home }
    }

    async fn new() -> Self {
        let stage = Self::started().await;
        stage.open(json!({})).await.unwrap();
        stage
    }

    /// Shakes hands like a good host, but for `changes`.
    async fn open(&self, changes: Value) -> Result<Opened, Error> {
        let mut response =
            json!({"claude_code_version": "2.1.358", "current_permission_mode": "default"});
        response.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let reply = async {
            let id = self.run.read_json().await["request_id"].take();
            let response = json!({"subtype": "success", "request_id": id, "response": response});
            self.run.write_json(&json!({"type": "control_response", "response": response})).await;
        };
        tokio::join!(self.host.connection.open(), reply).0
    }

    async fn begin(&self) -> TurnId {
        let turn = self.host.send("go").await;
        assert_eq!(self.run.read_json().await["uuid"], json!(turn));
        self.run.write_json(&lifecycle(turn, "started")).await;
        turn
    }

    async fn exited(&mut self) -> String {
        let exit = self.host.until(|event| match event {
            HostEvent::Exited(why) => Some(why.clone()),
            _ => None,
        });
        exit.await
    }
}

fn lifecycle(turn: TurnId, state: &str) -> Value {
    json!({"type": "command_lifecycle", "command_uuid": turn, "state": state})
}

fn result(turns: &[TurnId], text: &str) -> Value {
    json!({"type": "result", "subtype": "success", "uuid": TurnId::random(), "user_message_uuids": turns, "result": text})
}

fn request(id: Value, request: Value) -> Value {
    json!({"type": "control_request", "request_id": id, "request": request})
}

#[tokio::test]
async fn an_exit_before_the_handshake_is_an_error_with_its_last_words() {
    let stage = Stage::started().await;
    stage.run.write_stderr("no such option\n").await;
    let (opened, ()) = tokio::join!(stage.host.connection.open(), stage.run.exit(3));
    let error = opened.unwrap_err();
    assert_eq!(error.code(), Code::HostExited);
    assert!(error.message().ends_with("exit code 3: no such option"), "{error}");
}

#[tokio::test]
async fn a_host_that_is_too_old_busy_or_in_another_mode_is_refused() {
    let cases = [
        (json!({"claude_code_version": "2.1.292"}), Code::HostTooOld),
        (json!({"claude_code_version": null}), Code::HostTooOld),
        (json!({"current_permission_mode": "acceptEdits"}), Code::PermissionMismatch),
        (json!({"current_permission_mode": null}), Code::PermissionMismatch),
        (json!({"session_state": "running"}), Code::HostProtocol),
    ];
    for (changes, code) in cases {
        assert_eq!(Stage::started().await.open(changes).await.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn what_is_not_understood_is_a_diagnostic_and_the_turn_completes() {
    let mut stage = Stage::started().await;
    stage.run.write("Welcome!\r\n\n").await;
    stage.open(json!({"models": "changed"})).await.unwrap();
    let turn = stage.begin().await;
    let content = json!([{"type": "hologram", "text": 7}, {"type": "text", "text": "kept"}]);
    let unknown = [
        json!({"type": "novelty", "user_message_uuids": [turn]}),
        json!({"type": "system", "subtype": "novelty"}),
        json!({"type": "assistant", "message": {"content": content}}),
    ];
    for line in unknown.iter().chain([&lifecycle(turn, "paused")]) {
        stage.run.write_json(line).await;
    }
    let deep = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let ending = format!(
        r#"{{"type":"result","user_message_uuids":["{turn}"],"terminal_reason":"completed","usage":"none","structured_output":{deep},"result":"cut \ud83d"}}"#
    );
    stage.run.write(ending + "\r\n").await;

    let outcome = stage.host.end(turn).await;
    assert_eq!((outcome.ending, outcome.text()), (Ending::Completed, "cut \u{fffd}"));
    let expected: Vec<_> =
        ["Welcome!".into()].into_iter().chain(unknown.iter().map(Value::to_string)).collect();
    assert_eq!(stage.host.diagnostics(), expected);
    assert!(
        stage
            .host
            .activities()
            .any(|activity| matches!(activity, Activity::Message { text, .. } if text == "kept"))
    );
}

#[tokio::test]
async fn only_a_result_that_names_a_prompt_ends_its_turn() {
    let mut stage = Stage::new().await;
    stage.run.write_json(&result(&[], "")).await;
    let first = stage.begin().await;
    for stray in
        [result(&[], ""), result(&[TurnId::random()], "another's"), lifecycle(first, "completed")]
    {
        stage.run.write_json(&stray).await;
    }
    let second = stage.begin().await;
    let mut shared = result(&[first, second], "real");
    shared["usage"] = json!({"output_tokens": 5});
    stage.run.write_json(&shared).await;

    let outcomes = [stage.host.end(first).await, stage.host.end(second).await];
    assert!(outcomes.iter().all(|outcome| outcome.text == "real"));
    assert_eq!(outcomes.iter().map(|outcome| outcome.usage.output_tokens).sum::<u64>(), 5);

    stage.run.write_json(&json!({"type": "system", "subtype": "init"})).await;
    stage.run.write_json(&shared).await;
    stage.run.write_json(&result(&[first], "late")).await;
    stage.run.write_json(&result(&[], "the host's own")).await;
    let ended = stage.host.until(|event| match event {
        HostEvent::TurnEnded(turn, outcome) => Some((*turn, outcome.text.clone())),
        _ => None,
    });
    let (turn, text) = ended.await;
    assert!(stage.host.seen.contains(&HostEvent::HostTurnBegan(turn)));
    assert_eq!(text, "the host's own");
}

#[tokio::test]
async fn a_failure_that_names_nobody_is_the_turns_once_the_host_gives_that_up() {
    let mut stage = Stage::new().await;
    let turn = stage.begin().await;
    let crash = json!({"type": "result", "subtype": "error_during_execution", "is_error": true, "errors": ["boom"]});
    stage.run.write_json(&crash).await;
    stage.run.write_json(&lifecycle(turn, "cancelled")).await;
    let failure = stage.host.end(turn).await.error.unwrap();
    assert_eq!((failure.kind, failure.message.as_str()), (FailureKind::Other, "boom"));
}

#[tokio::test]
async fn every_request_gets_a_reply_even_after_the_result() {
    let mut stage = Stage::new().await;
    let ask = json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}});
    let refused = async |stage: &Stage, id: Value, body: Value| {
        stage.run.write_json(&request(id.clone(), body)).await;
        let reply = stage.run.read_json().await["response"].take();
        assert_eq!((&reply["subtype"], &reply["request_id"]), (&json!("error"), &id));
    };
    refused(&stage, json!("before any turn"), ask.clone()).await;
    let turn = stage.begin().await;
    refused(&stage, json!(7), json!({"subtype": "novelty"})).await;
    refused(&stage, json!("a"), json!("not an object")).await;
    refused(
        &stage,
        json!("b"),
        json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": "unreadable"}),
    )
    .await;
    stage.run.write_json(&result(&[turn], "done")).await;
    stage.host.end(turn).await;

    // The host may repeat a request, and may use its id again once it is answered.
    let mut names = Vec::new();
    for repeats in [2, 1] {
        for _ in 0..repeats {
            stage.run.write_json(&request(json!("late"), ask.clone())).await;
        }
        stage.run.write("mark\n").await;
        let (name, _) = stage.host.review().await;
        assert_eq!(
            stage.host.until(|event| Some(event.clone())).await,
            HostEvent::Diagnostic("mark".into())
        );
        stage.host.connection.answer(&name, &Decision::Accept).await.unwrap();
        assert_eq!(
            stage.run.read_json().await["response"]["response"],
            json!({"behavior": "allow"})
        );
        names.push(name);
    }
    assert_ne!(names[0], names[1]);
}

#[tokio::test]
async fn an_approval_with_an_unpaired_surrogate_is_kept() {
    let mut stage = Stage::new().await;
    stage.begin().await;
    let ask =
        json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "echo CUT"}});
    stage.run.write(request(json!("q"), ask).to_string().replace("CUT", r"\ud83d") + "\n").await;
    assert_eq!(stage.host.review().await.1.command.as_deref(), Some("echo \u{fffd}"));
}

#[tokio::test]
async fn an_interrupt_needs_no_reply_and_an_early_one_can_be_sent_again() {
    let mut stage = Stage::new().await;
    let turn = stage.host.send("go").await;
    stage.run.read_json().await;
    stage.host.connection.interrupt(turn).await.unwrap();
    assert_eq!(
        stage.run.read_json().await["request"],
        json!({"subtype": "interrupt", "cancel_queued": true})
    );

    stage.run.write_json(&lifecycle(turn, "started")).await;
    stage.host.until(|event| (*event == HostEvent::TurnBegan(turn)).then_some(())).await;
    stage.host.connection.interrupt(turn).await.unwrap();
    assert_eq!(stage.run.read_json().await["request"]["subtype"], "interrupt");
    stage
        .run
        .write_json(&json!({
            "type": "result", "subtype": "error_during_execution", "is_error": true,
            "terminal_reason": "aborted_tools", "user_message_uuids": [turn],
        }))
        .await;
    assert_eq!(stage.host.end(turn).await.ending, Ending::Interrupted);
}

#[tokio::test]
async fn many_lines_and_a_last_one_without_its_lf_are_read_while_a_descendant_holds_the_pipe() {
    let mut stage = Stage::new().await;
    let turn = stage.begin().await;
    let delta = json!({"type": "stream_event", "event": {"delta": {"text": "x".repeat(1024)}}});
    let output = format!("{delta}\n").repeat(20_000) + &result(&[turn], "last").to_string();
    let speak = async {
        stage.run.leave_descendant().await;
        stage.run.write(output).await;
        stage.run.exit(0).await;
    };
    let (outcome, ()) = tokio::join!(stage.host.end(turn), speak);
    assert_eq!(outcome.text(), "last");
    let whole =
        |activity: &&Activity| matches!(activity, Activity::Text(text) if text.len() == 1024);
    assert_eq!(stage.host.activities().filter(whole).count(), 20_000);
    assert!(stage.exited().await.contains("exit code 0"));

    let late = stage.host.connection.send(TurnId::random(), &"more".into()).await;
    assert_eq!(late.unwrap_err().code(), Code::HostExited);
    let report = stage.host.connection.stop(Grace::none()).await;
    assert!(report.stopped() && !report.killed().is_empty());
}

#[tokio::test]
async fn a_host_that_goes_mute_and_ignores_eof_and_term_is_killed_and_its_result_stands() {
    let mut stage = Stage::new().await;
    stage.run.ignore_eof_and_term().await;
    let turn = stage.begin().await;
    stage.run.write_json(&result(&[turn], "stands")).await;
    stage.run.close_stdout().await;
    assert_eq!(stage.host.end(turn).await.text(), "stands");
    assert!(stage.exited().await.contains("closed its pipes"));

    let brief = std::time::Duration::from_millis(50);
    let report = stage.host.connection.stop(Grace::default().stdin(brief).term(brief)).await;
    assert!(report.stopped() && report.signals() == [Signal::Term, Signal::Kill], "{report:?}");
}

#[tokio::test]
async fn dropping_the_connection_ends_the_host() {
    let stage = Stage::new().await;
    stage.run.ignore_eof_and_term().await;
    drop(stage.host);
    stage.run.ended().await;
}

#[tokio::test]
async fn a_turn_that_the_host_ends_for_any_other_reason_than_the_models_has_failed() {
    let mut stage = Stage::started().await;
    stage.open(json!({})).await.unwrap();
    for reason in ["hook_stopped", "stop_hook_prevented", "tool_deferred", "max_turns", "novelty"] {
        let turn = stage.begin().await;
        let result =
            json!({"type": "result", "user_message_uuids": [turn], "terminal_reason": reason});
        stage.run.write_json(&result).await;
        assert_eq!(stage.host.end(turn).await.ending, Ending::Failed, "{reason}");
    }
}
