//! The process table on Linux, from `/proc`.

use std::fs::{self, File};
use std::io::{self, Read};

use super::{Key, Row};

pub(super) const DESCRIPTORS: &str = "/proc/self/fd";

pub(super) fn pids() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(pids)
}

/// The children of all of a process's threads. Some kernels are built without these lists.
pub(super) fn children(pid: u32) -> io::Result<Vec<u32>> {
    let mut children = Vec::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?.path();
        match fs::read_to_string(thread.join("children")) {
            Ok(list) => {
                children.extend(list.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()))
            }
            Err(error) if thread.exists() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(children)
}

pub(super) fn row(pid: u32) -> io::Result<Option<Row>> {
    let mut stat = [0; 1024];
    let len = File::open(format!("/proc/{pid}/stat"))?.read(&mut stat)?;
    parse(pid, &String::from_utf8_lossy(&stat[..len]))
        .map(Some)
        .ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse(pid: u32, stat: &str) -> Option<Row> {
    // A process chooses its name, parentheses and all.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<&str> = rest.split_ascii_whitespace().take(20).collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    Some(Row {
        key: Key { pid, start: field(22)?.parse().ok()? },
        parent: field(4)?.parse().ok()?,
        // These are -1 while the process is being reaped.
        group: field(5)?.parse().unwrap_or(0),
        session: field(6)?.parse().unwrap_or(0),
        // A process whose main thread has ended looks like a zombie while its other threads run.
        alive: !matches!(field(3)?, "Z" | "X") || field(20)?.parse::<u32>().ok()? > 1,
        name: name.to_owned(),
    })
}

pub(crate) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

pub(crate) fn pid_namespace() -> io::Result<String> {
    if fs::read_link("/proc/self")?.as_os_str() != std::process::id().to_string().as_str() {
        return Err(io::Error::other("/proc belongs to another pid namespace"));
    }
    let mut name = fs::read_link("/proc/self/ns/pid")?.display().to_string();
    // Start times are shifted by the reader's time namespace, so they compare only within one.
    if let Ok(time) = fs::read_link("/proc/self/ns/time") {
        name = format!("{name} {}", time.display());
    }
    Ok(name)
}

pub(crate) fn machine_id() -> Option<Vec<u8>> {
    let id = fs::read("/etc/machine-id").ok()?.trim_ascii().to_vec();
    // An image may ship the file empty, or holding "uninitialized".
    (id.len() == 32).then_some(id)
}
