//! Taking the attempts that plans offer to nodes.

mod serving;
mod share;

use std::{collections::BTreeSet, convert::Infallible, num::NonZeroUsize, time::Duration};

use collab_core::{Code, Error, MessageId, SessionId, task::AttemptId};
use harness_session::HeldLease;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::sleep;

pub(crate) use self::share::Share;
use crate::{PlanRunner, is_outage, roster::own_stream};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// This machine's share in the plans of a store. A machine has one at a time.
///
/// Dropping the future of [`serve`](Self::serve) leaves its agents running. The machine's next
/// node adopts them.
#[derive(Debug, Clone)]
pub struct Node {
    plans: PlanRunner,
    slots: NonZeroUsize,
    labels: BTreeSet<String>,
    name: Option<String>,
}

/// What a node has done.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeEvent {
    /// It holds its lease, and takes attempts.
    Ready,
    /// It was asked to finish its attempts, and to take no more.
    Draining,
    /// It attends to an attempt that it has taken, now or earlier.
    #[non_exhaustive]
    Attending {
        /// The attempt.
        attempt: AttemptId,
        /// Its session.
        session: Option<SessionId>,
    },
    /// It has done its part in an attempt.
    #[non_exhaustive]
    Done {
        /// The attempt.
        attempt: AttemptId,
    },
    /// It cannot read or write the task of this attempt. It goes on with the other tasks.
    #[non_exhaustive]
    Failed {
        /// The attempt.
        attempt: AttemptId,
        /// The cause.
        error: Error,
    },
    /// It has lost the store or its lease, and is trying again.
    #[non_exhaustive]
    Away {
        /// The cause.
        error: Error,
    },
}

impl Node {
    /// A node that attends to at most `slots` attempts at a time, through this runner's store and workers.
    pub fn new(plans: impl Into<PlanRunner>, slots: NonZeroUsize) -> Self {
        Self { plans: plans.into(), slots, labels: BTreeSet::new(), name: None }
    }

    /// Adds a label. The node takes a subtask only if it carries all the labels of its `on`.
    #[must_use]
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.labels.insert(label.into());
        self
    }

    /// Sets what a status calls it. The default is its machine's id.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Takes attempts and sees them through. It rides out any outage of the store, and returns
    /// only an error that waiting cannot mend, such as `lease_held` for a second node on a machine.
    pub async fn serve(
        &self,
        mut notify: impl FnMut(NodeEvent) + Send,
    ) -> Result<Infallible, Error> {
        let (store, name) = (&self.plans.store, own_stream());
        let mut held_lease =
            HeldLease::acquire(store, &name, self.plans.lease_time).await.map_err(|error| {
                match error.code() {
                    Code::LeaseHeld => Error::new(
                        Code::LeaseHeld,
                        "this machine already has a node for this store",
                    ),
                    _ => error,
                }
            });
        let (run, mut has_served) = (MessageId::random().to_string(), false);
        loop {
            let error = match held_lease {
                Ok(held_lease) => {
                    has_served = true;
                    tokio::select! {
                        Err(error) = serving::serve(self, &run, held_lease.lease(), &mut notify) => error,
                        error = held_lease.lost() => error,
                    }
                }
                Err(error) => error,
            };
            if !(has_served && is_outage(&error)) {
                return Err(error);
            }
            notify(NodeEvent::Away { error });
            sleep(RECONNECT_PAUSE).await;
            held_lease = HeldLease::acquire(store, &name, self.plans.lease_time).await;
        }
    }
}
