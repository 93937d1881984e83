//! Running a short command within a deadline and a byte cap.

use std::time::Duration;

use tokio::{io::AsyncWriteExt, time::timeout};

use crate::launch::{Pipes, launch};
use crate::output::{read_to_end, take_buffered};
use crate::owner::{Owner, Terms};
use crate::stderr::Tail;
use crate::supervisor::leader_exit;
use crate::{Command, Exit, Grace, Scope, SpawnError, StopReport};

const DEFAULT_MAX_BYTES: usize = 16 * 1024 * 1024;
/// How long the streams may stay open after the leader's exit.
const LINGER: Duration = Duration::from_millis(250);

/// The bounds of a [`Command::capture`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    timeout: Duration,
    max_bytes: usize,
    leave_descendants: bool,
}

impl Limits {
    /// Kills the command if it runs longer than `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, max_bytes: DEFAULT_MAX_BYTES, leave_descendants: false }
    }

    /// Keeps this much of each stream, 16 MiB by default. The rest is read and dropped.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Lets what the command started live on, such as a daemon. A timeout then kills the leader alone.
    pub fn leave_descendants(self) -> Self {
        Self { leave_descendants: true, ..self }
    }
}

/// What a [`Command::capture`] saw.
#[derive(Debug, Clone)]
pub struct Captured {
    exit: Option<Exit>,
    stdout: Capped,
    stderr: Capped,
    tail: Tail,
    abandoned: bool,
    stop: Option<StopReport>,
}

impl Captured {
    /// How the leader ended, or `None` if it timed out.
    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }

    /// Whether the leader exited in time, with code 0.
    pub fn success(&self) -> bool {
        self.exit.is_some_and(Exit::success)
    }

    /// Whether the leader was still running at the deadline.
    pub fn timed_out(&self) -> bool {
        self.exit.is_none()
    }

    /// The start of stdout, up to the cap.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout.bytes
    }

    /// The start of stderr, up to the cap and not redacted.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr.bytes
    }

    /// The end of stderr for an error message, redacted like [`Tree::stderr_tail`](crate::Tree::stderr_tail).
    pub fn stderr_tail(&self) -> String {
        self.tail.clone().into_text()
    }

    /// Whether either stream passed the cap.
    pub fn truncated(&self) -> bool {
        self.stdout.truncated || self.stderr.truncated
    }

    /// Whether a descendant still held a stream after the leader exited. All that the leader wrote was read.
    pub fn streams_abandoned(&self) -> bool {
        self.abandoned
    }

    /// How the tree was stopped afterwards, unless descendants were left alone.
    pub fn stop_report(&self) -> Option<&StopReport> {
        self.stop.as_ref()
    }
}

#[derive(Debug, Clone, Default)]
struct Capped {
    bytes: Vec<u8>,
    truncated: bool,
}

impl Capped {
    fn push(&mut self, bytes: &[u8], cap: usize) {
        let room = cap - self.bytes.len();
        self.truncated |= bytes.len() > room;
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

pub(crate) async fn run(
    command: &Command,
    input: &[u8],
    limits: Limits,
) -> Result<Captured, SpawnError> {
    let (scope, terms) = if limits.leave_descendants {
        (Scope::Observed, Terms::LeaderOnly)
    } else {
        (command.scope, Terms::NoReceipt)
    };
    let (launched, Pipes { mut stdin, stdout: out_pipe, stderr: err_pipe }) =
        launch(command, scope).await?;
    let owner = Owner::new(launched, None, terms);

    let (mut stdout, mut stderr, mut tail) =
        (Capped::default(), Capped::default(), Tail::new(command.environment()));
    let mut keep_out = |bytes: &[u8]| stdout.push(bytes, limits.max_bytes);
    let mut keep_err = |bytes: &[u8]| {
        stderr.push(bytes, limits.max_bytes);
        tail.push(bytes);
    };
    let (exit, abandoned) = {
        let mut reading = std::pin::pin!(async {
            tokio::join!(
                async move { stdin.write_all(input).await.unwrap_or_default() },
                read_to_end(&out_pipe, &mut keep_out),
                read_to_end(&err_pipe, &mut keep_err)
            );
        });
        let mut waiting = std::pin::pin!(timeout(limits.timeout, leader_exit(&owner.status)));
        tokio::select! {
            () = &mut reading => (waiting.await.ok(), false),
            exit = &mut waiting => match exit {
                Ok(exit) => (Some(exit), timeout(LINGER, reading).await.is_err()),
                Err(_) => (None, false),
            },
        }
    };
    keep_out(&take_buffered(&out_pipe));
    keep_err(&take_buffered(&err_pipe));

    let stop = if limits.leave_descendants {
        owner.kill_leader();
        let _ = timeout(Grace::none().kill, leader_exit(&owner.status)).await;
        // A daemon that writes to a closed pipe would die of it.
        tokio::spawn(async move {
            tokio::join!(read_to_end(&out_pipe, |_| ()), read_to_end(&err_pipe, |_| ()))
        });
        None
    } else {
        Some(owner.stop(Grace::none()).await)
    };
    Ok(Captured { exit, stdout, stderr, tail, abandoned, stop })
}
