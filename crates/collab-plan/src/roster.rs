//! What nodes say of themselves, so that a status can tell why an attempt waits.

use std::collections::{BTreeMap, BTreeSet};

use collab_core::{
    Error,
    store::{Commit, Cursor, Head, Lease, Store, StoreError, StreamName, StreamState},
    task::{AttemptId, Party},
};
use harness_session::HeldLease;
use proc_group::MachineId;
use serde::{Deserialize, Serialize};

const KIND: &str = "node";
const NAMES_PER_PAGE: usize = 256;
const REASONS_SHOWN: usize = 5;

/// A node's latest word. Each is a checkpoint, so reading it costs the same however many came before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notice {
    /// Its name for people.
    pub name: String,
    pub labels: BTreeSet<String>,
    /// The offers that it has the labels for and cannot take, each with the reason.
    pub refusals: BTreeMap<String, String>,
}

/// The nodes that hold their leases, by the names of their streams.
#[derive(Debug)]
pub(crate) struct Roster(BTreeMap<String, Notice>);

/// The stream and the lease of this machine's node. It is also the name that the node takes attempts under.
pub(crate) fn own_stream() -> StreamName {
    StreamName::new(KIND, MachineId::current())
}

impl Notice {
    pub(crate) async fn post(&self, store: &dyn Store, lease: &Lease) -> Result<(), Error> {
        let head = match store.state(lease.name()).await? {
            StreamState::Live { head, .. } => head,
            _ => Head::EMPTY,
        };
        let mut commit = Commit::new();
        commit.stream(lease.name(), head).push_checkpoint(serde_json::json!(self).to_string());
        Ok(commit.fence(lease).apply(store).await?)
    }
}

impl Roster {
    pub(crate) async fn read(store: &dyn Store) -> Result<Self, Error> {
        let (prefix, mut nodes) = (StreamName::new(KIND, ""), BTreeMap::new());
        let mut names = store.names(prefix.as_str(), None, NAMES_PER_PAGE).await?;
        while !names.is_empty() {
            for name in &names {
                if HeldLease::holder(store, name).await?.is_some()
                    && let Some(record) = Cursor::at_checkpoint(store, name.clone())
                        .await?
                        .next_page(store)
                        .await?
                        .pop()
                {
                    let notice = serde_json::from_slice(record.bytes());
                    nodes.insert(
                        name.to_string(),
                        notice
                            .map_err(|error| StoreError::damaged(name, record.position(), error))?,
                    );
                }
            }
            names = store.names(prefix.as_str(), names.last(), NAMES_PER_PAGE).await?;
        }
        Ok(Self(nodes))
    }

    /// What an attempt that was offered to nodes waits for, if it waits for a node.
    pub(crate) fn explain(
        &self,
        offer: &AttemptId,
        taker: Option<&Party>,
        labels: &BTreeSet<String>,
    ) -> Option<String> {
        if let Some(taker) = taker {
            return (!self.0.contains_key(&taker.agent))
                .then(|| format!("{} took it, and is away", taker.agent));
        }
        let offer = offer.to_string();
        let refusal = |node: &Notice| match labels.difference(&node.labels).next() {
            Some(label) => Some(format!("{}: it lacks the label {label:?}", node.name)),
            None => Some(format!("{}: {}", node.name, node.refusals.get(&offer)?)),
        };
        Some(match self.0.values().map(refusal).collect::<Option<Vec<_>>>() {
            None => "waits for a node with a free slot".to_owned(),
            Some(reasons) if reasons.is_empty() => {
                "no node is running; start `collab node`".to_owned()
            }
            Some(reasons) => format!(
                "no node can take it ({})",
                reasons[..reasons.len().min(REASONS_SHOWN)].join("; ")
            ),
        })
    }
}
