//! Watching one stream of a SQLite store.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use collab_core::store::{StoreError, StreamName};
use tokio::{net::unix::pipe::Receiver, sync::watch, time::timeout};

use super::{Sqlite, bell::Bells, closing::Presence, read, reader::Reader};
use crate::watches::{Probe, position};

/// The poll where there is no pipe: on other systems, and for a user who may only read.
const FAST_POLL: Duration = Duration::from_millis(25);

pub(super) struct PipeProbe {
    reader: Reader,
    bells: Arc<Bells>,
    /// A probe outlives its store for a moment, and must then leave no new pipe behind.
    presence: Weak<Presence>,
    stream: StreamName,
    pipe: Option<Receiver>,
    any: watch::Receiver<()>,
}

impl PipeProbe {
    pub(super) fn new(store: &Sqlite, stream: StreamName) -> Self {
        let (reader, bells) = (store.reader.clone(), Arc::clone(&store.bells));
        let presence = store.presence.as_ref().map(Arc::downgrade).unwrap_or_default();
        Self { reader, any: bells.any(), bells, presence, stream, pipe: None }
    }
}

impl Probe for PipeProbe {
    async fn look(&mut self) -> Result<u64, StoreError> {
        self.any.mark_unchanged();
        let (bells, stream) = (Arc::clone(&self.bells), self.stream.clone());
        let is_open = self.presence.strong_count() > 0;
        let listen = move || (is_open.then(|| bells.listen(&stream).ok()).flatten(), stream);
        let (pipe, state) = self
            .reader
            .query_after(listen, |db, (pipe, stream)| Ok((pipe, read::state(db, &stream)?)))
            .await?;
        self.pipe = pipe.and_then(|pipe| Receiver::from_file(pipe).ok());
        Ok(position(state))
    }

    async fn wait(&mut self) {
        match &self.pipe {
            Some(pipe) => drop(pipe.readable().await),
            None => drop(timeout(FAST_POLL, self.any.changed()).await),
        }
    }
}
