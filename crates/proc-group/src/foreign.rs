//! Processes that another program started, such as a daemon's workers.

use std::collections::{BTreeMap, HashSet};
use std::{io, time::Duration};

use rustix::process::Signal as Os;
use tokio::time::{Instant, sleep};

use crate::os::{self, Key, Row};
use crate::process_id::Place;
use crate::{Grace, Process, ProcessId, Signal, StopProof, StopReport, unblock};

const PAUSE: Duration = Duration::from_millis(20);

/// A set of processes that are in no [`Tree`](crate::Tree) of ours. Its proofs are `observed` at best.
///
/// It holds those that were [added](Self::add), on Linux those that carry its mark, and the descendants that any of
/// them has when it is looked at. It never holds this process, and dropping it signals nothing.
#[derive(Debug, Clone)]
pub struct Foreign {
    mark: Vec<u8>,
    known: HashSet<Key>,
}

impl Foreign {
    /// The processes that were started with the variable `name` set to `value`. The value must be unique to them.
    pub fn marked(name: &str, value: &str) -> Self {
        Self { mark: format!("{name}={value}").into_bytes(), known: HashSet::new() }
    }

    /// Adds a process, if it is of this boot and pid namespace.
    pub fn add(&mut self, process: &ProcessId) {
        if process.place() == Place::Here {
            self.known.insert(process.key());
        }
    }

    /// Finds those that run, and remembers them. It sends no signal, and reports them as survivors.
    pub async fn look(&mut self) -> StopProof {
        StopProof(report(self.running().await))
    }

    /// Sends TERM, waits, and sends KILL until none is left.
    pub async fn stop(&mut self, grace: Grace) -> StopProof {
        let (began, mut signals) = (Instant::now(), Vec::new());
        let mut signalled = BTreeMap::<Key, Process>::new();
        loop {
            let running = self.running().await;
            let in_time = began.elapsed() <= grace.term.saturating_add(grace.kill);
            let rows = match running {
                Ok(rows) if !rows.is_empty() && in_time => rows,
                last => {
                    signalled.retain(|key, _| key.liveness() == crate::Liveness::Gone);
                    let killed = signalled.into_values().collect();
                    return StopProof(StopReport { signals, killed, ..report(last) });
                }
            };
            let signal = if began.elapsed() < grace.term { Signal::Term } else { Signal::Kill };
            for row in rows {
                let new = signalled.insert(row.key, row.process()).is_none();
                match signal {
                    Signal::Term if new => row.key.signal(&[Os::TERM, Os::CONT]),
                    Signal::Term => {}
                    Signal::Kill => row.key.signal(&[Os::KILL]),
                }
            }
            if !signals.contains(&signal) {
                signals.push(signal);
            }
            sleep(PAUSE).await;
        }
    }

    async fn running(&mut self) -> io::Result<Vec<Row>> {
        let this = self.clone();
        // Twice, because a process that forks and exits can slip through one reading of the table.
        let rows = unblock(move || match this.scan()? {
            none if none.is_empty() => this.scan(),
            rows => Ok(rows),
        });
        let rows = rows.await?;
        self.known.extend(rows.iter().map(|row| row.key));
        Ok(rows)
    }

    fn scan(&self) -> io::Result<Vec<Row>> {
        let mut others = os::table()?;
        others.retain(|row| row.alive && row.key.pid != std::process::id());
        let named = |row: &mut Row| self.known.contains(&row.key) || self.marks(row.key.pid);
        let mut members: Vec<Row> = others.extract_if(.., named).collect();
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|row| row.key) {
            let is_child =
                |row: &mut Row| row.parent == parent.pid && row.key.start >= parent.start;
            members.extend(others.extract_if(.., is_child));
            next += 1;
        }
        Ok(members)
    }

    fn marks(&self, pid: u32) -> bool {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == self.mark)
    }
}

fn report(running: io::Result<Vec<Row>>) -> StopReport {
    let Ok(rows) = running else { return StopReport::unknown() };
    let survivors = rows.iter().map(Row::process).collect();
    StopReport { stopped: rows.is_empty(), survivors, ..StopReport::unknown() }
}
