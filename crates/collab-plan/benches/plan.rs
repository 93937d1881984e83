//! What the plan engine adds to its sessions, on the fake host and SQLite with synced commits.
//!
//! Each case runs in a process of its own, with its workers and its node. The engine's cost is the
//! plan's time less that of the same sessions run with no plan.

use std::{
    collections::{HashMap, hash_map::Entry},
    env,
    ffi::OsString,
    fs,
    process::Command,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use collab_core::{Error, SessionId, store::Commit};
use collab_plan::{Hosts, Node, Plan, PlanRunner, TaskState};
use collab_store::Sqlite;
use collab_testkit::FakeHost;
use futures_util::{StreamExt, TryStreamExt, stream};
use harness_session::{Launcher, Session, Worker};
use nix::{
    sys::resource::{UsageWho, getrusage},
    time::ClockId,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each case's kind and `parallel`.
const CASES: [(&str, usize); 4] =
    [("here", 4), ("here", 1000), ("on a node", 4), ("on a node", 1000)];
/// The argument `serial` adds these, whose subtasks run one at a time.
const SERIAL_CASES: [(&str, usize); 2] = [("one chain", 1), ("one claim", 1000)];

#[derive(Clone)]
struct InProcess(Worker);

#[async_trait]
impl Launcher for InProcess {
    async fn run(
        &self,
        session: SessionId,
        _: &[(OsString, OsString)],
    ) -> std::result::Result<(), Error> {
        let worker = self.0.clone();
        tokio::spawn(async move { worker.serve(session).await }).await.unwrap_or(Ok(()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [kind, size, parallel] = &arguments[..] {
        return run(kind, size.parse()?, parallel.parse()?).await;
    }
    let large = arguments.iter().find_map(|size| size.parse().ok()).unwrap_or(10_000);
    let is_serial = arguments.iter().any(|argument| argument == "serial");
    println!("\nThe engine's ms for each subtask, by the clock (and in processor time)\n");
    println!(
        "| plan | parallel | {} subtasks | {large} | ratio | sessions alone | peak MiB (of sessions alone) |",
        large / 10
    );
    println!("|---|---|---|---|---|---|---|");
    let mut bare = HashMap::new();
    for (kind, parallel) in CASES.into_iter().chain(SERIAL_CASES.into_iter().filter(|_| is_serial))
    {
        let (at_once, mut costs) = (if kind.starts_with("one") { 1 } else { parallel }, Vec::new());
        for size in [large / 10, large] {
            if let Entry::Vacant(unmeasured) = bare.entry((size, at_once)) {
                unmeasured.insert(measure("bare", size, at_once)?);
            }
            let ([wall, cpu, peak], [bare_wall, bare_cpu, bare_peak]) =
                (measure(kind, size, parallel)?, bare[&(size, at_once)]);
            costs.push((wall - bare_wall, cpu - bare_cpu, wall, bare_wall, (peak, bare_peak)));
        }
        let [
            (small, small_cpu, small_total, ..),
            (large, large_cpu, total, alone, (peak, bare_peak)),
        ] = costs[..]
        else {
            continue;
        };
        // A difference near zero would make any ratio noise, so this is of the whole times.
        let ratio = total / small_total;
        println!(
            "| {kind} | {parallel} | {small:.2} ({small_cpu:.2}) | {large:.2} ({large_cpu:.2}) | {ratio:.2} | {alone:.2} | {peak:.0} ({bare_peak:.0}) |"
        );
    }
    Ok(())
}

/// The ms of clock and of processor for each subtask, and the peak of memory in MiB.
fn measure(kind: &str, size: usize, parallel: usize) -> Result<[f64; 3]> {
    let output = Command::new(env::current_exe()?)
        .args([kind, &size.to_string(), &parallel.to_string()])
        .output()?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

async fn run(kind: &str, size: usize, parallel: usize) -> Result {
    let folder = tempfile::tempdir()?;
    let store = Sqlite::open(folder.path().join("collab.db")).await?;
    let host = FakeHost::new().remembering(1);
    let hosts = Hosts::new().with_host(host.clone());
    let known = hosts.clone();
    let workers = InProcess(Worker::new(store.clone(), move |profile| known.from_profile(profile)));
    let started = Instant::now();
    if kind == "bare" {
        let session = async |_| {
            let mut commit = Commit::new();
            let builder = Session::builder(host.clone(), store.clone()).cwd(folder.path());
            let id = builder.stage(&mut commit, "@@say done").await?;
            commit.apply(&store).await?;
            let session = Session::attach(store.clone(), id, workers.clone()).await?;
            session.staged_turn().await?.outcome().await?;
            session.wound_down().await.map(drop)
        };
        stream::iter(0..size).map(Ok).try_for_each_concurrent(parallel, session).await?;
    } else {
        let keys = |n: usize| match kind {
            "one claim" => String::new(),
            "one chain" if n > 0 => format!("after = 's{}'", n - 1),
            "on a node" => format!("writes = 'file-{n}'\non = []"),
            _ => format!("writes = 'file-{n}'"),
        };
        let subtask = |n| {
            format!("[[subtask]]\nid = 's{n}'\nhost = 'fake'\nprompt = '@@say done'\n{}\n", keys(n))
        };
        let file = folder.path().join("plan.toml");
        fs::write(
            &file,
            format!(
                "id = 'bench'\nparallel = {parallel}\n{}",
                (0..size).map(subtask).collect::<String>()
            ),
        )?;
        let plan = Plan::load(file, &hosts).await?;
        let runner = PlanRunner::new(store, workers, hosts);
        if kind == "on a node" {
            let node = Node::new(runner.clone(), parallel.try_into()?);
            tokio::spawn(async move { node.serve(drop).await });
        }
        let status = runner.run(&plan).await?;
        if status.state != TaskState::Completed {
            let stopped = status.subtasks.iter().find_map(|subtask| subtask.reason.as_ref());
            return Err(format!("the task is {}: {stopped:?}", status.state).into());
        }
    }
    let each = |time: Duration| time.as_secs_f64() * 1000.0 / size as f64;
    let processor = ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into();
    let unit = if cfg!(target_os = "macos") { 1024.0 * 1024.0 } else { 1024.0 };
    let peak = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as f64 / unit;
    println!("{:?}", [each(started.elapsed()), each(processor), peak]);
    Ok(())
}
