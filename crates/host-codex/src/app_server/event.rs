//! What the server says unasked.

use std::sync::Weak;

use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    Error,
    error::METHOD_NOT_FOUND,
    protocol::{Ask, Notification, RequestId},
    wire::Wire,
};

/// Something from the server that is no reply.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A notification.
    Notification(Notification),
    /// A request, which waits for a reply.
    Request(ServerRequest),
    /// A line that is no message of the protocol.
    Unreadable(String),
    /// A line over this many bytes was skipped. It may have been the end of a turn.
    Oversized(usize),
    /// The server is gone, with this status and stderr. It is the last event.
    Exited(String),
}

/// A client's events, in the server's order.
///
/// Keep reading them, or drop this: the queue is bounded, and replies wait behind a full one.
#[derive(Debug)]
pub struct Events(pub(super) mpsc::Receiver<Event>);

impl Events {
    /// The next event. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }

    /// Appends all that wait, or else the next. Gives 0 at the end. Cancel-safe.
    pub(crate) async fn next_batch(&mut self, batch: &mut Vec<Event>) -> usize {
        self.0.recv_many(batch, self.0.max_capacity()).await
    }
}

/// A request from the server. Dropping it unanswered replies with an error, so no turn hangs on it.
#[derive(Debug)]
pub struct ServerRequest {
    pub(super) id: RequestId,
    /// Tells this request from a later one that gets its id.
    pub(super) serial: u64,
    pub(super) ask: Box<Ask>,
    pub(super) wire: Weak<Wire>,
}

impl ServerRequest {
    /// The server's id for it, as [`Notification::RequestResolved`] names it.
    pub fn id(&self) -> &RequestId {
        &self.id
    }

    /// What is asked.
    pub fn ask(&self) -> &Ask {
        &self.ask
    }

    /// Replies with a result. Each kind of [`Ask`] says which it takes.
    pub async fn respond(self, result: Value) -> Result<(), Error> {
        let wire = self.wire.upgrade().ok_or(Error::Withdrawn)?;
        if !wire.claim(&self.id, self.serial) {
            return Err(Error::Withdrawn);
        }
        wire.write(&json!({"id": self.id, "result": result})).await
    }
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        if let (Some(wire), Ok(runtime)) = (self.wire.upgrade(), Handle::try_current())
            && wire.claim(&self.id, self.serial)
        {
            let message = "the client does not handle this request";
            let reply =
                json!({"id": self.id, "error": {"code": METHOD_NOT_FOUND, "message": message}});
            runtime.spawn(async move { wire.write(&reply).await });
        }
    }
}
