//! The host's id for a conversation.

use std::{fmt, str::FromStr};

use collab_core::{Code, Error};
use uuid::Uuid;

/// A UUID, and so safe in a path or an argument. `--resume` would take other text for a title.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConversationId(Uuid);

impl ConversationId {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

impl FromStr for ConversationId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim().parse().map(Self).map_err(|_| {
            let message =
                format!("{text:?} is not the id of a Claude Code conversation, which is a UUID");
            Error::new(Code::InvalidArgument, message)
        })
    }
}

impl fmt::Display for ConversationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
