//! Telling why a host fell silent.

use std::time::Duration;

use proc_group::Tree;
use tokio::time::timeout;

/// How long [`describe_exit`] waits for an exit status.
pub const EXIT_WAIT: Duration = Duration::from_secs(2);

/// Says how the host called `name` ended, once one of its pipes has closed: with its exit status,
/// if that comes within [`EXIT_WAIT`], and with the end of its stderr.
pub async fn describe_exit(name: &str, tree: &Tree) -> String {
    let what = match timeout(EXIT_WAIT, tree.exited()).await {
        Ok(exit) => format!("{name} ended with {exit}"),
        Err(_) => format!("{name} closed its pipes"),
    };
    with_stderr(what, tree)
}

/// Adds the end of the host's stderr, if it wrote any, to a message.
pub fn with_stderr(message: String, tree: &Tree) -> String {
    match tree.stderr_tail() {
        tail if tail.is_empty() => message,
        tail => format!("{message}: {tail}"),
    }
}
