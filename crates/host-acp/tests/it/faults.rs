//! An agent whose every line the test writes.

use std::path::Path;

use collab_core::{Code, Error, store::Memory};
use collab_testkit::{Puppet, PuppetRun, Sealed};
use harness_session::{
    Decision, Ending, Event, FailureKind, Prompt, Session, Settings, Turn, host::Host,
};
use host_acp::{Acp, AcpPermissions};
use serde_json::{Value, json};

struct Stage {
    sealed: Sealed,
    puppet: Puppet,
}

/// Reads the next request, which must have this method, and replies. Gives its parameters.
async fn reply(run: &PuppetRun, method: &str, result: Value) -> Value {
    let request = run.read_json().await;
    assert_eq!(request["method"], method);
    run.write_json(&json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).await;
    request["params"].clone()
}

async fn update(run: &PuppetRun, update: Value) {
    run.write_json(
        &json!({"method": "session/update", "params": {"sessionId": "s", "update": update}}),
    )
    .await;
}

async fn say(run: &PuppetRun, text: &str) {
    update(
        run,
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
    )
    .await;
}

async fn ask(run: &PuppetRun, call: Value) {
    let options = ["allow_always", "allow_once", "reject_always"]
        .map(|kind| json!({"optionId": kind, "kind": kind}));
    let params = json!({"sessionId": "s", "toolCall": call, "options": options});
    run.write_json(&json!({"id": "ask", "method": "session/request_permission", "params": params}))
        .await;
}

async fn prompt(session: &Session, run: &PuppetRun) -> (Turn, Value) {
    (session.send("go").await.unwrap(), run.read_json().await["id"].clone())
}

impl Stage {
    fn new() -> Self {
        Self { sealed: Sealed::new(), puppet: Puppet::new() }
    }

    fn host(&self) -> Acp {
        Acp::command("mine", self.puppet.path(), ["--acp"]).env_clear().envs(self.sealed.env())
    }

    async fn greet(&self, version: u64) -> PuppetRun {
        let run = self.puppet.started().await;
        let greeting =
            json!({"protocolVersion": version, "agentCapabilities": {"loadSession": true}});
        reply(&run, "initialize", greeting).await;
        run
    }

    async fn open_with(&self, settings: Settings) -> (Result<Session, Error>, PuppetRun) {
        let builder = Session::builder(self.host(), Memory::new()).cwd(self.sealed.project());
        tokio::join!(builder.settings(settings).open(), async {
            let run = self.greet(1).await;
            reply(&run, "session/new", json!({"sessionId": "s"})).await;
            run
        })
    }

    async fn open(&self) -> (Session, PuppetRun) {
        let (session, run) = self.open_with(Settings::new()).await;
        (session.unwrap(), run)
    }
}

#[tokio::test]
async fn every_way_to_end_a_turn_has_its_outcome() {
    let stage = Stage::new();
    let (session, run) = stage.open().await;
    let stop = |reason: &str| ("result", json!({"stopReason": reason}));
    let error = |code: i64, details: &str| {
        ("error", json!({"code": code, "message": "m", "data": {"details": details}}))
    };
    let endings = [
        (stop("end_turn"), Ending::Completed, None),
        (stop("cancelled"), Ending::Interrupted, None),
        (stop("max_tokens"), Ending::Failed, Some(FailureKind::Other)),
        (stop("max_turn_requests"), Ending::Failed, Some(FailureKind::Other)),
        (stop("refusal"), Ending::Failed, Some(FailureKind::Other)),
        (stop("of a later version"), Ending::Failed, Some(FailureKind::Other)),
        (("result", Value::Null), Ending::Failed, Some(FailureKind::Other)),
        (error(-32000, ""), Ending::Failed, Some(FailureKind::Auth)),
        (error(429, ""), Ending::Failed, Some(FailureKind::RateLimit)),
        (error(-32603, "503 busy"), Ending::Failed, Some(FailureKind::Overload)),
        (error(-32603, "429 insufficient_quota"), Ending::Failed, Some(FailureKind::Quota)),
    ];
    for ((key, value), ending, kind) in endings {
        let (turn, id) = prompt(&session, &run).await;
        say(&run, "I will look.").await;
        update(
            &run,
            json!({"sessionUpdate": "tool_call", "toolCallId": "c", "status": "completed"}),
        )
        .await;
        run.write("a banner\n\n[1]\n{\"id\":\"stray\",\"result\":{\"stopReason\":\"end_turn\"}}\n")
            .await;
        say(&run, "The ").await;
        say(&run, "answer.").await;
        run.write_json(&json!({"id": id, key: value})).await;
        let outcome = turn.outcome().await.unwrap();
        assert_eq!(
            (outcome.ending, outcome.text(), outcome.error.as_ref().map(|it| it.kind)),
            (ending, "The answer.", kind)
        );
    }
}

#[tokio::test]
async fn end_turn_after_our_cancel_is_no_completion() {
    let stage = Stage::new();
    let (session, run) = stage.open().await;
    let (mut turn, id) = prompt(&session, &run).await;
    ask(&run, json!({"toolCallId": "c", "kind": "execute", "title": "ls"})).await;
    let review = loop {
        if let Event::ReviewRequested(review) = turn.next().await.unwrap() {
            break review;
        }
    };
    assert_eq!(
        review.subject.command, None,
        "a title is not the command, so no rule may take it for one"
    );
    let (outcome, ()) = tokio::join!(session.interrupt(turn.id()), async {
        assert_eq!(run.read_json().await["method"], "session/cancel");
        assert_eq!(run.read_json().await["result"]["outcome"]["outcome"], "cancelled");
        run.write_json(&json!({"id": id, "result": {"stopReason": "end_turn"}})).await;
    });
    assert_eq!(outcome.unwrap().ending, Ending::Interrupted);
    assert_eq!(
        session.answer(&review, Decision::Accept).await.unwrap_err().code(),
        Code::StaleReview
    );
}

#[tokio::test]
async fn a_cut_turn_is_lost_and_its_replay_is_no_answer() {
    let stage = Stage::new();
    let (session, run) = stage.open().await;
    let (turn, _) = prompt(&session, &run).await;
    say(&run, "All done.").await;
    run.exit(1).await;
    let run = stage.greet(1).await;
    let load = run.read_json().await;
    say(&run, "All done.").await;
    run.write_json(&json!({"id": load["id"], "result": null})).await;
    let outcome = turn.outcome().await.unwrap();
    assert_eq!(
        (outcome.ending, outcome.text(), &load["method"]),
        (Ending::Lost, "", &json!("session/load"))
    );

    let next = session.send("next").await.unwrap();
    assert_eq!(
        reply(&run, "session/prompt", json!({"stopReason": "end_turn"})).await["prompt"][0]["text"],
        "next"
    );
    assert_eq!(next.outcome().await.unwrap().text(), "");
}

#[tokio::test]
async fn only_plain_edits_inside_the_directory_need_no_review() {
    let stage = Stage::new();
    let project = stage.sealed.project();
    std::os::unix::fs::symlink(stage.sealed.home(), project.join("link")).unwrap();
    let (session, run) = stage
        .open_with(Settings::new().permissions(AcpPermissions::new().accept_edits(true)))
        .await;
    let session = session.unwrap();
    let (mut turn, _) = prompt(&session, &run).await;
    let edit = |paths: &[&str]| {
        let change =
            |path: &&str| json!({"type": "diff", "path": project.join(path), "newText": "x"});
        json!({"toolCallId": paths.join(" ") + ".", "kind": "edit", "content": paths.iter().map(change).collect::<Vec<_>>()})
    };
    ask(&run, edit(&["src/new.rs"])).await;
    assert_eq!(run.read_json().await["result"]["outcome"]["optionId"], "allow_once");
    for paths in
        [&[".git/hooks/pre-commit"][..], &["../outside"], &["link/file"], &["fine", "a/.env"], &[]]
    {
        ask(&run, edit(paths)).await;
        loop {
            if let Event::ReviewRequested(review) = turn.next().await.unwrap() {
                session.answer(&review, Decision::Decline(None)).await.unwrap();
                break;
            }
        }
        assert_eq!(
            run.read_json().await["result"]["outcome"]["outcome"],
            "cancelled",
            "nothing is refused for good"
        );
    }
    run.write_json(&json!({"id": 7, "method": "fs/write_text_file", "params": {}})).await;
    assert_eq!(run.read_json().await["error"]["code"], -32601);
}

#[tokio::test]
async fn what_an_agent_lacks_is_refused_by_name_before_a_prompt() {
    let stage = Stage::new();
    let refusal = stage.open_with(Settings::new().model("large")).await.0.unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.message()),
        (Code::Unsupported, "mine does not support model")
    );

    let (session, _run) = stage.open().await;
    let image = stage.sealed.home().join(Path::new("pixel.png"));
    std::fs::write(&image, b"\x89PNG\r\n\x1a\n").unwrap();
    let outcome =
        session.send(Prompt::new("look").image(image)).await.unwrap().outcome().await.unwrap();
    assert_eq!(outcome.error.unwrap().message, "mine does not support images");

    let host = stage.host();
    let (diagnosis, _run) = tokio::join!(host.diagnose(), stage.greet(1));
    assert!(diagnosis.hint.unwrap().contains("cannot know whether this agent asks"));
    let (diagnosis, _run) = tokio::join!(host.diagnose(), stage.greet(2));
    assert!(diagnosis.version.is_none() && diagnosis.hint.unwrap().contains("version 1"));
}
