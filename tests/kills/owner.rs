//! The worker under test: the real one, on a store that can hold it still at a chosen commit.

use std::{env, fs, path::PathBuf, process::ExitCode, time::Duration};

use async_trait::async_trait;
use collab_testkit::eventually;
use harness_collab::{
    Sqlite, Worker, host_from_profile,
    store::{Commit, Holding, Lease, Listed, Page, Reach, Store, StoreError, StreamName},
};

/// Files in the seal's home. The test writes `before TYPE` or `after TYPE` to the first; the owner
/// renames it to the second on reaching such an event, and goes on once that is removed.
pub(crate) const TRAP: &str = "trap";
pub(crate) const TRAPPED: &str = "trapped";
pub(crate) const STORE: &str = "collab.db";

pub(crate) async fn serve(session: &str) -> ExitCode {
    let home = PathBuf::from(env::var_os("HOME").unwrap());
    let store = Trapping { store: Sqlite::open(home.join(STORE)).await.unwrap(), home };
    Worker::new(store, host_from_profile).serve(session.parse().unwrap()).await.unwrap();
    ExitCode::SUCCESS
}

#[derive(Debug)]
struct Trapping {
    store: Sqlite,
    home: PathBuf,
}

impl Trapping {
    async fn spring(&self, side: &str, commit: &Commit) {
        let trap = fs::read_to_string(self.home.join(TRAP)).unwrap_or_default();
        let Some(kind) = trap.strip_prefix(side) else { return };
        let wanted = format!(r#""type":"{kind}""#);
        let mut records = commit.appends().iter().flat_map(|append| append.records());
        if records.any(|record| String::from_utf8_lossy(record.bytes()).contains(&wanted)) {
            fs::rename(self.home.join(TRAP), self.home.join(TRAPPED)).unwrap();
            eventually("the test lets the owner go on", || !self.home.join(TRAPPED).exists()).await;
        }
    }
}

#[async_trait]
impl Store for Trapping {
    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        self.spring("before ", commit).await;
        self.store.commit(commit).await?;
        self.spring("after ", commit).await;
        Ok(())
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        self.store.read(stream, after, limit).await
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        self.store.changed(stream, seen).await
    }

    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        self.store.newest(kind, before, limit).await
    }

    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        self.store.names(prefix, after, limit).await
    }

    async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        self.store.key(key).await
    }

    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        time: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        self.store.acquire(name, holder, time, dead).await
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        self.store.renew(lease, time).await
    }

    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        self.store.holding(name).await
    }
}
