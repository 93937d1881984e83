//! What the task record costs on SQLite as a task grows, with synced commits.
//!
//! The two sizes are measured in turns, so that both meet the same load.

use std::time::{Duration, Instant};

use collab_core::task::{
    Access, Assign, AttemptId, Claim, Coordinator, Outcome, Party, Takeover, Task,
};
use collab_store::Sqlite;
use serde_json::Value;
use tempfile::TempDir;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ATTEMPTS: [usize; 2] = [100, 10_000];
const SUBTASKS: usize = 10;
/// Several spans between checkpoints. Each round adds two attempts to each task.
const ROUNDS: usize = 41;
const CALLS: [&str; 4] = [
    "submit `ASSIGN`, long-lived handle",
    "status, long-lived handle",
    "open, take over and submit `ASSIGN`",
    "open and status",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    by_attempts().await?;
    by_subtasks().await
}

async fn by_attempts() -> Result {
    let mut sides = Vec::new();
    for attempts in ATTEMPTS {
        let bench = Bench::new().await?;
        for attempt in 0..attempts {
            bench.close(&bench.assign(attempt % SUBTASKS).await?).await?;
        }
        sides.push((bench, Vec::new()));
    }
    for round in 0..ROUNDS {
        for (bench, samples) in &mut sides {
            samples.push(bench.round(round % SUBTASKS).await?);
        }
    }
    let [few, many] = ATTEMPTS;
    println!("\nTask record, {SUBTASKS} subtasks, median of {ROUNDS} rounds\n");
    println!("| call | from {few} attempts, µs | from {many} attempts, µs | ratio |");
    println!("|---|---|---|---|");
    for (index, call) in CALLS.iter().enumerate() {
        let [few, many] = [0, 1].map(|side| {
            let mut times: Vec<_> = sides[side].1.iter().map(|round| round[index]).collect();
            times.sort();
            micros(times[times.len() / 2])
        });
        println!("| {call} | {few:.0} | {many:.0} | {:.2} |", many / few);
    }
    Ok(())
}

async fn by_subtasks() -> Result {
    println!("\nTask record, every subtask assigned and then every one closed\n");
    println!("| subtasks | total, ms | each, µs |\n|---|---|---|");
    for subtasks in [100, 1000] {
        let bench = Bench::new().await?;
        let (start, mut open) = (Instant::now(), Vec::new());
        for subtask in 0..subtasks {
            open.push(bench.assign(subtask).await?);
        }
        for id in &open {
            bench.close(id).await?;
        }
        let total = micros(start.elapsed());
        println!("| {subtasks} | {:.0} | {:.0} |", total / 1000.0, total / subtasks as f64);
    }
    Ok(())
}

struct Bench {
    store: Sqlite,
    lead: Coordinator,
    _folder: TempDir,
}

impl Bench {
    async fn new() -> Result<Self> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let store = Sqlite::open(folder.path().join("store.db")).await?;
        let task = Task::create(store.clone(), "bench".parse()?, Value::Null).await?;
        Ok(Self { store, lead: task.take_over(bid()).await?, _folder: folder })
    }

    async fn assign(&self, subtask: usize) -> Result<AttemptId> {
        let name = subtask.to_string();
        let id = self.lead.next_attempt(&name.parse()?).await?;
        let assign = Assign::new([Claim::named(Access::Write, name)]);
        self.lead.submit(&self.lead.envelope(&id, assign)).await?;
        Ok(id)
    }

    async fn close(&self, id: &AttemptId) -> Result {
        Ok(self.lead.as_operator("bench").resolve(id, Outcome::Failed, "nothing ran").await?)
    }

    /// One time for each of `CALLS`.
    async fn round(&mut self, subtask: usize) -> Result<[Duration; 4]> {
        let (id, submit) = timed(self.assign(subtask)).await?;
        let (_, status) = timed(async { Ok(self.lead.status().await?) }).await?;
        self.close(&id).await?;

        let (store, task) = (self.store.clone(), id.task);
        let open = || Task::open(store.clone(), task.clone());
        let long_lived = Task::clone(&self.lead);
        let (id, fresh_submit) = timed(async {
            self.lead = open().await?.take_over(bid()).await?;
            self.assign(subtask).await
        })
        .await?;
        let (_, fresh_status) = timed(async { Ok(open().await?.status().await?) }).await?;
        self.lead = long_lived.take_over(bid()).await?;
        self.close(&id).await?;
        Ok([submit, status, fresh_submit, fresh_status])
    }
}

fn bid() -> Takeover {
    Takeover::new(Party::agent("lead"), "bench", Duration::from_secs(3600))
}

async fn timed<T>(call: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((call.await?, start.elapsed()))
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
