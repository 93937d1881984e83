//! Several machines that share a PostgreSQL store. Each is a seal of its own, with its own model.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use collab_testkit::{ClusterOptions, PostgresCluster, Proxy, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    collab::{Collab, Running, text},
    plans::{asking, in_order, row, standing, subtask},
};

pub(crate) fn machine(name: &str, store: &str) -> Collab {
    Collab::new().with("COLLAB_STORE", store).with("PROC_GROUP_MACHINE", name)
}

pub(crate) async fn node(machine: &Collab, args: &[&str]) -> Running {
    let mut node = machine.spawn(&[&["node"], args].concat());
    assert_eq!(node.until("node").await["event"], "ready");
    node
}

fn cwd(folder: &Path) -> String {
    format!("cwd = '{}'\n", folder.display())
}

#[tokio::test]
async fn three_nodes_run_each_of_sixty_subtasks_once_through_outages() {
    const SUBTASKS: usize = 60;
    let Some(cluster) = PostgresCluster::start().await else { return };
    let (store, proxy) = (cluster.database().await, Proxy::to(cluster.address()));
    let lead = machine("lead", &store).with("COLLAB_LEASE", "2m");
    let machines = [("a", store.clone()), ("b", store.clone()), ("c", proxy.reroute(&store))]
        .map(|(name, store)| machine(name, &store).with("COLLAB_LEASE", "2m"));
    let prompt = |n: usize| format!("@@run echo {n} >> out-{n}");
    let steps = (0..SUBTASKS).map(|n| {
        let after = if n < 20 { String::new() } else { format!("after = 's{}'", n - 20) };
        let keys =
            format!("on = []\nwrites = 'out-{n}'\nreads = []\ncheck = 'test -s out-{n}'\n{after}");
        subtask(&format!("s{n}"), ["claude", "codex"][n % 2], &prompt(n), &keys)
    });
    lead.plan("t", &["parallel = 5".into()].into_iter().chain(steps).collect::<Vec<_>>());
    let mut nodes = Vec::new();
    for machine in &machines {
        nodes.push(node(machine, &["--slots", "1"]).await);
    }

    let mut run = lead.start_plan("t");
    let mut settle = async |count| {
        for _ in 0..count {
            while run.until("envelope").await["envelope"]["type"] != "SETTLE" {}
        }
    };
    settle(10).await;
    cluster.restart().await;
    settle(10).await;
    nodes[1].signal_group(Signal::SIGKILL);
    settle(5).await;
    nodes[1] = node(&machines[1], &["--slots", "1"]).await;
    settle(5).await;
    proxy.cut();
    // An outage is a length of time, and no event ends it.
    tokio::time::sleep(Duration::from_secs(3)).await;
    proxy.resume();

    let finished = run.finish().await;
    for n in 0..SUBTASKS {
        assert_eq!(standing(finished.exits(0), &format!("s{n}")), ("completed", 1, false));
        assert_eq!(lead.read(&format!("out-{n}")), format!("{n}\n"));
        let prompted =
            machines.iter().map(|machine| machine.sealed.model().times_prompted(&prompt(n)));
        assert_eq!(prompted.sum::<usize>(), 1, "s{n}");
    }
    assert!(lead.sealed.model().requests().is_empty(), "the coordinator starts no agent");
    assert_eq!(lead.ok(&["verify"]).await["damaged"], 0);
    for (node, machine) in nodes.into_iter().zip(&machines) {
        assert!(!machine.sealed.model().requests().is_empty(), "each node did a share");
        node.signal_group(Signal::SIGTERM);
        node.finish().await.exits(0);
        machine.no_process_is_left().await;
    }
    lead.no_process_is_left().await;
}

#[tokio::test]
async fn a_machine_that_is_cut_off_stops_its_agents_and_its_proof_settles_the_attempt() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let (store, proxy) = (cluster.database().await, Proxy::to(cluster.address()));
    let lead = machine("lead", &store).with("COLLAB_LEASE", "10s");
    let far = machine("far", &proxy.reroute(&store)).with("COLLAB_LEASE", "15s");
    let work = "@@run test -e pid || { echo $$ > pid; exec tail -f /dev/null; }";
    lead.plan("t", &[subtask("a", "claude", work, "on = []\nretries = 3")]);
    let mut far_node = node(&far, &[]).await;
    let run = lead.start_plan("t");
    eventually("the agent's command runs", || lead.read("pid").ends_with('\n')).await;
    let command: u32 = lead.read("pid").trim().parse().unwrap();
    let session = text(&row(&lead.ok(&["task", "status", "t"]).await, "a")["session"]);

    proxy.black_hole();
    lead.until_row("t", "a", |row| row["state"] == "unknown").await;
    let runs = far.sealed.processes().iter().any(|process| process.pid() == command);
    assert!(!runs, "the agent was stopped before its lease ended");
    assert_eq!(standing(run.finish().await.exits(3), "a"), ("unknown", 1, true));
    lead.json(&["task", "retry", "t", "a"]).await.refused(2, "wrong_machine");
    lead.json(&["recover", &session]).await.refused(2, "wrong_machine");
    assert_eq!(standing(&lead.ok(&["task", "status", "t"]).await, "a"), ("unknown", 1, true));

    // All that it sent meanwhile now arrives late.
    proxy.resume();
    while far_node.until("node").await["event"] != "done" {}
    assert_eq!(standing(&lead.ok(&["task", "status", "t"]).await, "a"), ("cancelled", 1, false));
    assert_eq!(standing(lead.run_plan("t").await.exits(1), "a").1, 1, "only a retry runs it again");
    assert_eq!(lead.log(&session).await.of_type("turn_ended").len(), 1);
    lead.ok(&["task", "retry", "t", "a"]).await;
    assert_eq!(standing(lead.run_plan("t").await.exits(0), "a"), ("completed", 2, false));
    in_order(&lead.story("t").await, &["LOST a", "CANCELLED a", "RETRY a", "ASSIGN a", "SETTLE a"]);
    assert_eq!(lead.ok(&["verify"]).await["damaged"], 0);
}

#[tokio::test]
async fn a_review_is_answered_from_another_machine_which_cannot_resume_the_session() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let (lead, far) = (machine("lead", &store), machine("far", &store));
    lead.plan(
        "t",
        &[asking(
            "a",
            "claude",
            "@@run touch made",
            &format!("on = []\n{}", cwd(far.sealed.project())),
        )],
    );
    let first = node(&far, &[]).await;
    far.json(&["node"]).await.refused(2, "lease_held");
    let mut run = lead.start_plan("t");
    let review = run.until("review_requested").await;
    let session = text(&review["session"]);

    // The session goes on without its node, and the next one adopts it.
    first.signal_group(Signal::SIGTERM);
    first.finish().await.exits(0);
    assert_eq!(
        lead.ok(&["answer", &session, &text(&review["review"]), "accept"]).await["delivered"],
        true
    );
    assert_eq!(lead.ok(&["wait", &session]).await["outcome"], "completed");
    assert!(far.file("made").exists());
    lead.json(&["send", &session, "@@say again"]).await.refused(2, "wrong_machine");
    let _second = node(&far, &[]).await;
    assert_eq!(standing(run.finish().await.exits(0), "a"), ("completed", 1, false));
    in_order(&lead.story("t").await, &["BLOCK a", "ANSWER a", "REPORT a"]);
    assert!(lead.sealed.model().requests().is_empty());
    assert_eq!(far.sealed.model().times_prompted("@@say again"), 0);
}

#[tokio::test]
async fn an_attempt_that_no_node_can_take_says_why() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let (lead, plain) =
        (machine("lead", &store), machine("plain", &store).with("COLLAB_LEASE", "15s"));
    let gpu = machine("gpu", &store);
    lead.plan(
        "t",
        &[
            subtask("label", "codex", "@@say label", "on = ['gpu', 'big']\nwrites = []"),
            subtask("folder", "codex", "@@say folder", "on = []\nwrites = []\ncwd = 'later'"),
            subtask("host", "codex", "@@say host", "on = []\nwrites = []\nhost-bin = 'bin/codex'"),
        ],
    );
    let run = lead.start_plan("t");
    lead.until_note("t", "label", "no node is running").await;
    let _plain = node(&plain, &["--name", "plain", "--label", "big"]).await;
    lead.until_note("t", "label", "plain: it lacks the label \"gpu\"").await;
    lead.until_note("t", "folder", "later").await;
    assert_eq!(lead.until_note("t", "host", "cannot run").await["state"], json!("assigned"));

    fs::create_dir(lead.file("later")).unwrap();
    fs::create_dir(lead.file("bin")).unwrap();
    symlink(lead.sealed.binary("codex"), lead.file("bin/codex")).unwrap();
    for id in ["folder", "host"] {
        lead.until_row("t", id, |row| row["state"] == "completed").await;
    }
    let _gpu = node(&gpu, &["--label", "gpu", "--label", "big"]).await;
    run.finish().await.exits(0);
    assert_eq!(gpu.sealed.model().times_prompted("@@say label"), 1);
}

#[tokio::test]
async fn a_turn_and_a_check_on_a_node_are_cancelled_from_another_machine() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    let store = cluster.database().await;
    let (lead, far) = (machine("lead", &store), machine("far", &store));
    lead.plan(
        "t",
        &[
            subtask("turn", "claude", "@@hold never", "on = []\nwrites = 'a'"),
            subtask(
                "check",
                "codex",
                "@@say hi",
                "on = []\nwrites = 'b'\nreads = []\ncheck = 'touch begun; sleep 600'",
            ),
            subtask("third", "codex", "@@say third", "on = []\nwrites = 'c'"),
        ],
    );
    let far_node = node(&far, &["--slots", "2"]).await;
    let run = lead.start_plan("t");
    far.sealed.model().wait_for_prompt("@@hold never").await;
    eventually("the check runs", || lead.file("begun").exists()).await;
    for id in ["turn", "check"] {
        assert_eq!(
            standing(&lead.ok(&["task", "cancel", "t", id]).await, id),
            ("cancelled", 1, false)
        );
    }
    assert_eq!(standing(run.finish().await.exits(1), "third"), ("completed", 1, false));
    drop(far_node);
    far.no_process_is_left().await;
}

#[tokio::test]
async fn session_and_task_tests_pass_unchanged_on_postgres() {
    let Some(cluster) = PostgresCluster::shared().await else { return };
    run_tests_on(&cluster).await;
}

#[tokio::test]
async fn session_and_task_tests_pass_unchanged_through_a_pooler() {
    let Some(cluster) = ClusterOptions::default().pooled(2).start().await else { return };
    run_tests_on(&cluster).await;
}

/// Runs tests of this binary again, as they are, with a PostgreSQL database for their store.
async fn run_tests_on(cluster: &PostgresCluster) {
    let sample = [
        "detached::of_four_racing_answers_one_is_delivered::codex",
        "detached::a_closed_terminal_leaves_the_turn_running::claude",
        "plans::crashes::a_successor_adopts_what_runs_and_collects_what_finished",
        "plans::crashes::a_lost_turn_is_unknown_until_it_is_retried::codex",
        "plans::claims::claims_in_opposite_orders_neither_deadlock_nor_overlap",
        "plans::steering::a_cancel_stops_the_tree_and_is_not_retried::claude",
    ];
    let all = [
        "turns::",
        "detached::",
        "plans::claims::",
        "plans::crashes::",
        "plans::running::",
        "plans::steering::",
    ];
    let chosen =
        if std::env::var_os("COLLAB_TEST_ALL_ON_POSTGRES").is_some() { all } else { sample };
    let tests = || tokio::process::Command::new(std::env::current_exe().unwrap());
    let listed =
        String::from_utf8(tests().arg("--list").args(chosen).output().await.unwrap().stdout)
            .unwrap();
    let names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    assert!(names.len() >= chosen.len(), "{listed}");
    for name in names {
        println!("on PostgreSQL: {name}");
        let store = cluster.database().await;
        let output =
            tests().args(["--exact", name]).env("COLLAB_TEST_STORE", &store).output().await;
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
        let made = harness_collab::open_existing_store(&store).await.unwrap();
        assert!(made.is_some(), "{name} did not use it");
    }
}
