//! The store in a SQLite file.

mod bell;
mod closing;
mod erase;
mod fault;
mod file;
mod leases;
mod probe;
mod read;
mod reader;
mod schema;
mod write;
mod writer;

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use collab_core::store::{
    Commit, Holding, Lease, Listed, Page, Reach, Store, StoreError, StreamName,
};
use rusqlite::MAIN_DB;
use tokio::{sync::OnceCell, task::spawn_blocking};

use self::{
    bell::Bells, closing::Presence, fault::Fault, file::Files, probe::PipeProbe, reader::Reader,
    schema::STEPS, write::Write,
};
use crate::{format::Format, queue::Queue, watches::Watches};

/// A store in a file on a local disk, shared by the processes of one machine.
///
/// Clones share two connections with a thread each, and their commits share syncs. When the last user
/// of the file on the machine is dropped, the log is moved into the file, which is then the whole
/// store.
#[derive(Clone)]
pub struct Sqlite {
    reader: Reader,
    /// Started by the first write.
    writer: Arc<OnceCell<Queue<Write, u64>>>,
    bells: Arc<Bells>,
    watches: Watches,
    patience: Duration,
    presence: Option<Arc<Presence>>,
}

impl Sqlite {
    /// Opens the store for writing. Makes it, and the folders above it, if need be.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let (path, owned) = (path.as_ref(), path.as_ref().to_owned());
        crate::address::require_path(&path.to_string_lossy())?;
        let (store, format) = blocking(path, move || {
            Files::create(&owned)?;
            Self::connect(&owned, true)
        })
        .await?;
        STEPS.check_write(format)?;
        if STEPS.are_due(format) {
            store.write(Write::Connect).await?;
        }
        Ok(store)
    }

    /// Opens the store if one has been made there, for a user who may have no right to write it. An
    /// older store is migrated by the first write.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Option<Self>, StoreError> {
        let (path, owned) = (path.as_ref(), path.as_ref().to_owned());
        let found = blocking(path, move || {
            owned.try_exists()?.then(|| Self::connect(&owned, false)).transpose()
        });
        match found.await? {
            None | Some((_, Format::BLANK)) => Ok(None),
            Some((store, format)) => STEPS.check_read(format).map(|()| Some(store)),
        }
    }

    /// Sets how long a write waits for other processes' writes before it fails: 30 seconds, unless
    /// set. Only a frozen process keeps others waiting so long.
    #[must_use]
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        &self.reader.files.database
    }

    fn connect(path: &Path, to_write: bool) -> Result<(Self, Format), Fault> {
        let files = Arc::new(Files::find(path)?);
        let mut db = files.connect()?;
        if to_write && db.is_readonly(MAIN_DB)? {
            return Err(io::Error::other("the file cannot be written").into());
        }
        let format = schema::identify(&*db.transaction()?)?;
        let is_used = to_write || format != Format::BLANK;
        let store = Self {
            presence: is_used.then(|| Arc::new(Presence::enter(Arc::clone(&files)))),
            bells: Arc::new(Bells::new(files.waiters.clone())),
            reader: Reader::spawn(files, db)?,
            writer: Arc::default(),
            watches: Watches::default(),
            patience: Duration::from_secs(30),
        };
        Ok((store, format))
    }

    async fn write(&self, write: Write) -> Result<u64, StoreError> {
        let spawn = async || writer::spawn(self.reader.files.clone(), self.bells.clone());
        let failed = |error: io::Error| Fault::from(error).explain(self.path());
        let queue = self.writer.get_or_try_init(spawn).await.map_err(failed)?;
        queue.submit(write, self.patience).await.unwrap_or_else(|| {
            Err(failed(io::Error::other(format!(
                "another process has been writing to it for {:?}, and may be frozen",
                self.patience
            ))))
        })
    }
}

async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, StoreError> {
    let outcome = spawn_blocking(work).await;
    outcome
        .unwrap_or_else(|error| Err(io::Error::from(error).into()))
        .map_err(|fault| fault.explain(path))
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sqlite").field(&self.path()).finish()
    }
}

#[async_trait]
impl Store for Sqlite {
    fn reach(&self) -> Reach {
        Reach::Machine
    }

    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        commit.check_limits()?;
        self.write(Write::Commit(commit.clone())).await.map(drop)
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let stream = stream.clone();
        self.reader.query(move |db| read::page(db, &stream, after, limit)).await
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        self.watches.changed(stream, seen, || PipeProbe::new(self, stream.clone())).await
    }

    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let kind = kind.to_owned();
        self.reader.query(move |db| read::newest(db, &kind, before, limit)).await
    }

    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        let (prefix, after) = (prefix.to_owned(), after.cloned());
        self.reader.query(move |db| read::names(db, &prefix, after.as_ref(), limit)).await
    }

    async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        let key = key.to_owned();
        self.reader.query(move |db| read::key(db, &key)).await
    }

    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        time: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        Lease::check_limits(name, holder)?;
        let write = Write::Acquire { name: name.clone(), holder: holder.to_owned(), time, dead };
        Ok(Lease::new(name.clone(), self.write(write).await?))
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        self.write(Write::Renew { lease: lease.clone(), time }).await.map(drop)
    }

    async fn unreleased(&self, kind: &str) -> Result<Vec<StreamName>, StoreError> {
        let kind = kind.to_owned();
        self.reader.query(move |db| leases::unreleased(db, &kind)).await
    }

    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        let name = name.clone();
        self.reader.query(move |db| leases::holding(db, &name)).await
    }
}
