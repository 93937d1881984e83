//! Stored names of processes and trees.

use std::{env, io::ErrorKind};

use proc_group::{
    Command, Liveness, MachineId, ProcessId, Scope, TreeIdentity, TreeState, inside_tree,
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_process_is_alive_until_it_is_a_zombie() {
    let mut child =
        std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let id = ProcessId::of(child.id()).unwrap();
    assert_eq!(
        (id.pid(), id.machine(), id.liveness()),
        (child.id(), &MachineId::current(), Liveness::Alive)
    );

    child.stdin = None;
    until(|| in_state(child.id(), 'Z')).await;
    assert_eq!(id.liveness(), Liveness::Gone);
    child.wait().unwrap();
    assert_eq!(id.liveness(), Liveness::Gone);
    for pid in [0, i32::MAX as u32, u32::MAX] {
        assert_eq!(ProcessId::of(pid).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn another_place_or_time_is_judged_without_a_signal() {
    let yard = Yard::new();
    let tree = yard.start("echo ready; exec sleep 300", Scope::Contained).await;
    for (field, liveness, state) in [
        ("machine", Liveness::Unknown, TreeState::Unknown),
        ("pid_namespace", Liveness::Unknown, TreeState::Unknown),
        ("boot_id", Liveness::Gone, TreeState::Gone(Scope::Contained)),
    ] {
        let mut stored = serde_json::to_value(tree.identity()).unwrap();
        stored["leader"][field] = json!("another");
        let stored: TreeIdentity = serde_json::from_value(stored).unwrap();
        assert_eq!(
            (stored.leader().liveness(), stored.check().await),
            (liveness, state),
            "{field}"
        );
        assert_eq!(stored.stop(forced()).await.report().stopped(), liveness == Liveness::Gone);
        assert!(runs(tree.pid()));
    }
}

#[tokio::test]
async fn a_name_with_parentheses_and_escapes_is_only_a_name() {
    let yard = Yard::new();
    let tree = yard
        .start(r"printf ') Z 1 (\033[2J' >/proc/$$/comm; echo ready; read _", Scope::Contained)
        .await;
    assert_eq!(tree.identity().leader().liveness(), Liveness::Alive);
    assert_eq!(tree.snapshot().await.unwrap().processes()[0].name(), ") Z 1 (?[2J");
}

#[test]
fn the_machine_id_is_not_the_systems() {
    let id = MachineId::current().to_string();
    assert_eq!(id.len(), 32);
    assert!(!std::fs::read_to_string("/etc/machine-id").unwrap_or_default().contains(&id));
}

#[tokio::test]
async fn a_tree_contains_its_orphans_and_no_stranger() {
    let yard = Yard::new();
    let tree = yard.start("(setsid sleep 300 &); echo ready; read _", Scope::Contained).await;
    let sibling = Command::new("cat").spawn().await.unwrap();
    until(|| yard.named("sleep").len() == 1).await;

    assert!(tree.identity().contains(&ProcessId::of(yard.named("sleep")[0]).unwrap()));
    assert!(tree.identity().contains(tree.identity().leader()));
    assert!(!tree.identity().contains(sibling.identity().leader()));
    assert!(!tree.identity().contains(&ProcessId::current().unwrap()));
}

#[test]
#[ignore = "a role that another test starts"]
fn say_whether_inside() {
    println!("\ninside: {}", inside_tree());
}

#[tokio::test]
async fn a_process_knows_that_it_is_under_an_anchor() {
    // These tests may themselves be run by an agent in a tree.
    for (scope, inside) in [(Scope::Contained, true), (Scope::Observed, inside_tree())] {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "identity::say_whether_inside", "--ignored", "--nocapture"])
            .scope(scope);
        let captured = command
            .capture(proc_group::Limits::new(std::time::Duration::from_secs(60)))
            .await
            .unwrap();
        assert!(
            String::from_utf8_lossy(captured.stdout()).contains(&format!("inside: {inside}")),
            "{scope}"
        );
    }
}

#[tokio::test]
async fn a_kept_receipt_outlasts_a_stop_and_a_drop() {
    for stop_first in [true, false] {
        let tree = Command::new("cat").keep_receipt().spawn().await.unwrap();
        let (identity, anchor) = (tree.identity().clone(), parent(tree.pid()));
        if stop_first {
            soon(tree.stop(patient())).await;
        }
        drop(tree);
        until(|| !runs(anchor)).await;
        assert_stopped(identity.stop(forced()).await.report(), Scope::Contained);
        identity.discard_receipt();
        assert_stopped(identity.stop(forced()).await.report(), Scope::Observed);
    }
}

#[tokio::test]
async fn a_live_owner_needs_no_disk_for_its_proof() {
    if alone(|command| {
        _ = command.envs([("TMPDIR", "/no/such/folder"), ("XDG_STATE_HOME", "/dev/null")])
    })
    .await
    {
        let tree = Command::new("cat").spawn().await.unwrap();
        assert_stopped(soon(tree.stop(forced())).await.report(), Scope::Contained);
    }
}
