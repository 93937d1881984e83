//! The open attempts of all tasks in a store, and their claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    AttemptId, Claim, Party, TaskId,
    claim::ClaimIndex,
    replica::{Fold, Replica},
};
use crate::{
    Error,
    store::{Commit, IntoStore, Store, StreamName},
};

/// The open attempts of all tasks in a store. Clones share what they have read.
///
/// It is one stream, written in the same commit as each `ASSIGN`, taking `ACK` and closing message.
/// So claims are taken all at once or not at all, and no attempt holds some while it waits for more.
#[derive(Debug, Clone)]
pub struct Board {
    store: Arc<dyn Store>,
    replica: Arc<Mutex<Replica<Held>>>,
}

/// An attempt that is not closed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenAttempt {
    /// Its name.
    pub id: AttemptId,
    /// Who it is addressed to or who took it. With none, an `ACK` takes it.
    pub assignee: Option<Party>,
    /// The claims that it holds.
    pub claims: Vec<Claim>,
    /// The placement that its `ASSIGN` gave.
    pub placement: Value,
}

/// The board at one instant.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Openings {
    /// What to give [`Board::changed`] to wait for anything newer.
    pub position: u64,
    /// The open attempts, in the order of their ids.
    pub attempts: Vec<OpenAttempt>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Posting {
    Opened(OpenAttempt),
    Taken(AttemptId, Party),
    Closed(AttemptId),
}

impl Board {
    /// The board of this store.
    pub fn new(store: impl IntoStore) -> Self {
        let replica = Replica::new(Self::stream(), Held::default());
        Self { store: store.into_store(), replica: Arc::new(Mutex::new(replica)) }
    }

    /// The attempts that are open now.
    pub async fn openings(&self) -> Result<Openings, Error> {
        self.read(|replica| Openings {
            position: replica.position(),
            attempts: replica.state().attempts().collect(),
        })
        .await
    }

    /// The attempt, if it is open.
    pub async fn attempt(&self, id: &AttemptId) -> Result<Option<OpenAttempt>, Error> {
        self.read(|replica| replica.state().open.get_key_value(id).map(attempt)).await
    }

    /// For each task that has an open attempt with a placement, one such attempt. The cost does not
    /// grow with the number of attempts.
    pub async fn placed(&self) -> Result<Vec<AttemptId>, Error> {
        let first = |attempts: &BTreeSet<AttemptId>| attempts.first().cloned();
        self.read(|replica| replica.state().placed.values().filter_map(first).collect()).await
    }

    /// Where the board stands now. Take it before an `ASSIGN`, so that no release is missed.
    pub async fn position(&self) -> Result<u64, Error> {
        self.read(Replica::position).await
    }

    /// Waits until an attempt is opened, taken or closed after `seen`, and gives the new position.
    /// Cancel-safe.
    pub async fn changed(&self, seen: u64) -> Result<u64, Error> {
        loop {
            let position = self.position().await?;
            if position > seen {
                return Ok(position);
            }
            self.store.changed(&Self::stream(), seen).await?;
        }
    }

    /// An attempt that excludes one of these claims, if there is one.
    pub async fn conflict(&self, claims: &[Claim]) -> Result<Option<AttemptId>, Error> {
        self.read(|replica| Some(replica.state().claims.conflict(claims)?.1.clone())).await
    }

    /// Waits until nothing excludes these claims. Another `ASSIGN` may still be first. Cancel-safe.
    pub async fn released(&self, claims: &[Claim]) -> Result<(), Error> {
        let mut seen = self.position().await?;
        while self.conflict(claims).await?.is_some() {
            seen = self.changed(seen).await?;
        }
        Ok(())
    }

    pub(super) fn stream() -> StreamName {
        StreamName::new("claims", "all")
    }

    /// Adds the posting to the commit, unless its claims are excluded.
    pub(super) async fn post(&self, commit: &mut Commit, posting: &Posting) -> Result<(), Error> {
        self.read(|replica| {
            if let Posting::Opened(opened) = posting
                && let Some((claim, holder)) = replica.state().claims.conflict(&opened.claims)
            {
                return Err(claim.excluded_by(holder));
            }
            replica.append(commit, posting).map(drop)
        })
        .await?
    }

    async fn read<T>(&self, view: impl FnOnce(&Replica<Held>) -> T) -> Result<T, Error> {
        Ok(view(&*self.lock().await?))
    }

    pub(super) async fn lock(&self) -> Result<OwnedMutexGuard<Replica<Held>>, Error> {
        let mut replica = Arc::clone(&self.replica).lock_owned().await;
        replica.catch_up(&*self.store).await?;
        Ok(replica)
    }
}

#[derive(Debug, Default)]
pub(super) struct Held {
    open: BTreeMap<AttemptId, Listing>,
    claims: ClaimIndex,
    placed: BTreeMap<TaskId, BTreeSet<AttemptId>>,
}

#[derive(Debug)]
struct Listing {
    assignee: Option<Party>,
    claims: Vec<Claim>,
    /// Shared, because a plan may make thousands of offers with the same one.
    placement: Arc<Value>,
}

fn attempt((id, listing): (&AttemptId, &Listing)) -> OpenAttempt {
    OpenAttempt {
        id: id.clone(),
        assignee: listing.assignee.clone(),
        claims: listing.claims.clone(),
        placement: Value::clone(&listing.placement),
    }
}

impl Held {
    fn attempts(&self) -> impl Iterator<Item = OpenAttempt> {
        self.open.iter().map(attempt)
    }

    pub(super) fn conflict<'a>(&self, wanted: &'a [Claim]) -> Option<(&'a Claim, &AttemptId)> {
        self.claims.conflict(wanted)
    }

    fn insert(&mut self, OpenAttempt { id, assignee, claims, placement }: OpenAttempt) {
        if !placement.is_null() {
            self.placed.entry(id.task.clone()).or_default().insert(id.clone());
        }
        self.claims.insert(&id, &claims);
        let placement = match self.open.range(..&id).next_back() {
            Some((_, before)) if *before.placement == placement => Arc::clone(&before.placement),
            _ => Arc::new(placement),
        };
        self.open.insert(id, Listing { assignee, claims, placement });
    }
}

impl Fold for Held {
    type Event = Posting;

    fn fold(&mut self, posting: &Posting) -> Result<(), String> {
        let not_open = |id: &AttemptId| format!("{id} is not open");
        match posting.clone() {
            Posting::Opened(attempt) => self.insert(attempt),
            Posting::Taken(id, taker) => {
                self.open.get_mut(&id).ok_or_else(|| not_open(&id))?.assignee = Some(taker);
            }
            Posting::Closed(id) => {
                let attempt = self.open.remove(&id).ok_or_else(|| not_open(&id))?;
                self.claims.remove(&id, &attempt.claims);
                if self
                    .placed
                    .get_mut(&id.task)
                    .is_some_and(|all| all.remove(&id) && all.is_empty())
                {
                    self.placed.remove(&id.task);
                }
            }
        }
        Ok(())
    }
}

impl Serialize for Held {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.attempts())
    }
}

impl<'de> Deserialize<'de> for Held {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut held = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|attempt| held.insert(attempt));
        Ok(held)
    }
}
