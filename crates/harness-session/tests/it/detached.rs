//! Workers hold a session, and callers come and go.

use std::ffi::OsString;

use async_trait::async_trait;
use collab_core::{
    Code, Error, SessionId, TurnId,
    store::{Commit, Head, Memory, Store, StreamName},
};
use collab_testkit::{Fault, Method};
use harness_session::{
    Decision, Ending, Launcher, Outcome, Phase, Session, Settings,
    host::{Feature, HostEvent},
};
use serde_json::{Value, json};
use tokio::{task::yield_now, time::sleep};

use crate::support::*;

#[test]
fn a_review_waits_while_its_caller_is_gone_and_a_new_caller_answers_it() {
    play(async |scene| {
        let id = ask(&scene.detach().await).await.0.session().id();
        sleep(seconds(600)).await;

        let session = scene.attach(id).await;
        let mut turn = session.current_turn().await.unwrap();
        let review = next_review(&mut turn).await;
        assert!(session.answer(&review, Decision::Accept).await.unwrap().delivered);
        assert_eq!(turn.outcome().await.unwrap().text(), "ran: make");
        assert_eq!(scene.workers.launched(), 1);
    });
}

#[test]
fn every_command_reaches_a_holder_through_the_inbox() {
    play(async |scene| {
        let holder = scene.open().await;
        let caller = scene.attach(holder.id()).await;
        let turn = hold(&caller).await;
        caller.steer("more").await.unwrap();
        assert_eq!(caller.interrupt(turn.id()).await.unwrap().ending, Ending::Interrupted);
        assert!(caller.stop().await.unwrap().stopped());
        assert_eq!((scene.host.running(), scene.workers.launched()), (0, 0));
        say(&holder, "still mine").await;
    });
}

#[test]
fn a_dead_workers_turn_shows_as_unsettled_and_the_next_send_recovers_first() {
    play(async |scene| {
        let session = scene.detach().await;
        let (turn, review) = ask(&session).await;
        scene.workers.kill().await;
        let status = session.status().await.unwrap();
        assert_eq!((status.phase, status.turn), (Phase::ReconciliationRequired, Some(turn.id())));
        assert_eq!((status.worker_pid, status.reviews, scene.host.running()), (None, vec![], 0));
        assert_eq!(refusal(session.answer(&review, Decision::Accept).await), Code::StaleReview);

        say(&session, "next").await;
        assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
    });
}

#[test]
fn a_stop_or_an_interrupt_after_the_workers_death_settles_the_turn() {
    play(async |scene| {
        let session = scene.detach().await;
        let turn = hold(&session).await;
        scene.workers.kill().await;
        assert_eq!(session.interrupt(turn.id()).await.unwrap().ending, Ending::Lost);

        hold(&session).await;
        scene.workers.kill().await;
        assert!(session.stop().await.unwrap().stopped());
        assert_eq!((phase(&session).await, scene.host.running()), (Phase::Disconnected, 0));
    });
}

#[test]
fn a_command_whose_worker_dies_before_or_after_taking_it_is_applied_once() {
    play(async |scene| {
        for (round, record) in
            ["acquired", "host_started", "connected", "turn_started", "stopped", "released"]
                .into_iter()
                .enumerate()
        {
            let session = scene.detach().await;
            scene.store.trap(record, Mishap::Refused);
            say(&session, "once").await;
            session.wound_down().await.unwrap();
            settle().await;
            assert!(!scene.store.is_armed(), "{record}");
            assert_eq!(
                (scene.host.count(Method::Send), scene.host.running()),
                (round + 1, 0),
                "{record}"
            );
        }
    });
}

async fn yield_times(count: usize) {
    for _ in 0..count {
        yield_now().await;
    }
}

#[test]
fn a_send_that_races_a_workers_exit_runs_exactly_once() {
    play(async |scene| {
        let session = scene.detach().await;
        for delay in 0..20 {
            let gate = delay.to_string();
            scene.host.fault(Method::Stop, Fault::Hold(gate.clone()));
            say(&session, "first").await;
            let send = async {
                yield_times(delay).await;
                say(&session, "second").await;
            };
            let exit = async {
                yield_times(5).await;
                scene.host.release(&gate);
            };
            tokio::join!(send, exit);
            session.wound_down().await.unwrap();
        }
        assert_eq!(scene.host.times_prompted("@@say second"), 20);
        let launched = scene.workers.launched();
        assert!((21..40).contains(&launched), "the race goes one way only: {launched} workers");
    });
}

#[test]
fn a_command_that_meets_a_closing_embedder_is_left_to_a_worker() {
    play(async |scene| {
        let holder = scene.open().await;
        let caller = scene.attach(holder.id()).await;
        scene.host.fault(Method::Stop, Fault::Hold("dying".into()));
        let send = async {
            settle().await;
            say(&caller, "late").await;
        };
        let stop = async {
            sleep(seconds(1)).await;
            scene.host.release("dying");
        };
        assert!(tokio::join!(holder.close(), send, stop).0.unwrap().stopped());
        assert_eq!((scene.workers.launched(), scene.host.count(Method::Send)), (1, 1));
    });
}

#[test]
fn two_callers_that_find_no_worker_start_one_host() {
    play(async |scene| {
        let one = scene.detach().await;
        let other = scene.attach(one.id()).await;
        let (first, second) = tokio::join!(one.send("@@hold a"), other.send("@@hold b"));
        let refusals = [first, second].into_iter().filter_map(|sent| Some(sent.err()?.code()));
        assert_eq!(refusals.collect::<Vec<_>>(), [Code::Busy]);
        assert_eq!((scene.host.count(Method::Start), scene.workers.alive()), (1, 1));
    });
}

#[test]
fn a_command_past_its_deadline_is_refused_on_record() {
    play(async |scene| {
        let session = scene.detach().await;
        let (id, turn) = (collab_core::CommandId::random(), collab_core::TurnId::random());
        let command = json!({"send": {"turn": turn, "prompt": {"text": "forgotten"}}});
        let request = json!({"id": id, "deadline": "2001-01-01T00:00:00Z", "command": command, "changes": {}});
        let mut commit = Commit::new();
        commit
            .stream(&StreamName::new("inbox", session.id()), Head::EMPTY)
            .push(request.to_string());
        commit.apply(&scene.store).await.unwrap();

        assert_eq!(refusal(session.current_turn().await), Code::CommandExpired);
        say(&session, "fresh").await;
        assert_eq!(scene.transcript(&session).await, ["@@say fresh"]);
        assert_eq!(scene.host.times_prompted("forgotten"), 0);
        assert!(
            scene
                .records(session.id())
                .await
                .iter()
                .any(|record| record.to_string().contains("command_expired"))
        );
    });
}

#[test]
fn a_worker_exits_with_proof_when_its_turn_ends() {
    play(async |scene| {
        let session = scene.detach().await;
        say(&session, "done").await;
        assert!(session.wound_down().await.unwrap().unwrap().stopped());
        assert_eq!((scene.workers.alive(), scene.host.running()), (0, 0));

        assert!(session.stop().await.unwrap().stopped());
        session.recover().await.unwrap();
        assert_eq!(scene.workers.launched(), 1, "a session at rest needs no worker");
    });
}

#[test]
fn a_kept_worker_exits_after_its_idle_time() {
    play(async |scene| {
        let kept = scene.builder().settings(Settings::new().keep(seconds(60)));
        let session = kept.detach(scene.workers.clone()).await.unwrap();
        for word in ["one", "two"] {
            say(&session, word).await;
            assert_eq!(session.wound_down().await.unwrap(), None);
            sleep(seconds(59)).await;
        }
        assert_eq!((phase(&session).await, scene.host.count(Method::Start)), (Phase::Idle, 1));
        sleep(seconds(2)).await;
        assert_eq!((phase(&session).await, scene.workers.alive()), (Phase::Disconnected, 0));
    });
}

#[test]
fn a_store_or_a_host_that_would_forget_is_refused_before_anything_starts() {
    play(async |scene| {
        let workers = || scene.workers.clone();
        let in_memory = Session::builder(scene.host.clone(), Memory::new());
        assert_eq!(refusal(in_memory.detach(workers()).await), Code::NotDurable);
        let forgetful = scene.builder_on(scene.host.clone().without(Feature::Persistence));
        assert_eq!(refusal(forgetful.run_detached(workers(), "hello").await), Code::NotDurable);
        assert_eq!(
            (scene.workers.launched(), scene.catalog().newest(1).await.unwrap()),
            (0, vec![])
        );
    });
}

#[test]
fn a_worker_whose_host_has_another_home_is_a_profile_mismatch() {
    play(async |scene| {
        let session = scene.detach().await;
        say(&session, "one").await;
        session.wound_down().await.unwrap();
        let moved = scene.host.clone().home("/elsewhere");
        let resumed = scene.builder_on(moved.clone()).resume(session.id());
        assert_eq!(refusal(resumed.open().await), Code::ProfileMismatch);

        let workers = Workers::new(worker(&moved, &scene.store));
        let caller = Session::attach(scene.store.clone(), session.id(), workers).await.unwrap();
        assert_eq!(refusal(caller.send("hello").await), Code::ProfileMismatch);
        assert_eq!(scene.host.count(Method::Start), 1);
    });
}

#[test]
fn the_profile_keeps_a_variables_name_and_never_its_value() {
    play(async |scene| {
        let host = scene.host.clone().env("TOKEN", "hunter2");
        let session = scene.builder_on(host.clone()).open().await.unwrap();
        session.close().await.unwrap();
        let refused = scene.builder().resume(session.id()).open().await.unwrap_err();
        assert!(refused.code() == Code::ProfileMismatch && refused.message().contains("TOKEN"));

        let resumed =
            scene.builder_on(host.env("MORE", "hunter2")).resume(session.id()).open().await;
        assert_eq!(resumed.unwrap().status().await.unwrap().profile.variables.len(), 2);
        assert!(!json!(scene.records(session.id()).await).to_string().contains("hunter2"));
    });
}

struct Broken;

#[async_trait]
impl Launcher for Broken {
    async fn run(&self, _: SessionId, _: &[(OsString, OsString)]) -> Result<(), Error> {
        Err(error(Code::WorkerFailed))
    }
}

#[test]
fn a_send_that_no_worker_could_take_fails_and_never_runs_later() {
    play(async |scene| {
        let session = scene.builder().detach(Broken).await.unwrap();
        assert_eq!(session.send("given up").await.unwrap_err(), error(Code::WorkerFailed));
        say(&scene.attach(session.id()).await, "retried").await;
        assert_eq!(scene.host.times_prompted("given up"), 0);
    });
}

#[test]
fn a_worker_does_not_leave_over_a_command_that_it_has_not_heard_of() {
    play(async |scene| {
        scene.store.lose_wake_ups();
        scene.host.fault(Method::Stop, Fault::Hold("dying".into()));
        let session = scene.detach().await;
        say(&session, "first").await;

        // This caller cannot start a worker, so only the one that is leaving can serve it.
        let caller = Session::attach(scene.store.clone(), session.id(), Broken).await.unwrap();
        let exit = async {
            settle().await;
            scene.host.release("dying");
        };
        tokio::join!(say(&caller, "second"), exit);
    });
}

#[test]
fn a_first_prompt_has_a_deadline() {
    play(async |scene| {
        let prepared = scene.builder().prepare_detached(scene.workers.clone(), "@@say stale");
        let first = prepared.await.unwrap().session().id();
        let page = scene.store.read(&StreamName::new("inbox", first), 0, 1).await.unwrap();
        let request: Value = serde_json::from_slice(page.records()[0].bytes()).unwrap();
        assert!(request["deadline"].is_string(), "{request}");
    });
}

#[test]
fn what_the_host_does_by_itself_does_not_keep_its_worker() {
    play(async |scene| {
        let settings = Settings::new().background_work(true).keep(seconds(60));
        let session =
            scene.builder().settings(settings).detach(scene.workers.clone()).await.unwrap();
        say(&session, "done").await;
        sleep(seconds(40)).await;
        let [first, second] = [TurnId::random(), TurnId::random()];
        scene.host.inject(HostEvent::HostTurnBegan(first)).await;
        scene.end(first, Outcome::completed("")).await;
        scene.host.inject(HostEvent::HostTurnBegan(second)).await;
        scene.raise(second, "late", approval("make")).await;

        sleep(seconds(19)).await;
        assert_eq!(phase(&session).await, Phase::Waiting);
        sleep(seconds(15)).await;
        assert_eq!((scene.workers.alive(), scene.host.running()), (0, 0));
        assert_eq!(count(&session, "interrupt_requested").await, 1);
    });
}
