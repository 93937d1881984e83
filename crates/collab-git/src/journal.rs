//! A state that is kept as a stream of events, and that several processes may change.

use std::sync::Arc;

use collab_core::{
    Code, Error,
    store::{Commit, Cursor, Store, StoreError, StreamName},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{Mutex, MutexGuard};

use crate::Result;

/// Loading reads no more records than this, however long the stream is.
const CHECKPOINT_EVERY: u64 = 128;

pub(crate) trait Model: Default + Clone + Serialize + DeserializeOwned {
    type Event: Clone + Serialize + DeserializeOwned;

    fn apply(&mut self, event: Self::Event);
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored<S, E> {
    State(S),
    Events(E),
}

#[derive(Debug)]
pub(crate) struct Journal<S> {
    pub store: Arc<dyn Store>,
    pub name: StreamName,
    copy: Mutex<(Cursor, S)>,
}

/// The state as the store had it a moment ago.
pub(crate) struct View<'a, S> {
    journal: &'a Journal<S>,
    copy: MutexGuard<'a, (Cursor, S)>,
}

impl<S: Model> Journal<S> {
    pub(crate) async fn open(store: &Arc<dyn Store>, name: StreamName) -> Result<Self> {
        let cursor = Cursor::at_checkpoint(&**store, name.clone()).await?;
        Ok(Self { store: Arc::clone(store), name, copy: Mutex::new((cursor, S::default())) })
    }

    pub(crate) async fn view(&self) -> Result<View<'_, S>> {
        let mut copy = self.copy.lock().await;
        loop {
            let mut cursor = copy.0.clone();
            let records = cursor.next_page(&*self.store).await?;
            let parsed = records.iter().map(|record| {
                serde_json::from_slice::<Stored<S, Vec<S::Event>>>(record.bytes())
                    .map_err(|error| StoreError::damaged(&self.name, record.position(), error))
            });
            for stored in parsed.collect::<std::result::Result<Vec<_>, _>>()? {
                match stored {
                    Stored::State(state) => copy.1 = state,
                    Stored::Events(events) => events.into_iter().for_each(|it| copy.1.apply(it)),
                }
            }
            copy.0 = cursor;
            if records.is_empty() || copy.0.is_at_end() {
                return Ok(View { journal: self, copy });
            }
        }
    }

    /// Records an event whose reason cannot have gone away, because the caller holds a guard.
    pub(crate) async fn record(&self, event: S::Event) -> Result {
        while !self.view().await?.commit(vec![event.clone()], Commit::new()).await? {}
        Ok(())
    }

    /// Returns once the stream is past `seen`, and sometimes earlier.
    pub(crate) async fn changed(&self, seen: u64) -> Result {
        Ok(self.store.changed(&self.name, seen).await?)
    }
}

impl<S: Model> View<'_, S> {
    pub(crate) fn position(&self) -> u64 {
        self.copy.0.position()
    }

    /// Adds events to `commit`, and applies it. False if someone else changed the state first.
    pub(crate) async fn commit(self, events: Vec<S::Event>, mut commit: Commit) -> Result<bool> {
        let append = commit.stream(&self.journal.name, self.copy.0.head());
        append.push(to_json(&Stored::<(), _>::Events(&events))?);
        if append.head().position().is_multiple_of(CHECKPOINT_EVERY) {
            let mut state = self.copy.1.clone();
            events.into_iter().for_each(|event| state.apply(event));
            append.push_checkpoint(to_json(&Stored::<_, ()>::State(state))?);
        }
        match commit.apply(&*self.journal.store).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl<S> std::ops::Deref for View<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.copy.1
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::caused(Code::InvalidArgument, "cannot record this", error))
}
