#![doc = include_str!("../README.md")]

mod actions;
mod briefing;
mod control;
mod definition;
mod driver;
mod file;
mod graph;
mod hosts;
mod insiders;
mod journal;
mod landing;
mod machine;
mod node;
mod notifier;
mod options;
mod reason;
mod remove;
mod roster;
mod runner;
mod settled;
#[cfg(test)]
mod simulation;
mod staging;
mod status;
mod team;
mod words;

use collab_core::{Code, Error};
pub use file::{
    Plan,
    config::{Config, Setting},
};
pub use hosts::{Background, HostFactory, Hosts};
pub use landing::{Collected, Diff};
pub use machine::{Amended, Ruling};
pub use node::{Node, NodeEvent};
#[doc(hidden)]
pub use options::read_text;
pub use options::{Span, TurnOptions};
pub use reason::{Reason, ReasonCode};
pub use roster::{NodeState, NodeStatus};
pub use runner::{PlanRunner, Run};
pub use status::{
    AttemptHistory, OpenQuestion, SubtaskState, SubtaskStatus, TaskState, TaskStatus, Watch,
    shell_word,
};
pub use team::{Teammate, Tool};

/// Whether the error ends a driver's run, rather than one subtask's step.
fn is_outage(error: &Error) -> bool {
    matches!(error.code(), Code::StoreUnavailable | Code::CommitUnknown | Code::LeaseLost)
}
