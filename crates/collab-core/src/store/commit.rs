//! Building a commit, and seeing it through.

use super::{Head, Lease, Record, Store, StoreError, StreamName, StreamState};

/// How often a commit is offered while its outcome stays unknown.
const OFFERS: usize = 3;

/// Changes that take effect together or not at all. Cloning it does not copy the records' bytes.
#[derive(Debug, Clone, Default)]
pub struct Commit {
    appends: Vec<Append>,
    keys: Vec<(String, String)>,
    fences: Vec<Lease>,
    releases: Vec<Lease>,
    unsynced: bool,
}

/// One stream's part in a [`Commit`].
#[derive(Debug, Clone)]
pub struct Append {
    stream: StreamName,
    expected: Head,
    records: Vec<Record>,
    removes: bool,
}

impl Commit {
    /// An empty commit, which is on disk before it returns.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires the stream's head to be `expected`, and gives access to append to it. If the commit
    /// already has this stream, that part is returned and keeps its first expectation.
    pub fn stream(&mut self, stream: &StreamName, expected: Head) -> &mut Append {
        let index =
            self.appends.iter().position(|append| append.stream == *stream).unwrap_or_else(|| {
                self.appends.push(Append {
                    stream: stream.clone(),
                    expected,
                    records: Vec::new(),
                    removes: false,
                });
                self.appends.len() - 1
            });
        &mut self.appends[index]
    }

    /// Gives a key its value, and requires that it had none. Neither holds a NUL.
    pub fn key(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.keys.push((key.into(), value.into()));
        self
    }

    /// Requires the lease's fence to be current.
    pub fn fence(&mut self, lease: &Lease) -> &mut Self {
        self.fences.push(lease.clone());
        self
    }

    /// Requires the lease's fence to be current, and frees the lease.
    pub fn release(&mut self, lease: &Lease) -> &mut Self {
        self.releases.push(lease.clone());
        self.fence(lease)
    }

    /// Lets the commit return before it is on disk. Only for records that precede no effect.
    pub fn unsynced(&mut self) -> &mut Self {
        self.unsynced = true;
        self
    }

    /// The streams that it checks, appends to or removes, each once.
    pub fn appends(&self) -> &[Append] {
        &self.appends
    }

    /// The keys that it sets, with their values.
    pub fn keys(&self) -> &[(String, String)] {
        &self.keys
    }

    /// The leases whose fences must be current, those that it releases included.
    pub fn fences(&self) -> &[Lease] {
        &self.fences
    }

    /// The leases that it frees.
    pub fn releases(&self) -> &[Lease] {
        &self.releases
    }

    /// Whether it must be on disk before it returns.
    pub fn is_synced(&self) -> bool {
        !self.unsynced
    }

    /// Commits to the store, and settles an unknown outcome by reading back.
    ///
    /// Offering the commit again is safe, and settles one that is still in flight: whichever offer
    /// lands first moves the heads that the other expects.
    pub async fn apply(&self, store: &dyn Store) -> Result<(), StoreError> {
        let result = store.commit(self).await;
        tracing::debug!(streams = ?self.appends.iter().map(Append::name).collect::<Vec<_>>(), ?result, "commit");
        let doubt = match result {
            Err(doubt @ StoreError::Unknown(_)) => doubt,
            known => return known,
        };
        for _ in 1..OFFERS {
            if self.has_landed(store).await.map_err(|_| doubt.clone())? {
                return Ok(());
            }
            match store.commit(self).await {
                Ok(()) => return Ok(()),
                Err(StoreError::Unknown(_) | StoreError::Unavailable(_)) => {}
                Err(refusal) => {
                    let landed = self.has_landed(store).await.map_err(|_| doubt)?;
                    return if landed { Ok(()) } else { Err(refusal) };
                }
            }
        }
        if self.has_landed(store).await.unwrap_or(false) { Ok(()) } else { Err(doubt) }
    }

    async fn has_landed(&self, store: &dyn Store) -> Result<bool, StoreError> {
        for append in &self.appends {
            if !append.has_landed(store).await? {
                return Ok(false);
            }
        }
        for (key, value) in &self.keys {
            if store.key(key).await?.as_ref() != Some(value) {
                return Ok(false);
            }
        }
        for lease in &self.releases {
            let holding = store.holding(lease.name()).await?;
            if holding.is_some_and(|holding| holding.fence() == lease.fence()) {
                return Ok(false);
            }
        }
        // A commit that only checks leaves no trace, so it has to be offered again.
        let writes = self.appends.iter().any(|append| append.removes || !append.records.is_empty());
        Ok(writes || !self.keys.is_empty() || !self.releases.is_empty())
    }
}

impl Append {
    /// Appends a record.
    pub fn push(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.link(false, bytes.into())
    }

    /// Appends a record that holds all that a loader needs of the earlier ones.
    pub fn push_checkpoint(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.link(true, bytes.into())
    }

    /// Drops the stream's records and leaves a tombstone, even where there was no stream.
    pub fn remove(&mut self) {
        self.removes = true;
    }

    fn link(&mut self, checkpoint: bool, bytes: Vec<u8>) -> &mut Self {
        self.records.push(Record::link(&self.stream, self.head(), checkpoint, bytes));
        self
    }

    /// The stream.
    pub fn name(&self) -> &StreamName {
        &self.stream
    }

    /// The head that the stream must have.
    pub fn expected(&self) -> Head {
        self.expected
    }

    /// The records to append. With none, the commit only checks the head and makes no stream.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// The head that the stream will have.
    pub fn head(&self) -> Head {
        self.records.last().map_or(self.expected, Record::head)
    }

    /// The position of the last checkpoint among the records.
    pub fn checkpoint(&self) -> Option<u64> {
        self.records.iter().rfind(|record| record.is_checkpoint()).map(Record::position)
    }

    /// Whether the stream is to be removed.
    pub fn removes(&self) -> bool {
        self.removes
    }

    /// Whether a stream in this state admits the append.
    pub fn check(&self, state: StreamState) -> Result<(), StoreError> {
        match state {
            StreamState::Absent if self.expected == Head::EMPTY => Ok(()),
            StreamState::Live { head, .. } if head == self.expected => Ok(()),
            StreamState::Removed => Err(StoreError::Removed(self.stream.clone())),
            _ => Err(StoreError::Conflict(self.stream.clone())),
        }
    }

    async fn has_landed(&self, store: &dyn Store) -> Result<bool, StoreError> {
        if self.removes {
            return Ok(store.state(&self.stream).await? == StreamState::Removed);
        }
        // The last record's digest covers all before it.
        let Some(last) = self.records.last() else { return Ok(true) };
        let page = store.read(&self.stream, last.position() - 1, 1).await?;
        Ok(page.records.first() == Some(last))
    }
}
