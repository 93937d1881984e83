//! Finds a seal's processes in `/proc`. It shares no code with `proc-group`, whose proofs it is used to check.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::HANG_GUARD;

/// A live process of a [`Sealed`](crate::Sealed) environment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pid: u32,
    command: String,
}

impl Process {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its program and arguments, joined by spaces.
    pub fn command(&self) -> &str {
        &self.command
    }
}

pub(super) fn under(root: &Path) -> io::Result<Vec<Process>> {
    let processes = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid =
            entry.file_name().to_str()?.parse().ok().filter(|&pid| pid != std::process::id())?;
        if !belongs(&entry.path(), root) {
            return None;
        }
        let command = fs::read(entry.path().join("cmdline")).ok()?;
        Some(Process {
            pid,
            command: String::from_utf8_lossy(&command).trim_end_matches('\0').replace('\0', " "),
        })
    });
    Ok(processes.collect())
}

/// A zombie has neither a working directory nor an environment, and another user's cannot be read.
fn belongs(process: &Path, root: &Path) -> bool {
    let is_home = |variable: &[u8]| {
        variable
            .strip_prefix(b"HOME=")
            .is_some_and(|home| Path::new(OsStr::from_bytes(home)).starts_with(root))
    };
    fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(root))
        || fs::read(process.join("environ"))
            .is_ok_and(|environ| environ.split(|&byte| byte == 0).any(is_home))
}

/// Repeats until none is left, because a process may fork between the listing and the signal.
pub(super) fn kill_under(root: &Path) {
    let started = Instant::now();
    while let Ok(processes) = under(root)
        && !processes.is_empty()
    {
        if started.elapsed() > HANG_GUARD {
            eprintln!("these sealed processes survived SIGKILL: {processes:?}");
            return;
        }
        for process in processes {
            // It may have ended by itself meanwhile.
            let _ = kill(Pid::from_raw(process.pid.cast_signed()), Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
