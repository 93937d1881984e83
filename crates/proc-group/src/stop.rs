//! Signalling a tree until it is gone, for its owner and for a later process alike.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs::File, io};

use rustix::process::Signal as Os;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::members::{Members, Sighting};
use crate::os::{self, Key};
use crate::supervisor::Status;
use crate::{
    Exit, Grace, Liveness, Process, Scope, Signal, StopReport, TreeIdentity, lock, unblock,
};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How long one round of KILL gets before the next.
const KILL_ROUND: Duration = Duration::from_millis(100);

/// A tree on this machine, and what has been seen of it and done to it.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) identity: TreeIdentity,
    witness: Witness,
    members: Mutex<Members>,
    ledger: Mutex<Ledger>,
}

/// How to learn that the anchor ended childless.
#[derive(Debug)]
enum Witness {
    /// The anchor tells its owner, so that a proof needs no disk.
    Owner(watch::Receiver<Status>),
    /// The receipt, opened early: its owner may remove it as soon as the tree is gone.
    Receipt(Option<File>),
}

#[derive(Debug, Default)]
struct Ledger {
    signals: Vec<Signal>,
    signalled: BTreeMap<Key, Process>,
}

#[derive(Debug)]
pub(crate) enum Finding {
    Gone { scope: Scope, exit: Option<Exit> },
    Running,
    Unclear,
}

impl Target {
    pub(crate) fn owned(identity: TreeIdentity, status: watch::Receiver<Status>) -> Arc<Self> {
        Self::new(identity, Witness::Owner(status))
    }

    pub(crate) async fn stored(identity: TreeIdentity) -> Arc<Self> {
        let anchor = identity.anchor.clone();
        let receipt = unblock(move || Ok(anchor.and_then(|anchor| anchor.receipt.open()))).await;
        Self::new(identity, Witness::Receipt(receipt.ok().flatten()))
    }

    fn new(identity: TreeIdentity, witness: Witness) -> Arc<Self> {
        Arc::new(Self {
            members: Mutex::new(identity.members()),
            identity,
            witness,
            ledger: Mutex::default(),
        })
    }

    /// TERM, wait, then KILL until nothing is left.
    pub(crate) async fn stop(self: &Arc<Self>, grace: Grace) -> StopReport {
        if !grace.term.is_zero() {
            self.send(Signal::Term).await;
            if let Ok(finding) = timeout(grace.term, self.gone()).await {
                return self.report(finding).await;
            }
        }
        let began = tokio::time::Instant::now();
        loop {
            self.send(Signal::Kill).await;
            if let Ok(finding) = timeout(KILL_ROUND, self.gone()).await {
                return self.report(finding).await;
            }
            if began.elapsed() >= grace.kill {
                return self.report(self.examine().await).await;
            }
        }
    }

    async fn gone(self: &Arc<Self>) -> Finding {
        if let (Witness::Owner(status), Some(_)) = (&self.witness, &self.identity.anchor) {
            let _ = status.clone().wait_for(|status| status.root_ended).await;
        }
        let mut pause = FIRST_PAUSE;
        loop {
            if let finding @ Finding::Gone { .. } = self.examine().await {
                return finding;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(crate) async fn examine(self: &Arc<Self>) -> Finding {
        if let Some(status) = self.status().filter(|status| status.childless) {
            return Finding::Gone { scope: Scope::Contained, exit: status.exit };
        }
        let this = self.clone();
        unblock(move || this.examine_blocking()).await.unwrap_or(Finding::Unclear)
    }

    fn examine_blocking(&self) -> io::Result<Finding> {
        if let Some(anchor) = &self.identity.anchor {
            match anchor.liveness() {
                Liveness::Alive => return Ok(Finding::Running),
                Liveness::Unknown => return Ok(Finding::Unclear),
                Liveness::Gone => {}
            }
            let opened =
                if let Witness::Receipt(file) = &self.witness { file.as_ref() } else { None };
            let signed = |file: &File| anchor.receipt.verify(file);
            if let Some(exit) = opened.and_then(signed).or_else(|| signed(&anchor.receipt.open()?))
            {
                return Ok(Finding::Gone { scope: Scope::Contained, exit: Some(exit) });
            }
        }
        // Twice, because a process that forks and exits can slip through one reading of the table.
        for _ in 0..2 {
            let sighting = self.look_blocking()?;
            if sighting.members.iter().any(|row| row.alive) {
                return Ok(Finding::Running);
            } else if sighting.running().next().is_some() {
                return Ok(Finding::Unclear);
            }
        }
        Ok(match self.identity.leader.liveness() {
            Liveness::Gone => Finding::Gone { scope: Scope::Observed, exit: None },
            Liveness::Alive | Liveness::Unknown => Finding::Unclear,
        })
    }

    /// The tree's processes, without the anchor.
    pub(crate) async fn look(self: &Arc<Self>) -> io::Result<Sighting> {
        let this = self.clone();
        unblock(move || this.look_blocking()).await
    }

    fn look_blocking(&self) -> io::Result<Sighting> {
        lock(&self.members).look()
    }

    /// For the parent that has just reaped the root: until then, the root kept its session's number from reuse.
    pub(crate) async fn root_just_ended(self: &Arc<Self>) {
        let (this, now) = (self.clone(), Instant::now());
        let _ = unblock(move || {
            lock(&this.members).vouch_for(this.identity.root().pid, now);
            this.look_blocking()
        })
        .await;
    }

    async fn send(self: &Arc<Self>, signal: Signal) {
        if !self.status().is_some_and(|status| status.childless) {
            let this = self.clone();
            // What could not be signalled shows in the finding.
            let _ = tokio::task::spawn_blocking(move || this.send_blocking(signal)).await;
        }
    }

    pub(crate) fn send_blocking(&self, signal: Signal) {
        let members = self.look_blocking().unwrap_or_default().members;
        let running = || members.iter().filter(|row| row.alive);
        if running().next().is_some() {
            let mut ledger = lock(&self.ledger);
            ledger.signalled.extend(running().map(|row| (row.key, row.process())));
            if !ledger.signals.contains(&signal) {
                ledger.signals.push(signal);
            }
        }

        // The tree may have frozen its anchor, hence CONT. ALRM has the anchor kill from its side, where it wins
        // races that a reader of the process table loses.
        let (to_anchor, to_members): (&[Os], &[Os]) = match signal {
            Signal::Term => (&[Os::CONT], &[Os::TERM, Os::CONT]),
            Signal::Kill => (&[Os::ALARM, Os::CONT], &[Os::KILL]),
        };
        match self.identity.live_anchor() {
            Some(anchor) => anchor.signal(to_anchor),
            None if signal == Signal::Kill => members.iter().for_each(|row| row.key.kill_group()),
            None => {}
        }
        running().for_each(|row| row.key.signal(to_members));
    }

    fn status(&self) -> Option<Status> {
        if let Witness::Owner(status) = &self.witness { Some(*status.borrow()) } else { None }
    }

    async fn report(self: &Arc<Self>, finding: Finding) -> StopReport {
        let mut report = StopReport::unknown();
        let mut left = Sighting::default();
        if let Finding::Gone { scope, exit } = finding {
            (report.stopped, report.scope, report.exit) = (true, scope, exit);
            if let Witness::Owner(status) = &self.witness {
                // The leader is dead, so its supervisor is about to say how.
                let _ = status
                    .clone()
                    .wait_for(|status| status.exit.is_some() && status.root_ended)
                    .await;
            }
        } else {
            left = self.look().await.unwrap_or_default();
            report.survivors = left.running().map(os::Row::process).collect();
            if self.identity.live_anchor().is_some() {
                report.scope = Scope::Contained;
            }
        }
        report.exit = report.exit.or(self.status().and_then(|status| status.exit));

        let ledger = lock(&self.ledger);
        let mut killed = ledger.signalled.clone();
        for survivor in left.running() {
            killed.remove(&survivor.key);
        }
        report.killed = killed.into_values().collect();
        report.signals = ledger.signals.clone();
        report
    }
}
