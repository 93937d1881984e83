//! The process table and signals. Each platform's file offers the same few functions.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;

use std::{collections::HashSet, io, os::unix::process::CommandExt};

pub(crate) use platform::{boot_id, machine_id, pid_namespace};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Liveness, Process};

/// A process of this boot and pid namespace.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub(crate) struct Key {
    pub(crate) pid: u32,
    #[serde(rename = "start_time")]
    pub(crate) start: u64,
}

impl Key {
    pub(crate) fn liveness(self) -> Liveness {
        match row(self.pid) {
            Ok(Some(row)) if row.key == self && row.alive => Liveness::Alive,
            Ok(_) => Liveness::Gone,
            Err(_) => Liveness::Unknown,
        }
    }

    /// Signals this very process, if it is still there.
    pub(crate) fn signal(self, signals: &[Signal]) {
        let Some(pid) = to_pid(self.pid) else { return };
        // Opened before the check, so that it cannot refer to a successor.
        #[cfg(target_os = "linux")]
        let pidfd = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty());
        if self.liveness() != Liveness::Alive {
            return;
        }
        // A refused signal shows as a survivor.
        for &signal in signals {
            #[cfg(target_os = "linux")]
            if let Ok(pidfd) = &pidfd {
                let _ = rustix::process::pidfd_send_signal(pidfd, signal);
                continue;
            }
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Kills the group that this process is in now, which also catches a fork that is under way.
    pub(crate) fn kill_group(self) {
        if let Ok(Some(row)) = row(self.pid)
            && row.key == self
            && let Some(group) = to_pid(row.group).filter(|group| !group.is_init())
        {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

/// One entry of the process table.
#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) parent: u32,
    pub(crate) group: u32,
    pub(crate) session: u32,
    /// False for a zombie.
    pub(crate) alive: bool,
    pub(crate) name: String,
}

impl Row {
    pub(crate) fn is_anchor(&self) -> bool {
        self.name.as_bytes() == crate::wire::ANCHOR_NAME.to_bytes()
    }

    pub(crate) fn process(&self) -> Process {
        let name = self.name.replace(char::is_control, "?");
        Process { pid: self.key.pid, name, start_time: self.key.start }
    }
}

/// The entry for a pid: `None` only if there is no such process, an error if there is one that cannot be read.
pub(crate) fn row(pid: u32) -> io::Result<Option<Row>> {
    let Some(checked) = to_pid(pid) else { return Ok(None) };
    platform::row(pid).or_else(|error| match rustix::process::test_kill_process(checked) {
        Err(Errno::SRCH) => Ok(None),
        _ => Err(error),
    })
}

pub(crate) fn existing(pid: u32) -> io::Result<Row> {
    row(pid)?
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("no process has pid {pid}")))
}

/// Every process that this user may see. Running out of descriptors is an error, never a shorter table.
pub(crate) fn table() -> io::Result<Vec<Row>> {
    use io::ErrorKind::{NotFound, PermissionDenied};
    let rows = platform::pids()?.into_iter().filter_map(|pid| match row(pid) {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => None,
        row => row.transpose(),
    });
    rows.collect()
}

/// The part of the table under a live subreaper, at a cost that does not grow with the rest of the machine.
pub(crate) fn subtree(root: Key) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    let mut seen = HashSet::new();
    // Twice, for those that became the root's children while their parent was being read.
    for _ in 0..2 {
        let mut pending = platform::children(root.pid).ok()?;
        while let Some(pid) = pending.pop() {
            if seen.insert(pid)
                && let Some(row) = row(pid).ok()?
            {
                pending.extend(platform::children(pid).unwrap_or_default());
                rows.push(row);
            }
        }
    }
    rows.push(row(root.pid).ok()?.filter(|row| row.key == root && row.alive)?);
    Some(rows)
}

/// A process, then its parent, and so on upwards.
pub(crate) fn lineage(pid: u32) -> impl Iterator<Item = Row> {
    std::iter::successors(existing(pid).ok(), |child| {
        existing(child.parent).ok().filter(|parent| parent.key.start <= child.key.start)
    })
}

fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

/// Has the command start in a session of its own, without a terminal.
#[allow(unsafe_code)]
pub(crate) fn in_new_session(command: &mut std::process::Command) {
    // SAFETY: the hook makes one system call, which is all that is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Has the command inherit no descriptor beyond the standard three.
#[allow(unsafe_code)]
pub(crate) fn without_inherited_descriptors(command: &mut std::process::Command) -> io::Result<()> {
    // What is opened after this listing by Rust code is close-on-exec anyway.
    let open: Vec<i32> = std::fs::read_dir(platform::DESCRIPTORS)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&fd| fd > 2)
        .collect();
    // SAFETY: the hook only calls `fcntl`, which is safe between fork and exec and refuses a closed descriptor.
    unsafe {
        command.pre_exec(move || {
            for &fd in &open {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
    Ok(())
}
