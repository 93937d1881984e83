//! What the journal says happened.

use std::path::PathBuf;

use collab_core::{Digest, Error, ReviewId, SessionId, TurnId};
use jiff::Timestamp;
use proc_group::{MachineId, StopReport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Decision, Notice, Outcome, Prompt, Review, Settings, SteerFate, ToolCall, ToolResult,
    host::{Opened, Profile, Start, TreeRecord},
};

/// An [`Event`] with its place in the journal.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Entry {
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// The session.
    pub session: SessionId,
    /// Its position. Positions rise, and skip the journal's own bookkeeping.
    pub seq: u64,
    /// When it was committed.
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// One thing that happened in a session. It is committed before anyone sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The first event of every session.
    #[non_exhaustive]
    SessionCreated {
        /// How its host is started.
        profile: Box<Profile>,
        /// The real working directory.
        cwd: PathBuf,
        /// The only machine that can run it.
        machine: MachineId,
        /// Where its conversation comes from.
        start: Start,
        /// Its first settings.
        settings: Box<Settings>,
        /// The name that it was given.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
    /// The host is now started another way, such as from another binary.
    #[non_exhaustive]
    ProfileChanged {
        /// The whole new profile.
        profile: Box<Profile>,
    },
    /// The settings changed.
    #[non_exhaustive]
    SettingsChanged {
        /// The whole new settings.
        settings: Box<Settings>,
    },
    /// A process took the session's lease.
    #[non_exhaustive]
    Acquired {
        /// The process.
        pid: u32,
        /// Whether it is a worker, which leaves when idle, rather than an embedding program.
        worker: bool,
    },
    /// The worker before this one ended with an error.
    #[non_exhaustive]
    WorkerFailed {
        /// The error.
        cause: Error,
    },
    /// That process gave the lease back.
    Released,
    /// A host process was started. Nothing has been said to it yet.
    #[non_exhaustive]
    HostStarted {
        /// Its process tree.
        tree: TreeRecord,
    },
    /// The host opened the conversation.
    Connected(Box<Opened>),
    /// The conversation is given up, because the host never saved it or a person said so.
    #[non_exhaustive]
    ConversationRestarted {
        /// Why.
        reason: String,
        /// Where the next one comes from.
        start: Start,
    },
    /// A command in an interpreted prompt moved the host to another conversation.
    #[non_exhaustive]
    ConversationChanged {
        /// The host's id for that one.
        native_id: String,
    },
    /// A turn opened. For a prompt, this is on disk before the prompt is sent.
    #[non_exhaustive]
    TurnStarted {
        /// The turn.
        turn: TurnId,
        /// What started it.
        origin: Origin,
        /// The prompt, if a prompt did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prompt: Option<Box<Prompt>>,
        /// The prompt's digest.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<Digest>,
    },
    /// More of the answer. Deltas that arrive close together are merged.
    #[non_exhaustive]
    TextDelta {
        /// The turn.
        turn: TurnId,
        /// The text.
        text: String,
    },
    /// More of the model's reasoning.
    #[non_exhaustive]
    ReasoningDelta {
        /// The turn.
        turn: TurnId,
        /// The text.
        text: String,
    },
    /// A whole message. It replaces the text deltas since the last one.
    #[non_exhaustive]
    Message {
        /// The turn.
        turn: TurnId,
        /// The text.
        text: String,
    },
    /// A tool call began.
    #[non_exhaustive]
    ToolStarted {
        /// The turn.
        turn: TurnId,
        /// The call.
        #[serde(flatten)]
        tool: Box<ToolCall>,
    },
    /// More of a running tool's output. Only the start of a long one comes this way.
    #[non_exhaustive]
    ToolOutput {
        /// The turn.
        turn: TurnId,
        /// The host's id for the call.
        call: String,
        /// The output.
        text: String,
    },
    /// A tool call ended. This can trail the end of its turn.
    #[non_exhaustive]
    ToolEnded {
        /// The turn.
        turn: TurnId,
        /// The result.
        #[serde(flatten)]
        tool: Box<ToolResult>,
    },
    /// Something to know, such as a retry or a rate limit.
    #[non_exhaustive]
    Notice {
        /// The turn.
        turn: TurnId,
        /// The trouble.
        #[serde(flatten)]
        notice: Box<Notice>,
    },
    /// A steer is about to be sent.
    #[non_exhaustive]
    SteerSent {
        /// The turn that it means.
        turn: TurnId,
        /// Its own id.
        steer: TurnId,
        /// What it says.
        prompt: Box<Prompt>,
    },
    /// What became of a steer.
    #[non_exhaustive]
    SteerSettled {
        /// The steer.
        steer: TurnId,
        /// Its fate.
        fate: SteerFate,
    },
    /// The host is about to be asked to end a turn.
    #[non_exhaustive]
    InterruptRequested {
        /// The turn.
        turn: TurnId,
        /// Why.
        reason: InterruptReason,
    },
    /// The host waits for a decision.
    ReviewRequested(Box<Review>),
    /// A decision is about to be sent.
    #[non_exhaustive]
    ReviewDecided {
        /// The review.
        review: ReviewId,
        /// The decision.
        decision: Decision,
        /// Who made it. Records of format 1 do not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Decider>,
        /// The rule that made it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rule: Option<String>,
    },
    /// The decision was written to the host.
    #[non_exhaustive]
    DecisionDelivered {
        /// The review.
        review: ReviewId,
    },
    /// A review ended with no decision known to be delivered.
    #[non_exhaustive]
    ReviewWithdrawn {
        /// The review.
        review: ReviewId,
    },
    /// A turn ended.
    #[non_exhaustive]
    TurnEnded {
        /// The turn.
        turn: TurnId,
        /// How.
        #[serde(flatten)]
        outcome: Box<Outcome>,
        /// Whether it was settled afterwards, rather than by the host's live event.
        recovered: bool,
    },
    /// The host gave an id again with other content. The first content stands.
    #[non_exhaustive]
    Conflict {
        /// The turn.
        turn: TurnId,
        /// The host's id for the message or call.
        id: String,
    },
    /// Output of the host that means nothing to us, raw and cut to 4 KiB.
    #[non_exhaustive]
    Diagnostic {
        /// The output.
        text: String,
    },
    /// The host exited unasked, or a call to it failed. Its tree is stopped next.
    #[non_exhaustive]
    ConnectionLost {
        /// The cause, with the exit status and the end of stderr where there are any.
        reason: String,
    },
    /// The host's process tree was stopped, as far as the report says.
    Stopped(Box<StopReport>),
    /// Sends are refused until this is proven or resolved.
    ReconciliationRequired(Unproven),
    /// A person took responsibility for what was unproven.
    #[non_exhaustive]
    Resolved {
        /// Their reason.
        reason: String,
    },
}

/// What started a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// A caller's prompt.
    Prompt,
    /// A steer that came too late for the turn that it meant.
    Steer,
    /// The host itself, after background work.
    Host,
}

/// Why a turn is being interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InterruptReason {
    /// A caller asked.
    Caller,
    /// The session is being stopped.
    Stop,
    /// The turn reached its time limit.
    TimeLimit,
    /// The host reached the silence limit.
    SilenceLimit,
    /// A budget is spent.
    Budget,
}

/// Who decided on a review.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decider {
    /// A caller answered.
    Person,
    /// One of the [`Rules`](crate::Rules).
    Rule,
    /// The session's [`Approvals`](crate::Approvals).
    Approve,
    /// Nobody answered in time.
    Timeout,
    /// The session, because the turn was over or too many reviews were waiting.
    Session,
}

/// What keeps a session from going on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unproven {
    /// Which proof is lacking.
    pub doubt: Doubt,
    /// The details, for people.
    pub reason: String,
}

/// The proofs that can be lacking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Doubt {
    /// That the old process tree is gone.
    Stop,
    /// How a turn ended: the host's history cannot be read, or contradicts the journal.
    Outcome,
    /// That the conversation can go on: the host had saved it, and has it no longer.
    Conversation,
}

impl Event {
    /// The turn that it belongs to, if it names one.
    pub fn turn(&self) -> Option<TurnId> {
        match self {
            Self::ReviewRequested(review) => Some(review.turn),
            Self::TurnStarted { turn, .. }
            | Self::TextDelta { turn, .. }
            | Self::ReasoningDelta { turn, .. }
            | Self::Message { turn, .. }
            | Self::ToolStarted { turn, .. }
            | Self::ToolOutput { turn, .. }
            | Self::ToolEnded { turn, .. }
            | Self::Notice { turn, .. }
            | Self::SteerSent { turn, .. }
            | Self::InterruptRequested { turn, .. }
            | Self::TurnEnded { turn, .. }
            | Self::Conflict { turn, .. } => Some(*turn),
            _ => None,
        }
    }

    /// Whether it is the model's own work, which shows that the host has saved the prompt.
    pub(crate) fn is_model_output(&self) -> bool {
        matches!(
            self,
            Self::TextDelta { .. }
                | Self::ReasoningDelta { .. }
                | Self::Message { .. }
                | Self::ToolStarted { .. }
                | Self::ToolOutput { .. }
                | Self::ToolEnded { .. }
        )
    }

    /// Whether a power cut may take it away without breaking a promise.
    pub(crate) fn is_expendable(&self) -> bool {
        self.is_model_output()
            || matches!(self, Self::Notice { .. } | Self::Diagnostic { .. } | Self::Acquired { .. })
    }

    /// The length of the one text in it that may be very long.
    pub fn text_len(&self) -> usize {
        match self {
            Self::TextDelta { text, .. }
            | Self::ReasoningDelta { text, .. }
            | Self::Message { text, .. }
            | Self::ToolOutput { text, .. } => text.len(),
            Self::ToolEnded { tool, .. } => tool.output.len(),
            Self::TurnEnded { outcome, .. } => outcome.text.len(),
            _ => 0,
        }
    }
}
