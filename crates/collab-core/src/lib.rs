//! The vocabulary that every part of harness-collab shares: ids, digests, error codes, and the
//! [`Store`](store::Store) port with its in-memory implementation.

mod code;
mod digest;
mod error;
mod id;
pub mod store;

pub use code::{Class, Code};
pub use digest::Digest;
pub use error::Error;
pub use id::{CommandId, ParseIdError, ReviewId, SessionId, TurnId};
