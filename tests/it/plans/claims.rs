//! Claims between tasks.

use std::{fs, os::unix::fs::symlink};

use super::{standing, subtask};
use crate::collab::Collab;

#[tokio::test]
async fn tasks_take_turns_through_a_symlink_and_on_a_path_that_does_not_exist() {
    let collab = Collab::new();
    let model = collab.sealed.model();
    fs::create_dir(collab.file("real")).unwrap();
    symlink("real", collab.file("link")).unwrap();
    collab.plan(
        "holder",
        &[subtask(
            "a",
            "codex",
            "@@hold gate",
            "writes = ['link/new']\nreads = ['docs']\nlocks = ['db']",
        )],
    );
    collab.plan(
        "waiter",
        &[
            subtask("path", "claude", "@@say path", "cwd = 'real'\nreads = ['new/deep.rs']"),
            subtask("lock", "codex", "@@say lock", "writes = []\nlocks = ['db']"),
            subtask("whole", "codex", "@@say whole", ""),
            subtask("reader", "codex", "@@say reader", "reads = ['docs']"),
        ],
    );
    let holder = collab.start_plan("holder");
    model.wait_for_prompt("@@hold gate").await;
    let waiter = collab.start_plan("waiter");
    collab.until_row("waiter", "reader", |row| row["state"] == "completed").await;
    for id in ["path", "lock", "whole"] {
        assert_eq!(
            collab.until_note("waiter", id, "attempt 1 of holder/a").await["state"],
            "pending"
        );
    }
    model.release("gate");
    holder.finish().await.exits(0);
    waiter.finish().await.exits(0);
}

#[tokio::test]
async fn claims_in_opposite_orders_neither_deadlock_nor_overlap() {
    let collab = Collab::new();
    let tasks = [("one", "['x', 'y']"), ("two", "['y', 'x']")];
    for (task, writes) in tasks {
        // The agent takes a lock that its check gives back, so any overlap fails one of them.
        let step = |n| {
            let (prompt, check) = (
                format!("@@run mkdir lock && touch lock/{task}{n}"),
                format!("rm lock/{task}{n} && rmdir lock"),
            );
            subtask(
                &format!("s{n}"),
                "codex",
                &prompt,
                &format!("writes = {writes}\ncheck = '{check}'"),
            )
        };
        collab.plan(task, &[0, 1, 2].map(step));
    }
    for run in tasks.map(|(task, _)| collab.start_plan(task)) {
        assert_eq!(standing(run.finish().await.exits(0), "s2"), ("completed", 1, false));
    }
}

#[tokio::test]
async fn a_cancelled_subtask_no_longer_waits_for_a_claim() {
    let collab = Collab::new();
    collab.plan("holder", &[subtask("a", "codex", "@@hold never", "")]);
    collab.plan("waiter", &[subtask("a", "codex", "@@say hi", "check = 'false'")]);
    collab.run_plan("waiter").await.exits(1);
    collab.ok(&["task", "retry", "waiter", "a"]).await;
    let _holder = collab.start_plan("holder");
    collab.sealed.model().wait_for_prompt("@@hold never").await;

    let waiter = collab.start_plan("waiter");
    while collab.ok(&["task", "status", "waiter"]).await["owner_epoch"] != 2 {}
    collab.ok(&["task", "cancel", "waiter", "a"]).await;
    assert_eq!(standing(waiter.finish().await.exits(1), "a"), ("cancelled", 1, false));
}
