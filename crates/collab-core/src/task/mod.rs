//! The durable record of work that one coordinator splits among agents.
//!
//! A task's [`Record`] is the fold of the [`Envelope`]s submitted to it. A [`Task`] keeps it in a
//! store, and a [`Coordinator`] is a `Task` that holds the lease. The [`Board`] has the open
//! attempts of all tasks, and their [`Claim`]s. The record says what is expected; only a host can
//! say what happened, and a [`Runner`] asks it.
//!
//! ```
//! use std::time::Duration;
//!
//! use collab_core::store::Memory;
//! use collab_core::task::{Assign, Claim, Party, Takeover, Task};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), collab_core::Error> {
//! let task = Task::create(Memory::new(), "login-fix".parse()?, serde_json::Value::Null).await?;
//! let takeover = Takeover::new(Party::agent("lead"), "process 1", Duration::from_secs(30));
//! let lead = task.take_over(takeover).await?;
//!
//! let api = lead.next_attempt(&"api".parse()?).await?;
//! let assign = Assign::new([Claim::write("src/api").await?]);
//! lead.submit(&lead.envelope(&api, assign).addressed_to(Party::agent("coder"))).await?;
//!
//! assert!(task.board().conflict(&[Claim::read("src").await?]).await?.is_some());
//! # Ok(()) }
//! ```

mod attempt;
mod board;
mod body;
mod cancel;
mod claim;
mod close;
mod coordinator;
mod envelope;
mod evidence;
mod handle;
mod ledger;
mod log;
mod name;
mod party;
mod proof;
mod query;
mod real_path;
mod record;
mod replica;
mod rules;
mod runner;
mod submit;
mod target;
mod verify;

pub use attempt::{Attempt, AttemptState, Question, Subtask};
pub use board::{Board, OpenAttempt, Openings};
pub use body::{
    Answer, Assign, Binding, Body, Cancelled, Decision, Note, Outcome, Report, Resolve, Settle,
    Status,
};
pub use cancel::Cancellation;
pub use claim::{Access, Claim, Resource};
pub use coordinator::{Coordinator, Takeover};
pub use envelope::Envelope;
pub use evidence::Evidence;
pub use handle::Task;
pub use ledger::{Ledger, Transaction, back_off};
pub use log::{Entry, Log};
pub use name::{AttemptId, SubtaskId, TaskId};
pub use party::Party;
pub use proof::{Scope, Stop, StopProof};
pub use query::{Queried, Recovered, Trail};
pub use real_path::real_path;
pub use record::{Record, Verdict};
pub use runner::{Observation, ResultSource, RunResult, RunState, Runner, Snapshot};
pub use submit::Submitted;
pub use target::Target;
pub use verify::verify;
