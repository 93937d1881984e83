//! Every known way out of a process group, against a contained tree.

use std::time::Duration;

use proc_group::{Exit, Grace, Scope, Signal, StopReport, Tree};

use crate::support::*;

const NOBODY: u32 = 65534;

/// Stops the script's tree, once by force and once with TERM first, after `escaped` holds. Gives the second report.
async fn nothing_survives(script: &str, escaped: impl Fn(&Yard, &Tree) -> bool) -> StopReport {
    let stop = async |grace: Grace| {
        let yard = Yard::new();
        let tree = yard.start(script, Scope::Contained).await;
        until(|| escaped(&yard, &tree)).await;
        assert!(!yard.is_empty());
        let report = soon(tree.stop(grace)).await.into_report();
        yard.assert_empty();
        assert_stopped(&report, Scope::Contained);
        report
    };
    stop(forced()).await;
    stop(forced().term(Duration::from_millis(100))).await
}

fn sleepers(count: usize) -> impl Fn(&Yard, &Tree) -> bool {
    move |yard, _| yard.named("sleep").len() >= count
}

#[tokio::test]
async fn setsid() {
    let report =
        nothing_survives("(setsid sleep 300 &); echo ready; exec sleep 300", sleepers(2)).await;
    assert_eq!(
        report.killed().iter().map(|process| process.name()).collect::<Vec<_>>(),
        ["sleep", "sleep"]
    );
}

#[tokio::test]
async fn double_fork() {
    nothing_survives(
        "( (setsid sh -c '(sleep 300 &)' &) & ); echo ready; exec sleep 300",
        sleepers(2),
    )
    .await;
}

#[tokio::test]
async fn nohup() {
    nothing_survives(
        "(nohup sleep 300 >/dev/null 2>&1 &); echo ready; exec sleep 300",
        sleepers(2),
    )
    .await;
}

#[tokio::test]
async fn cleared_environment() {
    nothing_survives("(env -i setsid sleep 300 &); echo ready; exec sleep 300", sleepers(2)).await;
}

#[tokio::test]
async fn ignored_term() {
    let report = nothing_survives(
        "trap '' TERM; (setsid sleep 300 &); echo ready; exec sleep 300",
        sleepers(2),
    )
    .await;
    assert_eq!(
        (report.signals(), report.exit()),
        (&[Signal::Term, Signal::Kill][..], Some(Exit::Signal(9)))
    );
}

#[tokio::test]
async fn stopped_child() {
    let script = "(setsid sh -c 'kill -STOP $$; sleep 300' &); echo ready; exec sleep 300";
    nothing_survives(script, |yard, _| yard.pids().into_iter().any(|pid| in_state(pid, 'T'))).await;
}

#[tokio::test]
async fn fork_loop() {
    let script = "trap '' TERM; echo ready; for i in $(seq 400); do (setsid sleep 300 &); done; exec sleep 300";
    nothing_survives(script, sleepers(10)).await;
}

#[tokio::test]
async fn child_that_keeps_forking_and_exiting() {
    let script =
        "trap '' TERM; echo 'echo >>hops; [ -e held ] && setsid sh hop &' >hop; sh hop; echo ready";
    nothing_survives(script, |yard, _| {
        std::fs::read(yard.path().join("hops")).is_ok_and(|hops| hops.len() > 10)
    })
    .await;
}

#[tokio::test]
async fn five_hundred_descendants() {
    let report = nothing_survives(
        "for i in $(seq 500); do setsid sleep 300 & done; echo ready",
        |yard, tree| tree.exit().is_some() && sleepers(500)(yard, tree),
    );
    assert_eq!(report.await.killed().len(), 500);
}

#[tokio::test]
async fn leader_that_exited_before_the_stop() {
    let script = "(setsid sleep 300 &); echo ready; exit 3";
    let report =
        nothing_survives(script, |yard, tree| tree.exit().is_some() && sleepers(1)(yard, tree))
            .await;
    assert_eq!(report.exit(), Some(Exit::Code(3)));
}

#[tokio::test]
async fn signals_to_the_anchor() {
    let script = "for s in HUP INT QUIT TERM USR1 PIPE TSTP STOP; do kill -$s $PPID; done; \
                  (setsid sleep 300 &); echo ready; exec sleep 300";
    nothing_survives(script, sleepers(2)).await;
}

#[tokio::test]
async fn all_of_these_as_an_unprivileged_user() {
    // For any user but root, the tests above have just been that.
    if rustix::process::geteuid().is_root() {
        let mut command = this_program();
        command.args(["escapes::", "owner::", "--skip", "unprivileged"]).uid(NOBODY).gid(NOBODY);
        assert_tests_pass(command.env("TMPDIR", "/tmp").current_dir("/")).await;
    }
}
