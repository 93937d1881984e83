//! The handle to a running tree.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;

use crate::launch::launch;
use crate::os::{Key, Row};
use crate::owner::{Owner, Terms};
use crate::stderr::Tail;
use crate::stdin::Stdin;
use crate::supervisor::leader_exit;
use crate::{
    Command, Exit, Grace, Lines, Liveness, Process, Scope, SpawnError, StopProof, TreeIdentity,
    lock,
};

/// A process, the *leader*, and all its descendants. The tree is killed when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Tree(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    owner: Owner,
    stdin: Stdin,
    stdout: Mutex<Option<Lines>>,
    stderr: Arc<Mutex<Tail>>,
}

impl Tree {
    pub(crate) async fn spawn(command: &Command) -> Result<Self, SpawnError> {
        let (launched, pipes) = launch(command, command.scope).await?;
        let stderr = Arc::new(Mutex::new(Tail::new(command.environment())));
        let terms = if command.keep_receipt { Terms::KeepReceipt } else { Terms::ReceiptOnDeath };
        let owner = Owner::new(launched, Some((pipes.stderr, stderr.clone())), terms);
        let stdin = Stdin::new(pipes.stdin, owner.status.clone());
        let stdout =
            Mutex::new(Some(Lines::new(pipes.stdout, owner.status.clone(), command.max_line)));
        Ok(Self(Arc::new(Shared { owner, stdin, stdout, stderr })))
    }

    /// What to store so that a later process can check or stop this tree.
    pub fn identity(&self) -> &TreeIdentity {
        &self.0.owner.target.identity
    }

    /// The leader's pid, for display. Another process may have it once the leader has exited.
    pub fn pid(&self) -> u32 {
        self.identity().leader.pid()
    }

    /// Writes `line` and an LF to the leader's stdin, after the lines before it.
    ///
    /// If the future is dropped, the line is written whole or not at all. A line that holds an LF is refused with
    /// [`InvalidInput`](io::ErrorKind::InvalidInput). Once stdin is closed or the leader has exited, the error is
    /// [`BrokenPipe`](io::ErrorKind::BrokenPipe).
    pub async fn write_line(&self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.stdin.write_line(line.as_ref()).await
    }

    /// Closes stdin, after the lines that are already on their way.
    pub fn close_stdin(&self) {
        self.0.stdin.close();
    }

    /// The tree's stdout, for the first caller. A process blocks once it has filled a pipe that nobody reads.
    pub fn take_stdout(&self) -> Option<Lines> {
        lock(&self.0.stdout).take()
    }

    /// Waits for the leader to end. Its descendants may run on. Cancel-safe.
    pub async fn exited(&self) -> Exit {
        leader_exit(&self.0.owner.status).await
    }

    /// Reads stdout to its end and waits for the leader, for at most `limit`. Gives how the leader
    /// ended, unless time ran out, and the last `bytes` of its output.
    pub async fn stdout_tail(&self, limit: Duration, bytes: usize) -> (Option<Exit>, String) {
        let mut tail = VecDeque::new();
        let read = async {
            if let Some(mut lines) = self.take_stdout() {
                while let Some(line) = lines.next().await {
                    tail.extend(line.unwrap_or_else(|error| format!("[{error}]").into_bytes()));
                    tail.push_back(b'\n');
                    tail.drain(..tail.len().saturating_sub(bytes));
                }
            }
            self.exited().await
        };
        let exit = timeout(limit, read).await.ok();
        (exit, String::from_utf8_lossy(tail.make_contiguous()).into_owned())
    }

    /// How the leader ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        self.0.owner.status.borrow().exit
    }

    /// The last 8 KiB of stderr, trimmed. After [`exited`](Self::exited), it includes the leader's last words.
    ///
    /// Redacted are the values of environment variables with names like `*KEY*` or `*TOKEN*`, and text in the shape
    /// of a common credential. A secret that is neither stays.
    pub fn stderr_tail(&self) -> String {
        let tail = lock(&self.0.stderr).clone();
        tail.into_text()
    }

    /// The processes that run in the tree now. An observed tree remembers them for its stop.
    pub async fn snapshot(&self) -> io::Result<Snapshot> {
        let rows: Vec<Row> =
            self.0.owner.target.look().await?.members.into_iter().filter(|row| row.alive).collect();
        Ok(Snapshot {
            root: self.identity().root(),
            keys: rows.iter().map(|row| row.key).collect(),
            processes: rows.iter().map(Row::process).collect(),
        })
    }

    /// The processes of an earlier snapshot that are not known to have ended.
    pub fn still_running(&self, snapshot: &Snapshot) -> Result<Vec<Process>, WrongTree> {
        if snapshot.root != self.identity().root() {
            return Err(WrongTree);
        }
        let seen = snapshot.keys.iter().zip(&snapshot.processes);
        Ok(seen
            .filter(|(key, _)| key.liveness() != Liveness::Gone)
            .map(|(_, process)| process.clone())
            .collect())
    }

    /// Closes stdin, waits for the leader, sends TERM to the whole tree, waits, and sends KILL until nothing is left.
    ///
    /// It may be called again, and from several tasks at once: the shortest grace wins, and all get the same proof.
    /// A dropped call leaves the tree wherever it had got to.
    pub async fn stop(&self, grace: Grace) -> StopProof {
        if self.identity().scope() == Scope::Observed {
            // See the descendants before the leader's exit makes orphans of them.
            let _ = self.0.owner.target.look().await;
        }
        self.close_stdin();
        if !grace.stdin.is_zero() {
            let _ = timeout(grace.stdin, self.exited()).await;
        }
        StopProof(self.0.owner.stop(grace).await)
    }
}

/// The processes that ran in one tree at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    root: Key,
    keys: Vec<Key>,
    processes: Vec<Process>,
}

impl Snapshot {
    /// The processes, oldest first.
    pub fn processes(&self) -> &[Process] {
        &self.processes
    }
}

/// A snapshot was shown to a tree that did not take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the snapshot belongs to another tree")]
#[non_exhaustive]
pub struct WrongTree;
