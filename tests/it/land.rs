//! `collab land`.

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::collab::Collab;

const BRANCHES: &str = "git config user.name Tester; git config user.email tester@example.com
    git checkout -qB main; git commit -qm Begin --allow-empty
    for it in one:a bad:bad rival:a two:b; do
        git checkout -qb ${it%:*} main; echo $it >${it#*:}; git add .; git commit -qm $it
    done; git checkout -q main";
const HELD: &str = "touch ~/begun; until test -e ~/go; do sleep 0.02; done";

fn sh(collab: &Collab, script: &str) -> String {
    let output = collab.sealed.command("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

fn project() -> Collab {
    let collab = Collab::new().with("COLLAB_LEASE", "2s");
    sh(&collab, BRANCHES);
    collab
}

fn land<'a>(check: &'a str, branches: &[&'a str]) -> Vec<&'a str> {
    [&["land", "--into", "main", "--check", check], branches].concat()
}

fn merged(collab: &Collab) -> String {
    sh(
        collab,
        "git log --merges --reverse --format=%s main | cut -d\\' -f2 | xargs; git status --short",
    )
}

#[tokio::test]
async fn each_branch_gets_a_line_and_a_second_run_lands_nothing_twice() {
    let collab = project();
    let all = land("test ! -e bad", &["one", "bad", "rival", "two"]);
    let first = collab.json(&all).await;
    first.exits(1);
    let summary = |line: &Value| json!([line["type"], line["branch"], line["outcome"]]);
    let expected = json!([
        ["landed", "one", null],
        ["rejected", "bad", "failed"],
        ["rejected", "rival", "conflict"],
        ["landed", "two", null]
    ]);
    assert_eq!(first.lines.iter().map(summary).collect::<Value>(), expected);
    assert_eq!(first.lines[3]["commit"], sh(&collab, "git rev-parse main"));

    let again = collab.ok(&land("true", &["one", "two", "two"])).await;
    assert_eq!(again, json!({"type": "landed", "branch": "two", "commit": null}));
    assert_eq!(merged(&collab), "one two");
    collab.json(&land("true", &["bad", "typo"])).await.refused(2, "unknown_branch");
    collab.json(&land(" ", &["bad"])).await.refused(2, "invalid_argument");
    collab.ok(&["verify"]).await;
}

#[tokio::test]
async fn what_an_interrupted_or_killed_command_queued_never_lands_later() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let collab = project();
        let running = collab.spawn(&land(HELD, &["one", "bad"]));
        eventually("the check runs", || collab.sealed.home().join("begun").exists()).await;
        running.signal_group(signal);
        let ended = running.finish().await;
        if signal == Signal::SIGINT {
            assert_eq!(ended.exits(1)["outcome"], "cancelled");
        }
        collab.no_process_is_left().await;
        collab.ok(&land("true", &["two"])).await;
        assert_eq!(merged(&collab), "two");
    }
}

#[tokio::test]
async fn a_paused_lander_is_passed_and_goes_on_when_it_wakes() {
    let collab = project();
    let paused = collab.spawn(&land(HELD, &["one"]));
    eventually("the check runs", || collab.sealed.home().join("begun").exists()).await;
    // The only writes that it makes now are renewals, and one that is paused must hold no lock.
    let store = rusqlite::Connection::open(&collab.store).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    paused.signal_group(Signal::SIGSTOP);
    drop(store);

    collab.ok(&land("true", &["two"])).await;
    sh(&collab, "touch ~/go");
    paused.signal_group(Signal::SIGCONT);
    paused.finish().await.exits(0);
    assert_eq!(merged(&collab), "two one");
}
