//! The one task that owns a tree's child process: it drains stderr, reaps, and publishes what it learns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{UnixStream, unix::pipe};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::stderr::Tail;
use crate::stop::Target;
use crate::wire::Event;
use crate::{Exit, Liveness, lock, output};

/// How often a tree without an anchor is looked at.
const OBSERVE_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Status {
    /// Set once all that the leader wrote to stderr is in the tail.
    pub(crate) exit: Option<Exit>,
    /// Our own child, the anchor or else the leader, is reaped.
    pub(crate) root_ended: bool,
    /// The anchor ended because no descendant was left.
    pub(crate) childless: bool,
}

pub(crate) async fn leader_exit(status: &watch::Receiver<Status>) -> Exit {
    let mut status = status.clone();
    let exit =
        status.wait_for(|status| status.exit.is_some()).await.ok().and_then(|status| status.exit);
    exit.unwrap_or(Exit::Unknown)
}

pub(crate) struct Supervisor {
    pub(crate) target: Arc<Target>,
    pub(crate) status: watch::Sender<Status>,
    pub(crate) stderr: Option<(pipe::Receiver, Arc<Mutex<Tail>>)>,
    /// False when descendants are none of our business.
    pub(crate) observes: bool,
}

impl Supervisor {
    pub(crate) async fn run(self, root: Child, events: Option<UnixStream>) {
        let follow = async {
            match events {
                Some(events) => self.follow_anchor(root, events).await,
                None => self.follow_leader(root).await,
            }
        };
        tokio::select! {
            () = follow => {}
            () = self.drain_stderr() => {}
        }
    }

    async fn follow_anchor(&self, mut anchor: Child, mut events: UnixStream) {
        let mut childless = false;
        let mut bytes = [0; Event::LEN];
        while !childless && events.read_exact(&mut bytes).await.is_ok() {
            match Event::decode(bytes) {
                Some(Event::LeaderExited { status }) => {
                    self.publish(Exit::from_wait_status(status))
                }
                Some(Event::Childless) => childless = true,
                _ => {}
            }
        }
        drop(events);
        let _ = anchor.wait().await;
        if childless {
            self.status.send_modify(|status| (status.root_ended, status.childless) = (true, true));
            return;
        }

        self.target.root_just_ended().await;
        self.status.send_modify(|status| status.root_ended = true);
        let orphaned_leader = async {
            while self.target.identity.leader.liveness() != Liveness::Gone {
                sleep(OBSERVE_EVERY / 10).await;
            }
            self.publish(Exit::Unknown);
        };
        tokio::join!(orphaned_leader, self.observe());
    }

    async fn follow_leader(&self, mut leader: Child) {
        let reap = async {
            let exit = leader.wait().await.map_or(Exit::Unknown, Exit::from);
            self.target.root_just_ended().await;
            self.status.send_modify(|status| status.root_ended = true);
            self.publish(exit);
        };
        tokio::join!(reap, self.observe());
    }

    /// Keeps track of descendants while their parents can still be traced, until none is left.
    async fn observe(&self) {
        if !self.observes {
            return;
        }
        loop {
            let mut status = self.status.subscribe();
            let exited = status.borrow().exit.is_some();
            if self.target.look().await.is_ok_and(|seen| exited && seen.running().next().is_none())
            {
                return;
            }
            tokio::select! {
                () = sleep(OBSERVE_EVERY) => {}
                _ = status.changed() => {}
            }
        }
    }

    fn publish(&self, exit: Exit) {
        if let Some((pipe, tail)) = &self.stderr {
            lock(tail).push(&output::take_buffered(pipe));
        }
        self.status.send_modify(|status| status.exit = status.exit.or(Some(exit)));
    }

    /// Never returns.
    async fn drain_stderr(&self) {
        if let Some((pipe, tail)) = &self.stderr {
            output::read_to_end(pipe, |bytes| lock(tail).push(bytes)).await;
        }
        std::future::pending().await
    }
}
