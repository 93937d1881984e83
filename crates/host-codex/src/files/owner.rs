//! Who holds a thread's writer lock.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use harness_session::host::Owner;

/// The file outlives a killed holder, so only the kernel's table tells. Trying the lock ourselves
/// could make another process's resume fail.
pub(super) fn of(lock: &Path) -> Option<Owner> {
    let file = fs::metadata(lock).ok()?;
    let mut owner = Owner::default();
    if let Ok(table) = fs::read_to_string("/proc/locks") {
        let mut holders = table.lines().filter_map(|row| holder(row, file.ino()));
        owner.pid = holders.find(|pid| may_have_open(*pid, &file));
        owner.alive = Some(owner.pid.is_some());
    }
    Some(owner)
}

/// A row reads `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`.
fn holder(row: &str, inode: u64) -> Option<u32> {
    let [_, "FLOCK", _, _, pid, file, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    pid.parse().ok().filter(|_| file.rsplit(':').next() == Some(&inode.to_string()))
}

/// The table's device is not the file's on every file system, so the holder's descriptors decide.
fn may_have_open(pid: u32, file: &fs::Metadata) -> bool {
    let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) else { return true };
    let mut open = descriptors.flatten().filter_map(|entry| fs::metadata(entry.path()).ok());
    open.any(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
}
