//! Stopped means stopped, through the command. Survivors are counted in the process table, not in the proof.

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::collab::{Collab, on_both_hosts, signal, text, unconfined};

/// Every known way out, at once. All that it starts keeps the project as its working directory.
const ESCAPES: &str = r#"
exec >/dev/null 2>&1 </dev/null
(setsid sleep 3001 &)
( (sleep 3002 &) & )
nohup sleep 3003 &
env -i setsid /bin/sleep 3004 &
setsid sh -c 'trap "" TERM HUP; exec sleep 3005' &
setsid sh -c 'kill -STOP $$; sleep 3006' &
setsid sh -c 'loop() { [ $1 -gt 0 ] && { loop $(($1 - 1)) & loop $(($1 - 1)) & }; sleep 3007; }; loop 4' &
setsid sh -c 'hop() { [ $1 -gt 0 ] && { sleep 0.01; hop $(($1 - 1)) & }; }; hop 900' &
setsid sh -c 'for n in $(seq 500); do sleep 3008 & done; touch escaped' &
until [ -e escaped ]; do sleep 0.05; done
"#;

on_both_hosts!(
    nothing_outlives_a_run,
    a_stop_ends_a_running_command_and_all_that_it_started,
    the_tree_dies_with_its_worker_and_a_new_process_proves_it,
    a_killed_anchor_is_only_observed_until_a_person_resolves_it,
);

fn escaping(last: &str) -> Collab {
    let collab = Collab::new();
    std::fs::write(collab.file("escape.sh"), format!("{ESCAPES}{last}\n")).unwrap();
    collab
}

fn sleepers(collab: &Collab) -> usize {
    collab.sealed.processes().iter().filter(|process| process.command().contains("sleep")).count()
}

async fn escape_and_wait(collab: &Collab, host: &str, options: &[&str]) -> String {
    let session = collab.detach(host, &[options, &["@@run sh escape.sh"]].concat()).await;
    eventually("all have escaped", || collab.file("escaped").exists() && sleepers(collab) > 500)
        .await;
    session
}

#[track_caller]
fn assert_contained(report: &Value) {
    assert_eq!(
        [&report["stopped"], &report["scope"], &report["survivors"]],
        [&json!(true), &json!("contained"), &json!([])]
    );
}

async fn nothing_outlives_a_run(host: &str) {
    let collab = escaping("");
    let end = collab
        .ok(&[&["run", "--host", host], unconfined(host), &["@@run sh escape.sh"]].concat())
        .await;
    assert_eq!(sleepers(&collab), 0);
    let stop = &collab.ok(&["status", &text(&end["session"])]).await["last_stop"];
    assert_contained(stop);
    assert!(stop["killed"].as_array().unwrap().len() > 500, "they did outlive their command");
}

async fn stop_with(host: &str, collab: Collab, options: &[&str]) {
    let session = escape_and_wait(&collab, host, options).await;
    let stop = collab.json(&["stop", &session]).await;
    assert_eq!(sleepers(&collab), 0);
    assert_contained(stop.exits(0));
    assert_eq!(stop.of_type("turn_ended")[0]["outcome"], "interrupted");
    assert_eq!(collab.ok(&["status", &session]).await["phase"], "disconnected");
    assert_eq!(collab.ok(&["send", &session, "@@say again"]).await["text"], "again");
    collab.no_process_is_left().await;
}

async fn a_stop_ends_a_running_command_and_all_that_it_started(host: &str) {
    stop_with(host, escaping("sleep 3009"), unconfined(host)).await;
}

#[tokio::test]
async fn a_stop_reaches_through_codex_s_npm_launcher() {
    let collab = escaping("sleep 3009");
    let launcher = collab.sealed.codex_launcher().display().to_string();
    stop_with("codex", collab, &[unconfined("codex"), &["--host-bin", &launcher]].concat()).await;
}

#[tokio::test]
async fn a_stop_reaches_into_codex_s_sandbox() {
    stop_with(
        "codex",
        escaping("sleep 3009"),
        &["--sandbox", "workspace-write", "--approval-policy", "never"],
    )
    .await;
}

async fn the_tree_dies_with_its_worker_and_a_new_process_proves_it(host: &str) {
    let collab = escaping("sleep 3009");
    let session = escape_and_wait(&collab, host, unconfined(host)).await;
    collab.kill_worker(&session).await;
    collab.no_process_is_left().await;
    let status = collab.ok(&["status", &session]).await;
    assert_eq!(
        (&status["phase"], &status["worker_pid"]),
        (&json!("reconciliation_required"), &json!(null))
    );

    assert_eq!(collab.ok(&["recover", &session]).await["outcome"], "lost");
    assert_contained(collab.log(&session).await.of_type("stopped")[0]);
    assert_eq!(collab.json(&["wait", &session]).await.exits(3)["outcome"], "lost");
}

async fn a_killed_anchor_is_only_observed_until_a_person_resolves_it(host: &str) {
    let collab = Collab::new();
    let session = collab.detach(host, &["@@hold gate"]).await;
    collab.first(&session, "text_delta").await;
    let leader =
        collab.first(&session, "host_started").await["tree"]["leader"]["pid"].as_u64().unwrap();
    let status = std::fs::read_to_string(format!("/proc/{leader}/status")).unwrap();
    let anchor =
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap();
    signal(anchor, Signal::SIGKILL);

    let stop = collab.json(&["stop", &session]).await;
    assert_eq!(stop.exits(3)["scope"], "observed");
    assert_eq!(collab.ok(&["status", &session]).await["phase"], "reconciliation_required");
    collab.json(&["send", &session, "@@say no"]).await.refused(3, "reconciliation_required");
    collab.json(&["rm", &session]).await.refused(3, "reconciliation_required");

    assert_eq!(
        collab.ok(&["resolve", &session, "--reason", "I looked"]).await["phase"],
        "disconnected"
    );
    assert_eq!(collab.log(&session).await.of_type("resolved")[0]["reason"], "I looked");
    assert_eq!(collab.ok(&["send", &session, "@@say yes"]).await["text"], "yes");
    collab.json(&["resolve", &session, "--reason", "again"]).await.refused(2, "nothing_to_resolve");
}
