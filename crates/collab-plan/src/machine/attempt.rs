//! One run of a subtask, from offered to closed.

use collab_core::{
    MessageId, ReviewId, SessionId,
    task::{Binding, Outcome, Party, Scope},
};
use harness_session::{Denial, Usage, host::TreeRecord};
use jiff::Timestamp;
use proc_group::{MachineId, StopReport};
use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::ReasonCode;

/// How much of a closed attempt's texts stays in memory.
const KEPT_BYTES: usize = 240;

/// Where an attempt stands. It moves down this list, and may skip ahead. The one way back is to
/// `Offered`, when a node goes away before it has started an agent.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Phase {
    /// It holds its claims, and waits for a node to take it.
    Offered,
    /// It holds its claims. Its worktree is being made ready, or the user's files are being noted.
    Preparing,
    /// It has a place to work, and no agent yet.
    Prepared(Workspace),
    /// It is addressed to an agent that has not accepted it.
    Assigned(Party),
    /// Its prompt is on record, and its turn has not been seen to start.
    Starting,
    /// The launch of a background session has begun, so it must never be launched again.
    Launching,
    Running,
    /// Its turn has ended. Its processes are still to be stopped.
    Reported(Verdict),
    /// Its agent is proven stopped, and its check is to run.
    Checking,
    /// Its work has passed its own check, and waits for a verdict or to win. It holds no slot.
    Judging,
    /// Its work has passed its own check, and is the queue's to land. It holds no slot.
    Landing,
    /// Agent and check are done. The coordinator is still to close it.
    Checked(Verdict),
    /// Its claims are released.
    Closed {
        verdict: Verdict,
        at: Timestamp,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Attempt {
    pub number: u32,
    pub opened: Timestamp,
    pub terms: Opening,
    pub phase: Phase,
    /// The node that has taken it to prepare its worktree.
    pub taker: Option<String>,
    pub agent: Option<Agent>,
    pub report: Option<Report>,
    pub processes: Processes,
    pub questions: Vec<Question>,
    /// The position in its session of the last review that was asked.
    pub asked_through: u64,
    pub cancelled: bool,
    /// Why it is unknown. That holds it in its phase until there is news.
    pub doubt: Option<Doubt>,
    pub was_unknown: bool,
    pub was_silent: bool,
    /// Whether the subtask's saved work is this attempt's.
    pub is_saved: bool,
    /// Whether its edits in place have been put back or noted.
    pub is_tidy: bool,
    /// How often the queue has given its work back as stuck. Each try has a name of its own there.
    pub landings: u32,
}

/// What is fixed when an attempt is opened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opening {
    /// The coordinator's machine, unless the attempt is offered to nodes.
    pub machine: Option<MachineId>,
    /// The earlier agent in whose conversation it goes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<Box<Party>>,
    /// Under `[land]`, the number of the attempt that first had its worktree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<u32>,
    #[serde(skip)]
    pub proof: Scope,
}

/// Who runs an attempt, and where.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Agent {
    pub party: Party,
    pub binding: Binding,
    /// Where its session's journal stood, if an earlier attempt has used that session.
    pub follows: Option<u64>,
}

/// What an attempt has started besides a session. Each is on record before it can do anything.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Processes {
    /// Whether a background session may have been launched.
    pub launched: bool,
    pub check: Option<Box<CheckTree>>,
    /// How many starts there have been. A stop proof covers only those that it knew of.
    pub starts: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CheckTree {
    Running(TreeRecord),
    Stopped(StopReport),
}

/// A review that waits, or a background session that waits for something unseen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Question {
    pub message: MessageId,
    /// The review, and its position in the session.
    pub review: Option<(ReviewId, u64)>,
    pub is_approval: bool,
    pub summary: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Doubt {
    pub kind: DoubtKind,
    pub why: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DoubtKind {
    /// Another look may find what this one did not.
    #[default]
    Unproven,
    /// Its machine has stopped renewing the session's lease.
    Silent,
    /// Its session says that the turn has no end. That is final.
    Lost,
}

/// The end of a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(default)]
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Denial>,
    /// Whether the text is JSON that meets the subtask's schema.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub structured: bool,
}

/// How an attempt is to be closed, or was.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ReasonCode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
    /// The commit that landed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// It is stored as the text of the note that has the rest as its data.
    #[serde(skip)]
    pub text: Text,
}

/// A text of which only the start may be in memory, so that a large task's state stays small.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Text {
    pub start: String,
    pub is_cut: bool,
    /// The position of the entry that has all of it.
    pub position: u64,
}

impl Attempt {
    pub(crate) fn is_open(&self) -> bool {
        self.closing().is_none()
    }

    pub(crate) fn closing(&self) -> Option<(&Verdict, Timestamp)> {
        match &self.phase {
            Phase::Closed { verdict, at } => Some((verdict, *at)),
            _ => None,
        }
    }

    /// Whether all that is left is for the coordinator to close it.
    pub(crate) fn is_done_on_node(&self) -> bool {
        matches!(self.phase, Phase::Checked(_)) && self.node().is_some()
    }

    /// Whether the end of its turn is still to come.
    pub(crate) fn is_in_turn(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Launching | Phase::Running)
    }

    pub(crate) fn has_landed(&self) -> bool {
        matches!(&self.phase, Phase::Checked(verdict) | Phase::Closed { verdict, .. } if verdict.commit.is_some())
    }

    pub(crate) fn party(&self) -> Option<&Party> {
        match &self.phase {
            Phase::Assigned(party) => Some(party),
            _ => self.agent.as_ref().map(|agent| &agent.party),
        }
    }

    /// The node that runs it, if one does.
    pub(crate) fn node(&self) -> Option<&str> {
        let node = self.taker.as_ref().or(self.party().map(|party| &party.agent));
        node.filter(|_| self.terms.machine.is_none()).map(String::as_str)
    }

    pub(crate) fn session(&self) -> Option<SessionId> {
        self.party()?.session
    }
}

impl Verdict {
    pub(crate) fn completed(text: impl Into<String>) -> Self {
        let text = Text { start: text.into(), ..Text::default() };
        Self { outcome: Outcome::Completed, code: None, resets_at: None, commit: None, text }
    }

    pub(crate) fn new(outcome: Outcome, code: ReasonCode, text: impl Into<String>) -> Self {
        Self { outcome, code: Some(code), ..Self::completed(text) }
    }

    pub(crate) fn failed(code: ReasonCode, text: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, code, text)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, ReasonCode::Cancelled, "it was cancelled")
    }

    /// Whether another attempt would fail in the same way.
    pub(crate) fn is_hopeless(&self) -> bool {
        matches!(self.code, Some(ReasonCode::Auth | ReasonCode::Quota))
            || self.outcome == Outcome::Failed
                && matches!(self.code, Some(ReasonCode::Budget | ReasonCode::Rejected))
    }

    /// Whether the task's budget has ended the attempt.
    pub(crate) fn is_out_of_budget(&self) -> bool {
        (self.outcome, self.code) == (Outcome::Deferred, Some(ReasonCode::Budget))
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.outcome == Outcome::Completed
    }
}

impl From<Verdict> for Report {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, usage: Usage::default(), denied: Vec::new(), structured: false }
    }
}

impl Text {
    pub(super) fn shrink(&mut self) {
        if self.start.len() > KEPT_BYTES {
            self.start = self.start[..self.start.floor_char_boundary(KEPT_BYTES)].to_owned();
            self.is_cut = true;
        }
    }
}
