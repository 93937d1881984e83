//! Short commands within limits.

use std::time::Duration;

use proc_group::{Exit, Limits, Scope};

use crate::support::*;

fn roomy() -> Limits {
    Limits::new(Duration::from_secs(120))
}

#[tokio::test]
async fn both_streams_and_the_exit_are_kept() {
    let captured = soon(sh("cat; echo out; echo err >&2; exit 4").capture(roomy())).await.unwrap();
    assert_eq!((captured.stdout(), captured.stderr()), (&b"out\n"[..], &b"err\n"[..]));
    assert_eq!((captured.exit(), captured.stderr_tail().as_str()), (Some(Exit::Code(4)), "err"));
    assert!(!captured.timed_out() && !captured.truncated() && !captured.success());
}

#[tokio::test]
async fn output_past_the_cap_is_dropped_and_the_command_finishes() {
    for (bytes, truncated) in [(10, false), (11, true), (1_000_000, true)] {
        let captured =
            soon(sh(&format!("head -c {bytes} /dev/zero")).capture(roomy().max_bytes(10)))
                .await
                .unwrap();
        assert_eq!(
            (captured.stdout().len(), captured.truncated(), captured.success()),
            (10, truncated, true)
        );
    }
}

#[tokio::test]
async fn the_deadline_stops_the_tree_even_if_it_floods_or_closed_its_streams() {
    for script in ["(setsid sleep 300 &); yes", "exec sleep 300 >&- 2>&-"] {
        let yard = Yard::new();
        let captured =
            soon(yard.sh(script).capture(Limits::new(Duration::from_millis(100)).max_bytes(10)))
                .await
                .unwrap();
        yard.assert_empty();
        assert!(captured.timed_out() && !captured.success());
        assert_stopped(captured.stop_report().unwrap(), Scope::Contained);
    }
}

#[tokio::test]
async fn a_descendant_that_holds_stdout_is_stopped() {
    let yard = Yard::new();
    let captured = soon(yard.sh("(setsid sleep 300 &); echo done").capture(roomy())).await.unwrap();
    yard.assert_empty();
    assert_eq!(
        (captured.stdout(), captured.success(), captured.streams_abandoned()),
        (&b"done\n"[..], true, true)
    );
}

#[tokio::test]
async fn a_daemon_that_is_left_alone_lives_and_can_still_write() {
    let yard = Yard::new();
    let script = "(until [ -e go ]; do sleep 0.01; done; echo more && : >lived) & echo started";
    let captured = soon(yard.sh(script).capture(roomy().leave_descendants())).await.unwrap();
    assert_eq!((captured.stdout(), captured.stop_report()), (&b"started\n"[..], None));
    std::fs::write(yard.path().join("go"), "").unwrap();
    until(|| yard.path().join("lived").exists()).await;
}

#[tokio::test]
async fn an_abandoned_capture_ends_its_command() {
    for limits in [roomy(), roomy().leave_descendants()] {
        let yard = Yard::new();
        let command = yard.sh("exec sleep 300");
        tokio::select! {
            _ = command.capture(limits) => panic!("it cannot have ended"),
            () = until(|| yard.named("sleep").len() == 1) => {}
        }
        until(|| yard.is_empty()).await;
    }
}
