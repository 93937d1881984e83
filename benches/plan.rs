//! What scheduling costs as a plan grows, on SQLite with synced commits.
//!
//! No agent runs. The subtasks are offered to nodes, and the benchmark closes each offer as soon as
//! it is on the board. So the time is that of reading the plan, choosing, claiming and recording.

use std::time::{Duration, Instant};

use collab_core::task::Outcome;
use harness_collab::{
    Error, Sqlite, WorkerProgram,
    plan::{Plan, PlanRunner, TaskState},
    task::Task,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
/// The keys of the subtask with this number.
type Shape = fn(usize) -> String;

const SIZES: [usize; 3] = [250, 500, 1000];
const SHAPES: [(&str, Shape); 4] = [
    ("independent", |n| format!("writes = 'file-{n}'")),
    ("one chain", |n| if n == 0 { String::new() } else { format!("after = 's{}'", n - 1) }),
    ("all claim one folder", |_| String::new()),
    ("own file and one shared", |n| format!("writes = ['file-{n}', 'shared']")),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let [small, middle, large] = SIZES;
    println!("\nScheduling a plan with `parallel = 4`, ms for each subtask\n");
    println!("| plan | {small} subtasks | {middle} | {large} | {large} against {small} |");
    println!("|---|---|---|---|---|");
    for (name, shape) in SHAPES {
        let mut each = [0.0; SIZES.len()];
        for (time, size) in each.iter_mut().zip(SIZES) {
            *time = schedule(size, shape).await?.as_secs_f64() * 1000.0 / size as f64;
        }
        let [small, middle, large] = each;
        println!("| {name} | {small:.2} | {middle:.2} | {large:.2} | {:.2} |", large / small);
    }
    Ok(())
}

async fn schedule(size: usize, shape: Shape) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let store = Sqlite::open(folder.path().join("collab.db")).await?;
    let subtask = |n| {
        format!(
            "[[subtask]]\nid = 's{n}'\nhost = 'codex'\nprompt = 'Work.'\non = []\n{}\n",
            shape(n)
        )
    };
    let text =
        format!("id = 'bench'\nparallel = 4\n{}", (0..size).map(subtask).collect::<String>());
    let runner = PlanRunner::new(store, WorkerProgram::new("false"));

    let started = Instant::now();
    let plan = Plan::parse(&text, folder.path()).await?;
    let run = runner.start(&plan).await?;
    let task = run.task();
    let (status, ()) = tokio::try_join!(run.finish(), close_offers(&task, size))?;
    if status.state != TaskState::Completed {
        return Err(format!("the task is {}", status.state).into());
    }
    Ok(started.elapsed())
}

async fn close_offers(task: &Task, mut left: usize) -> std::result::Result<(), Error> {
    let mut seen = 0;
    while left > 0 {
        task.board().changed(seen).await?;
        let openings = task.board().openings().await?;
        for offer in &openings.attempts {
            task.resolve(&offer.id, Outcome::Completed, "nothing ran").await?;
        }
        (seen, left) = (openings.position, left - openings.attempts.len());
    }
    Ok(())
}
