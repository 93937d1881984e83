//! Holding a tree: what a long-lived handle and a capture have in common.

use std::sync::{Arc, Mutex};

use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::launch::{Launched, Leash};
use crate::stderr::Tail;
use crate::stop::Target;
use crate::supervisor::{Status, Supervisor};
use crate::{Grace, Signal, StopReport, lock};

/// What an owner leaves behind.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    /// A receipt, if the owner dies.
    ReceiptOnDeath,
    /// A receipt, always.
    KeepReceipt,
    /// Nothing: nobody else has the tree's identity.
    NoReceipt,
    /// The leader's descendants. Only for a tree without an anchor.
    LeaderOnly,
}

/// Ends the tree when dropped.
#[derive(Debug)]
pub(crate) struct Owner {
    pub(crate) target: Arc<Target>,
    pub(crate) status: watch::Receiver<Status>,
    terms: Terms,
    leash: Option<Leash>,
    /// The first report that said stopped, which stays true.
    stopped: Mutex<Option<StopReport>>,
}

impl Owner {
    pub(crate) fn new(
        launched: Launched,
        stderr: Option<(pipe::Receiver, Arc<Mutex<Tail>>)>,
        terms: Terms,
    ) -> Self {
        let Launched { identity, root, events, mut leash } = launched;
        if let Some(leash) = &mut leash {
            leash.keep_receipt = terms == Terms::KeepReceipt;
            if terms == Terms::NoReceipt {
                leash.waive_receipt();
            }
        }
        let (publish, status) = watch::channel(Status::default());
        let target = Target::owned(identity, status.clone());
        let observes = terms != Terms::LeaderOnly;
        tokio::spawn(
            Supervisor { target: target.clone(), status: publish, stderr, observes }
                .run(root, events),
        );
        Self { target, status, terms, leash, stopped: Mutex::default() }
    }

    pub(crate) async fn stop(&self, grace: Grace) -> StopReport {
        if let Some(report) = lock(&self.stopped).clone() {
            return report;
        }
        let report = self.target.stop(grace).await;
        if !report.stopped {
            return report;
        }
        self.tidy();
        lock(&self.stopped).get_or_insert(report).clone()
    }

    pub(crate) fn kill_leader(&self) {
        self.target.identity.leader.key().signal(&[rustix::process::Signal::KILL]);
    }

    fn tidy(&self) {
        if self.terms != Terms::KeepReceipt {
            self.target.identity.discard_receipt();
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.terms == Terms::LeaderOnly {
            return self.kill_leader();
        }
        if lock(&self.stopped).is_some() {
            return;
        }
        self.leash = None;
        if let Some(anchor) = self.target.identity.live_anchor() {
            // The tree may have frozen it.
            anchor.signal(&[rustix::process::Signal::CONT]);
        } else if !self.status.borrow().childless {
            // No anchor will do it, and no task can be relied on: the runtime may be shutting down.
            self.target.send_blocking(Signal::Kill);
        }
        self.tidy();
    }
}
