//! The steps of a stop, and the other ways a tree ends.

use std::time::Duration;

use proc_group::{Command, Exit, ProcessId, Scope, Signal, StopReport};
use serde_json::json;

use crate::support::*;

const SCOPES: [Scope; 2] = [Scope::Contained, Scope::Observed];

#[tokio::test]
async fn a_leader_that_ends_with_its_input_gets_no_signal() {
    for scope in SCOPES {
        let yard = Yard::new();
        let tree = yard.start("echo ready; read _; sleep 0.1; : >saved", scope).await;
        let report = soon(tree.stop(patient())).await.into_report();
        assert!(yard.path().join("saved").exists());

        let expected = json!({
            "stopped": true, "scope": scope.to_string(), "survivors": [], "killed": [], "signals": [], "exit": {"code": 0}
        });
        assert_eq!(serde_json::to_value(&report).unwrap(), expected);
        assert_eq!(serde_json::from_value::<StopReport>(expected).unwrap(), report);
    }
}

#[tokio::test]
async fn a_suspended_leftover_can_act_on_term() {
    for scope in SCOPES {
        let yard = Yard::new();
        let tree = yard
            .start(
                "setsid sh -c 'trap \": >saved; exit\" TERM; kill -STOP $$' & echo ready; read _",
                scope,
            )
            .await;
        until(|| yard.pids().into_iter().any(|pid| in_state(pid, 'T'))).await;
        let report = soon(tree.stop(patient().stdin(Duration::ZERO))).await.into_report();
        assert_stopped(&report, scope);
        assert_eq!(report.signals(), [Signal::Term]);
        assert!(yard.path().join("saved").exists());
        yard.assert_empty();
    }
}

#[tokio::test]
async fn leftovers_do_not_get_the_wait_for_stdin() {
    for scope in SCOPES {
        let yard = Yard::new();
        let tree = yard.start("sleep 300 & echo ready; read _", scope).await;
        until(|| yard.named("sleep").len() == 1).await;
        assert_eq!(soon(tree.stop(patient())).await.report().signals(), [Signal::Term]);
        yard.assert_empty();
    }
}

#[tokio::test]
async fn a_forced_stop_overtakes_a_patient_one_and_all_agree() {
    for scope in SCOPES {
        let yard = Yard::new();
        let tree = yard.start("trap '' TERM; echo ready; exec sleep 300", scope).await;
        let (first, second) =
            soon(async { tokio::join!(tree.stop(patient()), tree.stop(forced())) }).await;
        assert_stopped(first.report(), scope);
        assert_eq!(first.report().exit(), Some(Exit::Signal(9)));
        assert_eq!(first.report(), second.report());
        assert_eq!(first.report(), tree.stop(patient()).await.report());
    }
}

#[tokio::test]
async fn a_tree_dies_with_its_last_handle() {
    for scope in SCOPES {
        let yard = Yard::new();
        let tree =
            yard.start("trap '' TERM; setsid sleep 300 & echo ready; exec sleep 300", scope).await;
        until(|| yard.named("sleep").len() == 2).await;
        let last = tree.clone();
        drop(tree);
        assert_eq!(last.snapshot().await.unwrap().processes().len(), 2);
        drop(last);
        until(|| yard.is_empty()).await;
    }
}

#[test]
fn a_tree_dropped_after_its_runtime_still_dies() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for scope in SCOPES {
        let yard = Yard::new();
        let tree = runtime().block_on(yard.start("sleep 300 & echo ready; exec sleep 300", scope));
        drop(tree);
        runtime().block_on(until(|| yard.is_empty()));
    }
}

#[tokio::test]
async fn a_report_names_processes_and_not_their_arguments() {
    let tree = Command::new("sleep").arg("300.12345").spawn().await.unwrap();
    until(|| status(tree.pid(), "Name").unwrap() == "sleep").await;
    let start_time = ProcessId::of(tree.pid()).unwrap().start_time();
    let proof = serde_json::to_value(soon(tree.stop(forced())).await).unwrap();
    assert_eq!(
        proof["killed"],
        json!([{"pid": tree.pid(), "name": "sleep", "start_time": start_time}])
    );
    assert_eq!(proof["signals"], json!(["KILL"]));
}

#[tokio::test]
async fn a_later_report_covers_an_earlier_survivor_for_as_long_as_it_runs() {
    let tree = Command::new("sleep").arg("300").spawn().await.unwrap();
    let started = ProcessId::of(tree.pid()).unwrap().start_time();
    let after_survivor = |start_time: u64| {
        let mut earlier = serde_json::to_value(StopReport::unknown()).unwrap();
        earlier["survivors"] =
            json!([{"pid": tree.pid(), "name": "sleep", "start_time": start_time}]);
        let report =
            StopReport::nothing_running().following(&serde_json::from_value(earlier).unwrap());
        (report.stopped(), report.survivors().len())
    };
    assert_eq!(after_survivor(started), (false, 1));
    assert_eq!(after_survivor(started - 1), (true, 0), "another process has the pid now");
    soon(tree.stop(forced())).await;
    assert_eq!(after_survivor(started), (true, 0));
}
