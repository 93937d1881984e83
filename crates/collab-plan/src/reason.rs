//! Why a subtask has failed, or what it waits for.

use std::fmt;

use harness_session::FailureKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a subtask has failed, or what it waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reason {
    /// For programs.
    pub code: ReasonCode,
    /// For people. It names the repair, where there is one.
    pub message: String,
}

/// The kinds of [`Reason`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasonCode {
    /// It comes after a subtask that has not completed yet.
    After,
    /// It comes after a subtask that failed or was cancelled.
    Blocked,
    /// Another attempt holds a claim that it needs.
    Claim,
    /// Like `claim`, but only a person can free that claim.
    ClaimAbandoned,
    /// It waits for a free slot.
    Slot,
    /// It waits for a node.
    Node,
    /// The task has no coordinator.
    NoCoordinator,
    /// A review waits for an answer.
    Review,
    /// Its turn met a rate limit.
    RateLimit,
    /// The model's service is overloaded or down.
    Overload,
    /// The host is not signed in.
    Auth,
    /// The account has no credit or quota left.
    Quota,
    /// Its own budget is spent, or the task's.
    Budget,
    /// Its turn reached a time or silence limit.
    Timeout,
    /// Its answer does not meet the schema.
    Schema,
    /// Its turn failed in another way.
    TurnFailed,
    /// Its worker or its host could not be started.
    CannotStart,
    /// Its check failed.
    CheckFailed,
    /// Its check could not be started.
    CannotCheck,
    /// Its worktree could not be checked out or set up.
    SetupFailed,
    /// Its work waits in the landing queue.
    Landing,
    /// Its work cannot land until something is repaired.
    CannotLand,
    /// Its work conflicts with what has landed meanwhile.
    Conflict,
    /// The plan's check fails on its work when that is merged.
    LandCheckFailed,
    /// It changed what it must not, or what cannot be saved.
    OutOfBounds,
    /// It was denied a tool, and changed nothing.
    Denied,
    /// Its check would read the edits of a subtask that failed.
    LeftoverEdits,
    /// Its attempt belongs to another machine.
    WrongMachine,
    /// Its host ended, and recorded no end of the turn.
    Lost,
    /// The end of its turn, or the stop of its processes, is not proven.
    Unproven,
    /// Its session was interrupted or stopped.
    Interrupted,
    /// A person cancelled it.
    Cancelled,
    /// A person closed it with `resolve`.
    Resolved,
    /// An amendment took it out of the plan.
    Removed,
    /// Its work waits for its judge, or for the other candidates.
    Judging,
    /// Its work waits for a person to accept or reject it.
    Verdict,
    /// Its judge rejected its work.
    Rejected,
    /// Its judge gave no verdict.
    NoVerdict,
    /// Another candidate has won.
    Outdone,
    /// It has ended its turn, and is woken by its delegates' reports or by an answer.
    Asleep,
    /// Its question waits for a person's answer.
    Question,
    /// Anything else, such as a code of a later release.
    #[serde(other)]
    Other,
}

impl Reason {
    pub(crate) fn new(code: ReasonCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl From<FailureKind> for ReasonCode {
    fn from(kind: FailureKind) -> Self {
        match kind {
            FailureKind::Auth => Self::Auth,
            FailureKind::RateLimit => Self::RateLimit,
            FailureKind::Quota => Self::Quota,
            FailureKind::Budget => Self::Budget,
            FailureKind::Overload => Self::Overload,
            FailureKind::Timeout => Self::Timeout,
            FailureKind::Schema => Self::Schema,
            _ => Self::TurnFailed,
        }
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
