//! Every kind of review.

use std::fs;

use collab_core::Code;
use collab_testkit::{McpServer, Sealed};
use harness_session::{
    Choice, Decision, Ending, ReviewKind, Settings,
    host::{Activity, HostEvent, Start},
};
use host_claude::PermissionMode;
use serde_json::{Map, Value, json};

use crate::support::{Driver, last_body};

fn object(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap()
}

#[tokio::test]
async fn a_command_can_be_edited_declined_with_a_reason_or_cancelled() {
    let sealed = Sealed::new();
    let exists = |name| sealed.project().join(name).exists();
    let mut host = Driver::new(&sealed).await;

    let edited = Decision::AcceptEdited(object(json!({"command": "touch edited"})));
    let prompt = r#"@@tool Bash {"command":"touch asked\ntouch hidden"}"#;
    let (subject, _) = host.run_deciding(prompt, edited).await;
    assert_eq!((subject.kind, subject.summary.as_str()), (ReviewKind::Command, "touch asked …"));
    assert_eq!(subject.command.as_deref(), Some("touch asked\ntouch hidden"));
    assert!(host.activities().any(|activity| matches!(activity, Activity::ToolStarted(call) if Some(&call.call) == subject.call.as_ref())));
    assert!(exists("edited") && !exists("asked"));

    let (_, outcome) =
        host.run_deciding("@@run touch no", Decision::Decline(Some("too rash".into()))).await;
    assert!(outcome.is_completed() && outcome.text.contains("too rash"), "{outcome:?}");
    let (_, outcome) = host.run_deciding("@@run touch no", Decision::Cancel).await;
    assert_eq!(outcome.ending, Ending::Interrupted);
    assert!(!exists("no"));
}

#[tokio::test]
async fn accept_for_the_session_covers_only_the_like_and_writes_no_settings() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    for (prompt, other) in
        [("@@run touch x", "@@run mkdir y"), ("@@patch a.txt one", "@@patch b.txt one")]
    {
        host.run_deciding(prompt, Decision::AcceptForSession).await;
        let outcome = host.run(prompt.replace("one", "two")).await;
        assert!(outcome.is_completed());
        host.run_deciding(other, Decision::Decline(None)).await;
    }
    assert_eq!(fs::read_to_string(sealed.project().join("a.txt")).unwrap().trim(), "two");
    let (pattern, _) = host.run_deciding("@@patch *.txt one", Decision::Decline(None)).await;
    assert!(!pattern.choices.contains(&Choice::AcceptForSession));

    let id = host.close().await;
    assert!(!sealed.project().join(".claude").exists());
    assert!(!sealed.home().join(".claude/settings.json").exists());
    Driver::resume(&sealed, &id).await.run_deciding("@@run touch x", Decision::Accept).await;
}

#[tokio::test]
async fn a_file_change_shows_its_diff() {
    let sealed = Sealed::new();
    let path = sealed.project().join("list.txt");
    let name = path.display();
    let mut host = Driver::new(&sealed).await;
    let mut diff = async |tool: &str, mut input: Value| {
        input["file_path"] = json!(path);
        let (subject, _) =
            host.run_deciding(&format!("@@tool {tool} {input}"), Decision::Accept).await;
        assert_eq!(subject.kind, ReviewKind::FileChange);
        subject.diff.unwrap()
    };

    let created = diff("Write", json!({"content": "a\nb\na\n"})).await;
    assert_eq!(created, format!("--- /dev/null\n+++ {name}\n@@ -0,0 +1,3 @@\n+a\n+b\n+a\n"));
    let edited =
        diff("Edit", json!({"old_string": "a", "new_string": "c", "replace_all": true})).await;
    assert_eq!(edited, format!("--- {name}\n+++ {name}\n@@ -1,3 +1,3 @@\n-a\n+c\n b\n-a\n+c\n"));
    let replaced = diff("Write", json!({"content": "b\n"})).await;
    assert_eq!(replaced, format!("--- {name}\n+++ {name}\n@@ -1,3 +1 @@\n-c\n b\n-c\n"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "b\n");
}

#[tokio::test]
async fn questions_show_their_options_and_the_answers_reach_the_model() {
    let sealed = Sealed::new();
    let option = |label| json!({"label": label, "description": format!("about {label}")});
    let question = |text, multiple| json!({"question": text, "header": "Pick", "multiSelect": multiple, "options": [option("red"), option("blue")]});
    let input =
        json!({"questions": [question("Which one?", false), question("Which ones?", true)]});
    let answers =
        Decision::Answers(object(json!({"Which one?": "green", "Which ones?": ["red", "blue"]})));

    let mut host = Driver::new(&sealed).await;
    let (subject, outcome) =
        host.run_deciding(&format!("@@tool AskUserQuestion {input}"), answers).await;
    assert_eq!(subject.choices, [Choice::Answers, Choice::Decline, Choice::Cancel]);
    let [one, several] = &subject.questions[..] else { panic!("{subject:#?}") };
    assert_eq!((one.id.as_str(), one.multiple, several.multiple), ("Which one?", false, true));
    assert_eq!(one.options[1].description, "about blue");
    assert!(outcome.text.contains("green") && outcome.text.contains("red, blue"), "{outcome:?}");
}

#[tokio::test]
async fn a_plan_is_approved_and_writing_then_still_asks() {
    let sealed = Sealed::new();
    let plan = Settings::new().permissions(PermissionMode::Plan);
    let mut host = Driver::with(&sealed, Start::New, plan).await;
    // The plan lives in a file, which the host names to the model.
    host.run("@@say thinking").await;
    let body = last_body(&sealed);
    let file = body.split(' ').find(|word| word.contains("/.claude/plans/")).unwrap();
    let (file, _) = file.split_once(".md").unwrap();
    host.run(format!("@@patch {file}.md 1. Write the file.")).await;
    let (subject, outcome) = host.run_deciding("@@tool ExitPlanMode {}", Decision::Accept).await;
    assert_eq!(
        (subject.kind, subject.detail.as_deref()),
        (ReviewKind::Plan, Some("1. Write the file.\n"))
    );
    assert!(outcome.text.contains("approved"), "{outcome:?}");
    host.run_deciding("@@patch a.txt one", Decision::Accept).await;
    assert!(sealed.project().join("a.txt").exists());
}

#[tokio::test]
async fn an_mcp_elicitation_is_a_review() {
    let (sealed, server) = (Sealed::new(), McpServer::start());
    let path = sealed.home().join("mcp.json");
    let mut config = server.config("kit");
    config["mcpServers"]["broken"] = json!({"command": "/nonexistent"});
    fs::write(&path, format!("\u{feff}{config}\r\n")).unwrap();
    let mut host = Driver::with(&sealed, Start::New, Settings::new().mcp_config(path)).await;

    let decisions = [
        (Decision::Answers(object(json!({"answer": "42"}))), Ending::Completed, "ran: accept: 42"),
        (Decision::Decline(None), Ending::Completed, "ran: decline"),
        (Decision::Cancel, Ending::Interrupted, ""),
    ];
    for (round, (decision, ending, text)) in decisions.into_iter().enumerate() {
        let turn = host.send(r#"@@tool mcp__kit__ask {"message":"How many?"}"#).await;
        if round == 0 {
            let (request, subject) = host.review().await;
            assert_eq!(
                (subject.kind, subject.summary.as_str()),
                (ReviewKind::Tool, "mcp__kit__ask")
            );
            host.connection.answer(&request, &Decision::AcceptForSession).await.unwrap();
        }
        let (request, subject) = host.review().await;
        assert_eq!(
            (subject.kind, subject.summary.as_str()),
            (ReviewKind::Elicitation, "kit: How many?")
        );
        assert!(subject.input.unwrap()["properties"]["answer"].is_object());
        host.connection.answer(&request, &decision).await.unwrap();
        let outcome = host.end(turn).await;
        assert_eq!((outcome.ending, outcome.text()), (ending, text));
    }
    let warns = |activity: &&Activity| matches!(activity, Activity::Notice(notice) if notice.message.contains("broken"));
    assert_eq!(host.activities().filter(warns).count(), 1);
}

#[tokio::test]
async fn an_answer_to_a_withdrawn_or_answered_request_is_stale() {
    let sealed = Sealed::new();
    let mut host = Driver::new(&sealed).await;
    let turn = host.send("@@run touch x").await;
    let (withdrawn, _) = host.review().await;
    host.connection.interrupt(turn).await.unwrap();
    assert_eq!(host.end(turn).await.ending, Ending::Interrupted);
    assert!(host.seen.contains(&HostEvent::ReviewWithdrawn(withdrawn.clone())));

    let turn = host.send("@@run touch y").await;
    let (answered, _) = host.review().await;
    host.connection.answer(&answered, &Decision::Decline(None)).await.unwrap();
    for request in [withdrawn, answered] {
        let late = host.connection.answer(&request, &Decision::Accept).await;
        assert_eq!(late.unwrap_err().code(), Code::StaleReview);
    }
    host.end(turn).await;
    assert!(!sealed.project().join("x").exists() && !sealed.project().join("y").exists());
}
