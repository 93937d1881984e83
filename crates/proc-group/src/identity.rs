//! A tree as a later process knows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::members::Members;
use crate::os::{self, Key};
use crate::process_id::Place;
use crate::receipt::Receipt;
use crate::stop::{Finding, Target};
use crate::{Grace, Liveness, ProcessId, Scope, StopProof, StopReport};

/// Names a tree, so that any later process can confirm that it is gone, or stop it. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TreeIdentity {
    pub(crate) leader: ProcessId,
    pub(crate) anchor: Option<AnchorId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AnchorId {
    #[serde(flatten)]
    pub(crate) key: Key,
    pub(crate) receipt: Receipt,
}

impl AnchorId {
    pub(crate) fn liveness(&self) -> Liveness {
        match os::row(self.key.pid) {
            Ok(Some(row)) if row.key == self.key && row.alive && row.is_anchor() => Liveness::Alive,
            Ok(_) => Liveness::Gone,
            Err(_) => Liveness::Unknown,
        }
    }
}

/// What [`TreeIdentity::check`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TreeState {
    /// Nothing within this scope runs.
    Gone(Scope),
    /// At least one process runs.
    Alive,
    /// It cannot be told from here, as for a tree on another machine or in another pid namespace.
    Unknown,
}

impl TreeIdentity {
    /// The process that the command started.
    pub fn leader(&self) -> &ProcessId {
        &self.leader
    }

    /// The scope that the tree was started with. A proof's can be weaker.
    pub fn scope(&self) -> Scope {
        if self.anchor.is_some() { Scope::Contained } else { Scope::Observed }
    }

    /// Looks whether the tree still runs, and sends no signal.
    pub async fn check(&self) -> TreeState {
        match self.leader.place() {
            Place::Elsewhere => TreeState::Unknown,
            Place::EarlierBoot => TreeState::Gone(Scope::best()),
            Place::Here => match Target::stored(self.clone()).await.examine().await {
                Finding::Gone { scope, .. } => TreeState::Gone(scope),
                Finding::Running => TreeState::Alive,
                Finding::Unclear => TreeState::Unknown,
            },
        }
    }

    /// Stops the tree, whether its owner is dead, frozen or well. Several processes may do so at once.
    ///
    /// Only the owner can close stdin, so this starts with TERM. Where [`check`](Self::check) says unknown, nothing
    /// doubtful is signalled and the proof says that the tree is not stopped. The receipt is left in place.
    pub async fn stop(&self, grace: Grace) -> StopProof {
        StopProof(match self.leader.place() {
            Place::Elsewhere => StopReport::unknown(),
            Place::EarlierBoot => StopReport::nothing_running(),
            Place::Here => Target::stored(self.clone()).await.stop(grace).await,
        })
    }

    /// Whether that process runs inside this tree, and so would die with it.
    pub fn contains(&self, process: &ProcessId) -> bool {
        if self.leader.place() != Place::Here || process.place() != Place::Here {
            return false;
        }
        let sighting = self.members().look().unwrap_or_default();
        sighting.members.iter().any(|row| row.alive && row.key == process.key())
    }

    /// Removes the receipt, after which a new proof for this tree is `observed` at best.
    ///
    /// Call it once the outcome of a stop is stored. A receipt that is missing or cannot be removed is no error.
    pub fn discard_receipt(&self) {
        if let Some(anchor) = &self.anchor {
            anchor.receipt.discard();
        }
    }

    /// The process that made the tree's first session.
    pub(crate) fn root(&self) -> Key {
        self.anchor.as_ref().map_or(self.leader.key(), |anchor| anchor.key)
    }

    /// The anchor, unless there is none or it has ended.
    pub(crate) fn live_anchor(&self) -> Option<Key> {
        self.anchor
            .as_ref()
            .filter(|anchor| anchor.liveness() != Liveness::Gone)
            .map(|anchor| anchor.key)
    }

    pub(crate) fn members(&self) -> Members {
        Members::new(self.anchor.as_ref().map(|anchor| anchor.key), self.leader.key())
    }
}

/// Whether this process descends from an anchor, so that all it starts, even detached, ends with that tree.
///
/// An anchor outside this process's pid namespace cannot be seen, and an observed tree has none.
pub fn inside_tree() -> bool {
    os::lineage(std::process::id()).skip(1).any(|row| row.is_anchor())
}
