//! One turn at a time, sent once, and ended only by its own terminal event.

use collab_core::{Code, TurnId};
use collab_testkit::{Call, Fault, Method};
use harness_session::{
    Ending, Event, FailureKind, Origin, Outcome, Phase, Prompt, Settings, host::HostEvent,
};

use crate::support::*;

#[test]
fn a_call_in_the_wrong_phase_is_refused_and_has_no_effect() {
    play(async |scene| {
        let session = scene.open().await;
        assert_eq!(phase(&session).await, Phase::Idle);
        assert_eq!(refusal(session.steer("early").await), Code::NotRunning);
        assert_eq!(refusal(session.current_turn().await), Code::NoTurn);

        let turn = hold(&session).await;
        let before = session.status().await.unwrap();
        assert_eq!((before.phase, before.turn), (Phase::Running, Some(turn.id())));
        let second = session.send_with("second", Settings::new().model("other")).await;
        assert_eq!(refusal(second), Code::Busy);
        assert_eq!(refusal(session.interrupt(TurnId::random()).await), Code::NotRunning);
        settle().await;
        assert_eq!(session.status().await.unwrap(), before);
        assert_eq!((scene.host.count(Method::Send), scene.host.count(Method::Interrupt)), (1, 0));
    });
}

#[test]
fn of_two_sends_at_once_one_runs() {
    play(async |scene| {
        let session = scene.open().await;
        session.stop().await.unwrap();
        let (first, second) = tokio::join!(session.send("@@hold a"), session.send("@@hold b"));
        first.unwrap();
        assert_eq!(refusal(second), Code::Busy);
        assert_eq!(scene.host.times_prompted("@@hold b"), 0);
    });
}

#[test]
fn an_empty_or_oversized_prompt_is_refused() {
    play(async |scene| {
        let session = scene.open().await;
        assert_eq!(refusal(session.send(" \r\n").await), Code::EmptyPrompt);
        let longest = "x".repeat(Prompt::MAX_BYTES);
        assert_eq!(refusal(session.send(format!("{longest}x")).await), Code::PromptTooLarge);
        let missing = Prompt::new("look").image("no-such.png");
        assert_eq!(refusal(session.send(missing).await), Code::InvalidArgument);
        assert_eq!(count(&session, "turn_started").await, 0);
        assert!(session.send(longest).await.unwrap().outcome().await.unwrap().is_completed());
    });
}

#[test]
fn the_process_and_the_prompt_are_on_disk_before_the_prompt_is_sent_under_its_id() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Hold("write".into()));
        let turn = session.send("hello").await.unwrap();
        scene.host.wait_for(|call| matches!(call, Call::Send(id, _) if *id == turn.id())).await;
        let order = ["host_started", "turn_started"];
        assert_eq!(story(&session, &order).await, order);
        assert!(!order.iter().any(|kind| scene.store.left_unsynced(kind)));
    });
}

#[test]
fn a_turn_that_ends_before_its_send_returns_ends_once() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::HoldReply("reply".into()));
        say(&session, "quick").await;
        let next = hold(&session).await;
        scene.host.release("reply");
        settle().await;
        assert_eq!(session.status().await.unwrap().turn, Some(next.id()));
        assert_eq!(count(&session, "turn_ended").await, 1);
    });
}

#[test]
fn the_end_of_another_turn_does_not_end_ours() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.end(TurnId::random(), Outcome::completed("not ours")).await;
        settle().await;
        scene.host.release("gate");
        assert_eq!(turn.outcome().await.unwrap().text(), "holding released");
    });
}

#[test]
fn a_turn_that_the_host_starts_is_never_a_prompts_answer() {
    play(async |scene| {
        let session = scene.open().await;
        let (turn, own) = (hold(&session).await, TurnId::random());
        scene.host.inject(HostEvent::HostTurnBegan(own)).await;
        scene.end(own, Outcome::completed("")).await;
        scene.host.inject(HostEvent::HostTurnBegan(own)).await;
        scene.host.release("gate");
        assert_eq!(turn.outcome().await.unwrap().text(), "holding released");

        let origins = events(&session).await.into_iter().filter_map(|event| match event {
            Event::TurnStarted { origin, .. } => Some(origin),
            _ => None,
        });
        assert_eq!(origins.collect::<Vec<_>>(), [Origin::Prompt, Origin::Host]);
        assert_eq!(phase(&session).await, Phase::Idle);
    });
}

#[test]
fn a_failure_keeps_its_kind_and_reset_time_and_a_retry_is_no_failure() {
    play(async |scene| {
        let session = scene.open().await;
        let run = async |prompt| session.send(prompt).await.unwrap().outcome().await.unwrap();
        let limited = run("@@fail 429").await.error.unwrap();
        assert!(limited.kind == FailureKind::RateLimit && limited.resets_at.is_some());
        assert_eq!(run("@@fail 529").await.error.unwrap().kind, FailureKind::Overload);

        let retried = run("@@flaky 2 500").await;
        assert_eq!((retried.ending, retried.usage.output_tokens), (Ending::Completed, 5));
        assert_eq!(count(&session, "notice").await, 2);
    });
}

#[test]
fn a_send_that_the_host_refuses_fails_the_turn_and_leaves_the_session_idle() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Fail(error(Code::HostRefused)));
        let outcome = session.send("hello").await.unwrap().outcome().await.unwrap();
        assert_eq!(outcome.error.unwrap().message, "an injected fault");
        say(&session, "next").await;
        assert_eq!(scene.host.count(Method::Start), 1);
    });
}

#[test]
fn an_interrupt_returns_with_the_terminal_event_and_not_its_acknowledgement() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        let host_finishes = async {
            tokio::time::sleep(seconds(5)).await;
            scene.host.release("gate");
        };
        let (outcome, ()) = tokio::join!(session.interrupt(turn), host_finishes);
        assert_eq!(outcome.unwrap().ending, Ending::Completed);
    });
}

#[test]
fn an_interrupt_that_is_never_confirmed_stops_the_tree() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        assert_eq!(session.interrupt(turn).await.unwrap().ending, Ending::Lost);
        let order = ["interrupt_requested", "stopped", "turn_ended"];
        assert_eq!(story(&session, &order).await, order);
    });
}

#[test]
fn an_interrupt_never_overtakes_its_prompt() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Hold("write".into()));
        let turn = session.send("@@hold gate").await.unwrap();
        let write = async {
            settle().await;
            assert_eq!(scene.host.count(Method::Interrupt), 0);
            scene.host.release("write");
        };
        let (outcome, ()) = tokio::join!(session.interrupt(turn.id()), write);
        assert_eq!(outcome.unwrap().ending, Ending::Interrupted);
    });
}

#[test]
fn an_interrupt_that_the_host_acknowledged_too_early_is_sent_again() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        let begin = async {
            scene.host.wait_for(|call| call.method() == Method::Interrupt).await;
            scene.host.inject(HostEvent::TurnBegan(turn)).await;
        };
        let (outcome, ()) = tokio::join!(session.interrupt(turn), begin);
        assert_eq!(outcome.unwrap().ending, Ending::Interrupted);
    });
}

#[test]
fn two_interrupts_return_when_the_turn_ends_though_the_host_never_replies() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await.id();
        scene.host.fault(Method::Interrupt, Fault::HoldReply("never".into()));
        let (first, second) = tokio::join!(session.interrupt(turn), session.interrupt(turn));
        assert_eq!([first.unwrap().ending, second.unwrap().ending], [Ending::Interrupted; 2]);
        say(&session, "next").await;
    });
}
