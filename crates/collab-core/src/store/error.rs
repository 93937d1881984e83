//! How a store call fails.

use super::StreamName;
use crate::{Code, Error};

/// Why a store call failed. After any of these but `Unknown`, a commit wrote nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A stream's head is not the expected one.
    #[error("another writer committed to {0} first")]
    Conflict(StreamName),
    /// A key is already in the store.
    #[error("the key {0:?} is taken")]
    KeyTaken(String),
    /// The stream was removed.
    #[error("{0} was removed")]
    Removed(StreamName),
    /// Someone else has the lease, and it has not expired.
    #[error("another process holds {0}")]
    LeaseHeld(StreamName),
    /// The fence is not the current one.
    #[error("the lease on {0} has passed to another process")]
    LeaseLost(StreamName),
    /// A stream fails its checks.
    #[error("the store is damaged: stream {stream}, position {position}: {problem}")]
    #[non_exhaustive]
    Damaged {
        /// The stream.
        stream: StreamName,
        /// The first position that cannot be trusted.
        position: u64,
        /// What is wrong there.
        problem: String,
    },
    /// An address, a name or a size that the store cannot take.
    #[error("{0}")]
    Invalid(String),
    /// The file or database holds something else.
    #[error("{0}")]
    NotAStore(String),
    /// The store's format needs a later release.
    #[error("{0}")]
    TooNew(String),
    /// The store could not be opened, read or written.
    #[error("{0}")]
    Unavailable(String),
    /// The commit may or may not have taken effect.
    #[error("the outcome of a commit is unknown: {0}")]
    Unknown(String),
}

impl StoreError {
    /// Damage at a position of a stream.
    pub fn damaged(stream: &StreamName, position: u64, problem: impl ToString) -> Self {
        Self::Damaged { stream: stream.clone(), position, problem: problem.to_string() }
    }

    /// The stable code.
    pub fn code(&self) -> Code {
        match self {
            Self::Conflict(_) => Code::StoreConflict,
            Self::KeyTaken(_) => Code::KeyTaken,
            Self::Removed(_) => Code::Removed,
            Self::LeaseHeld(_) => Code::LeaseHeld,
            Self::LeaseLost(_) => Code::LeaseLost,
            Self::Damaged { .. } => Code::StoreDamaged,
            Self::Invalid(_) => Code::InvalidArgument,
            Self::NotAStore(_) => Code::NotAStore,
            Self::TooNew(_) => Code::StoreTooNew,
            Self::Unavailable(_) => Code::StoreUnavailable,
            Self::Unknown(_) => Code::CommitUnknown,
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Error::new(error.code(), error.to_string()).with_source(error)
    }
}
