//! Holding a task's lease.

use std::{ops::Deref, time::Duration};

use super::{AttemptId, Body, Envelope, Party, Record, Task, handle::HeldLease};
use crate::{
    Error,
    store::{Commit, Lease, StoreError},
};

/// A bid to coordinate a task.
#[derive(Debug, Clone)]
pub struct Takeover {
    party: Party,
    holder: String,
    time: Duration,
    dead: Option<u64>,
}

impl Takeover {
    /// A bid for a lease that lasts `time` from each renewal. `holder` is unique to this bid, and
    /// says whatever a successor needs to prove the bidder dead.
    pub fn new(party: Party, holder: impl Into<String>, time: Duration) -> Self {
        Self { party, holder: holder.into(), time, dead: None }
    }

    /// Does not wait for the lease under this fence to expire: the caller has proven its
    /// [holder](Task::holding) dead.
    #[must_use]
    pub fn from_dead(self, fence: u64) -> Self {
        Self { dead: Some(fence), ..self }
    }
}

/// A [`Task`] that holds the lease. Every commit through it is fenced.
///
/// Dropping it does not free the lease, which then has to expire.
#[derive(Debug, Clone)]
pub struct Coordinator {
    task: Task,
    lease: Lease,
    epoch: u64,
    time: Duration,
}

impl Task {
    /// Takes the lease and records a `HANDOFF`. While a live coordinator has the lease, it fails
    /// with `lease_held`.
    pub async fn take_over(&self, takeover: Takeover) -> Result<Coordinator, Error> {
        let Takeover { party, holder, time, dead } = takeover;
        let lease = self.store.acquire(&self.stream, &holder, time, dead).await?;
        let handoff = async {
            let epoch = self.read(Record::epoch).await?.saturating_add(1);
            let mut task = self.clone();
            (task.party, task.held_lease) =
                (party.clone(), Some(HeldLease { lease: lease.clone(), epoch }));
            task.commit(&Envelope::handoff(self.id().clone(), party, epoch), &Commit::new())
                .await?;
            Ok(Coordinator { task, lease: lease.clone(), epoch, time })
        };
        let outcome = handoff.await;
        if outcome.is_err() {
            // If this fails too, the lease expires.
            let _ = Commit::new().release(&lease).apply(&*self.store).await;
        }
        outcome
    }
}

impl Coordinator {
    /// Its owner epoch.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Its lease, with which the caller can fence commits of its own.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// A message from this coordinator, in its epoch.
    pub fn envelope(&self, about: &AttemptId, body: impl Into<Body>) -> Envelope {
        Envelope::new(about, self.party.clone(), self.epoch, body)
    }

    /// Renews the lease three times in each of its terms, and returns only once it is lost.
    ///
    /// It rides out a store that is unavailable: the fence keeps a late coordinator harmless.
    pub async fn hold(&self) -> Error {
        loop {
            tokio::time::sleep(self.time / 3).await;
            match self.store.renew(&self.lease, self.time).await {
                Ok(()) | Err(StoreError::Unavailable(_) | StoreError::Unknown(_)) => {}
                Err(error) => return error.into(),
            }
        }
    }

    /// Frees the lease, so that a successor need not wait.
    pub async fn release(self) -> Result<(), Error> {
        Ok(Commit::new().release(&self.lease).apply(&*self.store).await?)
    }
}

impl Deref for Coordinator {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}
