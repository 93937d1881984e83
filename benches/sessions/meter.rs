//! Time, CPU and memory: in milliseconds and mebibytes.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

use crate::Result;

pub(crate) const MIB: f64 = 1024.0 * 1024.0;

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub(crate) fn timed(work: impl FnOnce() -> Result) -> Result<f64> {
    let began = Instant::now();
    work()?;
    Ok(millis(began.elapsed()))
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Each subject's median sample. They take turns, and each round starts with another, so that
/// neither the machine's moods nor the order favours one. The first round only warms up.
pub(crate) fn in_turns<T>(
    subjects: &mut [T],
    rounds: usize,
    mut sample: impl FnMut(&mut T) -> Result<f64>,
) -> Result<Vec<f64>> {
    let count = subjects.len();
    let mut samples = vec![Vec::new(); count];
    for round in 0..=rounds {
        for index in (round..round + count).map(|index| index % count) {
            samples[index].push(sample(&mut subjects[index])?);
        }
    }
    Ok(samples.into_iter().map(|mut all| median(all.split_off(1))).collect())
}

/// The CPU time of all threads that a live process has had, without its children.
#[cfg(target_os = "linux")]
pub(crate) fn cpu(pid: u32) -> Result<f64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed()))?;
    Ok(millis(clock.now()?.into()))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn cpu(_pid: u32) -> Result<f64> {
    Err("only Linux tells another process's CPU time".into())
}

/// The CPU time of the children that this process has waited for.
pub(crate) fn cpu_of_ended_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1000.0)
}

/// The most memory that a live process has had resident, its program's pages included.
pub(crate) fn peak_memory(pid: u32) -> Result<f64> {
    memory(pid, "VmHWM:")
}

/// What a live process has resident now, without the pages of files, which processes share.
pub(crate) fn own_memory(pid: u32) -> Result<f64> {
    memory(pid, "RssAnon:")
}

fn memory(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(field)).ok_or(field)?;
    Ok(size.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
