//! What nodes say of themselves, for their operator and for a status that tells why an attempt waits.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use collab_core::{
    Code, Error,
    store::{Commit, Cursor, Head, Lease, Store, StoreError, StreamName, StreamState},
    task::AttemptId,
};
use harness_session::HeldLease;
use jiff::Timestamp;
use proc_group::MachineId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::PlanRunner;

const KIND: &str = "node";
const NAMES_PER_PAGE: usize = 256;
const REASONS_SHOWN: usize = 5;

/// A node's latest word. Each is a checkpoint, so reading it costs the same however many came before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notice {
    /// Its name for people.
    pub name: String,
    /// Tells this start of the node from every other.
    pub run: String,
    pub labels: BTreeSet<String>,
    pub hosts: Vec<String>,
    pub slots: usize,
    pub running: usize,
    pub is_draining: bool,
    pub lease_time: Duration,
    /// The offers that it has the labels for and cannot take, each with the reason.
    pub refusals: BTreeMap<String, String>,
}

/// A node that has served this store.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    /// What attempts call it.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// Whether it takes work.
    pub state: NodeState,
    /// What a subtask's `on` can ask for.
    pub labels: BTreeSet<String>,
    /// The hosts that it found installed when it started.
    pub hosts: Vec<String>,
    /// How many attempts it runs at most.
    pub slots: usize,
    /// How many it runs now, or ran when it was last seen.
    pub running: usize,
    /// When it last renewed its lease, if the store can tell.
    #[schemars(with = "Option<String>")]
    pub last_seen: Option<Timestamp>,
}

/// Whether a node takes work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// It takes attempts while it has a free slot.
    Ready,
    /// It finishes its attempts, and takes no more.
    Draining,
    /// It has stopped, or cannot reach the store.
    Away,
}

/// The nodes that hold their leases, by the names of their streams.
#[derive(Debug)]
pub(crate) struct Roster(BTreeMap<String, Notice>);

/// The stream and the lease of this machine's node. It is also the name that the node takes attempts under.
pub(crate) fn own_stream() -> StreamName {
    StreamName::new(KIND, MachineId::current())
}

/// Any record in this stream asks that run of a node to drain.
pub(crate) fn drain_stream(run: &str) -> StreamName {
    StreamName::new("drain", run)
}

async fn is_present(store: &dyn Store, node: &StreamName) -> Result<bool, Error> {
    Ok(HeldLease::holder(store, node).await?.is_some())
}

pub(crate) async fn takes_work(store: &dyn Store, node: &str) -> Result<bool, Error> {
    let node = StreamName::from_stored(node);
    Ok(is_present(store, &node).await?
        && Notice::read(store, &node).await?.is_none_or(|it| !it.is_draining))
}

pub(crate) async fn await_absence(plans: &PlanRunner, node: &str) -> Result<(), Error> {
    loop {
        sleep(plans.lease_time / 6).await;
        if !is_present(&*plans.store, &StreamName::from_stored(node)).await? {
            return Ok(());
        }
    }
}

async fn notices(store: &dyn Store) -> Result<Vec<(StreamName, Notice)>, Error> {
    let (prefix, mut notices) = (StreamName::new(KIND, ""), Vec::new());
    let mut names = store.names(prefix.as_str(), None, NAMES_PER_PAGE).await?;
    while !names.is_empty() {
        for name in &names {
            notices.extend(Notice::read(store, name).await?.map(|notice| (name.clone(), notice)));
        }
        names = store.names(prefix.as_str(), names.last(), NAMES_PER_PAGE).await?;
    }
    Ok(notices)
}

impl Notice {
    pub(crate) async fn post(&self, store: &dyn Store, lease: &Lease) -> Result<(), Error> {
        let head = match store.state(lease.name()).await? {
            StreamState::Live { head, .. } => head,
            _ => Head::EMPTY,
        };
        let mut commit = Commit::new();
        commit.stream(lease.name(), head).push_checkpoint(serde_json::json!(self).to_string());
        // What loses it also ends the node.
        Ok(commit.fence(lease).unsynced().apply(store).await?)
    }

    async fn read(store: &dyn Store, node: &StreamName) -> Result<Option<Self>, Error> {
        let mut cursor = Cursor::at_checkpoint(store, node.clone()).await?;
        let Some(record) = cursor.next_page(store).await?.pop() else { return Ok(None) };
        let damaged = |error| StoreError::damaged(node, record.position(), error);
        Ok(serde_json::from_slice(record.bytes()).map_err(damaged)?)
    }

    async fn status(self, store: &dyn Store, node: &StreamName) -> Result<NodeStatus, Error> {
        let state = match is_present(store, node).await? {
            true if self.is_draining => NodeState::Draining,
            true => NodeState::Ready,
            false => NodeState::Away,
        };
        let expiry = store.holding(node).await?.and_then(|holding| holding.expiry());
        let last_seen = expiry.and_then(|expiry| expiry.checked_sub(self.lease_time).ok());
        let Self { name, labels, hosts, slots, running, .. } = self;
        Ok(NodeStatus {
            id: node.to_string(),
            name,
            state,
            labels,
            hosts,
            slots,
            running,
            last_seen,
        })
    }
}

impl PlanRunner {
    /// Every node that has served this store.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        let mut nodes = Vec::new();
        for (node, notice) in notices(&*self.store).await? {
            nodes.push(notice.status(&*self.store, &node).await?);
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// Has a node take no more attempts until it is started again, and waits for those that it runs.
    /// `name` is its name or its id; the default is this machine's node.
    pub async fn drain(&self, name: Option<&str>) -> Result<NodeStatus, Error> {
        let (store, own) = (&*self.store, own_stream());
        let (name, mut named) = (name.unwrap_or(own.as_str()), Vec::new());
        for (node, notice) in notices(store).await? {
            if [node.as_str(), &notice.name].contains(&name) && is_present(store, &node).await? {
                named.push((node, notice));
            }
        }
        let refuse = |problem: &str| {
            let message = format!(
                "{problem} {name:?}; `collab node ls --json` gives each node's name and id"
            );
            Err(Error::new(Code::InvalidArgument, message))
        };
        let (node, run) = match &named[..] {
            [(node, notice)] => (node, &notice.run),
            [] => return refuse("no node runs as"),
            _ => return refuse("several nodes are called"),
        };
        let mut request = Commit::new();
        request.stream(&drain_stream(run), Head::EMPTY).push("drain");
        match request.apply(store).await {
            Ok(()) | Err(StoreError::Conflict(_)) => {}
            Err(error) => return Err(error.into()),
        }
        loop {
            let seen = Cursor::at_checkpoint(store, node.clone()).await?.position() + 1;
            let notice = Notice::read(store, node).await?.filter(|notice| notice.run == *run);
            match notice {
                Some(notice) if notice.is_draining && notice.running == 0 => {
                    return notice.status(store, node).await;
                }
                Some(_) if is_present(store, node).await? => {}
                _ => {
                    return Err(Error::new(
                        Code::LeaseLost,
                        format!("{name} went away before it had drained"),
                    ));
                }
            }
            timeout(self.lease_time / 3, store.changed(node, seen)).await.unwrap_or(Ok(()))?;
        }
    }
}

impl Roster {
    pub(crate) async fn read(store: &dyn Store) -> Result<Self, Error> {
        let mut nodes = BTreeMap::new();
        for (node, notice) in notices(store).await? {
            nodes.extend(is_present(store, &node).await?.then(|| (node.to_string(), notice)));
        }
        Ok(Self(nodes))
    }

    /// What an attempt that was offered to nodes waits for, if it waits for a node.
    pub(crate) fn explain(
        &self,
        offer: &AttemptId,
        taker: Option<&str>,
        labels: &BTreeSet<String>,
    ) -> Option<String> {
        if let Some(taker) = taker {
            return (!self.0.contains_key(taker)).then(|| format!("{taker} took it, and is away"));
        }
        let offer = offer.to_string();
        let refusal = |node: &Notice| match labels.difference(&node.labels).next() {
            Some(label) => Some(format!("{}: it lacks the label {label:?}", node.name)),
            None if node.is_draining => Some(format!("{}: it is draining", node.name)),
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
