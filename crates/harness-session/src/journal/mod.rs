//! A session as the store keeps it: its journal, its inbox and its keys.

pub(crate) mod flag;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod names;
mod reader;
mod record;
mod state;
mod writer;

use collab_core::{SessionId, store::StreamName};

pub(crate) use reader::{Loaded, Read, Reader, load, unknown, verify};
pub(crate) use record::Record;
pub(crate) use state::{Delivery, State, Verdict};
pub(crate) use writer::Writer;

pub(crate) const KIND: &str = "session";

/// The journal's stream. The session's lease has the same name.
pub(crate) fn stream(session: SessionId) -> StreamName {
    StreamName::new(KIND, session)
}
