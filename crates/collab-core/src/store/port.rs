//! The port that a database implements.

use std::{fmt::Debug, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Commit, Holding, Lease, Record, StoreError, StreamName, StreamState};

/// Keeps streams, keys and leases. `collab-testkit` has the suite that an implementation must pass.
///
/// Dropping the future of any call is safe; a dropped commit takes effect whole or not at all. A
/// call that is begun and then not polled must not hold up the others.
#[async_trait]
pub trait Store: Debug + Send + Sync + 'static {
    /// Who else can see what is committed.
    fn reach(&self) -> Reach;

    /// Does all of the commit or none of it. Callers use [`Commit::apply`], which settles
    /// [`StoreError::Unknown`].
    ///
    /// Fences are checked first, then heads, then keys; the first failure is the error. A fence
    /// holds until its lease is released or granted to another, even past its expiry.
    async fn commit(&self, commit: &Commit) -> Result<(), StoreError>;

    /// The stream's state and, from the same instant, its records after a position, unchecked.
    ///
    /// Gives at most `limit` records, and stops after the one that reaches [`Page::MAX_BYTES`].
    async fn read(&self, stream: &StreamName, after: u64, limit: usize)
    -> Result<Page, StoreError>;

    /// Returns once the stream's head is past `seen` or the stream is removed. It may also return
    /// for no reason, and does so within a few seconds if a wake-up can have been lost.
    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError>;

    /// The live streams of one kind, newest first, from below an earlier [`Listed::ordinal`].
    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError>;

    /// The streams whose names start with `prefix`, removed ones too, in byte order after `after`.
    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError>;

    /// The value that a commit gave this key. Keys are never changed or removed.
    async fn key(&self, key: &str) -> Result<Option<String>, StoreError>;

    /// Grants the lease with a new fence if it is free, has expired, or is held under the fence
    /// `dead`, whose holder the caller has proven dead. Else [`StoreError::LeaseHeld`].
    ///
    /// `holder` is unique to the attempt. Asking again as the current holder renews the same lease.
    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        time: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError>;

    /// Makes the lease last `time` from now, or fails with [`StoreError::LeaseLost`].
    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError>;

    /// Who has the lease, unless it is free.
    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError>;

    /// The leases on streams of one kind that have not been released, expired ones too.
    ///
    /// The default asks about every stream of the kind. A store that can should use an index.
    async fn unreleased(&self, kind: &str) -> Result<Vec<StreamName>, StoreError> {
        let (mut found, mut after) = (Vec::new(), None);
        loop {
            let mut page = self.names(&format!("{kind}/"), after.as_ref(), 256).await?;
            for name in &page {
                found.extend(self.holding(name).await?.map(|_| name.clone()));
            }
            after = page.pop();
            if after.is_none() {
                return Ok(found);
            }
        }
    }

    /// The stream's state alone.
    async fn state(&self, stream: &StreamName) -> Result<StreamState, StoreError> {
        Ok(self.read(stream, 0, 0).await?.state)
    }
}

/// A store, or one that is already shared.
pub trait IntoStore {
    /// The store behind a shared pointer.
    fn into_store(self) -> Arc<dyn Store>;
}

impl<S: Store> IntoStore for S {
    fn into_store(self) -> Arc<dyn Store> {
        Arc::new(self)
    }
}

impl IntoStore for Arc<dyn Store> {
    fn into_store(self) -> Arc<dyn Store> {
        self
    }
}

/// Who can see a store's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reach {
    /// This process, until it ends.
    Process,
    /// Processes on this machine.
    Machine,
    /// Processes on any machine.
    Network,
}

/// What [`Store::read`] found.
#[derive(Debug, Clone)]
pub struct Page {
    pub(super) state: StreamState,
    pub(super) records: Vec<Record>,
}

impl Page {
    /// The size at which a page ends, so that a reader's memory is bounded.
    pub const MAX_BYTES: usize = 256 * 1024;

    /// A page as a store read it.
    pub fn new(state: StreamState, records: Vec<Record>) -> Self {
        Self { state, records }
    }

    /// The stream's state.
    pub fn state(&self) -> StreamState {
        self.state
    }

    /// The records, in order.
    pub fn records(&self) -> &[Record] {
        &self.records
    }
}

/// One stream in a listing by age.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    name: StreamName,
    ordinal: u64,
}

impl Listed {
    /// An entry as a store read it.
    pub fn new(name: StreamName, ordinal: u64) -> Self {
        Self { name, ordinal }
    }

    /// The stream's name.
    pub fn name(&self) -> &StreamName {
        &self.name
    }

    /// A number that rises as streams are made.
    pub fn ordinal(&self) -> u64 {
        self.ordinal
    }
}
