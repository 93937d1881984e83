//! End to end: the built command and the facade against the real hosts, and the rules of the layout.

#![cfg(all(feature = "cli", feature = "claude", feature = "codex", feature = "sqlite"))]

mod collab;
mod containment;
mod damage;
mod detached;
mod docs;
mod formats;
mod generated;
mod land;
mod layering;
#[cfg(feature = "postgres")]
mod machines;
mod mishaps;
mod outcomes;
mod overnight;
mod plans;
mod refusals;
mod rights;
mod serve;
mod task_record;
mod turns;
