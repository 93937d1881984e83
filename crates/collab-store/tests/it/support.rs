use std::{fmt::Display, process::Stdio};

use collab_core::store::{Commit, Cursor, Head, Store, StoreError, StreamName};
use collab_testkit::HANG_GUARD;
use tokio::process::Command;

pub(crate) fn name(id: impl Display) -> StreamName {
    StreamName::new("test", id)
}

pub(crate) fn appending(stream: &StreamName, head: Head, bytes: impl Into<Vec<u8>>) -> Commit {
    let mut commit = Commit::new();
    commit.stream(stream, head).push(bytes);
    commit
}

pub(crate) async fn append(store: &dyn Store, stream: &StreamName, head: Head, text: &str) -> Head {
    let commit = appending(stream, head, text);
    commit.apply(store).await.unwrap();
    commit.appends()[0].head()
}

/// Checks the whole stream, and gives its head.
pub(crate) async fn verify(store: &dyn Store, stream: &StreamName) -> Result<Head, StoreError> {
    let mut cursor = Cursor::after(stream.clone(), 0);
    while !cursor.is_at_end() {
        cursor.next_page(store).await?;
    }
    Ok(cursor.head())
}

/// Appends a record to a stream that others append to as well.
pub(crate) async fn contend(store: &dyn Store, stream: &StreamName, text: &str) {
    loop {
        let head = verify(store, stream).await.unwrap();
        match appending(stream, head, text).apply(store).await {
            Err(StoreError::Conflict(_)) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

pub(crate) async fn guarded<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG_GUARD, work).await.expect("the test hangs")
}

#[track_caller]
pub(crate) fn assert_unavailable<T>(outcome: Result<T, StoreError>, cause: &str) {
    match outcome.map(drop) {
        Err(StoreError::Unavailable(message)) if message.contains(cause) => {}
        other => panic!("expected an unavailable store ({cause}), got {other:?}"),
    }
}

/// The store's address, if this process is a test's child.
pub(crate) fn as_child() -> Option<String> {
    std::env::var("CHILD_STORE").ok()
}

/// Runs the calling test again in another process, where [`as_child`] gives the address. The shell
/// runs `prelude` first.
pub(crate) fn child(address: impl AsRef<std::ffi::OsStr>, prelude: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{prelude}\nexec \"$@\""), "sh"])
        .arg(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env("CHILD_STORE", address).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

pub(crate) async fn succeeds(mut child: Command) {
    let output = guarded(child.output()).await.unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{}", String::from_utf8_lossy(&output.stderr));
}
