//! Holding a tree: what a long-lived handle and a capture have in common.

use std::sync::{Arc, Mutex};

use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::launch::{Launched, Leash};
use crate::stderr::Tail;
use crate::stop::Target;
use crate::supervisor::{Status, Supervisor};
use crate::{Grace, Signal, StopReport, lock};

/// Ends the tree when dropped.
#[derive(Debug)]
pub(crate) struct Owner {
    pub(crate) target: Arc<Target>,
    pub(crate) status: watch::Receiver<Status>,
    /// A drop kills the leader alone. Only for a tree without an anchor.
    pub(crate) spare_descendants: bool,
    keep_receipt: bool,
    leash: Option<Leash>,
    /// The first report that said stopped, which stays true.
    stopped: Mutex<Option<StopReport>>,
}

impl Owner {
    pub(crate) fn new(
        launched: Launched,
        stderr: Option<(pipe::Receiver, Arc<Mutex<Tail>>)>,
        keep_receipt: bool,
    ) -> Self {
        let Launched { identity, root, events, mut leash } = launched;
        if let Some(leash) = &mut leash {
            leash.keep_receipt = keep_receipt;
        }
        let (publish, status) = watch::channel(Status::default());
        let target = Target::owned(identity, status.clone());
        tokio::spawn(
            Supervisor { target: target.clone(), status: publish, stderr }.run(root, events),
        );
        Self {
            target,
            status,
            spare_descendants: false,
            keep_receipt,
            leash,
            stopped: Mutex::default(),
        }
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
        if !self.keep_receipt {
            self.target.identity.discard_receipt();
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.spare_descendants {
            return self.kill_leader();
        }
        if lock(&self.stopped).is_some() {
            return;
        }
        let status = *self.status.borrow();
        match self.leash.take() {
            // The tree may have frozen its anchor.
            Some(_leash) if !status.root_ended => {
                self.target.identity.root().signal(&[rustix::process::Signal::CONT])
            }
            _ if status.childless => {}
            // There is no anchor to do it, and no task can be relied on: the runtime may be shutting down.
            _ => self.target.send_blocking(Signal::Kill),
        }
        self.tidy();
    }
}
