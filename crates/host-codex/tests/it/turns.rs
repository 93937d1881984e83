//! The events and the outcome of a turn.

use std::fs;

use collab_core::{Code, TurnId};
use collab_testkit::{ScriptedModel, Sealed, eventually};
use harness_session::{
    Ending, FailureKind, Outcome, Prompt, Settings, SteerFate,
    host::{Activity, HostEvent, Recorded, Start},
};

use crate::support::{Link, codex, config_path, unconfined};

fn tokens(outcome: &Outcome) -> (u64, u64) {
    (outcome.usage.input_tokens, outcome.usage.output_tokens)
}

#[tokio::test]
async fn reasoning_and_a_commands_output_stream() {
    let sealed = Sealed::new();
    let mut link = Link::new(&unconfined(&sealed), &sealed).await;
    link.run("@@think one two").await;
    let reasoning = link.activities().filter_map(|activity| match activity {
        Activity::Reasoning(text) => Some(text.as_str()),
        _ => None,
    });
    assert_eq!(reasoning.collect::<String>().trim(), "one two");

    // Codex streams only what comes after it has begun to listen, so the command keeps writing.
    let turn = link.send("@@run until test -e seen; do echo tick; sleep 0.05; done; exit 3").await;
    let streamed = link.until(|event| match event {
        HostEvent::Activity(_, Activity::ToolOutput { call, text }) if text.contains("tick") => {
            Some(call.clone())
        }
        _ => None,
    });
    let call = streamed.await;
    fs::write(sealed.project().join("seen"), "").unwrap();
    link.outcome(turn).await;
    assert!(link.activities().any(|it| matches!(it, Activity::ToolStarted(it) if it.call == call && it.summary.contains("echo tick"))));
    assert!(link.activities().any(|it| matches!(it, Activity::ToolEnded(it) if it.call == call && !it.ok && it.output.contains("tick"))));

    let unknown = link.seen.iter().filter(|event| {
        matches!(event, HostEvent::Diagnostic(text) if !text.starts_with("warning ") && !text.starts_with("configWarning "))
    });
    assert_eq!(unknown.collect::<Vec<_>>(), Vec::<&HostEvent>::new());
}

#[tokio::test]
async fn usage_is_the_turns_own_also_after_a_resume_and_a_fork() {
    let sealed = Sealed::new();
    let codex = unconfined(&sealed);
    let mut link = Link::new(&codex, &sealed).await;
    assert_eq!(tokens(&link.run("@@run true").await), (20, 10));
    assert_eq!(tokens(&link.run("@@say two").await), (10, 5));
    let id = link.close().await;

    let mut link = Link::resume(&codex, &sealed, &id).await.unwrap();
    assert_eq!(tokens(&link.run("@@run true").await), (20, 10));
    for (first, used) in [("@@run true", (20, 10)), ("@@limit", (0, 0))] {
        let start = Start::Fork { parent: id.clone(), point: None };
        let mut fork = Link::open(&codex, &sealed, start, Settings::new()).await.unwrap();
        assert_eq!(tokens(&fork.run(first).await), used, "{first}");
        assert_eq!(tokens(&fork.run("@@say next").await), (10, 5), "after {first}");
    }
}

#[tokio::test]
async fn failures_are_typed_and_a_limit_has_its_reset_time() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    for (prompt, kind) in [
        ("@@fail 400", FailureKind::Other),
        ("@@fail 401", FailureKind::Auth),
        ("@@fail 429", FailureKind::RateLimit),
        ("@@fail 500", FailureKind::Overload),
        ("@@fail 503", FailureKind::Overload),
    ] {
        let outcome = link.run(prompt).await;
        let failure = outcome.error.unwrap();
        assert_eq!((outcome.ending, failure.kind), (Ending::Failed, kind), "{prompt}");
        assert_eq!(failure.message.contains("codex login"), kind == FailureKind::Auth);
    }
    let failure = link.run("@@limit").await.error.unwrap();
    assert_eq!(failure.kind, FailureKind::RateLimit);
    assert_eq!(failure.resets_at.unwrap().as_second(), ScriptedModel::RATE_LIMIT_RESET);
    assert!(
        link.activities()
            .any(|it| matches!(it, Activity::Notice(it) if it.resets_at == failure.resets_at))
    );
    assert_eq!(link.run("@@say again").await.text, "again");
}

#[tokio::test]
async fn an_error_that_is_retried_is_a_notice_and_the_turn_completes() {
    let sealed = Sealed::new().with_retries(3);
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let outcome = link.run("@@flaky 2 500").await;
    assert_eq!((outcome.ending, outcome.text()), (Ending::Completed, "recovered"));
    assert!(link.activities().any(|it| matches!(it, Activity::Notice(it) if it.retrying)));
}

#[tokio::test]
async fn two_interrupts_at_once_both_return_and_the_text_so_far_is_kept() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let turn = link.send("@@hold first").await;
    link.text().await;
    let (one, other) =
        tokio::join!(link.connection.interrupt(turn), link.connection.interrupt(turn));
    assert_eq!((one, other), (Ok(()), Ok(())));
    let outcome = link.outcome(turn).await;
    assert_eq!((outcome.ending, outcome.text()), (Ending::Interrupted, "holding "));
}

#[tokio::test]
async fn a_steer_that_an_interrupt_overtakes_is_dropped() {
    let sealed = Sealed::new();
    let mut link = Link::new(&unconfined(&sealed), &sealed).await;
    let turn = link.send("@@run touch began; sleep 300").await;
    eventually("the command", || sealed.project().join("began").exists()).await;
    let steer = TurnId::random();
    link.connection.steer(turn, steer, &Prompt::new("@@say steered")).await.unwrap();
    link.connection.interrupt(turn).await.unwrap();
    assert_eq!(link.outcome(turn).await.ending, Ending::Interrupted);
    assert!(link.seen.contains(&HostEvent::SteerSettled(steer, SteerFate::Dropped)));
    assert_eq!(link.recorded(steer).await, Recorded::Absent);
    link.close().await;
}

#[tokio::test]
async fn a_file_that_is_no_image_is_refused_and_nothing_is_sent() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let prompt = Prompt::new("look").image(config_path(&sealed));
    let refusal = link.connection.send(TurnId::random(), &prompt).await.unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
    link.run("hello").await;
    assert_eq!(sealed.model().requests().len(), 1);
}
