//! Naming one process for good.

use std::{io, sync::OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MachineId;
use crate::os::{self, Key};

/// Whether a process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    /// It runs, or is suspended.
    Alive,
    /// It has ended. A zombie has, and so has every process of an earlier boot.
    Gone,
    /// It cannot be seen from here: another machine, another pid namespace, or a process table that hides it.
    Unknown,
}

/// One process, never confused with a later one that gets its pid.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ProcessId {
    pid: u32,
    start_time: u64,
    boot_id: String,
    pid_namespace: String,
    machine: MachineId,
}

/// Where a process is, seen from this one.
#[derive(Debug, PartialEq)]
pub(crate) enum Place {
    Here,
    EarlierBoot,
    Elsewhere,
}

impl ProcessId {
    /// This process.
    pub fn current() -> io::Result<Self> {
        static CURRENT: OnceLock<ProcessId> = OnceLock::new();
        let pid = std::process::id();
        if let Some(current) = CURRENT.get().filter(|current| current.pid == pid) {
            return Ok(current.clone());
        }
        let (boot_id, pid_namespace) = (os::boot_id()?, os::pid_namespace()?);
        let start_time = os::existing(pid)?.key.start;
        let current =
            Self { pid, start_time, boot_id, pid_namespace, machine: MachineId::current() };
        let _ = CURRENT.set(current.clone());
        Ok(current)
    }

    /// The process that has this pid now. The error is [`NotFound`](io::ErrorKind::NotFound) if there is none.
    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(Self::current()?.neighbour(os::existing(pid)?.key))
    }

    /// Its pid, which means something only where the process runs.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// When it started, in the process table's own unit: on Linux, clock ticks since boot.
    pub fn start_time(&self) -> u64 {
        self.start_time
    }

    /// The pid namespace in which it has its pid, such as `pid:[4026531836]` on Linux.
    pub fn pid_namespace(&self) -> &str {
        // The time namespace follows it.
        self.pid_namespace.split(' ').next().unwrap_or_default()
    }

    /// The machine that it runs on.
    pub fn machine(&self) -> &MachineId {
        &self.machine
    }

    /// Whether it still runs.
    pub fn liveness(&self) -> Liveness {
        match self.place() {
            Place::Here => self.key().liveness(),
            Place::EarlierBoot => Liveness::Gone,
            Place::Elsewhere => Liveness::Unknown,
        }
    }

    pub(crate) fn place(&self) -> Place {
        match Self::current() {
            Ok(here) if here.machine == self.machine && here.boot_id != self.boot_id => {
                Place::EarlierBoot
            }
            Ok(here)
                if here.machine == self.machine && here.pid_namespace == self.pid_namespace =>
            {
                Place::Here
            }
            _ => Place::Elsewhere,
        }
    }

    pub(crate) fn key(&self) -> Key {
        Key { pid: self.pid, start: self.start_time }
    }

    /// Another process in the same place.
    pub(crate) fn neighbour(&self, key: Key) -> Self {
        Self { pid: key.pid, start_time: key.start, ..self.clone() }
    }
}
