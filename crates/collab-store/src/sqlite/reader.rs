//! The connection that reads. It never waits for a writer.

use std::{io, path::Path, sync::Arc};

use collab_core::store::StoreError;
use rusqlite::Connection;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    fault::Fault,
    file::Files,
    schema::{self, STEPS},
};

#[derive(Debug, Clone)]
pub(super) struct Reader {
    pub(super) files: Arc<Files>,
    db: Arc<Mutex<Connection>>,
}

impl Reader {
    pub(super) fn new(files: Arc<Files>, db: Connection) -> Self {
        Self { files, db: Arc::new(Mutex::new(db)) }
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
        // Locked here, so that waiting readers occupy no thread.
        let mut db = self.db.clone().lock_owned().await;
        blocking(&self.files.database, move || {
            let prepared = prepare();
            let snapshot = db.transaction()?;
            STEPS.check_read(schema::format(&snapshot)?)?;
            query(&snapshot, prepared)
        })
        .await
    }
}

pub(super) async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, StoreError> {
    let outcome = spawn_blocking(work).await;
    outcome
        .unwrap_or_else(|error| Err(io::Error::from(error).into()))
        .map_err(|fault| fault.explain(path))
}
