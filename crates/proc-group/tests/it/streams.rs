//! Lines in, lines out, and the tail of stderr.

use std::io::ErrorKind;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use proc_group::{Command, Exit, LineError, Scope};

use crate::support::*;

async fn all_lines(command: &Command) -> Vec<Result<Vec<u8>, LineError>> {
    let tree = command.spawn().await.unwrap();
    let (mut lines, mut all) = (tree.take_stdout().unwrap(), Vec::new());
    assert!(tree.take_stdout().is_none());
    while let Some(line) = soon(lines.next()).await {
        all.push(line);
    }
    all
}

/// Polls a future once, and drops it.
fn abandon(future: impl Future) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn only_lf_splits_and_the_last_line_needs_none() {
    let lines = all_lines(&sh(r"printf 'a\r\n\n\377\342\200\250b'")).await;
    assert_eq!(
        lines.into_iter().map(Result::unwrap).collect::<Vec<_>>(),
        [&b"a\r"[..], b"", b"\xff\xe2\x80\xa8b"]
    );
}

#[tokio::test]
async fn a_huge_line_and_many_lines_are_read_whole() {
    let lines =
        all_lines(&sh("head -c 20000000 /dev/zero; echo; yes $(printf %01023d 0) | head -n 20000"))
            .await;
    let lengths: Vec<_> = lines.into_iter().map(|line| line.unwrap().len()).collect();
    assert_eq!((lengths[0], &lengths[1..]), (20_000_000, &[1023; 20_000][..]));
}

#[tokio::test]
async fn the_cap_is_per_line_and_reading_goes_on_after_it() {
    let lines =
        all_lines(sh("echo 1234; head -c 1000000 /dev/zero; echo; echo 5678").max_line(4)).await;
    assert!(
        matches!(&lines[..], [Ok(a), Err(LineError::TooLong { limit: 4, .. }), Ok(b)] if a == b"1234" && b == b"5678")
    );
}

#[tokio::test]
async fn lines_end_with_the_leader_though_a_descendant_holds_or_floods_stdout() {
    for scope in [Scope::Contained, Scope::Observed] {
        let yard = Yard::new();
        let lines = all_lines(yard.sh("sleep 300 & echo first; printf last").scope(scope)).await;
        assert_eq!(
            lines.into_iter().map(Result::unwrap).collect::<Vec<_>>(),
            [&b"first"[..], b"last"]
        );

        let lines = all_lines(yard.sh("yes $(printf %0511d 0) & echo last").scope(scope)).await;
        assert!(lines.into_iter().any(|line| line.unwrap().ends_with(b"last")));
    }
}

#[tokio::test]
async fn a_flood_loses_nothing_to_reads_that_are_abandoned() {
    let tree = sh("i=0; while [ $i -lt 20000 ]; do echo $i; i=$((i+1)); done").spawn().await;
    let tree = tree.unwrap();
    let mut lines = tree.take_stdout().unwrap();
    for number in 0..20_000 {
        let first_try = pin!(lines.next()).poll(&mut Context::from_waker(Waker::noop()));
        let read = match first_try {
            Poll::Ready(read) => read,
            Poll::Pending => soon(lines.next()).await,
        };
        assert_eq!(read.unwrap().unwrap(), number.to_string().as_bytes());
    }
    assert!(soon(lines.next()).await.is_none());
}

#[tokio::test]
async fn an_abandoned_read_loses_nothing() {
    let tree = sh("printf 'one\\nhalf'; read _; echo ' and half'").spawn().await.unwrap();
    let mut lines = tree.take_stdout().unwrap();
    assert_eq!(line(&mut lines).await, "one");
    abandon(lines.next());
    tree.write_line("").await.unwrap();
    assert_eq!(line(&mut lines).await, "half and half");
}

#[tokio::test]
async fn an_abandoned_write_arrives_whole_and_in_order_before_the_close() {
    let tree = Command::new("cat").spawn().await.unwrap();
    let long = "x".repeat(1 << 20);
    abandon(tree.write_line(&long));
    abandon(tree.write_line("second"));
    tree.close_stdin();
    assert_eq!(tree.write_line("late").await.unwrap_err().kind(), ErrorKind::BrokenPipe);

    let mut lines = tree.take_stdout().unwrap();
    assert!(line(&mut lines).await == long);
    assert_eq!(line(&mut lines).await, "second");
    assert!(soon(lines.next()).await.is_none());
}

#[tokio::test]
async fn a_line_cannot_smuggle_in_another() {
    let tree = Command::new("cat").spawn().await.unwrap();
    assert_eq!(tree.write_line("a\nb").await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn a_blocked_write_does_not_block_a_stop() {
    let tree = Command::new("sleep").arg("300").spawn().await.unwrap();
    let (write, proof) =
        soon(async { tokio::join!(tree.write_line(vec![0; 1 << 20]), tree.stop(forced())) }).await;
    assert_eq!(write.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_stopped(proof.report(), Scope::Contained);
}

#[tokio::test]
async fn stderr_is_drained_and_its_tail_is_complete_at_the_exit() {
    for scope in [Scope::Contained, Scope::Observed] {
        let yard = Yard::new();
        let mut command = yard.sh(
            "sleep 300 & yes noise | head -c 1000000 >&2; echo \"bad key $SOME_TOKEN\" >&2; exit 2",
        );
        let tree = command.env("SOME_TOKEN", "open sesame").scope(scope).spawn().await.unwrap();
        assert_eq!(soon(tree.exited()).await, Exit::Code(2));
        let tail = tree.stderr_tail();
        assert!(tail.len() <= 8192 && tail.ends_with("bad key [redacted]"), "{tail}");
        assert!(!format!("{tree:?} {command:?}").contains("sesame"));
    }
}
