//! Journaled, crash-safe sessions with a coding agent.

mod activity;
pub mod host;
mod outcome;
mod paths;
mod prompt;
mod review;
mod schema;
mod settings;

pub use activity::{Notice, SteerFate, ToolCall, ToolResult};
pub use outcome::{Ending, Failure, FailureKind, Outcome, Usage};
pub use prompt::Prompt;
pub use review::{Choice, Decision, Question, QuestionOption, Review, ReviewKind, Subject};
pub use settings::{Approvals, HostSettings, Permissions, Settings};
