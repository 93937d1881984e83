//! A throw-away PostgreSQL server.

mod keeper;
mod setup;

use std::{
    net::{Ipv4Addr, SocketAddr},
    panic::resume_unwind,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use tokio::sync::OnceCell;

use self::{
    keeper::Keeper,
    setup::{Site, find_binaries, has_pooler, run},
};
use crate::skip;

/// A PostgreSQL server on loopback, made from the installed binaries in a temporary folder.
///
/// It is stopped and deleted when the last clone is dropped, or when the process ends in any way.
/// Its methods panic when they fail.
///
/// ```no_run
/// # async fn test() {
/// let Some(cluster) = collab_testkit::PostgresCluster::shared().await else { return };
/// let url = cluster.database().await;
/// assert_eq!(cluster.sql(&url, "SELECT 1 + 1").await, "2");
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct PostgresCluster(Arc<Running>);

#[derive(Debug)]
struct Running {
    site: Site,
    keeper: Mutex<Keeper>,
    port: u16,
}

/// What sets a [`PostgresCluster`] apart from the usual one.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClusterOptions {
    tls: bool,
    synced: bool,
    pool: Option<u16>,
}

impl ClusterOptions {
    /// Offers TLS with a new certificate for `127.0.0.1`, made by the `openssl` command.
    #[must_use]
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Waits for the disk as a real server does. Only a measurement can tell the difference.
    #[must_use]
    pub fn synced(self) -> Self {
        Self { synced: true, ..self }
    }

    /// Puts pgbouncer in front, in transaction mode, with this many connections to each database.
    /// The server allows 100 in all, and every URL leads to the pooler.
    #[must_use]
    pub fn pooled(self, connections: u16) -> Self {
        Self { pool: Some(connections), ..self }
    }

    /// Starts the cluster. Where a program is not installed, [skips](skip) the test and gives `None`.
    pub async fn start(self) -> Option<PostgresCluster> {
        if self.pool.is_some() && !has_pooler() {
            skip("pgbouncer is not installed; run `apt-get install pgbouncer`");
            return None;
        }
        let binaries = binaries_or_skip()?;
        Some(blocking(move || self.start_from(binaries)).await)
    }

    fn start_from(self, binaries: PathBuf) -> PostgresCluster {
        let (site, keeper, port) = Site::start(binaries, self);
        PostgresCluster(Arc::new(Running { site, keeper: Mutex::new(keeper), port }))
    }
}

impl PostgresCluster {
    /// The password of `admin`, the superuser that the URLs name.
    pub const PASSWORD: &str = "throw-away-secret";

    /// A cluster of the test's own, which it may restart. See [`ClusterOptions::start`].
    pub async fn start() -> Option<Self> {
        ClusterOptions::default().start().await
    }

    /// The cluster that all tests of this process share, and that none may stop.
    pub async fn shared() -> Option<Self> {
        static SHARED: OnceLock<PostgresCluster> = OnceLock::new();
        let binaries = binaries_or_skip()?;
        let start = || ClusterOptions::default().start_from(binaries);
        Some(blocking(|| SHARED.get_or_init(start).clone()).await)
    }

    /// Another shared cluster, which is [pooled](ClusterOptions::pooled).
    pub async fn shared_pooled() -> Option<Self> {
        static SHARED: OnceCell<Option<PostgresCluster>> = OnceCell::const_new();
        SHARED.get_or_init(|| ClusterOptions::default().pooled(2).start()).await.clone()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.0.port).into()
    }

    /// The file for `sslrootcert`, if the cluster offers TLS.
    pub fn root_certificate(&self) -> PathBuf {
        self.0.site.folder.join("root.crt")
    }

    /// The URL, with password and without a query, of a new and empty database.
    pub async fn database(&self) -> String {
        let url =
            |name: &str| format!("postgres://admin:{}@{}/{name}", Self::PASSWORD, self.address());
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        self.sql(&url("postgres"), &format!("CREATE DATABASE {name}")).await;
        url(&name)
    }

    /// Runs SQL through `psql`. Gives a line for each row, with `|` between columns.
    pub async fn sql(&self, url: &str, sql: &str) -> String {
        let mut psql = self.0.site.command(self.0.site.program("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--command", sql, url]);
        blocking(move || run(&mut psql)).await
    }

    /// Stops the server in good order and starts it again, on the same port.
    pub async fn restart(&self) {
        self.order("restart --mode fast").await;
    }

    /// Ends the server as a crash would.
    pub async fn crash(&self) {
        self.order("stop --mode immediate").await;
    }

    /// Starts the server after a [`crash`](Self::crash).
    pub async fn recover(&self) {
        self.order("start").await;
    }

    async fn order(&self, order: &'static str) {
        let running = self.0.clone();
        blocking(move || {
            let done = running.keeper.lock().unwrap_or_else(PoisonError::into_inner).order(order);
            assert!(done, "pg_ctl {order} failed:\n{}", running.site.log());
        })
        .await;
    }
}

fn binaries_or_skip() -> Option<PathBuf> {
    let binaries = find_binaries();
    if binaries.is_none() {
        skip(
            "PostgreSQL is not installed; run `apt-get install postgresql`, or put its pg_config on PATH",
        );
    }
    binaries
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
