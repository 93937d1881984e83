//! What the record holds of a subtask.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AttemptId, Binding, Claim, Outcome, Party, Scope};
use crate::MessageId;

/// A subtask that has had an attempt. Earlier attempts are in the [`Log`](super::Log).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subtask {
    /// Its latest attempt.
    pub attempt: Attempt,
    /// How many attempts closed as [`Outcome::Failed`] since the last `RETRY`.
    pub failures: u32,
    /// Whether a `RETRY` waits for its `ASSIGN`.
    pub retry_requested: bool,
    /// Whether its next attempt was [withdrawn](super::Task::withdraw), so that it needs a `RETRY`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// Its latest `ASK` with `"lasting": true` in its data, unless that is answered. Such a question
    /// holds up no attempt, and outlives the one that asked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasting_question: Option<MessageId>,
}

/// One run of a subtask. [`Task::message`](super::Task::message) fetches the messages it names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// Its name.
    pub id: AttemptId,
    /// Where it stands.
    pub state: AttemptState,
    /// The epoch that it was assigned in.
    pub epoch: u64,
    /// Its `ASSIGN`.
    pub assignment: MessageId,
    /// Who it is addressed to, or who took it.
    pub assignee: Option<Party>,
    /// Whether it was offered to whoever takes it first.
    pub unaddressed: bool,
    /// Where it runs, once it is accepted.
    pub binding: Option<Binding>,
    /// The claims that it holds; none once it is closed.
    pub claims: Vec<Claim>,
    /// The weakest stop proof that may release them.
    pub proof: Scope,
    /// Its open questions and blocks.
    pub questions: Vec<Question>,
    /// Its first `REPORT`.
    pub report: Option<MessageId>,
    /// Its first `CANCEL`.
    pub cancel: Option<MessageId>,
    /// Whether its turn was lost, so that only a `RETRY` lets the subtask run again.
    pub lost: bool,
    /// Whether its host was seen to restart it unasked.
    pub respawned: bool,
    /// How it was closed.
    pub outcome: Option<Outcome>,
    /// The message that closed it.
    pub closed_by: Option<MessageId>,
}

/// An `ASK` or a `BLOCK` that has no answer yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// The message that asked.
    pub id: MessageId,
    /// Who was asked, unless it is the coordinator, whoever that is by now.
    pub asked: Option<Party>,
}

/// Where an attempt stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptState {
    /// No agent has accepted it yet.
    Assigned,
    /// Its assignee accepted it.
    Accepted,
    /// It was seen at work.
    Running,
    /// It has an open question or block.
    NeedsInput,
    /// Its turn was lost. It is open, and holds its claims.
    Unknown,
    /// Closed: its work was accepted.
    Completed,
    /// Closed: it failed.
    Failed,
    /// Closed: it was given up.
    Cancelled,
}

impl AttemptState {
    /// Whether the attempt is over and its claims are released.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    /// The snake_case name, as it appears in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Assigned => "assigned",
            Self::Accepted => "accepted",
            Self::Running => "running",
            Self::NeedsInput => "needs_input",
            Self::Unknown => "unknown",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for AttemptState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
