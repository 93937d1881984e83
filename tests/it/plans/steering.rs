//! A person's cancel, retry and resolve.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{in_order, row, standing, subtask};
use crate::collab::{Collab, PROGRAM, on_both_hosts, text};

on_both_hosts!(a_cancel_stops_the_tree_and_is_not_retried);

async fn a_cancel_stops_the_tree_and_is_not_retried(host: &str) {
    let collab = Collab::new();
    collab.plan(
        "t",
        &[
            subtask("a", host, "@@run touch begun; tail -f /dev/null", "retries = 3"),
            subtask("child", host, "@@say child", "after = 'a'"),
        ],
    );
    let run = collab.start_plan("t");
    eventually("the command runs", || collab.file("begun").exists()).await;
    collab.json(&["task", "retry", "t", "a"]).await.refused(2, "attempt_open");
    let pending = collab.ok(&["task", "cancel", "t", "child"]).await;
    assert_eq!(standing(&pending, "child"), ("cancelled", 0, false));

    assert_eq!(
        standing(&collab.ok(&["task", "cancel", "t", "a"]).await, "a"),
        ("cancelled", 1, false)
    );
    let finished = run.finish().await;
    assert_eq!(
        (&finished.exits(1)["state"], standing(finished.exits(1), "a").1),
        (&json!("cancelled"), 1)
    );
    in_order(&collab.story("t").await, &["CANCEL a", "CANCELLED a"]);
    collab.json(&["task", "cancel", "t", "a"]).await.refused(2, "not_cancellable");
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_cancel_needs_no_coordinator_and_stops_a_check_too() {
    let collab = Collab::new();
    collab.plan(
        "t",
        &[
            subtask("turn", "claude", "@@hold gate", "writes = ['a']"),
            subtask(
                "check",
                "codex",
                "@@say hi",
                "writes = ['b']\nreads = []\ncheck = 'touch begun; sleep 600'",
            ),
        ],
    );
    let run = collab.start_plan("t");
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    eventually("the check runs", || collab.file("begun").exists()).await;
    run.signal_group(Signal::SIGKILL);
    run.finish().await;
    for id in ["turn", "check"] {
        assert_eq!(
            standing(&collab.ok(&["task", "cancel", "t", id]).await, id),
            ("cancelled", 1, false)
        );
    }
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_live_coordinator_takes_in_a_resolve_a_stop_and_a_retry() {
    let collab = Collab::new();
    let model = collab.sealed.model();
    collab.plan(
        "t",
        &[
            subtask("vouched", "codex", "@@hold never", "writes = ['a']"),
            subtask("stopped", "claude", "@@hold gate", "writes = ['b']\nretries = 3"),
            subtask("child", "codex", "@@say child", "after = 'vouched'\nwrites = ['c']"),
        ],
    );
    let run = collab.start_plan("t");
    model.wait_for_prompt("@@hold never").await;
    model.wait_for_prompt("@@hold gate").await;
    let status = collab.ok(&["task", "status", "t"]).await;
    collab.ok(&["stop", &text(&row(&status, "stopped")["session"])]).await;
    collab.until_row("t", "stopped", |row| row["state"] == "cancelled").await;
    model.release("gate");
    collab.ok(&["task", "retry", "t", "stopped"]).await;
    collab
        .ok(&[
            "task",
            "resolve",
            "t",
            "vouched",
            "--outcome",
            "completed",
            "--reason",
            "done by hand",
        ])
        .await;

    assert_eq!(standing(run.finish().await.exits(0), "stopped"), ("completed", 2, false));
    assert!(collab.prompts("@@say child")[0].contains("done by hand"));
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn what_does_not_exist_is_refused() {
    let collab = Collab::new();
    collab.json(&["task", "status", "t"]).await.refused(2, "unknown_task");
    collab.plan("t", &[subtask("a", "codex", "hi", "on = []")]);
    let run = collab.start_plan("t");
    collab.until_note("t", "a", "no node is running").await;
    collab.json(&["task", "log", "other"]).await.refused(2, "unknown_task");
    for verb in ["cancel", "retry", "recover", "resolve"] {
        assert!(
            collab
                .json(&["task", verb, "t", "b"])
                .await
                .refused(2, "unknown_subtask")
                .contains("not in the plan")
        );
    }
    collab.ok(&["task", "cancel", "t", "a"]).await;
    assert_eq!(standing(run.finish().await.exits(1), "a"), ("cancelled", 1, false));
    assert!(collab.sealed.model().requests().is_empty());
}

#[tokio::test]
async fn a_resolve_without_a_coordinator_stops_an_agent_that_still_works() {
    let collab = Collab::new();
    collab.plan("t", &[subtask("a", "codex", "@@hold never", "")]);
    let run = collab.start_plan("t");
    collab.sealed.model().wait_for_prompt("@@hold never").await;
    run.signal_group(Signal::SIGKILL);
    run.finish().await;
    let resolved = collab.ok(&["task", "resolve", "t", "a"]).await;
    assert_eq!(standing(&resolved, "a"), ("cancelled", 1, false));
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_session_is_not_removed_from_under_its_open_attempt() {
    let collab = Collab::new();
    let check = "check = 'touch begun; until [ -e go ]; do sleep 0.05; done'";
    collab.plan("t", &[subtask("a", "codex", "@@say hi", check)]);
    let run = collab.start_plan("t");
    eventually("the check runs", || collab.file("begun").exists()).await;
    let session = text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]);
    assert!(collab.json(&["rm", &session]).await.refused(2, "attempt_open").contains("t/a"));

    fs::write(collab.file("go"), "").unwrap();
    run.finish().await.exits(0);
    collab.ok(&["rm", &session]).await;
    assert_eq!(collab.ok(&["task", "status", "t"]).await["state"], "completed");
}

#[tokio::test]
async fn neither_an_agent_nor_its_check_can_vouch_for_the_work() {
    let collab = Collab::new();
    let script = format!(
        "'{PROGRAM}' --json --store '{}' task resolve t a --outcome completed > $1",
        collab.store
    );
    fs::write(collab.file("vouch.sh"), script).unwrap();
    collab.plan(
        "t",
        &[subtask("a", "codex", "@@run sh vouch.sh agent", "check = 'sh vouch.sh check'")],
    );
    assert_eq!(standing(collab.run_plan("t").await.exits(1), "a"), ("failed", 1, false));
    for who in ["agent", "check"] {
        assert!(collab.read(who).contains("inside_session"), "{who}: {}", collab.read(who));
    }
}

#[tokio::test]
async fn a_stop_while_the_host_starts_is_not_retried() {
    let collab = Collab::new();
    let slow = "#!/bin/sh\ntouch begun\nuntil [ -e go ]; do sleep 0.05; done\nexec codex \"$@\"\n";
    fs::write(collab.file("slow"), slow).unwrap();
    fs::set_permissions(collab.file("slow"), fs::Permissions::from_mode(0o755)).unwrap();
    collab.plan("t", &[subtask("a", "codex", "@@say never", "host-bin = './slow'\nretries = 1")]);
    let run = collab.start_plan("t");
    eventually("the host starts", || collab.file("begun").exists()).await;
    let session = text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]);
    collab.ok(&["stop", &session]).await;
    fs::write(collab.file("go"), "").unwrap();
    assert_eq!(standing(run.finish().await.exits(1), "a"), ("cancelled", 1, false));
    assert!(collab.sealed.model().requests().is_empty());
}

#[tokio::test]
async fn an_agent_is_cancelled_whatever_has_become_of_its_folder() {
    let collab = Collab::new();
    let folders = ["linked", "moved"];
    folders.iter().for_each(|name| fs::create_dir(collab.file(name)).unwrap());
    let held = |name: &str| format!("@@hold {name}");
    collab.plan(
        "t",
        &folders.map(|name| subtask(name, "codex", &held(name), &format!("cwd = '{name}'"))),
    );
    let run = collab.start_plan("t");
    for name in folders {
        collab.sealed.model().wait_for_prompt(&held(name)).await;
        fs::rename(collab.file(name), collab.file(&format!("{name}-away"))).unwrap();
    }
    symlink("linked-away", collab.file("linked")).unwrap();
    for name in folders {
        assert_eq!(
            standing(&collab.ok(&["task", "cancel", "t", name]).await, name),
            ("cancelled", 1, false)
        );
    }
    run.finish().await.exits(1);
    collab.no_process_is_left().await;
}
