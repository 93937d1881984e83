//! A value that is the fold of a stream, kept current by reading on.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Code, Error,
    store::{Commit, Cursor, Head, Record, Store, StoreError, StreamName},
};

/// Below this, replaying the tail costs less than the reads around it.
const MIN_BYTES_BETWEEN_CHECKPOINTS: usize = 8 * 1024;

pub(super) trait Fold: Serialize + DeserializeOwned {
    type Event: Serialize + DeserializeOwned;

    fn fold(&mut self, event: &Self::Event) -> Result<(), String>;
}

/// The state changes only by reading the store, so a writer sees what any loader would, and a
/// dropped commit cannot leave it ahead or behind.
#[derive(Debug)]
pub(super) struct Replica<S> {
    stream: StreamName,
    state: S,
    cursor: Option<Cursor>,
    position: u64,
    checkpoint_bytes: usize,
    bytes_since: usize,
    /// It sticks, because the cursor has moved past the record.
    damage: Option<StoreError>,
}

impl<S: Fold> Replica<S> {
    pub(super) fn new(stream: StreamName, state: S) -> Self {
        let (checkpoint_bytes, bytes_since) = (0, 0);
        let (cursor, damage) = (None, None);
        Self { stream, state, cursor, position: 0, checkpoint_bytes, bytes_since, damage }
    }

    /// A replica that passes over checkpoints, and so meets every event.
    pub(super) fn from_start(stream: StreamName, state: S) -> Self {
        Self { cursor: Some(Cursor::after(stream.clone(), 0)), ..Self::new(stream, state) }
    }

    pub(super) fn head(&self) -> Head {
        self.cursor.as_ref().map_or(Head::EMPTY, Cursor::head)
    }

    pub(super) fn state(&self) -> &S {
        &self.state
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Reads to the stream's end. Cancel-safe.
    pub(super) async fn catch_up(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        while !self.read_page(store, |_, _| ()).await? {}
        Ok(())
    }

    /// Reads one page, hands on its events, and says whether it was the last. Cancel-safe.
    pub(super) async fn read_page(
        &mut self,
        store: &dyn Store,
        mut folded: impl FnMut(u64, S::Event),
    ) -> Result<bool, StoreError> {
        self.damage.clone().map_or(Ok(()), Err)?;
        let cursor = match &mut self.cursor {
            Some(cursor) => cursor,
            none => none.insert(Cursor::at_checkpoint(store, self.stream.clone()).await?),
        };
        let page = cursor.next_page(store).await?;
        let at_end = cursor.is_at_end();
        self.damage = page.iter().try_for_each(|record| self.replay(record, &mut folded)).err();
        self.damage.clone().map_or(Ok(at_end), Err)
    }

    fn replay(
        &mut self,
        record: &Record,
        folded: &mut impl FnMut(u64, S::Event),
    ) -> Result<(), StoreError> {
        if record.is_checkpoint() {
            if self.position == 0 {
                self.state = decode(&self.stream, record)?;
            }
            (self.checkpoint_bytes, self.bytes_since) = (record.bytes().len(), 0);
        } else {
            let event = decode(&self.stream, record)?;
            self.state
                .fold(&event)
                .map_err(|problem| StoreError::damaged(&self.stream, record.position(), problem))?;
            self.bytes_since += record.bytes().len();
            folded(record.position(), event);
        }
        self.position = record.position();
        Ok(())
    }

    /// Adds the event to a commit that expects the head last read, and gives its position.
    ///
    /// A checkpoint goes first once the events since the last one outweigh it. So checkpoints at
    /// most multiply what is written by a constant, and loading reads little more than the state.
    pub(super) fn append(&self, commit: &mut Commit, event: &S::Event) -> Result<u64, Error> {
        let append = commit.stream(&self.stream, self.head());
        let is_due = self.bytes_since >= self.checkpoint_bytes.max(MIN_BYTES_BETWEEN_CHECKPOINTS);
        if is_due && append.records().is_empty() {
            append.push_checkpoint(encode(&self.state)?);
        }
        self.append_alone(commit, event)
    }

    /// The same with no checkpoint, for a writer whose readers start from the first event anyway.
    pub(super) fn append_alone(&self, commit: &mut Commit, event: &S::Event) -> Result<u64, Error> {
        Ok(commit.stream(&self.stream, self.head()).push(encode(event)?).head().position())
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|error| Error::new(Code::InvalidArgument, error.to_string()))
}

pub(super) fn decode<T: DeserializeOwned>(
    stream: &StreamName,
    record: &Record,
) -> Result<T, StoreError> {
    serde_json::from_slice(record.bytes())
        .map_err(|error| StoreError::damaged(stream, record.position(), error))
}

/// One record, checked against its own digest.
pub(super) async fn read_one(
    store: &dyn Store,
    stream: &StreamName,
    position: u64,
) -> Result<Option<Record>, StoreError> {
    let mut cursor = Cursor::after(stream.clone(), position.saturating_sub(1));
    Ok(cursor.next_records(store, 1).await?.pop())
}
