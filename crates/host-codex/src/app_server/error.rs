//! Why a request failed.

use std::time::Duration;

use collab_core::Code;

pub(super) const OVERLOADED: i64 = -32001;
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;

/// Why a call of the [`Client`](super::Client) failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server could not be started, or is too old.
    #[error(transparent)]
    Start(collab_core::Error),
    /// The server answered with an error.
    #[error("codex refused {method}: {message}")]
    #[non_exhaustive]
    Rejected {
        /// The request's method.
        method: String,
        /// The JSON-RPC code. It is -32600 for nearly everything; [`Error::code`] tells more.
        code: i64,
        /// The server's words.
        message: String,
    },
    /// This client did not start or resume the thread or turn. Nothing was sent.
    #[error("this client does not own {0}")]
    NotOwned(String),
    /// The client [admits one thread](super::Options::one_thread) and has it. Nothing was sent.
    #[error("this client admits only one thread")]
    OneThread,
    /// The client is [pinned](super::Client::pin). Nothing was sent.
    #[error("this client is pinned, and cannot override {0}")]
    Pinned(String),
    /// A shell turn and another turn would overlap on this thread. Nothing was sent.
    #[error("thread {0} is running a turn, and a shell turn runs alone")]
    Busy(String),
    /// The server no longer waits for this reply. Nothing was sent.
    #[error("codex no longer waits for this reply")]
    Withdrawn,
    /// Nothing came in time. The request may still take effect.
    #[error("codex did not send {awaited} within {limit:?}")]
    #[non_exhaustive]
    Timeout {
        /// What was waited for.
        awaited: String,
        /// For how long.
        limit: Duration,
    },
    /// A line over this many bytes was skipped, and may have been the reply.
    #[error("codex wrote a message of more than {0} bytes")]
    Oversized(usize),
    /// The server is gone. The text has its status and the end of its stderr.
    #[error("{0}")]
    Exited(String),
    /// A message could not be written or understood.
    #[error("{0}")]
    Protocol(String),
}

impl Error {
    /// The stable code.
    pub fn code(&self) -> Code {
        match self {
            Self::Start(error) => error.code(),
            Self::Rejected { code, message, .. } => classify(*code, message),
            Self::NotOwned(_) | Self::OneThread | Self::Pinned(_) => Code::NotAdmitted,
            Self::Busy(_) => Code::Busy,
            Self::Withdrawn => Code::StaleReview,
            Self::Timeout { .. } => Code::HostTimeout,
            Self::Exited(_) => Code::HostExited,
            Self::Oversized(_) | Self::Protocol(_) => Code::HostProtocol,
        }
    }

    pub(crate) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Rejected { message, .. } if message.contains(words))
    }
}

fn classify(code: i64, message: &str) -> Code {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    // A kill early in a first turn leaves an empty rollout, or a torn one, which reads the same.
    let empty_rollout = says(&["rollout at"]) && message.ends_with("is empty");
    if says(&["already has an active writer"]) {
        Code::ConversationInUse
    } else if says(&["is archived"]) {
        Code::ConversationArchived
    } else if empty_rollout
        || says(&[
            "rollout found for thread",
            "thread not loaded",
            "invalid thread id",
            "invalid session id",
        ])
    {
        Code::UnknownConversation
    } else if says(&["no active turn", "expected active turn id"]) {
        Code::NotRunning
    } else if matches!(code, INVALID_REQUEST | INVALID_PARAMS | METHOD_NOT_FOUND | OVERLOADED) {
        Code::HostRefused
    } else {
        // An internal error does not say how far the request got.
        Code::HostProtocol
    }
}

impl From<Error> for collab_core::Error {
    fn from(error: Error) -> Self {
        Self::new(error.code(), error.to_string()).with_source(error)
    }
}
