//! A store in memory that workers may share, and that fails on demand.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use collab_core::store::{
    Commit, Lease, Memory, Page, Reach, Record, Store, StoreError, StreamName,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct TestStore {
    memory: Memory,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    trap: Option<(&'static str, Mishap)>,
    unreachable: bool,
    loses_wake_ups: bool,
    records_read: usize,
    unsynced: Vec<Record>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Mishap {
    Refused,
    LandedUnconfirmed,
    LostUnconfirmed,
}

fn mentions(record: &Record, text: &str) -> bool {
    String::from_utf8_lossy(record.bytes()).contains(text)
}

impl TestStore {
    /// Disturbs the next commit that has this text in a record.
    pub(crate) fn trap(&self, text: &'static str, mishap: Mishap) {
        self.state.lock().unwrap().trap = Some((text, mishap));
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.state.lock().unwrap().trap.is_some()
    }

    pub(crate) fn fail_renewals(&self, fail: bool) {
        self.state.lock().unwrap().unreachable = fail;
    }

    /// From now on a follower learns of a change only by looking again, a few seconds later.
    pub(crate) fn lose_wake_ups(&self) {
        self.state.lock().unwrap().loses_wake_ups = true;
    }

    pub(crate) fn take_records_read(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().records_read)
    }

    /// Whether a record with this text was in a commit that did not wait for the disk.
    pub(crate) fn left_unsynced(&self, text: &str) -> bool {
        self.state.lock().unwrap().unsynced.iter().any(|record| mentions(record, text))
    }
}

#[async_trait]
impl Store for TestStore {
    fn reach(&self) -> Reach {
        Reach::Machine
    }

    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        // As in a real store, other tasks run between a caller's read and its commit.
        tokio::task::yield_now().await;
        let records = || commit.appends().iter().flat_map(|append| append.records());
        let trap = {
            let mut state = self.state.lock().unwrap();
            state.unsynced.extend(records().filter(|_| !commit.is_synced()).cloned());
            state.trap.take_if(|(text, _)| records().any(|record| mentions(record, text)))
        };
        let unknown = Err(StoreError::Unknown("the line dropped".into()));
        match trap.map(|(_, mishap)| mishap) {
            None => self.memory.commit(commit).await,
            Some(Mishap::Refused) => Err(StoreError::Unavailable("the disk is full".into())),
            Some(Mishap::LandedUnconfirmed) => self.memory.commit(commit).await.and(unknown),
            Some(Mishap::LostUnconfirmed) => unknown,
        }
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let page = self.memory.read(stream, after, limit).await?;
        self.state.lock().unwrap().records_read += page.records().len();
        Ok(page)
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        if self.state.lock().unwrap().loses_wake_ups {
            tokio::time::sleep(Duration::from_secs(3)).await;
            return Ok(());
        }
        self.memory.changed(stream, seen).await
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        if self.state.lock().unwrap().unreachable {
            return Err(StoreError::Unavailable("the store is out of reach".into()));
        }
        self.memory.renew(lease, time).await
    }

    collab_testkit::forward_to!(memory: newest, names, key, acquire, holding);
}
