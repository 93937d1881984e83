//! Many sessions and long journals, on the fake host and SQLite.

use std::{fs::File, os::unix::fs::FileExt, time::Instant};

use harness_collab::{
    Event, Session, SessionId, Sqlite,
    host::{Activity, HostEvent},
    store::Commit,
};

use crate::{
    Result, block_on,
    client::{Client, Piped, Script},
    meter::{in_turns, millis, timed},
    report::{ms, row, table},
    rig::Rig,
    roles::fake_host,
};

const FEW: usize = 1000;
const CROWD_TURNS: usize = 10;
const RECORDS: usize = 1_000_000;
const SESSIONS: usize = 100_000;
const SESSIONS_PER_COMMIT: usize = 250;
const ROUNDS: usize = 51;

pub(crate) fn crowd() -> Result {
    table("Sessions in one process, ten turns each", &["One", "Each of 1,000"]);
    let (one, all) = (Crowd::run(1)?, Crowd::run(FEW)?);
    let memory = (all.peak - one.peak) * 1024.0 / (FEW - 1) as f64;
    row("Peak memory", &[format!("{:.0} KiB", one.peak * 1024.0)], memory, " KiB", Some(256.0));
    // A turn has two synced commits, so with one transaction or less it must have shared a sync.
    let alone = format!("{:.2}", one.transactions);
    row("Transactions a turn, each one sync at most", &[alone], all.transactions, "", Some(1.0));
    row("Time a turn", &[ms(one.time)], all.time, " ms", None);
    Ok(())
}

struct Crowd {
    peak: f64,
    transactions: f64,
    time: f64,
}

impl Crowd {
    fn run(sessions: usize) -> Result<Self> {
        let (rig, script) = (Rig::new()?, Script::short());
        let mut client = Piped::start(rig.library("fake", sessions)?)?;
        client.turn(&script)?;
        let before = transactions(&rig)?;
        let time = timed(|| (0..CROWD_TURNS).try_for_each(|_| client.turn(&script)))?;
        let (made, peak) = (transactions(&rig)? - before, client.peak_memory()?);
        client.close()?;
        let turns = (sessions * CROWD_TURNS) as f64;
        Ok(Self { peak, transactions: f64::from(made) / turns, time: time / turns })
    }
}

/// SQLite's own count: `iChange` in <https://sqlite.org/walformat.html#the_wal_index_header>.
fn transactions(rig: &Rig) -> Result<u32> {
    let mut count = [0; 4];
    File::open(rig.store().with_extension("db-shm"))?.read_exact_at(&mut count, 8)?;
    Ok(u32::from_ne_bytes(count))
}

pub(crate) fn long_journal() -> Result {
    table("A long journal", &["1,000,000 records", "1,000", "Ratio"]);
    let host = fake_host();
    let write = async |records| -> Result<(Rig, SessionId)> {
        let rig = Rig::new()?;
        let session =
            Session::builder(host.clone(), Sqlite::open(rig.store()).await?).open().await?;
        let gate = format!("@@hold {records}");
        let turn = session.send(gate.as_str()).await?.id();
        host.wait_for_prompt(&gate).await;
        // Deltas of one kind would be merged.
        for delta in [Activity::Reasoning, Activity::Text].iter().cycle().take(records) {
            host.inject(HostEvent::Activity(turn, delta("word ".into()))).await;
        }
        session.close().await?;
        if session.status().await?.last_seq < records as u64 {
            return Err("the journal is too short".into());
        }
        Ok((rig, session.id()))
    };
    let mut journals = block_on(async { Ok([write(RECORDS).await?, write(FEW).await?]) })?;
    let times = in_turns(&mut journals, ROUNDS, |(rig, id)| {
        block_on(async {
            let began = Instant::now();
            let builder = Session::builder(host.clone(), Sqlite::open(rig.store()).await?);
            let session = builder.resume(*id).open().await?;
            let time = millis(began.elapsed());
            session.close().await?;
            Ok(time)
        })
    })?;
    compare("Opening the store and the session", &times);
    Ok(())
}

/// A store with this many sessions.
pub(crate) async fn filled(sessions: usize) -> Result<Rig> {
    let rig = Rig::new()?;
    let store = Sqlite::open(rig.store()).await?;
    let builder = Session::builder(fake_host(), store.clone());
    for _ in 0..sessions / SESSIONS_PER_COMMIT {
        let mut commit = Commit::new();
        for _ in 0..SESSIONS_PER_COMMIT {
            builder.stage(&mut commit, "hello").await?;
        }
        commit.apply(&store).await?;
    }
    // The first process to open a store reads its log, which so large a commit has made long.
    builder.open().await?.close().await?;
    Ok(rig)
}

pub(crate) fn many_sessions() -> Result {
    table("Many sessions", &["100,000 sessions", "1,000", "Ratio"]);
    let mut rigs = block_on(async { Ok([filled(SESSIONS).await?, filled(FEW).await?]) })?;
    let times = in_turns(&mut rigs, ROUNDS, |rig| timed(|| rig.last_line(&["ls"]).map(drop)))?;
    compare("`collab ls`, the newest 100", &times);
    // One review waits in each, so that the inbox has something to find.
    let waiting = async |rig: &Rig| -> Result<Session> {
        let session =
            Session::builder(fake_host(), Sqlite::open(rig.store()).await?).open().await?;
        let mut turn = session.send("@@run make").await?;
        while !matches!(turn.next().await.ok_or("no review came")?, Event::ReviewRequested(_)) {}
        Ok(session)
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let _sessions = [runtime.block_on(waiting(&rigs[0]))?, runtime.block_on(waiting(&rigs[1]))?];
    let times = in_turns(&mut rigs, ROUNDS, |rig| timed(|| rig.last_line(&["inbox"]).map(drop)))?;
    compare("`collab inbox`, with one review waiting", &times);
    Ok(())
}

fn compare(what: &str, times: &[f64]) {
    row(what, &[ms(times[0]), ms(times[1])], times[0] / times[1], "x", Some(2.0));
}
