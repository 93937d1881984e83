//! Watching one stream of a SQLite store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use collab_core::store::{StoreError, StreamName};
use tokio::{net::unix::pipe::Receiver, sync::watch, time::timeout};

use super::{bell::Bells, read, reader::Reader};
use crate::watches::{Probe, SLOW_POLL, position};

/// The poll where there is no pipe: on other systems, and for a user who may only read.
const FAST_POLL: Duration = Duration::from_millis(25);

pub(super) struct PipeProbe {
    reader: Reader,
    place: Arc<Place>,
    pipe: Option<Receiver>,
    any: watch::Receiver<()>,
    /// Put off, so that a short command does not pay for it.
    sweep_at: Option<Instant>,
}

/// Shared with the thread that makes the pipe, so that the pipe goes even if the task ends first.
struct Place {
    bells: Arc<Bells>,
    stream: StreamName,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.bells.leave(&self.stream);
    }
}

impl PipeProbe {
    pub(super) fn new(reader: Reader, bells: Arc<Bells>, stream: StreamName) -> Self {
        let (any, sweep_at) =
            (bells.any(), bells.claim_sweep().then(|| Instant::now() + SLOW_POLL));
        Self { reader, place: Arc::new(Place { bells, stream }), pipe: None, any, sweep_at }
    }
}

impl Probe for PipeProbe {
    async fn look(&mut self) -> Result<u64, StoreError> {
        self.any.mark_unchanged();
        let sweep = self.sweep_at.take_if(|time| *time <= Instant::now()).is_some();
        let place = self.place.clone();
        let listen = move || {
            if sweep {
                place.bells.sweep();
            }
            (place.bells.listen(&place.stream).ok(), place)
        };
        let (pipe, state) = self
            .reader
            .query_after(listen, |db, (pipe, place)| Ok((pipe, read::state(db, &place.stream)?)))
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
