//! Coordinators and workers that die.

use std::time::Duration;

use collab_core::{
    store::{Commit, StreamState},
    task::Task,
};
use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{in_order, row, standing, subtask};
use crate::collab::{Collab, Running, on_both_hosts, signal, text};

on_both_hosts!(a_lost_turn_is_unknown_until_it_is_retried);

async fn kill(run: Running) {
    run.signal_group(Signal::SIGKILL);
    run.finish().await;
}

#[tokio::test]
async fn each_subtask_runs_once_however_often_the_coordinator_is_killed() {
    const SUBTASKS: usize = 10;
    let seed = std::env::var("COLLAB_TEST_SEED").map_or(7, |seed| seed.parse().unwrap());
    let (collab, mut random) = (Collab::new(), fastrand::Rng::with_seed(seed));
    let prompt = |n: usize| format!("@@run echo {n} >> out-{n}");
    let steps = (0..SUBTASKS).map(|n| {
        let after =
            if n < 3 { String::new() } else { format!("after = ['s{}']", random.usize(..n)) };
        let keys = format!("writes = ['out-{n}']\nreads = []\ncheck = 'test -s out-{n}'\n{after}");
        subtask(&format!("s{n}"), ["claude", "codex"][n % 2], &prompt(n), &keys)
    });
    collab.plan("t", &steps.collect::<Vec<_>>());

    // Counting envelopes spreads the kills over the whole plan on a machine of any speed.
    let mut kills = 0;
    let finished = loop {
        let mut run = collab.start_plan("t");
        for _ in 0..random.usize(..8) {
            run.next().await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
        run.signal_group(Signal::SIGKILL);
        match run.finish().await {
            killed if killed.code.is_none() && killed.of_type("task").is_empty() => kills += 1,
            killed if killed.code.is_none() => break collab.run_plan("t").await,
            finished => break finished,
        }
    };
    assert!(kills >= 3, "seed {seed}: only {kills} kills");
    for n in 0..SUBTASKS {
        assert_eq!(
            standing(finished.exits(0), &format!("s{n}")),
            ("completed", 1, false),
            "seed {seed}"
        );
        assert_eq!(collab.read(&format!("out-{n}")), format!("{n}\n"), "seed {seed}");
        assert_eq!(collab.sealed.model().times_prompted(&prompt(n)), 1, "seed {seed}");
    }
    assert_eq!(collab.json(&["ls"]).await.lines.len(), SUBTASKS, "no session without its attempt");
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_successor_adopts_what_runs_and_collects_what_finished() {
    let collab = Collab::new();
    let model = collab.sealed.model();
    collab.plan(
        "t",
        &[
            subtask("early", "codex", "@@hold early", "writes = ['a']"),
            subtask("late", "claude", "@@hold late", "writes = ['b']"),
        ],
    );
    let first = collab.start_plan("t");
    model.wait_for_prompt("@@hold early").await;
    model.wait_for_prompt("@@hold late").await;
    first.signal_group(Signal::SIGINT);
    first.finish().await.exits(130);

    model.release("early");
    let status = collab.ok(&["task", "status", "t"]).await;
    collab.ok(&["wait", &text(&row(&status, "early")["session"])]).await;
    assert_eq!(collab.ok(&["task", "recover", "t", "early"]).await["text"], "holding released");
    assert!(
        collab
            .json(&["task", "retry", "t", "early"])
            .await
            .refused(2, "attempt_open")
            .contains("has ended")
    );
    collab.json(&["task", "recover", "t", "late"]).await.refused(3, "no_result");
    assert!(
        standing(&collab.ok(&["task", "status", "t"]).await, "early").2,
        "a recovery accepts nothing"
    );

    let second = collab.start_plan("t");
    collab.until_row("t", "early", |row| row["state"] == "completed").await;
    model.release("late");
    let finished = second.finish().await;
    assert_eq!(finished.exits(0)["owner_epoch"], 2);
    assert_eq!(row(finished.exits(0), "late")["session"], row(&status, "late")["session"]);
    assert_eq!((model.times_prompted("@@hold early"), model.times_prompted("@@hold late")), (1, 1));
}

#[tokio::test]
async fn a_successor_stops_the_check_that_its_predecessor_left() {
    let collab = Collab::new();
    let check = "check = 'if test -s pid; then ! kill -0 $(cat pid); else echo $$ > pid; exec sleep 600; fi'";
    collab.plan("t", &[subtask("a", "codex", "@@say once", check)]);
    let first = collab.start_plan("t");
    eventually("the check runs", || collab.read("pid").ends_with('\n')).await;
    kill(first).await;
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 1, false));
    assert_eq!(collab.sealed.model().times_prompted("@@say once"), 1);
    collab.no_process_is_left().await;
}

async fn a_lost_turn_is_unknown_until_it_is_retried(host: &str) {
    let collab = Collab::new();
    let model = collab.sealed.model();
    collab.plan(
        "t",
        &[
            subtask("a", host, "@@hold gate", "retries = 5\nwrites = ['shared']"),
            subtask("rival", host, "@@say rival", "writes = ['shared/inner']"),
        ],
    );
    let run = collab.start_plan("t");
    model.wait_for_prompt("@@hold gate").await;
    let session = text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]);
    collab.kill_worker(&session).await;

    let finished = run.finish().await;
    let status = finished.exits(3);
    assert_eq!(
        (&status["state"], standing(status, "a")),
        (&json!("needs_input"), ("unknown", 1, true))
    );
    assert_eq!(standing(status, "rival"), ("pending", 0, false));
    assert!(text(&finished.of_type("warning")[0]["message"]).contains("`collab task retry t a`"));
    assert_eq!(standing(collab.run_plan("t").await.exits(3), "a"), ("unknown", 1, true));
    collab.json(&["task", "recover", "t", "a"]).await.refused(3, "no_result");
    assert_eq!(model.times_prompted("@@hold gate"), 1);

    model.release("gate");
    collab.ok(&["task", "retry", "t", "a"]).await;
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 2, false));
    in_order(&collab.story("t").await, &["LOST a", "CANCELLED a", "RETRY a", "ASSIGN a"]);
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_turn_that_was_lost_with_its_coordinator_can_be_retried_at_once() {
    let collab = Collab::new();
    collab.plan("t", &[subtask("a", "codex", "@@hold gate", "")]);
    let run = collab.start_plan("t");
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    kill(run).await;
    collab
        .kill_worker(&text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]))
        .await;
    assert_eq!(standing(&collab.ok(&["task", "status", "t"]).await, "a"), ("unknown", 1, true));

    collab.sealed.model().release("gate");
    collab.ok(&["task", "retry", "t", "a"]).await;
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 2, false));
}

#[tokio::test]
async fn a_node_goes_on_with_an_attempt_whose_session_a_person_has_recovered() {
    let collab = Collab::new().with("COLLAB_LEASE", "6s").with("DECLARED", "1");
    collab.plan(
        "t",
        &[subtask(
            "a",
            "claude",
            "@@hold gate",
            "on = []\nenv = 'DECLARED'\ncheck = 'touch checked'",
        )],
    );
    let earlier = [collab.spawn(&["node"]), collab.start_plan("t")];
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    for process in earlier {
        kill(process).await;
    }
    let session = text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]);
    let status = collab.ok(&["status", &session]).await;
    signal(status["worker_pid"].as_i64().unwrap() as i32, Signal::SIGSTOP);
    collab.sealed.model().release("gate");
    let inspect = ["inspect", "--host", "claude", status["native_id"].as_str().unwrap()];
    let transcript = text(&collab.ok(&inspect).await["path"]);
    eventually("the host has saved its answer", || {
        collab.read(&transcript).contains("holding released")
    })
    .await;
    collab.kill_worker(&session).await;

    let mut node = Running::start(collab.command(&["--json", "node"]).env_remove("DECLARED"));
    while node.until("node").await["event"] != "done" {}
    assert_eq!(collab.ok(&["task", "recover", "t", "a"]).await["text"], "holding released");
    while node.until("node").await["event"] != "done" {}
    assert!(collab.file("checked").exists());
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 1, false));
}

#[tokio::test]
async fn verify_finds_a_checkpoint_that_the_envelopes_do_not_bear_out() {
    let collab = Collab::new();
    let store = harness_collab::open_store(&collab.store).await.unwrap();
    let task = Task::create(store.clone(), "t".parse().unwrap(), json!(null)).await.unwrap();
    let mut record = json!(task.status().await.unwrap());
    for (epoch, exit) in [(0, 0), (5, 3)] {
        let StreamState::Live { head, .. } = store.state(task.stream()).await.unwrap() else {
            panic!("the task has no stream");
        };
        record["epoch"] = json!(epoch);
        let mut commit = Commit::new();
        commit.stream(task.stream(), head).push_checkpoint(record.to_string());
        commit.apply(&*store).await.unwrap();
        collab.json(&["verify"]).await.exits(exit);
    }
}
