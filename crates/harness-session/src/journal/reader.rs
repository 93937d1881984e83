//! Reading a journal: to follow it, or to fold it into a state.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use collab_core::{
    Code, Error, SessionId,
    store::{self, Cursor, Store, StoreError},
};
use jiff::Timestamp;

use super::{Record, State, Writer};

/// Yields a journal's records in order. It holds one page at most, and the writer never waits for it.
#[derive(Debug)]
pub(crate) struct Reader {
    store: Arc<dyn Store>,
    session: SessionId,
    cursor: Cursor,
    page: VecDeque<store::Record>,
}

pub(crate) struct Read {
    pub record: Record,
    pub seq: u64,
    pub at: Timestamp,
}

impl Reader {
    pub(crate) fn after(store: Arc<dyn Store>, session: SessionId, seq: u64) -> Self {
        Self {
            store,
            session,
            cursor: Cursor::after(super::stream(session), seq),
            page: VecDeque::new(),
        }
    }

    /// The next record, or none if the last look at the store reached the end. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Option<Read>, Error> {
        if !self.cursor.is_at_end() {
            self.look().await?;
        }
        let Some(stored) = self.page.pop_front() else { return Ok(None) };
        let (record, at) = Record::decode(self.session, &stored)?;
        Ok(Some(Read { record, seq: stored.position(), at }))
    }

    /// Looks at the store again, unless records are waiting. Says whether there are any. Cancel-safe.
    pub(crate) async fn look(&mut self) -> Result<bool, Error> {
        if self.page.is_empty() {
            self.page = self
                .cursor
                .next_page(&*self.store)
                .await
                .map_err(|e| named(self.session, e))?
                .into();
        }
        Ok(!self.page.is_empty())
    }

    /// Waits at most `patience` for more records. Says whether there are any. Cancel-safe.
    pub(crate) async fn wait(&mut self, patience: Duration) -> Result<bool, Error> {
        let changed = self.store.changed(self.cursor.stream(), self.cursor.position());
        tokio::time::timeout(patience, changed).await.unwrap_or(Ok(()))?;
        self.look().await
    }
}

pub(crate) struct Loaded {
    pub state: State,
    pub writer: Writer,
    /// The time of the last record.
    pub updated: Timestamp,
}

/// Folds the journal from its latest checkpoint.
pub(crate) async fn load(store: &dyn Store, session: SessionId) -> Result<Loaded, Error> {
    let cursor = Cursor::at_checkpoint(store, super::stream(session))
        .await
        .map_err(|e| named(session, e))?;
    // Boxed, so that the futures of a thousand followers stay small.
    Box::pin(fold(store, session, cursor)).await
}

/// Folds the journal from its start, which also checks every checkpoint against the records.
pub(crate) async fn verify(store: &dyn Store, session: SessionId) -> Result<State, Error> {
    Ok(fold(store, session, Cursor::after(super::stream(session), 0)).await?.state)
}

async fn fold(store: &dyn Store, session: SessionId, mut cursor: Cursor) -> Result<Loaded, Error> {
    let mut state: Option<State> = None;
    let (mut writer, mut updated) = (Writer::new(session), Timestamp::UNIX_EPOCH);
    while !cursor.is_at_end() {
        for stored in cursor.next_page(store).await.map_err(|e| named(session, e))? {
            let (record, at) = Record::decode(session, &stored)?;
            updated = at;
            let applied = match &mut state {
                Some(state) => state.apply(&record),
                None => State::first(session, stored.position(), record)
                    .map(|first| state = Some(first)),
            };
            applied.map_err(|problem| {
                StoreError::damaged(cursor.stream(), stored.position(), problem)
            })?;
            writer.passed(&stored);
        }
    }
    Ok(Loaded { state: state.ok_or_else(|| unknown(session))?, writer, updated })
}

pub(crate) fn unknown(session: SessionId) -> Error {
    Error::new(Code::UnknownSession, format!("the store has no session {session}"))
}

fn named(session: SessionId, error: StoreError) -> Error {
    match error {
        StoreError::Removed(_) => {
            Error::new(Code::Removed, format!("session {session} was removed"))
        }
        other => other.into(),
    }
}
