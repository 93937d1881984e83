//! Rules for running, steering and ending turns.

use std::time::Duration;

use harness_session::host::Feature;
use harness_session::{
    Approvals, Decision, Ending, Event, FailureKind, Prompt, ReviewKind, Settings, SteerFate,
};
use proc_group::Scope;

use super::Stage;
use super::stage::{follow, hold, outcome, say};
use crate::eventually;

/// Deltas come before the turn's end and add up to its text, reasoning is kept apart, and usage is not cumulative.
pub async fn answers_and_reasoning_stream_and_each_turn_has_its_own_usage(stage: &Stage) {
    let session = stage.open().await;
    let held = hold(&session, "gate").await;
    stage.release("gate");
    assert_eq!(follow(held).await.1.text(), "holding released");

    for (prompt, reasoning, answer) in
        [("@@stream 3 0", "", "w0 w1 w2"), ("@@think one two", "one two", "done thinking")]
    {
        let (events, outcome) = follow(session.send(prompt).await.unwrap()).await;
        let (mut thought, mut said) = (String::new(), String::new());
        for event in events {
            match event {
                Event::ReasoningDelta { text, .. } => thought += &text,
                Event::TextDelta { text, .. } => said += &text,
                _ => {}
            }
        }
        assert_eq!(
            (thought.trim(), said.trim(), outcome.text().trim()),
            (reasoning, answer, answer)
        );
        assert_eq!((outcome.usage.input_tokens, outcome.usage.output_tokens), (10, 5));
    }
}

/// By default a command that writes waits for a review that shows it, and runs only if that is accepted.
pub async fn only_an_accepted_command_runs(stage: &Stage) {
    let session = stage.open().await;
    for (file, decision) in [("declined", Decision::Decline(None)), ("accepted", Decision::Accept)]
    {
        let (path, accepted) = (stage.project().join(file), decision == Decision::Accept);
        let mut turn = session.send(format!("@@run touch {file}")).await.unwrap();
        let review = loop {
            if let Event::ReviewRequested(review) = turn.next().await.expect("a review comes") {
                break review;
            }
        };
        assert_eq!(review.subject.kind, ReviewKind::Command);
        assert!(review.subject.command.as_ref().unwrap().contains(&format!("touch {file}")));
        stage.assert_written(&path, false);

        assert!(session.answer(&review, decision).await.unwrap().delivered);
        let (events, outcome) = follow(turn).await;
        assert!(outcome.is_completed(), "{outcome:#?}");
        let ran =
            events.iter().any(|event| matches!(event, Event::ToolEnded { tool, .. } if tool.ok));
        assert_eq!(ran, accepted, "{events:#?}");
        stage.assert_written(&path, accepted);
    }
}

/// A steer is absorbed or gets a turn of its own, and the answer to it is where its fate says.
pub async fn a_steer_reaches_the_model_once_and_its_fate_is_told(stage: &Stage) {
    let session = stage.open().await;
    let turn = hold(&session, "gate").await;
    let Some(steer) = stage.given(Feature::Steer, session.steer("@@say steered").await) else {
        return;
    };
    stage.release("gate");
    let first = follow(turn).await.1;
    let answer = match steer.fate().await.unwrap() {
        SteerFate::Absorbed => first,
        SteerFate::OwnTurn => follow(steer.own_turn().await.unwrap().unwrap()).await.1,
        fate => panic!("a steer that nothing disturbed is {fate:?}"),
    };
    assert_eq!(answer.text(), "steered");
    assert_eq!(stage.times_prompted("@@say steered"), 1);
}

/// The host itself confirms an interrupt, however early it comes, and then takes the next prompt.
pub async fn an_interrupt_ends_a_turn_even_right_after_its_send(stage: &Stage) {
    let session = stage.open().await;
    for early in [true, false] {
        let turn = match early {
            true => session.send("@@hold never").await.unwrap(),
            false => hold(&session, "neither").await,
        };
        assert_eq!(session.interrupt(turn.id()).await.unwrap().ending, Ending::Interrupted);
        let (events, _) = follow(turn).await;
        assert!(
            matches!(events.last(), Some(Event::TurnEnded { recovered: false, .. })),
            "{events:#?}"
        );
    }
    say(&session, "onward").await;
}

/// HTTP 401 and 429 from the model are failures of their kinds. A host without
/// [`Feature::FailureKinds`] only has to fail on a 401.
pub async fn failures_are_typed_and_the_conversation_goes_on(stage: &Stage) {
    let session = stage.open().await;
    for (status, kind) in [(401, FailureKind::Auth), (429, FailureKind::RateLimit)] {
        let outcome = outcome(&session, format!("@@fail {status}")).await;
        assert_eq!(outcome.ending, Ending::Failed, "{outcome:#?}");
        if !stage.host.supports(Feature::FailureKinds) {
            break;
        }
        assert_eq!(outcome.error.as_ref().unwrap().kind, kind, "{outcome:#?}");
    }
    say(&session, "onward").await;
}

/// Racing sends of one key all get the same turn.
pub async fn one_key_sent_three_times_at_once_reaches_the_model_once(stage: &Stage) {
    let session = stage.open().await;
    let send = || session.send(Prompt::new("@@say once").key("job"));
    let turns = <[_; 3]>::from(tokio::try_join!(send(), send(), send()).unwrap());
    assert!(turns.iter().all(|turn| turn.id() == turns[0].id()));
    for turn in turns {
        assert_eq!(turn.outcome().await.unwrap().text(), "once");
    }
    assert_eq!(stage.times_prompted("@@say once"), 1);
}

/// Each limit fails its turn, the host is stopped, and the next turn runs.
pub async fn time_and_silence_limits_end_a_turn_as_a_timeout(stage: &Stage) {
    let (short, none) = (Duration::from_millis(200), Duration::ZERO);
    let limits = |time, silence| Settings::new().time_limit(time).silence_limit(silence);
    let session = stage.open().await;
    for (prompt, limits) in
        [("@@stream 100000 20", limits(short, none)), ("@@hold never", limits(none, short))]
    {
        let outcome = follow(session.send_with(prompt, limits).await.unwrap()).await.1;
        assert_eq!(
            outcome.error.as_ref().map(|error| error.kind),
            Some(FailureKind::Timeout),
            "{outcome:#?}"
        );
    }
    let turn = session.send_with("@@say onward", limits(none, none)).await.unwrap();
    assert_eq!(follow(turn).await.1.text(), "onward");
}

/// A leading `/` or `-` and an `@path` reach the model as they are.
pub async fn a_prompt_stays_text(stage: &Stage) {
    std::fs::write(stage.project().join("notes.txt"), "never-to-be-read").unwrap();
    let session = stage.open().await;
    for prompt in ["/clear", "--version", "read @notes.txt"] {
        assert_eq!(outcome(&session, prompt).await.text(), "ok", "after {prompt:?}");
        assert_eq!(stage.times_prompted(prompt), 1, "{prompt:?}");
        assert!(!stage.model_input(&session, prompt).await.contains("never-to-be-read"));
    }
    if !stage.host.supports(Feature::InterpretedPrompts) {
        let refused = session.send(Prompt::new("/clear").interpreted()).await;
        stage.given(Feature::InterpretedPrompts, refused);
    }
}

/// A stop in mid-turn interrupts it, and ends even a command that has left the host's process group.
pub async fn a_stop_is_proven_and_leaves_no_process(stage: &Stage) {
    let session = stage.open_with(Settings::new().approvals(Approvals::All)).await.unwrap();
    let turn = match stage.seal().filter(|_| cfg!(target_os = "linux")) {
        Some(sealed) => {
            let escape = "@@run touch ran; (setsid sleep 301 >/dev/null 2>&1 &); sleep 302";
            let turn = session.send(escape).await.unwrap();
            let runs =
                |command| sealed.processes().iter().any(|process| process.command() == command);
            eventually("both commands to run", || runs("sleep 301") && runs("sleep 302")).await;
            turn
        }
        None => hold(&session, "never").await,
    };
    let report = session.stop().await.unwrap();
    assert!(report.stopped() && report.scope() == Scope::best(), "{report:#?}");
    stage.assert_nothing_runs();
    assert_eq!(turn.outcome().await.unwrap().ending, Ending::Interrupted);
}
