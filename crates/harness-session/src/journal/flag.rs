//! Marking a session that needs a person although nobody holds it.
//!
//! The sessions that matter are found by their leases, which costs nothing for all the others. The
//! mark is a second lease, under the inbox's name, that expires at once and is not released.

use std::time::Duration;

use collab_core::{
    SessionId,
    store::{Commit, Lease, Store, StoreError},
};

use super::inbox;

pub(crate) async fn raise(store: &dyn Store, session: SessionId) -> Result<(), StoreError> {
    store
        .acquire(&inbox::stream(session), "a person", Duration::from_millis(1), None)
        .await
        .map(drop)
}

pub(crate) async fn lower(
    store: &dyn Store,
    session: SessionId,
    commit: &mut Commit,
) -> Result<(), StoreError> {
    let name = inbox::stream(session);
    if let Some(holding) = store.holding(&name).await? {
        commit.release(&Lease::new(name, holding.fence()));
    }
    Ok(())
}
