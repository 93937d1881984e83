//! What is not in a tree is never touched.

use std::process::Stdio;

use proc_group::{Command, Exit, ProcessId, Scope, TreeIdentity, TreeState};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_sibling_tree_and_our_own_child_live_on() {
    for scope in [Scope::Contained, Scope::Observed] {
        let mut own = tokio::process::Command::new("sh")
            .args(["-c", "read _; exit 7"])
            .stdin(Stdio::piped())
            .spawn();
        let yard = Yard::new();
        let tree = yard.start("echo ready; exec sleep 300", scope).await;
        let sibling = Command::new("cat").scope(scope).spawn().await.unwrap();

        soon(tree.stop(forced())).await;
        yard.assert_empty();
        assert_eq!(soon(sibling.stop(patient())).await.report().exit(), Some(Exit::Code(0)));
        assert_eq!(soon(own.as_mut().unwrap().wait()).await.unwrap().code(), Some(7));
    }
}

#[tokio::test]
async fn a_tree_that_has_the_pids_of_a_stored_identity_lives_on() {
    for scope in [Scope::Contained, Scope::Observed] {
        let successor = Command::new("cat").scope(scope).spawn().await.unwrap();
        let mut stored = serde_json::to_value(successor.identity()).unwrap();
        for pointer in ["/leader/start_time", "/anchor/start_time"] {
            if let Some(start) = stored.pointer_mut(pointer) {
                *start = json!(start.as_u64().unwrap() - 1);
            }
        }
        let stored: TreeIdentity = serde_json::from_value(stored).unwrap();

        assert_eq!(stored.check().await, TreeState::Gone(Scope::Observed));
        assert_eq!(soon(stored.stop(forced())).await.report().signals(), []);
        assert!(!stored.contains(&ProcessId::of(successor.pid()).unwrap()));
        assert_eq!(soon(successor.stop(patient())).await.report().exit(), Some(Exit::Code(0)));
    }
}

#[tokio::test]
async fn the_embedding_program_adopts_nothing_and_keeps_its_signals() {
    if alone(|_| ()).await {
        // The C library sets up its own signals with the first extra thread.
        tokio::task::spawn_blocking(|| ()).await.unwrap();
        let signals = || ["SigIgn", "SigCgt"].map(|name| status(std::process::id(), name).unwrap());
        let before = signals();
        let tree = Command::new("cat").spawn().await.unwrap();
        assert_eq!(rustix::process::child_subreaper().unwrap(), None);
        soon(tree.stop(forced())).await;
        assert_eq!(signals(), before);
    }
}

#[tokio::test]
async fn a_snapshot_is_refused_by_another_tree() {
    let (tree, other) =
        (Command::new("cat").spawn().await.unwrap(), Command::new("cat").spawn().await.unwrap());
    let snapshot = tree.snapshot().await.unwrap();
    assert_eq!(
        snapshot.processes().iter().map(|process| process.pid()).collect::<Vec<_>>(),
        [tree.pid()]
    );
    assert!(other.still_running(&snapshot).is_err());
    assert_eq!(tree.clone().still_running(&snapshot).unwrap(), snapshot.processes());
    soon(tree.stop(forced())).await;
    assert_eq!(tree.still_running(&snapshot).unwrap(), []);
}
