//! The store in a PostgreSQL database.

mod batch;
mod connection;
mod fault;
mod link;
mod passfile;
mod probe;
mod read;
mod schema;
mod server;
mod settings;
mod tls;
mod writer;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use collab_core::store::{
    Commit, Holding, Lease, Listed, Page, Reach, Store, StoreError, StreamName, StreamState,
};
use tokio::{task::spawn_blocking, time::timeout};

use self::{
    connection::Connection,
    fault::Fault,
    link::{Link, Patience},
    probe::Poller,
    read::{Reader, storable},
    schema::{STEPS, program},
    server::Server,
    writer::Write,
};
use crate::{
    format::Format,
    queue::{FOREVER, Queue},
    row::signed,
    watches::Watches,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// A store in the schema `collab` of a PostgreSQL database, shared by any number of machines.
///
/// Clones share at most two connections: one reads, and one, made when first needed, writes. Both may
/// go through a pooler in transaction mode. Commits share round trips. Every commit is synced, since here a writer can outlive
/// the server's crash. The store works for as long as the runtime that connected it.
#[derive(Clone)]
pub struct Postgres {
    reader: Reader,
    writing: Arc<Link>,
    commits: Arc<Queue<Write, ()>>,
    watches: Watches,
    poller: Poller,
}

impl Postgres {
    /// Connects, and makes or migrates the tables if need be. What the URL leaves out comes from the
    /// `PG*` variables and `~/.pgpass`.
    ///
    /// This does not wait for a server that is down. Later calls do: see [`Self::patience`].
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let (server, connection, format) = Self::identify(url).await?;
        STEPS.check_write(format)?;
        Self::migrated(server, connection, format).await
    }

    /// Connects if the database has a store, for a role that may have no right to write it.
    pub async fn connect_existing(url: &str) -> Result<Option<Self>, StoreError> {
        let (server, connection, format) = Self::identify(url).await?;
        if format == Format::BLANK {
            return Ok(None);
        }
        STEPS.check_read(format)?;
        Self::migrated(server, connection, format).await.map(Some)
    }

    /// Sets how long a call keeps trying through an outage: 30 seconds, unless set. A connection that
    /// stays silent for a sixth of this is replaced.
    #[must_use]
    pub fn patience(mut self, patience: Duration) -> Self {
        self.reader.patience = Patience(patience);
        self
    }

    async fn identify(url: &str) -> Result<(Server, Connection, Format), StoreError> {
        let url = url.to_owned();
        let server = spawn_blocking(move || Server::find(&url))
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))??;
        let connection = server.connect().await.map_err(|fault| fault.explain(&server.name))?;
        let format = once(&server, schema::identify(&connection.client)).await?;
        Ok((server, connection, format))
    }

    async fn migrated(
        server: Server,
        connection: Connection,
        format: Format,
    ) -> Result<Self, StoreError> {
        if once(&server, schema::should_migrate(&connection.client, format)).await? {
            once(&server, schema::migrate(&connection.client, STEPS)).await?;
        }
        let server = Arc::new(server);
        let reading = Arc::new(Link::new(server.clone(), Some(connection)));
        let writing = Arc::new(Link::new(server, None));
        Ok(Self {
            reader: Reader { link: reading, patience: Patience(PATIENCE) },
            commits: Arc::new(writer::spawn(writing.clone())),
            writing,
            watches: Watches::default(),
            poller: Poller::default(),
        })
    }
}

async fn once<T>(
    server: &Server,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, StoreError> {
    let outcome = timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(Fault::silence()));
    outcome.map_err(|fault| fault.explain(&server.name))
}

fn millis(time: Duration) -> i64 {
    signed(time.min(FOREVER).as_millis())
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.writing.server.name).finish()
    }
}

#[async_trait]
impl Store for Postgres {
    fn reach(&self) -> Reach {
        Reach::Network
    }

    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        commit.check_limits()?;
        let patience = self.reader.patience;
        let outcome = self.commits.submit(Write { commit: commit.clone(), patience }, patience.0);
        outcome.await.unwrap_or_else(|| Err(self.writing.gave_up(patience)))?;
        self.poller.announce(commit);
        Ok(())
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        self.reader.page(stream, after, limit).await
    }

    async fn state(&self, stream: &StreamName) -> Result<StreamState, StoreError> {
        self.reader.state(stream).await
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        self.watches.changed(stream, seen, || self.poller.probe(&self.reader, stream)).await
    }

    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        self.reader.newest(kind, before, limit).await
    }

    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        self.reader.names(prefix, after, limit).await
    }

    async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        self.reader.key(key).await
    }

    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        time: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        Lease::check_limits(name, holder)?;
        let rows = self
            .writing
            .query(
                self.reader.patience,
                "SELECT fence FROM collab.acquire(collab.writer($1), $2, $3, $4, $5) fence WHERE fence IS NOT NULL",
                &[&program(), &name.as_str(), &holder, &millis(time), &dead.map(signed)],
            )
            .await?;
        match rows.first().and_then(|row| row.try_get::<_, i64>(0).ok()) {
            Some(fence) => Ok(Lease::new(name.clone(), fence.unsigned_abs())),
            None => Err(StoreError::LeaseHeld(name.clone())),
        }
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        let name = storable(lease.name().as_str());
        let rows = self
            .writing
            .query(
                self.reader.patience,
                "SELECT FROM collab.renew(collab.writer($1), $2, $3, $4) renewed WHERE renewed",
                &[&program(), &name, &signed(lease.fence()), &millis(time)],
            )
            .await?;
        if rows.is_empty() { Err(StoreError::LeaseLost(lease.name().clone())) } else { Ok(()) }
    }

    async fn unreleased(&self, kind: &str) -> Result<Vec<StreamName>, StoreError> {
        self.reader.unreleased(kind).await
    }

    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        self.reader.holding(name).await
    }
}
