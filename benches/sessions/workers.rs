//! What a worker costs: to reach, to keep, and over a long life.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use harness_collab::{Session, Settings, Sqlite, WorkerProgram};

use crate::{
    Result, block_on,
    client::{Client, Kept, Script},
    meter::{self, median, millis},
    report::{mib, row, table},
    rig::{HOSTS, Rig},
    roles,
};

const MOST_MIB: Option<f64> = Some(16.0);
const COMMANDS: usize = 201;
/// Whole periods of a worker's timers: the lease's renewal and the look at the inbox.
const IDLE: Duration = Duration::from_secs(12);
const TURNS: usize = 10_000;

pub(crate) fn kept() -> Result {
    table("A kept worker", &["Figure"]);
    let rig = Rig::new()?;
    let workers = HOSTS.into_iter().map(|host| Kept::start(&rig, host));
    let workers = workers.collect::<Result<Vec<_>>>()?;
    for (host, kept) in HOSTS.iter().zip(&workers) {
        let time = block_on(round_trip(&rig, kept))?;
        row(&format!("{host}, a command and its reply"), &[], time, " ms", Some(10.0));
    }
    let cpu = || workers.iter().map(|kept| meter::cpu(kept.worker)).collect::<Result<Vec<_>>>();
    let before = cpu()?;
    sleep(IDLE);
    for (index, after) in cpu()?.into_iter().enumerate() {
        let (host, share) = (HOSTS[index], (after - before[index]) / millis(IDLE));
        row(&format!("{host}, idle CPU of one core"), &[], share * 100.0, "%", Some(0.1));
        row(&format!("{host}, peak memory"), &[], workers[index].peak_memory()?, " MiB", MOST_MIB);
        let own = meter::own_memory(workers[index].worker)?;
        row(&format!("{host}, memory that is not shared program"), &[], own, " MiB", None);
    }
    Ok(())
}

/// `recover` finds nothing to do, so this is the way there, a synced commit and the way back.
async fn round_trip(rig: &Rig, kept: &Kept<'_>) -> Result<f64> {
    // A worker that this process started would be outside the seal.
    let no_worker = WorkerProgram::new("false");
    let store = Sqlite::open(rig.store()).await?;
    let session = Session::attach(store, kept.session.parse()?, no_worker).await?;
    let mut times = Vec::new();
    for _ in 0..COMMANDS {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = Instant::now();
        session.recover().await?;
        times.push(millis(began.elapsed()));
    }
    Ok(median(times))
}

/// On the fake host, since a real one sends the model its whole history with each turn.
pub(crate) fn long_life() -> Result {
    table("A worker's peak memory, fake host", &["After 1,000 turns", "After 10,000"]);
    let (rig, script) = (Rig::new()?, Script::short());
    let worker = WorkerProgram::new(std::env::current_exe()?);
    let worker = worker.arg(roles::FLAG).arg("worker").arg(rig.store());
    block_on(async {
        let session = Session::builder(roles::fake_host(), Sqlite::open(rig.store()).await?)
            .settings(Settings::new().keep(Duration::from_secs(60)))
            .detach(worker.env("HOME", rig.sealed.home()))
            .await?;
        let peak_after = async |turns| -> Result<(u32, f64)> {
            for _ in 0..turns {
                script.check(roles::turn(&session, &script.prompt).await?)?;
            }
            let pid = session.status().await?.worker_pid.ok_or("no worker")?;
            Ok((pid, meter::peak_memory(pid)?))
        };
        let (first, early) = peak_after(TURNS / 10).await?;
        let (last, late) = peak_after(TURNS - TURNS / 10).await?;
        if first != last {
            return Err("the worker was replaced".into());
        }
        row("One worker", &[mib(early)], late, " MiB", MOST_MIB);
        Ok(session.stop().await.map(drop)?)
    })
}
