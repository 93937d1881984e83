//! Reading a session's events from any position.

use std::{sync::Arc, time::Duration};

use collab_core::{
    Error, SessionId,
    store::{Store, StreamState},
};

use super::route::follow_interval;
use crate::{
    Entry, HeldLease,
    journal::{self, Read, Reader, Record},
};

/// A session's events, each exactly once and in order.
///
/// It reads the store, so reading slowly or not at all holds nobody up and loses nothing.
#[derive(Debug)]
pub struct Events {
    store: Arc<dyn Store>,
    session: SessionId,
    pub(super) reader: Reader,
}

impl Events {
    pub(crate) fn after(store: Arc<dyn Store>, session: SessionId, seq: u64) -> Self {
        Self { reader: Reader::after(Arc::clone(&store), session, seq), store, session }
    }

    /// The next event that is committed now, if there is one. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            match self.already_seen().await? {
                None if self.reader.look().await? => {}
                None if self.is_unknown().await? => return Err(journal::unknown(self.session)),
                entry => return Ok(entry),
            }
        }
    }

    /// The next event, waiting for it as long as a process holds the session. Cancel-safe.
    pub async fn follow(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            if let Some(entry) = self.already_seen().await? {
                return Ok(Some(entry));
            }
            if HeldLease::holder(&*self.store, &journal::stream(self.session)).await?.is_none() {
                return self.next().await;
            }
            self.reader.wait(follow_interval(&*self.store)).await?;
        }
    }

    /// The next event, however long that takes, as a later prompt may bring one. Cancel-safe.
    pub async fn wait(&mut self) -> Result<Entry, Error> {
        loop {
            if let Some(entry) = self.already_seen().await? {
                return Ok(entry);
            }
            self.reader.wait(Duration::from_secs(60)).await?;
        }
    }

    async fn is_unknown(&self) -> Result<bool, Error> {
        Ok(matches!(self.store.state(&journal::stream(self.session)).await?, StreamState::Absent))
    }

    /// The next event, unless the last look at the store reached the end.
    pub(super) async fn already_seen(&mut self) -> Result<Option<Entry>, Error> {
        while let Some(Read { record, seq, at }) = self.reader.next().await? {
            if let Record::Event(event) = record {
                return Ok(Some(Entry { event, session: self.session, seq, at }));
            }
        }
        Ok(None)
    }
}
