//! Who sends and receives envelopes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SessionId;

/// A sender or an addressee. Two parties are the same only if every field is.
///
/// A party is a statement, not a credential: whoever can write the store can give any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Party {
    /// Its name.
    pub agent: String,
    /// The session that it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// The host that runs it, such as `codex`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harness: Option<String>,
    /// Whether it is a person, or a tool in a person's hands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub operator: bool,
}

impl Party {
    /// A coordinator or an assignee.
    pub fn agent(name: impl Into<String>) -> Self {
        Self { agent: name.into(), session: None, harness: None, operator: false }
    }

    /// A person, who may query, answer, cancel, retry and resolve beside a live coordinator.
    pub fn operator(name: impl Into<String>) -> Self {
        Self { operator: true, ..Self::agent(name) }
    }

    /// Sets the session.
    #[must_use]
    pub fn in_session(self, session: SessionId) -> Self {
        Self { session: Some(session), ..self }
    }

    /// Sets the harness.
    #[must_use]
    pub fn on_harness(self, harness: impl Into<String>) -> Self {
        Self { harness: Some(harness.into()), ..self }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.agent)?;
        if let Some(harness) = &self.harness {
            write!(f, " on {harness:?}")?;
        }
        self.session.map_or(Ok(()), |session| write!(f, " in session {session}"))
    }
}
