//! Finding and killing the anchor's own children.

use std::{collections::BTreeSet, fs, process};

use super::sys;

/// Kills each child and its process group. Their children then become ours, for the next round.
///
/// No bystander can be hit. A child's pid is not reused until this thread reaps it, and its group lies in a session
/// that the anchor or a descendant made. Killing by group also catches a fork that is under way.
pub(crate) fn kill_all() {
    let mut groups = BTreeSet::from([process::id()]);
    // Newest first: a process that keeps forking and exiting is at the end of the list.
    for child in list().into_iter().rev() {
        sys::kill_process(child);
        if let Some(group) = sys::group_of(child)
            && groups.insert(group)
        {
            sys::kill_group(group);
        }
    }
}

pub(crate) fn start_time(pid: u32) -> Option<u64> {
    stat_field(pid, 22)
}

fn list() -> Vec<u32> {
    if let Ok(children) = fs::read_to_string("/proc/thread-self/children") {
        return children.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    // A kernel built without CONFIG_PROC_CHILDREN.
    let me = u64::from(process::id());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| stat_field(pid, 4) == Some(me))
        .collect()
}

/// A field of `/proc/PID/stat`, numbered as in proc_pid_stat(5).
fn stat_field(pid: u32, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}
