//! A stop interrupts, stops the tree, and says what it proved.

use collab_core::Code;
use collab_testkit::{Call, Fault, Method, WeakStop};
use harness_session::{Doubt, Ending, Phase, Settings};
use proc_group::Scope;

use crate::support::*;

#[test]
fn a_stop_interrupts_first_and_a_send_resumes() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        assert!(session.stop().await.unwrap().stopped());
        assert!(matches!(scene.host.calls()[..], [.., Call::Interrupt(_), Call::Stop]));
        assert_eq!((phase(&session).await, scene.host.running()), (Phase::Disconnected, 0));
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Interrupted);

        say(&session, "again").await;
        assert_eq!(scene.transcript(&session).await, ["@@hold gate", "@@say again"]);
    });
}

#[test]
fn a_stop_that_the_host_ignores_leaves_no_turn_open_and_no_process() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        assert!(session.stop().await.unwrap().stopped());
        assert_eq!((phase(&session).await, scene.host.running()), (Phase::Disconnected, 0));
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
    });
}

#[test]
fn a_stop_overtakes_a_send_that_waits_for_a_hanging_host() {
    play(async |scene| {
        let session = scene.open().await;
        session.stop().await.unwrap();
        scene.host.fault(Method::Open, Fault::Hold("never".into()));
        let stop = async {
            settle().await;
            session.stop().await
        };
        let (sent, stopped) = tokio::join!(session.send("hello"), stop);
        assert_eq!(refusal(sent), Code::SessionClosed);
        assert!(stopped.unwrap().stopped());
        assert_eq!((scene.host.count(Method::Send), scene.host.running()), (0, 0));
    });
}

#[test]
fn a_stop_does_not_wait_for_a_send_that_hangs() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Hold("never".into()));
        let turn = session.send("hello").await.unwrap();
        assert!(session.stop().await.unwrap().stopped());
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
        assert_eq!(scene.host.running(), 0);
    });
}

#[test]
fn a_close_with_survivors_keeps_the_lease_and_the_handle() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "done").await;
        scene.host.weaken_stop(WeakStop::Survivor);
        assert!(!session.close().await.unwrap().stopped());
        let status = session.status().await.unwrap();
        assert_eq!(status.phase, Phase::ReconciliationRequired);
        assert!(status.unproven.unwrap().reason.contains("fake-survivor"));
        assert_eq!(refusal(scene.builder().resume(session.id()).open().await), Code::LeaseHeld);

        assert!(session.close().await.unwrap().stopped());
        assert_eq!(phase(&session).await, Phase::Closed);
        assert_eq!(scene.catalog().status(session.id()).await.unwrap().phase, Phase::Disconnected);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_observed_stop_is_no_proof_unless_the_caller_accepts_it() {
    play(async |scene| {
        let session = scene.open().await;
        say(&session, "done").await;
        (0..3).for_each(|_| scene.host.weaken_stop(WeakStop::Observed));
        assert_eq!(session.stop().await.unwrap().scope(), Scope::Observed);
        assert_eq!(session.status().await.unwrap().unproven.unwrap().doubt, Doubt::Stop);
        assert_eq!(refusal(session.send("hello").await), Code::ReconciliationRequired);
        assert_eq!(scene.host.count(Method::Start), 1);

        session.recover_with(Settings::new().proof(Scope::Observed)).await.unwrap();
        say(&session, "again").await;
    });
}

#[test]
fn a_close_that_sees_nothing_keeps_the_handle_for_a_resolve() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.weaken_stop(WeakStop::Unseen);
        assert!(!session.close().await.unwrap().stopped());
        session.resolve("nothing runs").await.unwrap();
        session.close().await.unwrap();
        assert_eq!(phase(&session).await, Phase::Closed);
    });
}

#[test]
fn a_result_that_comes_while_the_host_is_being_stopped_stands() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.host.fault(Method::Interrupt, Fault::Ignore);
        scene.host.fault(Method::Stop, Fault::Hold("dying".into()));
        let last_words = async {
            scene.host.wait_for(|call| call.method() == Method::Stop).await;
            scene.host.release("gate");
            settle().await;
            scene.host.release("dying");
        };
        assert!(tokio::join!(session.stop(), last_words).0.unwrap().stopped());
        assert_eq!(turn.outcome().await.unwrap().text(), "holding released");
        assert_eq!(scene.host.count(Method::History), 0);
    });
}
