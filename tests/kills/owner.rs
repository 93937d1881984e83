//! The worker under test: the real one, on a store that can hold it still at a chosen commit.

use std::{env, fs, path::PathBuf, process::ExitCode};

use async_trait::async_trait;
use collab_testkit::eventually;
use harness_collab::{
    Sqlite, Worker, host_from_profile,
    store::{Commit, Store, StoreError},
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

    collab_testkit::forward_to!(store: reach, read, changed, newest, names, key, acquire, renew, holding);
}
