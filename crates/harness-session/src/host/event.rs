//! What an adapter tells the session.

use collab_core::TurnId;

use crate::{Denial, Notice, Outcome, SteerFate, Subject, ToolCall, ToolResult, Usage};

/// Something that the host did, in neutral terms.
///
/// The adapter names each turn by the id that it was sent with, found by the host's echo of that id
/// if there is one. Events may repeat, come before [`send`](super::Connection::send) returns, or
/// trail the turn's end.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum HostEvent {
    /// The host has begun work on a turn. An interrupt that was sent earlier is now sent again.
    TurnBegan(TurnId),
    /// The host began a turn that nobody sent. The adapter makes up its id.
    HostTurnBegan(TurnId),
    /// The agent did something in a turn.
    Activity(TurnId, Activity),
    /// The host waits for a decision.
    Review {
        /// The turn that asks. For work that outlives its turn, that turn.
        turn: TurnId,
        /// The adapter's name for the request, unique on this connection.
        request: String,
        /// What is asked.
        subject: Box<Subject>,
    },
    /// The host no longer waits for a decision on this request.
    ReviewWithdrawn(String),
    /// What became of a steer. Each gets one, before or soon after the end of the turn that it
    /// meant, and [`SteerFate::OwnTurn`] comes before that turn's other events.
    SteerSettled(TurnId, SteerFate),
    /// The host's terminal event for this exact turn.
    TurnEnded(TurnId, Box<Outcome>),
    /// The host moved to another conversation id, as a command in an interpreted prompt can make it.
    ConversationChanged(String),
    /// A line that is not JSON, or a message that the adapter does not know, raw.
    Diagnostic(String),
    /// The connection is of no more use. It is the last event, and has the exit status and the
    /// stderr tail.
    Exited(String),
}

/// A step of the agent's work. A sub-agent's text is not the turn's text.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Activity {
    /// More of the answer.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
    /// A whole message, which replaces the text streamed since the last one.
    Message {
        /// Unique on this connection.
        id: String,
        /// The text.
        text: String,
    },
    /// A tool call began.
    ToolStarted(Box<ToolCall>),
    /// More of a running tool's output.
    ToolOutput {
        /// The host's id for the call.
        call: String,
        /// The output.
        text: String,
    },
    /// A tool call ended.
    ToolEnded(Box<ToolResult>),
    /// A call was not allowed, by a rule, a mode or a hook. The session knows of those that it
    /// declined itself, and counts each call once.
    Denied(Box<Denial>),
    /// Something to know, such as a retry or a rate limit. It is no sign of life.
    Notice(Box<Notice>),
    /// A model request has used this much more. Budgets count it at once, and take the rest from the
    /// turn's outcome.
    Used(Usage),
    /// A sign of life with nothing to record. It holds off the silence limit.
    Working,
}

/// What the host's own history says of a prompt or steer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Recorded {
    /// The complete history does not have it.
    Absent,
    /// It was taken into a turn that something else started.
    Absorbed,
    /// It started a turn that has no recorded end.
    Unfinished,
    /// It started a turn that ended so.
    Ended(Box<Outcome>),
}
