//! The store that lives in one process.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{sync::watch, time::Instant};

use super::{
    Commit, Holding, Lease, Listed, Page, Reach, Record, Store, StoreError, StreamName, StreamState,
};

/// A store that ends with its process. Clones share their content.
///
/// Leases run on tokio's clock, so a test can pause and advance it.
#[derive(Debug, Clone, Default)]
pub struct Memory(Arc<Mutex<Content>>);

#[derive(Debug, Default)]
struct Content {
    streams: BTreeMap<StreamName, Stream>,
    by_age: Vec<StreamName>,
    keys: HashMap<String, String>,
    leases: HashMap<StreamName, Grant>,
    watched: HashMap<StreamName, watch::Sender<()>>,
}

#[derive(Debug)]
struct Stream {
    state: StreamState,
    records: Vec<Record>,
}

#[derive(Debug)]
struct Grant {
    fence: u64,
    holder: Option<String>,
    renewed: Instant,
    time: Duration,
}

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Content {
    fn state(&self, stream: &StreamName) -> StreamState {
        self.streams.get(stream).map_or(StreamState::Absent, |stream| stream.state)
    }

    fn grant(&mut self, lease: &Lease) -> Result<&mut Grant, StoreError> {
        self.leases
            .get_mut(lease.name())
            .filter(|grant| grant.holder.is_some() && grant.fence == lease.fence())
            .ok_or_else(|| StoreError::LeaseLost(lease.name().clone()))
    }

    fn holding(&self, name: &StreamName) -> Option<Holding> {
        let grant = self.leases.get(name)?;
        Some(Holding::new(
            grant.holder.clone()?,
            grant.fence,
            grant.renewed.elapsed() >= grant.time,
        ))
    }

    fn check(&mut self, commit: &Commit) -> Result<(), StoreError> {
        for lease in commit.fences() {
            self.grant(lease)?;
        }
        for append in commit.appends() {
            append.check(self.state(append.name()))?;
        }
        for (index, (key, _)) in commit.keys().iter().enumerate() {
            let repeated = commit.keys()[..index].iter().any(|(earlier, _)| earlier == key);
            if repeated || self.keys.contains_key(key) {
                return Err(StoreError::KeyTaken(key.clone()));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Memory {
    fn reach(&self) -> Reach {
        Reach::Process
    }

    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        commit.check_limits()?;
        let content = &mut *self.content();
        content.check(commit)?;
        for append in commit.appends() {
            if append.records().is_empty() && !append.removes() {
                continue;
            }
            let stream = content.streams.entry(append.name().clone()).or_insert_with(|| {
                content.by_age.push(append.name().clone());
                Stream { state: StreamState::Absent, records: Vec::new() }
            });
            if append.removes() {
                *stream = Stream { state: StreamState::Removed, records: Vec::new() };
            } else {
                let earlier = match stream.state {
                    StreamState::Live { checkpoint, .. } => checkpoint,
                    _ => 0,
                };
                let checkpoint = append.checkpoint().unwrap_or(earlier);
                stream.state = StreamState::Live { head: append.head(), checkpoint };
                stream.records.extend_from_slice(append.records());
            }
            // Dropping the sender wakes every watcher.
            content.watched.remove(append.name());
        }
        content.keys.extend(commit.keys().iter().cloned());
        for lease in commit.releases() {
            if let Ok(grant) = content.grant(lease) {
                grant.holder = None;
            }
        }
        Ok(())
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let content = self.content();
        let all = content.streams.get(stream).map_or(&[][..], |stream| &stream.records);
        let rest = usize::try_from(after).ok().and_then(|after| all.get(after..)).unwrap_or(&[]);
        let mut bytes = 0;
        let fits = |record: &&Record| {
            let before = bytes;
            bytes += record.bytes().len();
            before < Page::MAX_BYTES
        };
        Ok(Page::new(
            content.state(stream),
            rest.iter().take(limit).take_while(fits).cloned().collect(),
        ))
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        let mut watcher = {
            let mut content = self.content();
            match content.state(stream) {
                StreamState::Live { head, .. } if head.position() > seen => return Ok(()),
                StreamState::Removed => return Ok(()),
                _ => content.watched.entry(stream.clone()).or_default().subscribe(),
            }
        };
        let _ = watcher.changed().await;
        Ok(())
    }

    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let content = self.content();
        let numbered =
            content.by_age.iter().enumerate().map(|(index, name)| (name, index as u64 + 1));
        Ok(numbered
            .rev()
            .filter(|(name, ordinal)| {
                name.kind() == kind && before.is_none_or(|before| *ordinal < before)
            })
            .filter(|(name, _)| content.state(name) != StreamState::Removed)
            .take(limit)
            .map(|(name, ordinal)| Listed::new(name.clone(), ordinal))
            .collect())
    }

    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        let start = match after {
            Some(after) if after.as_str() >= prefix => Bound::Excluded(after.clone()),
            _ => Bound::Included(StreamName::from_stored(prefix)),
        };
        let content = self.content();
        let names = content.streams.range((start, Bound::Unbounded)).map(|(name, _)| name);
        Ok(names
            .take_while(|name| name.as_str().starts_with(prefix))
            .take(limit)
            .cloned()
            .collect())
    }

    async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        Ok(self.content().keys.get(key).cloned())
    }

    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        time: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        Lease::check_limits(name, holder)?;
        let mut content = self.content();
        let fence = match content.holding(name) {
            Some(held) if held.holder() == holder => held.fence(),
            Some(held) if !held.is_expired() && dead != Some(held.fence()) => {
                return Err(StoreError::LeaseHeld(name.clone()));
            }
            _ => content.leases.get(name).map_or(1, |grant| grant.fence + 1),
        };
        let grant = Grant { fence, holder: Some(holder.to_owned()), renewed: Instant::now(), time };
        content.leases.insert(name.clone(), grant);
        Ok(Lease::new(name.clone(), fence))
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        let mut content = self.content();
        let grant = content.grant(lease)?;
        (grant.renewed, grant.time) = (Instant::now(), time);
        Ok(())
    }

    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        Ok(self.content().holding(name))
    }
}
