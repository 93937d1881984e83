//! Trees without an anchor: the portable path, and what is left when an anchor is killed.

use std::time::Duration;

use proc_group::{Exit, Grace, Scope, TreeIdentity, TreeState};
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn the_group_and_traceable_descendants_are_stopped() {
    let yard = Yard::new();
    // The leader exits as soon as stdin closes, which orphans the child in the other session.
    let script = "trap '' TERM; (sleep 300 &); setsid sh -c '(sleep 300 &); exec sleep 300' & echo ready; read _";
    let tree = yard.start(script, Scope::Observed).await;
    until(|| yard.named("sleep").len() == 3).await;

    let report = soon(tree.stop(patient().term(Duration::from_millis(20)))).await.into_report();
    yard.assert_empty();
    assert_stopped(&report, Scope::Observed);
    assert_eq!(report.killed().len(), 3);
}

#[tokio::test]
async fn an_orphan_that_was_once_seen_is_stopped_after_the_leader_exited() {
    let yard = Yard::new();
    let tree = yard.start("setsid sleep 300 & echo ready; read _; exit 3", Scope::Observed).await;
    until(|| yard.named("sleep").len() == 1).await;
    assert_eq!(tree.snapshot().await.unwrap().processes().len(), 2);
    tree.close_stdin();
    assert_eq!(soon(tree.exited()).await, Exit::Code(3));

    assert_stopped(soon(tree.stop(patient())).await.report(), Scope::Observed);
    yard.assert_empty();
}

#[tokio::test]
async fn a_stored_identity_stops_a_tree_whose_leader_runs() {
    let yard = Yard::new();
    let tree = yard.start("(sleep 300 &); echo ready; exec sleep 300", Scope::Observed).await;
    let stored: TreeIdentity =
        serde_json::from_value(serde_json::to_value(tree.identity()).unwrap()).unwrap();
    assert_stopped(soon(stored.stop(forced())).await.report(), Scope::Observed);
    yard.assert_empty();
}

#[tokio::test]
async fn a_stored_identity_reports_what_it_cannot_tell_from_a_stranger() {
    let yard = Yard::new();
    let tree = yard.start("sleep 300 & echo ready", Scope::Observed).await;
    soon(tree.exited()).await;

    assert_eq!(tree.identity().check().await, TreeState::Unknown);
    let report = soon(tree.identity().stop(Grace::none().kill(Duration::ZERO))).await.into_report();
    assert_eq!((report.stopped(), report.signals()), (false, &[][..]));
    assert_eq!(
        report.survivors().iter().map(|process| process.pid()).collect::<Vec<_>>(),
        yard.pids()
    );
}

#[tokio::test]
async fn after_its_anchor_is_killed_a_tree_is_observed() {
    let yard = Yard::new();
    let tree = yard
        .start("(sleep 300 &); setsid sleep 300 & echo ready; exec sleep 300", Scope::Contained)
        .await;
    until(|| yard.named("sleep").len() == 3).await;
    let anchor = parent(tree.pid());
    signal(anchor, Signal::KILL);
    until(|| !runs(anchor)).await;
    assert_eq!(tree.exit(), None);

    let report = soon(tree.stop(forced())).await.into_report();
    yard.assert_empty();
    assert_stopped(&report, Scope::Observed);
    assert_eq!((report.exit(), soon(tree.exited()).await), (Some(Exit::Unknown), Exit::Unknown));
}

#[tokio::test]
async fn a_leader_that_kills_its_anchor_at_once_does_not_get_away() {
    let yard = Yard::new();
    // Whether the anchor had answered by then is a race, and both outcomes must hold.
    if let Ok(tree) = soon(yard.sh("kill -KILL $PPID; : >done; exec sleep 300").spawn()).await {
        until(|| yard.path().join("done").exists()).await;
        assert_stopped(soon(tree.stop(forced())).await.report(), Scope::Observed);
    }
    yard.assert_empty();
}
