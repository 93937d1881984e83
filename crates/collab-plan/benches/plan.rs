//! What the plan engine adds to its sessions, on the fake host and SQLite with synced commits.
//!
//! Each case runs in processes of its own: the coordinator, one for all workers, and perhaps a node.
//! The engine's cost is the plan's time less that of the same sessions run with no plan.

use std::{
    env,
    ffi::OsString,
    fs, io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use async_trait::async_trait;
use collab_core::{Code, Error, SessionId, store::Commit};
use collab_plan::{Hosts, Node, Plan, PlanRunner, TaskState};
use collab_store::Sqlite;
use collab_testkit::FakeHost;
use futures_util::{StreamExt, TryStreamExt, stream};
use harness_session::{Launcher, Session, Worker};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each case's kind and `parallel`.
const CASES: [(&str, usize); 4] =
    [("here", 4), ("here", 1000), ("on a node", 4), ("on a node", 1000)];
/// The argument `serial` adds these, whose subtasks run one at a time.
const SERIAL_CASES: [(&str, usize); 2] = [("one chain", 1), ("one claim", 1000)];

/// The socket of the workers' process. A connection names a session, and ends with its worker.
#[derive(Clone)]
struct Workers(PathBuf);

#[async_trait]
impl Launcher for Workers {
    async fn run(
        &self,
        session: SessionId,
        _: &[(OsString, OsString)],
    ) -> std::result::Result<(), Error> {
        let served = async {
            let mut connection = UnixStream::connect(&self.0).await?;
            connection.write_all(session.to_string().as_bytes()).await?;
            connection.shutdown().await?;
            connection.read(&mut [0]).await.map(drop)
        };
        served.await.map_err(|error| Error::caused(Code::WorkerFailed, "no worker", error))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [role, folder, slots] if role == "serve" => {
            return serve(folder.as_ref(), slots.parse().ok()).await;
        }
        [kind, size, parallel] => return run(kind, size.parse()?, parallel.parse()?).await,
        _ => {}
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most.min(16_384), most)?;
    let large = arguments.iter().find_map(|size| size.parse().ok()).unwrap_or(10_000);
    let is_serial = arguments.iter().any(|argument| argument == "serial");
    println!("\nThe engine's ms for each subtask, and the coordinator's memory\n");
    println!(
        "| plan | parallel | {} subtasks | {large} | ratio | sessions alone | peak MiB |",
        large / 10
    );
    println!("|---|---|---|---|---|---|---|");
    for (kind, parallel) in CASES.into_iter().chain(SERIAL_CASES.into_iter().filter(|_| is_serial))
    {
        let [small, small_total, ..] = compare(kind, large / 10, parallel)?;
        let [large, total, alone, peak] = compare(kind, large, parallel)?;
        // A difference near zero would make any ratio noise, so this is of the whole times.
        let ratio = total / small_total;
        println!(
            "| {kind} | {parallel} | {small:.2} | {large:.2} | {ratio:.2} | {alone:.2} | {peak:.1} |"
        );
    }
    Ok(())
}

/// The engine's ms for each subtask, the plan's and the sessions' alone, from the middle one of
/// three pairs of runs. Then the highest peak of memory.
fn compare(kind: &str, size: usize, parallel: usize) -> Result<[f64; 4]> {
    let (at_once, mut pairs) = (if kind.starts_with("one") { 1 } else { parallel }, Vec::new());
    let mut highest = 0.0_f64;
    for _ in 0..3 {
        let ([alone, _], [total, peak]) =
            (measure("bare", size, at_once)?, measure(kind, size, parallel)?);
        pairs.push([total - alone, total, alone]);
        highest = highest.max(peak);
    }
    pairs.sort_by(|one, other| one[0].total_cmp(&other[0]));
    let [engine, total, alone] = pairs[1];
    Ok([engine, total, alone, highest])
}

/// The ms for each subtask, and the peak of memory in MiB.
fn measure(kind: &str, size: usize, parallel: usize) -> Result<[f64; 2]> {
    let output = Command::new(env::current_exe()?)
        .args([kind, &size.to_string(), &parallel.to_string()])
        .output()?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

/// A node if it has slots, and otherwise the workers' process. It ends with its input.
async fn serve(folder: &Path, slots: Option<NonZeroUsize>) -> Result {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let (store, workers) =
        (Sqlite::open(folder.join("collab.db")).await?, Workers(folder.join("workers")));
    let hosts = Hosts::new().with_host(FakeHost::new().remembering(1));
    if let Some(slots) = slots {
        println!("ready");
        Node::new(PlanRunner::new(store, workers, hosts), slots).serve(drop).await?;
        return Ok(());
    }
    let listener = UnixListener::bind(&workers.0)?;
    let worker = Worker::new(store, move |profile| hosts.from_profile(profile));
    println!("ready");
    loop {
        let ((mut connection, _), worker) = (listener.accept().await?, worker.clone());
        tokio::spawn(async move {
            let mut session = String::new();
            connection.read_to_string(&mut session).await.ok()?;
            worker.serve(session.parse().ok()?).await.ok()
        });
    }
}

async fn run(kind: &str, size: usize, parallel: usize) -> Result {
    let folder = tempfile::tempdir()?;
    let store = Sqlite::open(folder.path().join("collab.db")).await?;
    let (host, workers) = (FakeHost::new(), Workers(folder.path().join("workers")));
    let hosts = Hosts::new().with_host(host.clone());
    let mut others = Vec::new();
    for slots in [0].into_iter().chain((kind == "on a node").then_some(parallel)) {
        let mut other = Command::new(env::current_exe()?);
        other.arg("serve").arg(folder.path()).arg(slots.to_string());
        let other = others.push_mut(other.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        io::Read::read_exact(other.stdout.as_mut().ok_or("no pipe")?, &mut [0])?;
    }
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
        let status = PlanRunner::new(store, workers, hosts).run(&plan).await?;
        if status.state != TaskState::Completed {
            let stopped = status.subtasks.iter().find_map(|subtask| subtask.reason.as_ref());
            return Err(format!("the task is {}: {stopped:?}", status.state).into());
        }
    }
    let each = started.elapsed().as_secs_f64() * 1000.0 / size as f64;
    let unit = if cfg!(target_os = "macos") { 1024.0 * 1024.0 } else { 1024.0 };
    let peak = getrusage(UsageWho::RUSAGE_SELF)?.max_rss() as f64 / unit;
    println!("{:?}", [each, peak]);
    Ok(others.iter_mut().try_for_each(|other| other.wait().map(drop))?)
}
