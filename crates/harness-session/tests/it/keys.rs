//! A key makes a send repeatable.

use collab_core::{Code, store::Commit};
use collab_testkit::{Fault, Method};
use harness_session::{Ending, Prompt};

use crate::support::*;

fn keyed(text: &str) -> Prompt {
    Prompt::new(text).key("job")
}

#[test]
fn the_same_key_gives_the_first_turn_running_or_ended() {
    play(async |scene| {
        let session = scene.open().await;
        let first = session.send(keyed("@@hold gate")).await.unwrap();
        assert_eq!(session.send(keyed("@@hold gate")).await.unwrap().id(), first.id());
        scene.host.release("gate");
        first.outcome().await.unwrap();
        say(&session, "between").await;
        session.close().await.unwrap();

        let resumed = scene.builder().resume(session.id()).open().await.unwrap();
        let again = resumed.send(keyed("@@hold gate")).await.unwrap();
        assert_eq!(again.outcome().await.unwrap().text(), "holding released");
        assert_eq!(scene.host.times_prompted("@@hold gate"), 1);
    });
}

#[test]
fn a_key_with_another_prompt_session_or_directory_is_a_conflict() {
    play(async |scene| {
        let run = |cwd: &str, text| {
            scene.builder().cwd(cwd).run_detached(scene.workers.clone(), keyed(text))
        };
        let session = run(".", "one").await.unwrap().session().clone();
        assert_eq!(refusal(run(".", "two").await), Code::KeyConflict);
        assert_eq!(refusal(run("src", "one").await), Code::KeyConflict);
        assert_eq!(refusal(session.send(keyed("two")).await), Code::KeyConflict);
        assert_eq!(refusal(scene.open().await.send(keyed("one")).await), Code::KeyConflict);
        assert_eq!(scene.host.count(Method::Send), 1);
    });
}

#[test]
fn of_two_sessions_that_race_for_a_key_one_gets_it() {
    play(async |scene| {
        let (one, other) = (scene.open().await, scene.open().await);
        let (first, second) = tokio::join!(one.send(keyed("go")), other.send(keyed("go")));
        let refusals = [first, second].into_iter().filter_map(|sent| Some(sent.err()?.code()));
        assert_eq!(refusals.collect::<Vec<_>>(), [Code::KeyConflict]);
        settle().await;
        assert_eq!(scene.host.times_prompted("go"), 1);
    });
}

#[test]
fn racing_first_runs_of_a_key_share_one_session_and_turn() {
    play(async |scene| {
        let run = || scene.builder().run_detached(scene.workers.clone(), keyed("@@say once"));
        let turns = <[_; 3]>::from(tokio::try_join!(run(), run(), run()).unwrap());
        assert!(turns.iter().all(|turn| turn.id() == turns[0].id()));
        for turn in turns {
            assert_eq!(turn.outcome().await.unwrap().text(), "once");
        }
        assert_eq!(scene.catalog().newest(10).await.unwrap().len(), 1);
        assert_eq!(scene.host.times_prompted("@@say once"), 1);
    });
}

#[test]
fn a_send_that_is_refused_as_busy_keeps_its_key_free() {
    play(async |scene| {
        let session = scene.open().await;
        let turn = hold(&session).await;
        assert_eq!(refusal(session.send(keyed("one")).await), Code::Busy);
        session.interrupt(turn.id()).await.unwrap();
        session.send(keyed("two")).await.unwrap();
    });
}

#[test]
fn the_key_of_a_lost_turn_is_not_sent_again() {
    play(async |scene| {
        let session = scene.detach().await;
        session.send(keyed("@@hold gate")).await.unwrap();
        settle().await;
        scene.workers.kill().await;
        let again = session.send(keyed("@@hold gate")).await.unwrap();
        assert_eq!(again.outcome().await.unwrap().ending, Ending::Lost);
        assert_eq!(scene.host.count(Method::Send), 1);
    });
}

#[test]
fn a_repeat_that_waits_behind_a_steer_gets_the_first_turn() {
    play(async |scene| {
        let session = scene.detach().await;
        hold(&session).await;
        scene.workers.kill().await;
        scene.host.fault(Method::History, Fault::Hold("recovery".into()));
        // The steer waits for this reply, and meanwhile the turn ends.
        scene.host.fault(Method::Send, Fault::HoldReply("reply".into()));
        let after = async |steps| {
            for _ in 0..steps {
                settle().await;
            }
        };
        let send = async |steps| {
            after(steps).await;
            session.send(keyed("@@say once")).await.unwrap().id()
        };
        let steer = async {
            after(1).await;
            session.steer("more").await
        };
        let release = async {
            after(3).await;
            scene.host.release("recovery");
            after(1).await;
            scene.host.release("reply");
        };
        let (first, steer, repeat, ()) = tokio::join!(send(0), steer, send(2), release);
        assert_eq!((first, refusal(steer)), (repeat, Code::NotRunning));
        let story = story(&session, &["acquired", "turn_started"]).await;
        assert_eq!(story.last().unwrap(), "turn_started", "no worker failed and was replaced");
    });
}

#[test]
fn a_staged_prompt_runs_once_when_its_key_is_sent() {
    play(async |scene| {
        let mut commit = Commit::new();
        let id = scene.builder().stage(&mut commit, keyed("@@say staged")).await.unwrap();
        assert_eq!(refusal(scene.catalog().status(id).await), Code::UnknownSession);
        commit.apply(&scene.store).await.unwrap();
        for _ in 0..2 {
            let turn = scene.attach(id).await.send(keyed("@@say staged")).await.unwrap();
            assert_eq!(turn.outcome().await.unwrap().text(), "staged");
        }
        assert_eq!(scene.host.count(Method::Send), 1);
    });
}
