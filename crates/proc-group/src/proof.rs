//! What a stop established.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Exit, Liveness, os::Key};

/// How much of a tree a statement covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// Every descendant, whatever it did to get away.
    Contained,
    /// The processes that were seen in the tree, and those in their sessions. Others may have escaped.
    Observed,
}

impl Scope {
    /// The strongest scope that this platform offers.
    pub const fn best() -> Self {
        if cfg!(anchor) { Self::Contained } else { Self::Observed }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Contained => "contained",
            Self::Observed => "observed",
        })
    }
}

/// A signal that a stop sends.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Signal {
    /// SIGTERM, followed by SIGCONT so that a stopped process can act on it.
    Term,
    /// SIGKILL.
    Kill,
}

/// A process that was seen in a tree. Its command line is left out, because that may hold secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub(crate) pid: u32,
    pub(crate) name: String,
    /// Tells it from a later process with its pid.
    #[serde(default)]
    pub(crate) start_time: u64,
}

impl Process {
    /// The pid that it had.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its short name in the process table, with control characters replaced.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.pid)
    }
}

/// What a stop did and found, as data to store or print.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StopReport {
    /// Whether every process within `scope` is gone.
    pub(crate) stopped: bool,
    /// How much of the tree this report covers.
    pub(crate) scope: Scope,
    /// The processes that were still running when the stop gave up.
    pub(crate) survivors: Vec<Process>,
    /// The processes that were signalled and are gone.
    pub(crate) killed: Vec<Process>,
    /// The signals that were sent, in order.
    pub(crate) signals: Vec<Signal>,
    /// How the leader ended, if it is known to have.
    pub(crate) exit: Option<Exit>,
}

impl StopReport {
    /// The report for when no tree was ever started.
    pub fn nothing_running() -> Self {
        Self { stopped: true, scope: Scope::best(), ..Self::unknown() }
    }

    /// The report for when nothing is known. It proves no stop.
    pub fn unknown() -> Self {
        Self {
            stopped: false,
            scope: Scope::Observed,
            survivors: Vec::new(),
            killed: Vec::new(),
            signals: Vec::new(),
            exit: None,
        }
    }

    /// This report, with the survivors of an `earlier` stop of the same tree that still run.
    ///
    /// A process that takes a tree over from another may no longer find an orphan that was seen before.
    #[must_use]
    pub fn following(mut self, earlier: &Self) -> Self {
        for process in &earlier.survivors {
            let key = Key { pid: process.pid, start: process.start_time };
            if key.liveness() == Liveness::Alive && !self.survivors.contains(process) {
                self.survivors.push(process.clone());
                self.stopped = false;
            }
        }
        self
    }

    /// Whether every process within [`scope`](Self::scope) is gone.
    ///
    /// False with no survivors means that the tree could not be looked at from here.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// How much of the tree this report covers.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The processes that were still running when the stop gave up.
    pub fn survivors(&self) -> &[Process] {
        &self.survivors
    }

    /// The processes that were signalled and are gone. One that was born during the last moments may be missing.
    pub fn killed(&self) -> &[Process] {
        &self.killed
    }

    /// The signals that were sent, in order.
    pub fn signals(&self) -> &[Signal] {
        &self.signals
    }

    /// How the leader ended, if it is known to have.
    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }
}

/// A [`StopReport`] that this process got from a real stop. It cannot be built or deserialised:
///
/// ```compile_fail,E0277
/// let proof: proc_group::StopProof = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct StopProof(pub(crate) StopReport);

impl StopProof {
    /// What the stop did and found.
    pub fn report(&self) -> &StopReport {
        &self.0
    }

    /// What the stop did and found, to keep.
    pub fn into_report(self) -> StopReport {
        self.0
    }
}
