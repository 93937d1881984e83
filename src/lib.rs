#![doc = include_str!("../README.md")]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod hosts;
#[cfg(feature = "cli")]
mod options;
pub mod plan;

pub use collab_api as api;
pub use collab_core::{
    Class, Code, Digest, Error, MessageId, ReviewId, SessionId, TurnId, store, task,
};
pub use collab_git as git;
#[cfg(feature = "mcp")]
pub use collab_mcp as mcp;
#[cfg(feature = "server")]
pub use collab_server as server;
#[cfg(feature = "postgres")]
pub use collab_store::Postgres;
#[cfg(feature = "sqlite")]
pub use collab_store::Sqlite;
pub use collab_store::{open as open_store, open_existing as open_existing_store};
pub use harness_session::{
    Action, Admission, Answered, Approvals, Balance, Budget, Catalog, Choice, Decider, Decision,
    Declines, Denial, Doubt, Ending, Entry, Event, Events, Failure, FailureKind, Gist, HeldLease,
    HostSettings, InterruptReason, Launcher, Notice, Notification, Notify, Occasion, Origin,
    Outcome, Permissions, Phase, Prepared, Price, Prompt, Question, QuestionOption, Review,
    ReviewKind, Rules, Session, SessionBuilder, SessionRunner, Settings, SharedBudget, Spent,
    Status, Steer, SteerFate, Subject, ToolCall, ToolResult, Tools, Turn, Unproven, Usage, Worker,
    WorkerProgram, host, relay,
};
#[cfg(feature = "acp")]
pub use host_acp::{Acp, AcpPermissions};
#[cfg(feature = "claude")]
pub use host_claude::{self as claude, Claude, PermissionMode};
#[cfg(feature = "codex")]
pub use host_codex::{self as codex, ApprovalPolicy, Codex, Sandbox};
pub use hosts::{built_in_hosts, host_from_profile};
pub use proc_group::{self as process, Scope, StopReport};

/// Has rustdoc compile the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/adding-a-host.md")]
#[doc = include_str!("../docs/claude.md")]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/testing.md")]
struct Manual;
