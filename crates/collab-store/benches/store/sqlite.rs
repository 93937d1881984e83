//! SQLite, in the temporary folder's file system.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use collab_core::store::{Commit, Cursor, Head, Store, StreamName};
use collab_store::Sqlite;
use futures_util::future::try_join_all;
use nix::{
    sys::resource::{UsageWho, getrusage},
    time::{ClockId, clock_gettime},
};
use tokio::{process::Command, time::timeout};

use crate::{RECORD, Result, Writer, follow_stamps, spread, stamp};

fn name(id: impl std::fmt::Display) -> StreamName {
    StreamName::new("bench", id)
}

pub(crate) async fn run() -> Result {
    let folder = tempfile::tempdir()?;
    let path = &folder.path().join("store.db");
    let store = &Sqlite::open(path).await?;
    // First, since a child's peak starts from this process's size.
    let memory = spawn("large", path).await?;

    println!("\n| SQLite | median, ms | 99th percentile, ms |\n|---|---|---|");
    for (label, synced) in [("synced commit", true), ("unsynced commit", false)] {
        let mut writer = Writer::new(store, name(label)).await?;
        println!(
            "| {label} | {} |",
            spread(time(1000, async || writer.append(RECORD, synced).await).await?)
        );
    }
    let tasks = try_join_all((0..100).map(|n| synced_commits(store, n))).await?;
    println!("| synced commit, 100 tasks at once | {} |", spread(tasks.concat()));
    let processes = try_join_all((0..20).map(|_| spawn("write", path))).await?;
    let nanos = processes.iter().flat_map(|output| output.lines().map(str::parse));
    let times = nanos
        .map(|nanos| nanos.map(Duration::from_nanos))
        .collect::<std::result::Result<_, _>>()?;
    println!("| synced commit, 20 processes at once | {} |", spread(times));
    let (delays, _) = tokio::try_join!(follow_stamps(store, name("stamps")), spawn("stamp", path))?;
    println!("| unsynced commit until another process has read it | {} |", spread(delays));

    for (records, streams) in [(1000, 1000), (1_000_000, 100_000)] {
        let path = &folder.path().join(records.to_string());
        fill(path, records, streams).await?;
        let load = async || {
            let store = Sqlite::open(path).await?;
            store.newest("bench", None, 20).await?;
            Cursor::at_checkpoint(&store, name("long")).await?.next_page(&store).await?;
            Ok(())
        };
        let times = spread(time(200, load).await?);
        println!(
            "| open, list, load and close at {records} records and {streams} streams | {times} |"
        );
    }

    let mut writer = Writer::new(store, name("busy")).await?;
    let busy = async {
        loop {
            writer.append(RECORD, true).await?;
        }
    };
    let idle = tokio::select! { idle = spawn("idle", path) => idle, failed = busy => failed }?;
    println!("\n| SQLite | |\n|---|---|");
    println!("| waiting on one stream while another is busy, % of a core | {} |", idle.trim());
    println!("| committing and then reading a 20 MB record, peak MB | {} |", memory.trim());
    Ok(())
}

pub(crate) async fn child(role: &str, path: &str) -> Result {
    let store = &Sqlite::open(path).await?;
    match role {
        "stamp" => stamp(store, name("stamps")).await?,
        "write" => {
            let times = synced_commits(store, format!("process-{}", std::process::id())).await?;
            times.iter().for_each(|time| println!("{}", time.as_nanos()));
        }
        "idle" => {
            let cpu = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
            let (before, span) = (cpu()?, Duration::from_secs(10));
            let _ = timeout(span, Cursor::after(name("idle"), 0).follow(store)).await;
            println!("{:.3}", (cpu()? - before).div_duration_f64(span) * 100.0);
        }
        "large" => {
            Writer::new(store, name("large")).await?.append(vec![1; 20_000_000], true).await?;
            Cursor::after(name("large"), 0).next_page(store).await?;
            let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
            println!("{}", getrusage(UsageWho::RUSAGE_SELF)?.max_rss() * unit / 1_000_000);
        }
        _ => return Err("usage: store [sqlite|postgres]".into()),
    }
    Ok(())
}

async fn spawn(role: &str, path: &Path) -> Result<String> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role).arg(path).stdout(Stdio::piped()).kill_on_drop(true);
    let output = command.spawn()?.wait_with_output().await?;
    if !output.status.success() {
        return Err(format!("{role}: {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

async fn synced_commits(store: &Sqlite, id: impl std::fmt::Display) -> Result<Vec<Duration>> {
    let mut writer = Writer::new(store, name(id)).await?;
    time(200, async || writer.append(RECORD, true).await).await
}

/// One long stream that ends in a checkpoint, and many of one record.
async fn fill(path: &Path, records: usize, streams: usize) -> Result {
    let (store, long, mut head) = (Sqlite::open(path).await?, name("long"), Head::EMPTY);
    for thousand in 0..records / 1000 {
        let mut commit = Commit::new();
        for _ in 1..1000 {
            commit.stream(&long, head).push(RECORD);
        }
        head = commit.stream(&long, head).push_checkpoint(RECORD).head();
        for n in 0..streams * 1000 / records {
            commit.stream(&name(format!("{n}-{thousand}")), Head::EMPTY).push(RECORD);
        }
        commit.unsynced().apply(&store).await?;
    }
    // Both stores end with a log of usual length, which opening reads.
    synced_commits(&store, "last").await.map(drop)
}

async fn time(count: usize, mut work: impl AsyncFnMut() -> Result) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..count {
        let started = Instant::now();
        work().await?;
        times.push(started.elapsed());
    }
    Ok(times)
}
