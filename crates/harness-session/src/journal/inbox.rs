//! The stream through which other processes command a session.

use collab_core::{
    Error, SessionId,
    store::{self, Commit, Cursor, Head, Store, StoreError, StreamName, StreamState},
};

use super::State;
use crate::command::Request;

pub(crate) const KIND: &str = "inbox";

pub(crate) fn stream(session: SessionId) -> StreamName {
    StreamName::new(KIND, session)
}

pub(crate) async fn head(store: &dyn Store, session: SessionId) -> Result<Head, StoreError> {
    match store.state(&stream(session)).await? {
        StreamState::Absent => Ok(Head::EMPTY),
        StreamState::Live { head, .. } => Ok(head),
        StreamState::Removed => Err(StoreError::Removed(super::stream(session))),
    }
}

pub(crate) fn push(
    commit: &mut Commit,
    session: SessionId,
    head: Head,
    request: &Request,
) -> Result<(), StoreError> {
    let bytes = serde_json::to_vec(request)
        .map_err(|error| StoreError::Unavailable(format!("a command cannot be stored: {error}")))?;
    commit.stream(&stream(session), head).push(bytes);
    Ok(())
}

/// Appends a request, whoever else is appending. Each conflict means that another caller got through.
pub(crate) async fn post(
    store: &dyn Store,
    session: SessionId,
    request: &Request,
) -> Result<(), Error> {
    loop {
        let mut commit = Commit::new();
        push(&mut commit, session, head(store, session).await?, request)?;
        // The reply is synced before the command has any effect, and takes this to disk with it.
        match commit.unsynced().apply(store).await {
            Err(StoreError::Conflict(_)) => {}
            done => return Ok(done?),
        }
    }
}

/// The requests that have no reply yet, each with its position.
pub(crate) async fn waiting(
    store: &dyn Store,
    state: &State,
) -> Result<Vec<(u64, Request)>, StoreError> {
    let through = state.inbox.through;
    let requests = (through + 1..).zip(after(store, state.session, through).await?);
    Ok(requests.filter(|(position, _)| !state.inbox.contains(*position)).collect())
}

/// The requests after a position.
pub(crate) async fn after(
    store: &dyn Store,
    session: SessionId,
    position: u64,
) -> Result<Vec<Request>, StoreError> {
    let (mut cursor, mut requests) = (Cursor::after(stream(session), position), Vec::new());
    while !cursor.is_at_end() {
        for stored in cursor.next_page(store).await? {
            requests.push(decode(session, &stored)?);
        }
    }
    Ok(requests)
}

pub(crate) fn decode(session: SessionId, stored: &store::Record) -> Result<Request, StoreError> {
    serde_json::from_slice(stored.bytes()).map_err(|error| {
        StoreError::damaged(
            &stream(session),
            stored.position(),
            format!("the command cannot be read: {error}"),
        )
    })
}
