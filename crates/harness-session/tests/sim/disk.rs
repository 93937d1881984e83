//! What the store holds, and how much of it would survive a power cut.

use collab_core::store::{Commit, Lease, Memory, Store, StoreError, StreamName};
use futures_util::FutureExt;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    tally::Reached,
    world::{LEASE_TIME, Pid, World},
};

#[derive(Default)]
pub struct Disk {
    pub memory: Memory,
    /// Like a write-ahead log: a sync covers all before it, and a power cut leaves a prefix.
    log: Vec<Write>,
    synced: usize,
    pub holder: Option<Pid>,
    /// Whether the holder has written to the journal yet.
    holder_has_written: bool,
    pub in_flight: Vec<InFlight>,
    pub full_until: Option<Instant>,
}

enum Write {
    Commit(Commit),
    Grant(StreamName, String),
}

pub struct InFlight {
    pub pid: Pid,
    pub commit: Commit,
    pub result: oneshot::Sender<Result<(), StoreError>>,
}

pub fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the in-memory store never waits")
}

pub fn writes_journal(commit: &Commit) -> bool {
    commit.appends().iter().any(|append| append.name().kind() == "session")
}

impl Disk {
    pub fn require_room(&self) -> Result<(), StoreError> {
        match self.full_until {
            Some(until) if Instant::now() < until => {
                Err(StoreError::Unavailable("the disk is full".to_owned()))
            }
            _ => Ok(()),
        }
    }
}

impl World {
    pub fn land(&mut self, pid: Pid, commit: &Commit) -> Result<(), StoreError> {
        self.disk.require_room()?;
        let is_stale = writes_journal(commit) && pid != 0 && self.disk.holder != Some(pid);
        if is_stale && self.disk.holder.is_some() && !self.disk.holder_has_written {
            self.tally.count(Reached::CommitThatOnlyTheFenceStops);
        }
        at_once(self.disk.memory.commit(commit))?;
        self.require(
            !is_stale,
            format_args!("p{pid} wrote to the journal without holding the lease"),
        );
        self.disk.log.push(Write::Commit(commit.clone()));
        if !commit.releases().is_empty() {
            self.disk.holder = None;
        }
        if commit.is_synced() {
            self.disk.synced = self.disk.log.len();
        }
        if writes_journal(commit) {
            self.disk.holder_has_written = true;
            self.read_journal();
        }
        if commit.is_synced() {
            self.ledger.mark_synced();
        }
        Ok(())
    }

    pub fn grant(
        &mut self,
        pid: Pid,
        name: &StreamName,
        holder: &str,
        dead: Option<u64>,
    ) -> Result<Lease, StoreError> {
        self.disk.require_room()?;
        let lease = at_once(self.disk.memory.acquire(name, holder, LEASE_TIME, dead))?;
        self.disk.log.push(Write::Grant(name.clone(), holder.to_owned()));
        self.disk.holder_has_written = false;
        if let Some(replaced) = self.disk.holder.replace(pid)
            && self.processes[replaced].thaws_at.is_some()
        {
            self.tally.count(Reached::LeaseTakenFromFrozenHolder);
            if !self.one_in(3) {
                self.thaw(replaced);
            }
        }
        Ok(lease)
    }

    pub fn cut_power(&mut self) {
        self.check_replay();
        for pid in 1..self.processes.len() {
            self.crash(pid);
        }
        let disk = &mut self.disk;
        let kept = self.dice.usize(disk.synced..=disk.log.len());
        if disk.log.drain(kept..).any(|lost| matches!(lost, Write::Commit(_))) {
            self.tally.count(Reached::UnsyncedCommitLost);
        }
        (disk.memory, disk.synced, disk.holder) = (Memory::new(), kept, None);
        disk.in_flight.clear();
        for write in &disk.log {
            at_once(write.redo(&disk.memory)).expect("a prefix of the log applies again");
        }
        self.reread_journal();
    }
}

impl Write {
    async fn redo(&self, memory: &Memory) -> Result<(), StoreError> {
        match self {
            Self::Commit(commit) => memory.commit(commit).await,
            Self::Grant(name, holder) => {
                let earlier = memory.holding(name).await?.map(|holding| holding.fence());
                memory.acquire(name, holder, LEASE_TIME, earlier).await.map(drop)
            }
        }
    }
}
