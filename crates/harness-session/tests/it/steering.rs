//! A steer is sent once, and always gets a fate.

use collab_core::Code;
use collab_testkit::{Fault, Method};
use harness_session::{Ending, Phase, Prompt, SteerFate};

use crate::support::*;

#[test]
fn one_result_settles_a_prompt_and_the_steer_that_it_absorbed() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        assert_eq!(refusal(session.steer(Prompt::new("go").key("k")).await), Code::InvalidArgument);
        let steer = session.steer("@@say steered").await.unwrap();
        scene.host.wait_for_prompt("@@say steered").await;
        scene.host.release("gate");
        assert_eq!(steer.fate().await.unwrap(), SteerFate::Absorbed);
        assert_eq!(turn.outcome().await.unwrap().text(), "steered");
        assert!(steer.own_turn().await.unwrap().is_none());
        assert!(!scene.store.left_unsynced("steer_sent"));
    });
}

#[test]
fn a_steer_that_comes_too_late_runs_as_its_own_turn() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.host.fault(Method::Steer, Fault::Hold("write".into()));
        let steer = session.steer("@@say late").await.unwrap();
        scene.host.release("gate");
        assert_eq!(turn.outcome().await.unwrap().text(), "holding released");
        assert_eq!(refusal(session.send("between").await), Code::Busy);

        scene.host.release("write");
        let own = steer.own_turn().await.unwrap().unwrap();
        assert_eq!(own.id(), steer.id());
        assert_eq!(own.outcome().await.unwrap().text(), "late");
    });
}

#[test]
fn a_steer_is_dropped_by_an_interrupt_or_a_refusal() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        scene.host.fault(Method::Steer, Fault::Fail(error(Code::HostRefused)));
        let refused = session.steer("refused").await.unwrap();
        assert_eq!(refused.fate().await.unwrap(), SteerFate::Dropped);

        let waiting = session.steer("waiting").await.unwrap();
        assert_eq!(session.interrupt(turn.id()).await.unwrap().ending, Ending::Interrupted);
        assert_eq!(waiting.fate().await.unwrap(), SteerFate::Dropped);
    });
}

#[test]
fn a_steer_waits_for_the_send_of_its_turn() {
    play(async |scene| {
        let session = scene.open().await;
        scene.host.fault(Method::Send, Fault::Hold("write".into()));
        session.send("@@hold gate").await.unwrap();
        let write = async {
            settle().await;
            assert_eq!(scene.host.count(Method::Steer), 0);
            scene.host.release("write");
        };
        tokio::join!(session.steer("more"), write).0.unwrap();
        scene.host.wait_for_prompt("more").await;
    });
}

#[test]
fn a_steer_that_the_host_never_mentions_is_settled_from_its_history() {
    play(async |scene| {
        let session = scene.open().await;
        hold(&session).await;
        scene.host.fault(Method::Steer, Fault::Ignore);
        let steer = session.steer("swallowed").await.unwrap();
        scene.host.release("gate");
        assert_eq!(steer.fate().await.unwrap(), SteerFate::Dropped);
        assert_eq!((scene.host.count(Method::History), scene.host.count(Method::Steer)), (1, 1));
        assert_eq!(phase(&session).await, Phase::Idle);
    });
}

#[test]
fn a_steer_that_ran_unheard_is_recovered_with_its_answer() {
    play(async |scene| {
        let session = scene.detach().await;
        let turn = hold(&session).await;
        scene.host.fault(Method::Steer, Fault::Hold("write".into()));
        let steer = session.steer("@@say late").await.unwrap();
        scene.host.release("gate");
        turn.outcome().await.unwrap();
        scene.store.trap("steer_settled", Mishap::Refused);
        scene.host.release("write");
        let own = steer.own_turn().await.unwrap().unwrap();
        assert_eq!(own.outcome().await.unwrap().text(), "late");
        assert_eq!((scene.workers.launched(), scene.host.count(Method::Steer)), (2, 1));
    });
}
