//! `collab serve`: Home among many sessions, many streams, and a page that must not freeze.

use std::{
    io::{BufRead, BufReader as BlockingReader},
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use harness_collab::{
    Session, Sqlite,
    host::{Activity, HostEvent},
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    Result, block_on,
    meter::{in_turns, median, millis, peak_memory, timed},
    report::{ms, row, table},
    rig::Rig,
    roles::fake_host,
    scale,
};

const HOME: [&str; 3] = ["/inbox?limit=1000", "/tasks?limit=10", "/sessions?limit=100"];
const STREAMS: usize = 1000;
const ROUNDS: usize = 50;

struct Served {
    process: Child,
    line: Value,
}

impl Served {
    fn start(rig: &Rig) -> Result<Self> {
        let mut process = rig.collab(&["serve"]).stdout(Stdio::piped()).spawn()?;
        let line = BlockingReader::new(process.stdout.take().ok_or("no pipe")?).lines().next();
        Ok(Self { process, line: serde_json::from_str(&line.ok_or("it did not start")??)? })
    }

    fn text(&self, field: &str) -> &str {
        self.line[field].as_str().unwrap_or_default()
    }

    async fn get(&self, path: &str) -> Result<BufReader<TcpStream>> {
        let (address, token) = (self.text("address"), self.text("token"));
        let request = format!(
            "GET /api/v1{path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
        );
        let (mut connection, mut status) =
            (BufReader::new(TcpStream::connect(address).await?), String::new());
        connection.write_all(request.as_bytes()).await?;
        connection.read_line(&mut status).await?;
        if status.contains("200") { Ok(connection) } else { Err(status.into()) }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub(crate) fn run() -> Result {
    let (_, most) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)?;
    nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        most.min(8192),
        most,
    )?;
    home()?;
    table("1,000 streams, and 10 whose readers have stalled", &["Median", "Figure"]);
    for sessions in [1, 100] {
        block_on(streams(sessions))?;
    }
    page()
}

fn home() -> Result {
    table("Home", &["100,000 sessions", "1,000", "Ratio"]);
    let rigs = block_on(async { Ok([scale::filled(100_000).await?, scale::filled(1000).await?]) })?;
    let mut servers = [Served::start(&rigs[0])?, Served::start(&rigs[1])?];
    let load = async |served: &Served| {
        for path in HOME {
            served.get(path).await?.read_to_end(&mut Vec::new()).await?;
        }
        Ok(())
    };
    let times = in_turns(&mut servers, ROUNDS, |served| timed(|| block_on(load(served))))?;
    row("Its three requests", &[ms(times[0]), ms(times[1])], times[0] / times[1], "x", Some(2.0));
    Ok(())
}

/// Each round, every session gets an event at the same moment. The time runs from before the host
/// says it, so it includes the commit.
async fn streams(sessions: usize) -> Result {
    let rig = Rig::new()?;
    let (store, mut turns) = (Sqlite::open(rig.store()).await?, Vec::new());
    for _ in 0..=sessions {
        let host = fake_host();
        let session = Session::builder(host.clone(), store.clone()).open().await?;
        let turn = session.send("@@hold on").await?;
        host.wait_for_prompt("@@hold on").await;
        turns.push((host, turn));
    }
    let served = Served::start(&rig)?;
    let path = |number: usize| format!("/sessions/{}/events", turns[number].1.session().id());
    let say = async |number: usize, text: String| {
        let (host, turn) = &turns[number];
        host.inject(HostEvent::Activity(turn.id(), Activity::Message { id: text.clone(), text }))
            .await;
    };
    let _stalled = try_join_all((0..10).map(async |_| served.get(&path(sessions)).await)).await?;
    for number in 0..200 {
        say(sessions, number.to_string() + &" word".repeat(20_000)).await;
    }
    let mut streams = Vec::new();
    for number in 0..STREAMS {
        streams.push(served.get(&path(number % sessions)).await?.lines());
    }

    let mut delays = Vec::new();
    for round in 0..=ROUNDS {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (text, began) = (format!("round {round}."), Instant::now());
        for number in 0..sessions {
            say(number, text.clone()).await;
        }
        let arrivals = try_join_all(streams.iter_mut().map(async |lines| -> Result<f64> {
            while !lines.next_line().await?.ok_or("a stream ended")?.contains(&text) {}
            Ok(millis(began.elapsed()))
        }));
        delays.extend(arrivals.await?.into_iter().filter(|_| round > 0));
    }
    delays.sort_by(f64::total_cmp);
    let (what, slow) = (format!("On {sessions} sessions"), delays[delays.len() * 99 / 100]);
    row(
        &format!("{what}: an event's delay, 99th percentile"),
        &[ms(median(delays))],
        slow,
        " ms",
        Some(100.0),
    );
    let memory = peak_memory(served.process.id())?;
    row(
        &format!("{what}: the server's peak memory"),
        &[String::new()],
        memory,
        " MiB",
        Some(100.0),
    );
    Ok(())
}

fn page() -> Result {
    table("The page in Chromium", &["Until it shows", "Longest pause"]);
    let (rig, host) = (Rig::new()?, fake_host());
    let session = block_on(async {
        let session =
            Session::builder(host.clone(), Sqlite::open(rig.store()).await?).open().await?;
        let turn = session.send("@@hold on").await?.id();
        host.wait_for_prompt("@@hold on").await;
        for number in 0..100_000 {
            let text = format!("Step **{number}** is done, with `code`.");
            let message = Activity::Message { id: number.to_string(), text };
            host.inject(HostEvent::Activity(turn, message)).await;
        }
        session.close().await?;
        Ok(session.id())
    })?;
    let plan = r#"id = "long"
        land = { check = "true" }
        [[subtask]]
        id = "diff"
        host = "codex"
        approve = "all"
        prompt = "@@run seq -f 'print(len(\"line\") + %g)  # a sum' 10000 > long.py""#;
    std::fs::write(rig.sealed.project().join("plan.toml"), plan)?;
    rig.last_line(&["task", "run", "plan.toml"])?;

    let served = Served::start(&rig)?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/collab-server/page/tests/pauses.js");
    for (what, path, selector) in [
        ("A session of 100,000 events", format!("/sessions/{session}"), ".markdown"),
        ("A diff of 10,000 lines", "/tasks/long/subtasks/diff".to_owned(), ".line"),
    ] {
        let mut node = rig.sealed.command("node");
        let output = node
            .args([script, served.text("url"), &path, selector])
            .stderr(Stdio::inherit())
            .output()?;
        let [shown, pause]: [f64; 2] = serde_json::from_slice(&output.stdout)?;
        row(what, &[ms(shown)], pause, " ms", Some(250.0));
    }
    Ok(())
}
