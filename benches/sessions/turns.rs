//! Turns on the real hosts, against the bare client.

use std::{thread::sleep, time::Duration};

use crate::{
    Result,
    client::{Client, Kept, Piped, Script, answer_in},
    meter::{MIB, in_turns, timed},
    report::{mib, ms, row, table},
    rig::{HOSTS, Rig},
    sdks::Sdks,
};

const SDK: &str = "the vendor's SDK";
const COLD_ROUNDS: usize = 41;
const WARM_ROUNDS: usize = 61;
const DELTA_ROUNDS: usize = 7;
const DELTAS: usize = 50_000;
const BIG_ANSWER: usize = 20_000_000;
/// A host goes on working for a moment after its turn. The next client should not pay for that.
const SETTLE: Duration = Duration::from_millis(15);

/// From the start of a process to its exit. `collab run` exits 0 only with proof of the stop.
pub(crate) fn cold(sdks: Option<&Sdks>) -> Result {
    table("Cold start, turn and exit", &["Time", "Bare client", "Ratio"]);
    for host in HOSTS {
        let (rig, script) = (Rig::new()?, Script::short());
        let once = |command| {
            let mut client = Piped::start(command)?;
            client.turn(&script)?;
            client.close()
        };
        let mut runs: Vec<Box<dyn Fn() -> Result>> = vec![
            Box::new(|| once(rig.bare(host)?)),
            Box::new(|| {
                script.check(answer_in(&rig.last_line(&["run", "--host", host, &script.prompt])?))
            }),
        ];
        if let Some(sdks) = sdks {
            runs.push(Box::new(|| once(sdks.client(&rig, host))));
        }
        let times = in_turns(&mut runs, COLD_ROUNDS, |run| timed(run))?;
        compare(host, &times, &[("`collab run`", Some(1.05))]);
    }
    Ok(())
}

pub(crate) fn warm(sdks: Option<&Sdks>) -> Result {
    table("Warm turn", &["Time", "Bare client", "Ratio"]);
    for host in HOSTS {
        let (rig, script) = (Rig::new()?, Script::short());
        let times = in_turns(&mut warm_clients(&rig, host, sdks)?, WARM_ROUNDS, |client| {
            sleep(SETTLE);
            timed(|| client.turn(&script))
        })?;
        compare(host, &times, &[("in process", Some(1.1)), ("`collab send`", Some(1.5))]);
    }
    Ok(())
}

pub(crate) fn deltas(sdks: Option<&Sdks>) -> Result {
    table("50,000 deltas", &["CPU", "Bare client", "Ratio"]);
    let answer = (0..DELTAS).map(|index| format!("w{index} ").len()).sum();
    let script = Script { prompt: format!("@@stream {DELTAS} 0"), answer };
    for host in HOSTS {
        let rig = Rig::new()?;
        let times = in_turns(&mut warm_clients(&rig, host, sdks)?, DELTA_ROUNDS, |client| {
            let before = client.cpu()?;
            client.turn(&script)?;
            Ok(client.cpu()? - before)
        })?;
        compare(host, &times, &[("in process", Some(1.0)), ("worker and follower", Some(1.5))]);
    }
    Ok(())
}

pub(crate) fn big(sdks: Option<&Sdks>) -> Result {
    table("A 20 MB answer", &["Peak memory", "Of its size"]);
    let script = Script { prompt: format!("@@big {BIG_ANSWER}"), answer: BIG_ANSWER };
    for host in HOSTS {
        let report = |who: &str, peak: f64, most| {
            row(&format!("{host}, {who}"), &[mib(peak)], peak * MIB / BIG_ANSWER as f64, "x", most);
        };
        let rig = Rig::new()?;
        let ours = [
            ("bare client", rig.bare(host)?, None),
            ("in process", rig.library(host, 1)?, Some(5.0)),
        ];
        let theirs = sdks.map(|sdks| (SDK, sdks.client(&rig, host), None));
        for (who, command, most) in theirs.into_iter().chain(ours) {
            let mut client = Piped::start(command)?;
            client.turn(&script)?;
            report(who, client.peak_memory()?, most);
            client.close()?;
        }
        let kept = Kept::start(&rig, host)?;
        let follower = kept.follower_peak(&script)?;
        report("worker", kept.peak_memory()?, Some(5.0));
        report("follower", follower, Some(5.0));
    }
    Ok(())
}

/// The bare client, the library, the command and any SDK, each after one turn.
fn warm_clients<'a>(
    rig: &'a Rig,
    host: &str,
    sdks: Option<&Sdks>,
) -> Result<Vec<Box<dyn Client + 'a>>> {
    let warmed = |command| -> Result<Box<dyn Client>> {
        let mut client = Piped::start(command)?;
        client.turn(&Script::short())?;
        Ok(Box::new(client))
    };
    let kept = Box::new(Kept::start(rig, host)?);
    let mut clients = vec![warmed(rig.bare(host)?)?, warmed(rig.library(host, 1)?)?, kept];
    clients.extend(sdks.map(|sdks| warmed(sdks.client(rig, host))).transpose()?);
    Ok(clients)
}

/// A row for each time after the first, which is the bare client's.
fn compare(host: &str, times: &[f64], others: &[(&str, Option<f64>)]) {
    let bare = times[0];
    for (&time, &(who, most)) in times[1..].iter().zip(others.iter().chain(&[(SDK, None)])) {
        row(&format!("{host}, {who}"), &[ms(time), ms(bare)], time / bare, "x", most);
    }
}
