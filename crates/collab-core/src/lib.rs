//! The vocabulary that every part of harness-collab shares: ids, digests, error codes, the
//! [`Store`](store::Store) port with its in-memory implementation, and the durable [`task`] record.

mod code;
mod digest;
mod error;

#[cfg(feature = "held-lease")]
mod held_lease;
mod id;
pub mod store;
pub mod task;

pub use code::{Class, Code};
pub use digest::Digest;
pub use error::Error;

#[cfg(feature = "held-lease")]
pub use held_lease::HeldLease;
#[doc(hidden)]
pub use id::CommandId;
pub use id::{MessageId, ReviewId, SessionId, TurnId};
