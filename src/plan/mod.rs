//! Plans: a file of subtasks for several agents, and what runs it.
//!
//! A [`Plan`] is read from TOML. A [`PlanRunner`] coordinates it as a [task](crate::task) in a
//! store, and is also how any other process reads or steers that task. A [`Node`] takes the
//! subtasks that a plan leaves to other machines.
//!
//! ```no_run
//! use harness_collab::plan::PlanRunner;
//! use harness_collab::{WorkerProgram, open_store};
//!
//! # async fn run() -> Result<(), harness_collab::Error> {
//! let workers = WorkerProgram::new("collab").arg("worker").env("COLLAB_STORE", "collab.db");
//! let runner = PlanRunner::new(open_store("collab.db").await?, workers);
//! let status = runner.run(&runner.load("plan.toml").await?).await?;
//! println!("{}", status.state);
//! # Ok(()) }
//! ```

mod assign;
mod attempt_runner;
mod attend;
mod briefing;
mod control;
mod definition;
mod file;
mod graph;
mod node;
mod queue;
mod resolve;
mod roster;
mod runner;
mod schedule;
mod standing;
mod status;
mod supervise;

use collab_core::{Code, Error, SessionId, task::Attempt};
pub use file::Plan;
pub use node::{Node, NodeEvent};
pub use runner::{PlanRunner, Run};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use status::{SubtaskState, SubtaskStatus, TaskState, TaskStatus};

fn to_json(value: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value)
        .map_err(|error| Error::new(Code::InvalidArgument, error.to_string()))
}

/// Reads what a plan runner wrote into a task's record.
fn from_json<'a, T: Deserialize<'a>>(what: &str, value: &'a Value) -> Result<T, Error> {
    T::deserialize(value).map_err(|error| {
        Error::new(
            Code::Unsupported,
            format!("{what} is not one that this release can run: {error}"),
        )
    })
}

fn session_of(attempt: &Attempt) -> Option<SessionId> {
    attempt.assignee.as_ref()?.session
}

/// Lets one refusal pass, for a call whose purpose that refusal also serves.
fn allow<T>(code: Code, result: Result<T, Error>) -> Result<(), Error> {
    match result {
        Err(error) if error.code() != code => Err(error),
        _ => Ok(()),
    }
}
