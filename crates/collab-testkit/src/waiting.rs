//! Waiting without hanging, and skipping without hiding it.

use std::io::Write;
use std::time::{Duration, Instant};

/// How long the testkit waits for anything before it fails the test.
pub const HANG_GUARD: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds. For what offers no event to wait on, such as a file appearing.
///
/// It goes by the real clock, also in a runtime whose clock is paused.
///
/// # Panics
///
/// After [`HANG_GUARD`], naming `what`.
pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < HANG_GUARD, "gave up after {HANG_GUARD:?} waiting for: {what}");
        real_sleep(Duration::from_millis(10)).await;
    }
}

/// Sleeps by the real clock. A paused tokio clock would skip a timer, but stands still for a blocking task.
pub(crate) async fn real_sleep(duration: Duration) {
    let (_cancel_on_drop, cancelled) = std::sync::mpsc::channel::<()>();
    let _ = tokio::task::spawn_blocking(move || cancelled.recv_timeout(duration)).await;
}

/// Says that the calling test is skipped, where libtest does not capture it. The test then returns.
///
/// # Panics
///
/// When the variable `CI` is set: there, every test must run.
#[track_caller]
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    assert!(std::env::var_os("CI").is_none(), "{test} may not be skipped in CI: {reason}");
    // libtest captures `eprintln!`, but not the handle.
    let _ = writeln!(std::io::stderr(), "\n*** SKIPPED {test}: {reason} ***");
}

/// Awaits `future`, and panics after [`HANG_GUARD`] by the real clock, naming `what`.
pub(crate) async fn guarded<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        output = future => output,
        () = real_sleep(HANG_GUARD) => panic!("gave up after {HANG_GUARD:?} waiting for: {what}"),
    }
}
