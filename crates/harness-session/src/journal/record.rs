//! The journal's records, and their stored form.

use collab_core::{
    CommandId, Error, SessionId, TurnId,
    store::{self, StoreError},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use crate::{Denial, Event, Notification, Spent, command::Response};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    Event(Event),
    /// The reply to the command at a position of the inbox. It is committed with what the command did.
    Handled {
        position: u64,
        command: CommandId,
        response: Response,
    },
    /// For the list in the turn's outcome.
    Denied {
        turn: TurnId,
        denial: Denial,
    },
    /// What a model request has added, while the session has a budget.
    Spent {
        turn: TurnId,
        spent: Spent,
    },
    /// The start of the prompt that has just been recorded, for lists.
    Gist(String),
    ToNotify(Box<Notification>),
    /// What came of running the command for the oldest notification.
    Notified(Result<(), Error>),
    Checkpoint(Box<State>),
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    session: SessionId,
    at: Timestamp,
    record: R,
}

impl Record {
    /// Whether a power cut may take it away without breaking a promise.
    pub(crate) fn is_expendable(&self) -> bool {
        match self {
            Self::Event(event) => event.is_expendable(),
            other => matches!(other, Self::Spent { .. } | Self::Notified(_)),
        }
    }

    pub(crate) fn encode(&self, session: SessionId, at: Timestamp) -> Result<Vec<u8>, StoreError> {
        // A buffer that outgrew a long text would be copied, for the sake of the few bytes after it.
        // Rounding up costs no page, and takes a long one to a size that glibc gives back when freed.
        let text = if let Self::Event(event) = self { event.text_len() } else { 0 };
        let mut bytes = Vec::with_capacity((text + text / 8 + 512).next_power_of_two());
        serde_json::to_writer(&mut bytes, &Stored { session, at, record: self }).map_err(
            |error| StoreError::Unavailable(format!("a record cannot be stored: {error}")),
        )?;
        Ok(bytes)
    }

    pub(crate) fn decode(
        session: SessionId,
        stored: &store::Record,
    ) -> Result<(Self, Timestamp), StoreError> {
        let damaged = |problem: String| {
            StoreError::damaged(&super::stream(session), stored.position(), problem)
        };
        let Stored { session: owner, at, record } =
            serde_json::from_slice::<Stored<Self>>(stored.bytes())
                .map_err(|error| damaged(format!("the record cannot be read: {error}")))?;
        if owner != session {
            return Err(damaged(format!("the record belongs to session {owner}")));
        }
        Ok((record, at))
    }
}
