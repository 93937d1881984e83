//! An open turn is settled from the host's history, or the session says what is unproven.

use collab_core::{Code, TurnId};
use collab_testkit::{Call, Fault, Method, WeakStop};
use harness_session::{
    Doubt, Ending, Event, Outcome, Phase, Session, Settings, Turn,
    host::{HostEvent, Recorded},
};
use proc_group::Scope;
use serde_json::json;

use crate::support::*;

/// A session whose worker died in mid-turn.
async fn orphan(scene: &Scene) -> (Session, Turn) {
    let session = scene.detach().await;
    let turn = hold(&session).await;
    scene.workers.kill().await;
    (session, turn)
}

/// The same, with the answer "found" in the host's history.
async fn finished_orphan(scene: &Scene) -> (Session, Turn) {
    let (session, turn) = orphan(scene).await;
    scene.host.rewrite_history(turn.id(), Recorded::Ended(Box::new(Outcome::completed("found"))));
    (session, turn)
}

async fn doubt(session: &Session) -> Doubt {
    let status = session.status().await.unwrap();
    assert_eq!(status.phase, Phase::ReconciliationRequired);
    status.unproven.unwrap().doubt
}

#[test]
fn the_old_tree_is_stopped_before_the_history_is_read_and_nothing_is_resent() {
    play(async |scene| {
        let (session, turn) = orphan(scene).await;
        let before = scene.host.calls().len();
        let resumed = scene.builder().resume(session.id()).open().await.unwrap();
        let calls: Vec<_> = scene.host.calls()[before..].iter().map(Call::method).collect();
        assert_eq!(calls, [Method::Stop, Method::Start, Method::Open, Method::History]);
        assert_eq!(
            (turn.outcome().await.unwrap().ending, phase(&resumed).await),
            (Ending::Lost, Phase::Idle)
        );

        say(&resumed, "next").await;
        assert_eq!(scene.transcript(&resumed).await, ["@@hold gate", "@@say next"]);
    });
}

#[test]
fn a_turn_that_the_host_finished_is_recovered_with_its_real_text() {
    play(async |scene| {
        let session = scene.detach().await;
        scene.store.trap("turn_ended", Mishap::Refused);
        say(&session, "real").await;
        let recovered = |event: &Event| matches!(event, Event::TurnEnded { recovered: true, .. });
        assert!(events(&session).await.iter().any(recovered));
        assert_eq!(scene.host.count(Method::Send), 1);
    });
}

#[test]
fn a_prompt_that_was_never_acknowledged_is_looked_up_by_its_id() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "saved").await;
        scene.host.fault(Method::Send, Fault::Fail(error(Code::HostTimeout)));
        let unsent = session.send("@@say unsent").await.unwrap();
        assert_eq!(unsent.outcome().await.unwrap().ending, Ending::Lost);

        scene.host.fault(Method::Send, Fault::FailAfter(error(Code::HostTimeout)));
        scene.host.fault(Method::History, Fault::Hold("read".into()));
        let sent = session.send("@@hold gate").await.unwrap();
        scene.host.wait_for(|call| matches!(call, Call::History(ids) if *ids == [sent.id()])).await;
        scene
            .host
            .rewrite_history(sent.id(), Recorded::Ended(Box::new(Outcome::completed("found"))));
        scene.host.release("read");
        assert_eq!(sent.outcome().await.unwrap().text(), "found");
        assert_eq!(scene.host.count(Method::Send), 3);
    });
}

#[test]
fn a_tree_that_is_not_proven_gone_blocks_sends_until_a_person_resolves_it() {
    play(async |scene| {
        let (session, turn) = orphan(scene).await;
        (0..3).for_each(|_| scene.host.weaken_stop(WeakStop::Unseen));
        let refused = session.send("hello").await.unwrap_err();
        assert!(
            refused.code() == Code::ReconciliationRequired
                && refused.message().contains("cannot be seen")
        );
        assert_eq!((doubt(&session).await, scene.host.count(Method::Start)), (Doubt::Stop, 1));

        assert_eq!(refusal(session.resolve(" ").await), Code::InvalidArgument);
        session.resolve("I looked, and nothing runs").await.unwrap();
        let recorded = |event: &Event| matches!(event, Event::Resolved { reason, .. } if reason.starts_with("I looked"));
        assert!(events(&session).await.iter().any(recorded));
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        say(&session, "next").await;
    });
}

#[test]
fn an_unreadable_history_leaves_the_turn_open_until_it_can_be_read() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene
            .host
            .rewrite_history(turn.id(), Recorded::Ended(Box::new(Outcome::completed("found"))));
        (0..2).for_each(|_| scene.host.fault(Method::History, Fault::Fail(error(Code::Io))));
        scene.host.crash().await;
        settle().await;
        assert_eq!((doubt(&session).await, scene.host.running()), (Doubt::Outcome, 0));
        assert_eq!(refusal(session.send("hello").await), Code::ReconciliationRequired);

        session.recover().await.unwrap();
        assert_eq!(turn.outcome().await.unwrap().text(), "found");
    });
}

#[test]
fn a_history_that_contradicts_the_journal_is_not_believed() {
    play(async |scene| {
        let (session, turn) = orphan(scene).await;
        scene.host.rewrite_history(turn.id(), Recorded::Absent);
        assert_eq!(refusal(turn.outcome().await), Code::ReconciliationRequired);
        assert_eq!(doubt(&session).await, Doubt::Outcome);

        session.resolve("the transcript was edited").await.unwrap();
        assert_eq!(
            session.current_turn().await.unwrap().outcome().await.unwrap().ending,
            Ending::Lost
        );
        say(&session, "next").await;
    });
}

#[test]
fn a_conversation_that_was_never_saved_starts_afresh_on_record() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Ignore);
        let turn = session.send("hello").await.unwrap();
        scene.host.wait_for_prompt("hello").await;
        scene.host.crash().await;
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        say(&session, "afresh").await;
        assert_eq!(count(&session, "conversation_restarted").await, 1);
    });
}

#[test]
fn a_conversation_whose_history_is_missing_starts_afresh_only_on_a_persons_word() {
    play(async |scene| {
        let session = scene.detach().await;
        say(&session, "saved").await;
        session.stop().await.unwrap();
        scene.host.lose_conversations();
        assert_eq!(refusal(session.send("hello").await), Code::ReconciliationRequired);
        assert_eq!(doubt(&session).await, Doubt::Conversation);

        session.resolve("it was deleted on purpose").await.unwrap();
        say(&session, "afresh").await;
        assert_eq!(scene.transcript(&session).await, ["@@say afresh"]);
    });
}

#[test]
fn a_word_does_not_give_up_an_answer_over_an_error_that_its_caller_had_not_seen() {
    play(async |scene| {
        let (session, turn) = finished_orphan(scene).await;
        scene.host.fault(Method::Start, Fault::Fail(error(Code::HostMissing)));
        assert_eq!(refusal(session.resolve("it looks stuck").await), Code::HostMissing);
        assert_eq!(turn.outcome().await.unwrap().text(), "found");

        let (session, turn) = finished_orphan(scene).await;
        scene.host.fault(Method::History, Fault::Fail(error(Code::Io)));
        assert_eq!(refusal(session.resolve("it looks stuck").await), Code::ReconciliationRequired);
        assert_eq!(turn.outcome().await.unwrap().text(), "found");
    });
}

#[test]
fn a_word_for_the_stop_does_not_give_up_the_answer() {
    play(async |scene| {
        let (session, turn) = finished_orphan(scene).await;
        scene.host.weaken_stop(WeakStop::Unseen);
        assert_eq!(refusal(session.recover().await), Code::ReconciliationRequired);
        assert_eq!(doubt(&session).await, Doubt::Stop);

        scene.host.fault(Method::History, Fault::Fail(error(Code::Io)));
        assert_eq!(refusal(session.resolve("nothing runs").await), Code::ReconciliationRequired);
        assert_eq!(doubt(&session).await, Doubt::Outcome);
        assert_eq!(turn.outcome().await.unwrap().text(), "found");
    });
}

#[test]
fn a_word_for_a_stop_that_failed_is_never_reported_as_proof() {
    play(async |scene| {
        let session = scene.builder().settings(Settings::new().keep(seconds(600)));
        let session = session.detach(scene.workers.clone()).await.unwrap();
        say(&session, "done").await;
        scene.workers.kill().await;
        scene.host.fault(Method::Stop, Fault::Fail(error(Code::Io)));
        session.resolve("nothing runs").await.unwrap();
        assert!(!session.stop().await.unwrap().stopped());
    });
}

#[test]
fn the_proof_for_recoverys_own_host_does_not_hide_a_weaker_stop() {
    play(async |scene| {
        let (session, _) = orphan(scene).await;
        scene.host.weaken_stop(WeakStop::Observed);
        session.recover_with(Settings::new().proof(Scope::Observed)).await.unwrap();
        assert_eq!(session.stop().await.unwrap().scope(), Scope::Observed);
        assert_eq!(session.status().await.unwrap().last_stop.unwrap().scope(), Scope::Observed);

        say(&session, "next").await;
        assert_eq!(session.stop().await.unwrap().scope(), Scope::best());
    });
}

#[test]
fn a_session_that_needs_recovery_is_not_forked() {
    play(async |scene| {
        let (session, _) = orphan(scene).await;
        assert_eq!(
            refusal(scene.builder().fork(session.id()).open().await),
            Code::ReconciliationRequired
        );
    });
}

#[test]
fn a_recovered_answer_is_not_held_to_a_schema_that_came_later() {
    play(async |scene| {
        let (session, turn) = finished_orphan(scene).await;
        let numbers = Settings::new().output_schema(json!({"type": "number"}));
        session.recover_with(numbers).await.unwrap();
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Completed);
    });
}

#[test]
fn a_turn_that_the_host_began_is_looked_up_too() {
    play(async |scene| {
        let (session, own) = (scene.open().await, TurnId::random());
        say(&session, "saved").await;
        scene.host.inject(HostEvent::HostTurnBegan(own)).await;
        scene.host.crash().await;
        scene.host.wait_for(|call| matches!(call, Call::History(ids) if *ids == [own])).await;
        let turn = session.current_turn().await.unwrap();
        assert_eq!((turn.id(), turn.outcome().await.unwrap().ending), (own, Ending::Lost));
    });
}

#[test]
fn there_is_nothing_to_resolve_in_a_sound_session() {
    play(async |scene| {
        let session = scene.open().await;
        assert_eq!(refusal(session.resolve("why not").await), Code::NothingToResolve);
    });
}

#[test]
fn recovery_can_be_killed_at_each_step_and_run_again() {
    play(async |scene| {
        let (session, turn) = orphan(scene).await;
        for step in [Method::Stop, Method::Start, Method::Open, Method::History] {
            let calls = scene.host.count(step);
            scene.host.fault(step, Fault::Hold("never".into()));
            tokio::select! {
                ended = session.recover() => panic!("recovery passed {step:?}: {ended:?}"),
                () = tokio::time::sleep(seconds(1)) => scene.workers.kill().await,
            }
            assert_eq!(scene.host.count(step), calls + 1);
        }
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        assert_eq!((count(&session, "turn_ended").await, scene.host.count(Method::Send)), (1, 1));
        scene.catalog().verify(session.id()).await.unwrap();
    });
}

#[test]
fn of_two_processes_that_recover_at_once_one_wins_and_one_host_runs() {
    play(async |scene| {
        let (session, _) = orphan(scene).await;
        let resume = || scene.builder().resume(session.id()).open();
        let raced = <[_; 2]>::from(tokio::join!(resume(), resume()));
        let refusals = raced.iter().filter_map(|opened| Some(opened.as_ref().err()?.code()));
        assert_eq!(refusals.collect::<Vec<_>>(), [Code::LeaseHeld]);
        assert_eq!((scene.host.running(), scene.host.count(Method::History)), (1, 1));
    });
}

#[test]
fn a_host_that_dies_when_idle_is_resumed_by_the_next_send() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "one").await;
        scene.host.crash().await;
        settle().await;
        assert_eq!(phase(&session).await, Phase::Disconnected);
        say(&session, "two").await;
        assert_eq!(scene.transcript(&session).await.len(), 2);
    });
}

#[test]
fn a_host_that_resumes_another_conversation_is_refused() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "one").await;
        session.stop().await.unwrap();
        scene.host.open_next_as("another");
        assert_eq!(refusal(session.send("hello").await), Code::BindingMismatch);
        assert_eq!((scene.host.running(), scene.host.times_prompted("hello")), (0, 0));
        say(&session, "two").await;
    });
}

#[test]
fn a_host_that_fails_to_start_or_open_gives_its_own_error_and_is_stopped() {
    play(async |scene| {
        for (method, code) in [
            (Method::Start, Code::HostMissing),
            (Method::Open, Code::HostExited),
            (Method::Open, Code::PermissionMismatch),
        ] {
            scene.host.fault(method, Fault::Fail(error(code)));
            assert_eq!(scene.builder().open().await.unwrap_err(), error(code));
            assert_eq!(scene.host.running(), 0);
        }
    });
}
