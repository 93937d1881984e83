//! Every kind of review.

use std::fs;

use collab_core::Code;
use collab_testkit::{McpServer, Sealed};
use harness_session::{
    Choice, Decision, Ending, ReviewKind, Settings,
    host::{Host, HostEvent, Launch, Start},
};
use serde_json::{Value, json};

use crate::support::{Link, codex, configure};

fn answers(value: Value) -> Decision {
    Decision::Answers(value.as_object().unwrap().clone())
}

async fn with_server(sealed: &Sealed, config: Value) -> Result<Link, collab_core::Error> {
    let path = sealed.home().join("mcp.json");
    fs::write(&path, config.to_string()).unwrap();
    Link::open(&codex(sealed), sealed, Start::New, Settings::new().mcp_config(path)).await
}

#[tokio::test]
async fn the_defaults_ask_before_a_command_writes_whatever_the_user_configured() {
    let sealed = Sealed::new();
    configure(&sealed, "approval_policy = \"never\"\nsandbox_mode = \"danger-full-access\"", "");
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let turn = link.send("@@run touch x").await;
    let (request, subject) = link.review().await;
    assert_eq!(subject.kind, ReviewKind::Command);
    assert!(subject.command.unwrap().contains("touch x"));
    assert!(!subject.choices.contains(&Choice::AcceptEdited));
    assert!(!sealed.project().join("x").exists());

    link.connection.answer(&request, &Decision::AcceptForSession).await.unwrap();
    assert!(link.outcome(turn).await.is_completed());
    fs::remove_file(sealed.project().join("x")).unwrap();
    link.run("@@run touch x").await;
    assert!(sealed.project().join("x").exists(), "it was accepted for the session");
}

#[tokio::test]
async fn a_file_change_shows_its_diff_and_each_decision_holds() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let file = sealed.project().join("new.txt");
    for (decision, ending, written) in [
        (Decision::Decline(None), Ending::Completed, false),
        (Decision::Cancel, Ending::Interrupted, false),
        (Decision::Accept, Ending::Completed, true),
    ] {
        let turn = link.send("@@patch new.txt hello").await;
        let subject = link.decide(decision).await;
        assert_eq!(subject.kind, ReviewKind::FileChange);
        let diff = format!("--- /dev/null\n+++ {}\n@@ -0,0 +1,1 @@\n+hello\n", file.display());
        assert_eq!(subject.diff, Some(diff));
        assert_eq!((link.outcome(turn).await.ending, file.exists()), (ending, written));
    }
}

#[tokio::test]
async fn an_interrupt_withdraws_the_review_and_a_late_answer_is_stale() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let turn = link.send("@@run touch x").await;
    let (request, _) = link.review().await;
    link.connection.interrupt(turn).await.unwrap();
    link.outcome(turn).await;
    assert!(link.seen.contains(&HostEvent::ReviewWithdrawn(request.clone())));
    let late = link.connection.answer(&request, &Decision::Accept).await;
    assert_eq!(late.unwrap_err().code(), Code::StaleReview);
    link.close().await;
    assert!(!sealed.project().join("x").exists());
}

#[tokio::test]
async fn a_question_is_answered_or_cancels_its_turn() {
    let sealed = Sealed::new();
    configure(&sealed, "", "default_mode_request_user_input = true");
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let options =
        json!([{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cold"}]);
    let question =
        json!({"id": "colour", "header": "Colour", "question": "Which?", "options": options});
    let prompt = format!("@@tool request_user_input {}", json!({"questions": [question]}));

    let turn = link.send(&prompt).await;
    let subject = link.decide(answers(json!({"colour": "Blue"}))).await;
    assert_eq!(
        (subject.kind, &*subject.questions[0].options[1].description),
        (ReviewKind::Question, "cold")
    );
    assert!(link.outcome(turn).await.text.contains(r#"["Blue"]"#));

    let turn = link.send(&prompt).await;
    link.decide(Decision::Cancel).await;
    assert_eq!(link.outcome(turn).await.ending, Ending::Interrupted);
}

#[tokio::test]
async fn more_permissions_are_granted_or_withheld() {
    let sealed = Sealed::new();
    configure(&sealed, "", "request_permissions_tool = true");
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    for (decision, granted) in [(Decision::Decline(None), false), (Decision::Accept, true)] {
        let turn = link
            .send(r#"@@tool request_permissions {"permissions":{"network":{"enabled":true}}}"#)
            .await;
        let subject = link.decide(decision).await;
        assert_eq!(subject.input.unwrap()["network"]["enabled"], true);
        assert_eq!(link.outcome(turn).await.text.contains(r#""enabled":true"#), granted);
    }
}

#[tokio::test]
async fn an_mcp_tool_needs_approval_and_its_elicitation_is_a_review() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    let mut link = with_server(&sealed, server.config("kit")).await.unwrap();
    let prompt = r#"@@tool mcp__kit__ask {"message":"Name?"}"#;

    let turn = link.send(prompt).await;
    let subject = link.decide(Decision::Decline(None)).await;
    assert_eq!(
        (subject.kind, subject.input),
        (ReviewKind::Tool, Some(json!({"message": "Name?"})))
    );
    link.outcome(turn).await;
    assert_eq!(server.calls(), []);

    let turn = link.send(prompt).await;
    link.decide(Decision::AcceptForSession).await;
    let subject = link.decide(answers(json!({"answer": "forty-two"}))).await;
    assert_eq!((subject.kind, &*subject.summary), (ReviewKind::Elicitation, "kit: Name?"));
    assert!(link.outcome(turn).await.text.contains("accept: forty-two"));

    let turn = link.send(prompt).await;
    assert_eq!(link.decide(Decision::Decline(None)).await.kind, ReviewKind::Elicitation);
    assert!(link.outcome(turn).await.text.contains("decline"));
}

#[tokio::test]
async fn an_mcp_server_gets_its_secret_outside_argv_and_does_not_outlive_the_stop() {
    let (sealed, server) = (Sealed::new(), McpServer::start().ignoring_eof());
    let mut config = server.config("kit");
    config["mcpServers"]["kit"]["env"] = json!({"TOKEN": "very-secret"});
    let link = with_server(&sealed, config).await.unwrap();
    let holders = |file: &str| {
        let read = |pid| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let texts = sealed.processes().into_iter().map(|process| read(process.pid()));
        texts.filter(|text| String::from_utf8_lossy(text).contains("very-secret")).count()
    };
    assert!(holders("environ") > 0);
    assert_eq!(holders("cmdline"), 0);
    link.kill().await;
    assert_eq!(sealed.processes(), []);
}

#[tokio::test]
async fn an_mcp_server_that_cannot_start_or_speaks_sse_is_an_error() {
    let sealed = Sealed::new();
    let config = json!({"mcpServers": {"broken": {"command": "/no/such/program"}}});
    let error = with_server(&sealed, config).await.err().unwrap();
    assert!(error.message().contains("broken"), "{error}");

    let config = json!({"mcpServers": {"old": {"type": "sse", "url": sealed.model().url()}}});
    let path = sealed.home().join("sse.json");
    fs::write(&path, config.to_string()).unwrap();
    let settings = Settings::new().mcp_config(path).for_host().clone();
    let launch = Launch::new(sealed.project().into(), Start::New, settings);
    let error = codex(&sealed).start(launch).await.err().unwrap();
    assert_eq!(error.code(), Code::Unsupported, "{error}");
}
