#![doc = include_str!("../README.md")]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod hosts;
mod options;
pub mod plan;

pub use collab_core::{Class, Code, Digest, Error, ReviewId, SessionId, TurnId, store, task};
#[cfg(feature = "sqlite")]
pub use collab_store::Sqlite;
pub use collab_store::open as open_store;
pub use harness_session::*;
#[cfg(feature = "claude")]
pub use host_claude::{self as claude, Claude, PermissionMode};
#[cfg(feature = "codex")]
pub use host_codex::{self as codex, ApprovalPolicy, Codex, Sandbox};
pub use hosts::host_from_profile;
pub use proc_group::{self as process, Scope, StopReport};
