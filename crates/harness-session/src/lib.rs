#![doc = include_str!("../README.md")]

mod activity;
mod admission;
mod catalog;
mod client;
mod command;
mod driver;
mod event;
pub mod host;
mod journal;
mod machine;
mod nesting;
mod outcome;
mod paths;
mod prompt;
mod refusal;
mod review;
mod runner;
mod schema;
mod settings;
mod status;
mod support;
mod tenure;
mod worker;

pub use activity::{Notice, SteerFate, ToolCall, ToolResult};
pub use admission::{Action, Admission};
pub use catalog::Catalog;
pub use client::{Answered, Events, Prepared, Session, SessionBuilder, Steer, Turn};
pub use event::{Doubt, Entry, Event, InterruptReason, Origin, Unproven};
pub use outcome::{Ending, Failure, FailureKind, Outcome, Usage};
pub use prompt::Prompt;
pub use review::{Choice, Decision, Question, QuestionOption, Review, ReviewKind, Subject};
pub use runner::SessionRunner;
pub use settings::{Approvals, HostSettings, Permissions, Settings};
pub use status::{Phase, Status};
pub use tenure::Tenure;
pub use worker::{Launcher, Worker, WorkerProgram};
