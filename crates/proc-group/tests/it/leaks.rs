//! Nothing piles up in a long-lived owner.

use std::{env, fs, time::Duration};

use proc_group::{Command, Limits, Scope};
use tokio::task::JoinSet;

use crate::support::*;

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Zombies included.
fn children() -> usize {
    let me = std::process::id().to_string();
    all_pids().filter(|&pid| status(pid, "PPid").is_some_and(|parent| parent == me)).count()
}

fn files() -> usize {
    crate::support::receipts(env::var_os("XDG_STATE_HOME").unwrap().as_ref()).len()
}

async fn cycle() {
    let tree = Command::new("cat").spawn().await.unwrap();
    assert_stopped(soon(tree.stop(forced())).await.report(), Scope::Contained);
}

#[tokio::test]
async fn a_thousand_cycles_fifty_at_a_time() {
    if alone(|_| ()).await {
        // The anchor's image stays open for good.
        cycle().await;
        let before = descriptors();
        let lanes = (0..50).map(|_| async {
            for _ in 0..20 {
                cycle().await;
            }
        });
        lanes.collect::<JoinSet<_>>().join_all().await;
        assert_eq!((children(), files()), (0, 0));
        until(|| descriptors() == before).await;
    }
}

#[tokio::test]
async fn every_other_way_to_end() {
    if alone(|_| ()).await {
        cycle().await;
        let before = descriptors();
        for scope in [Scope::Contained, Scope::Observed].repeat(10) {
            drop(Command::new("cat").scope(scope).spawn().await.unwrap());
            Command::new("true").scope(scope).spawn().await.unwrap().exited().await;
            Command::new("no-such-program").scope(scope).spawn().await.unwrap_err();
            Command::new("true")
                .scope(scope)
                .capture(Limits::new(Duration::from_secs(60)))
                .await
                .unwrap();
            let _abandoned =
                tokio::time::timeout(Duration::ZERO, Command::new("cat").scope(scope).spawn())
                    .await;
        }
        until(|| (descriptors(), children(), files()) == (before, 0, 0)).await;
    }
}
