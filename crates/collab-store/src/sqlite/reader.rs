//! The thread that reads. It never waits for a writer.
//!
//! A lock around the connection would not do: its turn could come to a caller that is not being
//! polled, and all others would wait behind that one for good.

use std::{io, sync::Arc, thread};

use collab_core::store::StoreError;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::{
    fault::Fault,
    file::Files,
    schema::{self, STEPS},
};
use crate::queue::CAPACITY;

type Query = Box<dyn FnOnce(&Connection) + Send>;

#[derive(Debug, Clone)]
pub(super) struct Reader {
    pub(super) files: Arc<Files>,
    queries: mpsc::Sender<Query>,
}

impl Reader {
    /// The thread ends when the last clone is dropped.
    pub(super) fn spawn(files: Arc<Files>, db: Connection) -> io::Result<Self> {
        let (queries, mut waiting) = mpsc::channel::<Query>(CAPACITY);
        thread::Builder::new().name("sqlite-reader".into()).spawn(move || {
            while let Some(query) = waiting.blocking_recv() {
                query(&db);
            }
        })?;
        Ok(Self { files, queries })
    }

    /// Runs queries on one snapshot.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.query_after(|| (), |db, ()| query(db)).await
    }

    /// Like `query`, with blocking work that must come before the snapshot is taken.
    pub(super) async fn query_after<P, T: Send + 'static>(
        &self,
        prepare: impl FnOnce() -> P + Send + 'static,
        query: impl FnOnce(&Connection, P) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let query = move |db: &Connection| {
            if !reply.is_closed() {
                let prepared = prepare();
                let _ = reply.send(on_snapshot(db, |db| query(db, prepared)));
            }
        };
        // If the thread is gone, the reply's channel closes too.
        let _ = self.queries.send(Box::new(query)).await;
        let stopped = |_| Err(io::Error::other("its reader has stopped").into());
        outcome.await.unwrap_or_else(stopped).map_err(|fault| fault.explain(&self.files.database))
    }
}

/// Not `Connection::transaction`, whose two statements are compiled anew each time.
fn on_snapshot<T>(
    db: &Connection,
    query: impl FnOnce(&Connection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    db.prepare_cached("BEGIN")?.execute([])?;
    let outcome = schema::format(db).and_then(|format| {
        STEPS.check_read(format)?;
        query(db)
    });
    // Some errors end the transaction by themselves.
    if !db.is_autocommit() {
        db.prepare_cached("ROLLBACK")?.execute([])?;
    }
    outcome
}
