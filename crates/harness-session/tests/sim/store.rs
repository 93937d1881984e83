//! The store as a simulated process sees it.

use std::time::Duration;

use async_trait::async_trait;
use collab_core::store::{
    Commit, Holding, Lease, Listed, Memory, Page, Reach, Store, StoreError, StreamName,
};
use tokio::sync::oneshot;

use crate::{
    disk::{InFlight, writes_journal},
    schedule::{Fault, Point},
    world::{Dead, Process},
};

impl From<Dead> for StoreError {
    fn from(_: Dead) -> Self {
        unavailable()
    }
}

fn unavailable() -> StoreError {
    StoreError::Unavailable("the simulated store failed".to_owned())
}

fn unknown() -> StoreError {
    StoreError::Unknown("the simulated store did not answer".to_owned())
}

impl Process {
    fn memory(&self) -> Memory {
        self.world().disk.memory.clone()
    }

    async fn reach_store(&self, point: Point) -> Result<Memory, StoreError> {
        match self.gate(point).await? {
            None => Ok(self.memory()),
            Some(_) => Err(unavailable()),
        }
    }

    /// Leaves it to the scheduler when the commit lands, even if this process is gone by then.
    fn put_in_flight(&self, commit: &Commit) -> oneshot::Receiver<Result<(), StoreError>> {
        let (result, landed) = oneshot::channel();
        self.world().disk.in_flight.push(InFlight {
            pid: self.pid,
            commit: commit.clone(),
            result,
        });
        landed
    }
}

#[async_trait]
impl Store for Process {
    fn reach(&self) -> Reach {
        Reach::Machine
    }

    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        let by_holder = writes_journal(commit) || !commit.fences().is_empty();
        match self.gate(if by_holder { Point::Commit } else { Point::Post }).await? {
            None => self.world().land(self.pid, commit)?,
            Some(Fault::UnknownLost) => return Err(unknown()),
            Some(Fault::UnknownLanded) => {
                let _ = self.world().land(self.pid, commit);
                return Err(unknown());
            }
            Some(Fault::UnknownLate) => {
                drop(self.put_in_flight(commit));
                return Err(unknown());
            }
            Some(Fault::FreezeInFlight) => {
                self.world().freeze(self.pid);
                self.put_in_flight(commit).await.map_err(|_| Dead)??;
            }
            Some(_) => return Err(unavailable()),
        }
        if by_holder {
            self.gate(Point::Committed).await?;
        }
        Ok(())
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let point = if stream.kind() == "inbox" { Point::ReadInbox } else { Point::Read };
        self.reach_store(point).await?.read(stream, after, limit).await
    }

    async fn changed(&self, stream: &StreamName, seen: u64) -> Result<(), StoreError> {
        self.memory().changed(stream, seen).await
    }

    async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        self.reach_store(Point::Read).await?.newest(kind, before, limit).await
    }

    async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        self.reach_store(Point::Read).await?.names(prefix, after, limit).await
    }

    async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        self.reach_store(Point::Read).await?.key(key).await
    }

    async fn acquire(
        &self,
        name: &StreamName,
        holder: &str,
        _: Duration,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        self.reach_store(Point::Acquire).await?;
        self.world().grant(self.pid, name, holder, dead)
    }

    async fn renew(&self, lease: &Lease, time: Duration) -> Result<(), StoreError> {
        let memory = self.reach_store(Point::Renew).await?;
        self.world().disk.require_room()?;
        memory.renew(lease, time).await
    }

    async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        self.reach_store(Point::Read).await?.holding(name).await
    }
}
