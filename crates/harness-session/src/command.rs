//! What a caller asks of the process that holds a session, and what it gets back.

use collab_core::{Code, CommandId, Digest, Error, ReviewId, TurnId};
use jiff::Timestamp;
use proc_group::StopReport;
use serde::{Deserialize, Serialize};

use crate::{Decision, Prompt, Settings, host::Profile};

/// A command with what the caller brings to it. The inbox holds these.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub id: CommandId,
    /// After this, a holder that comes across it refuses it.
    pub deadline: Option<Timestamp>,
    pub command: Command,
    /// How the caller would have the host started from now on.
    pub profile: Option<Box<Profile>>,
    pub changes: Box<Settings>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Command {
    Open,
    Send {
        turn: TurnId,
        prompt: Prompt,
    },
    /// Turns away the send of this turn, if that still waits for the host.
    Withdraw {
        turn: TurnId,
    },
    Steer {
        turn: TurnId,
        steer: TurnId,
        prompt: Prompt,
    },
    Interrupt {
        turn: TurnId,
    },
    Answer {
        review: ReviewId,
        digest: Option<Digest>,
        decision: Decision,
    },
    Recover,
    Resolve {
        reason: String,
    },
    Stop,
    /// A stop after which an embedding program gives the session up.
    Close,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Done,
    /// The turn or steer to follow.
    Turn(Mark),
    /// The decision is in the journal. Unless `delivered` says, what follows `seq` will.
    Decided {
        duplicate: bool,
        delivered: Option<bool>,
        seq: u64,
    },
    Stopped(Box<StopReport>),
}

/// Where in the journal to start following a turn or steer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub turn: TurnId,
    pub seq: u64,
}

pub(crate) type Response = Result<Reply, Error>;

/// Where a command's reply goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ticket {
    /// To a caller in this process.
    Local(CommandId),
    /// Into the journal, which also marks this position of the inbox as handled.
    Inbox { position: u64, id: CommandId },
}

impl Request {
    pub(crate) fn new(command: Command) -> Self {
        Self {
            id: CommandId::random(),
            deadline: None,
            command,
            profile: None,
            changes: Box::default(),
        }
    }

    /// Whether it decides what the agent may do, which the agent must not decide itself.
    pub(crate) fn takes_authority(&self) -> bool {
        matches!(self.command, Command::Answer { .. } | Command::Resolve { .. })
            || self.profile.is_some()
            || *self.changes != Settings::new()
    }

    pub(crate) fn has_prompt(&self) -> bool {
        matches!(self.command, Command::Send { .. } | Command::Steer { .. })
    }

    pub(crate) fn with(self, changes: Settings) -> Self {
        Self { changes: Box::new(changes), ..self }
    }
}

impl Reply {
    pub(crate) fn into_turn(self) -> Result<Mark, Error> {
        if let Self::Turn(mark) = self { Ok(mark) } else { Err(self.unexpected()) }
    }

    pub(crate) fn into_stop(self) -> Result<StopReport, Error> {
        if let Self::Stopped(report) = self { Ok(*report) } else { Err(self.unexpected()) }
    }

    pub(crate) fn unexpected(&self) -> Error {
        Error::new(
            Code::StoreDamaged,
            format!("the recorded reply {self:?} does not fit its command"),
        )
    }
}
