#![doc = include_str!("../README.md")]

pub mod app_server;
mod codex;
mod confinement;
mod connection;
mod files;
mod gate;
mod instructions;
mod mcp;
mod opening;
mod permissions;
mod runner;
mod schema;
mod versions;

pub use codex::Codex;
pub use permissions::{ApprovalPolicy, CodexPermissions, Reviewer, Sandbox};
pub use runner::{AppServerRunner, Run};

/// Locks state that is valid after every single step, so that poisoning means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
