//! Tests of the crate, on the real Codex wherever it can be made to do the thing.

mod background;
mod client;
mod conformance;
mod drift;
mod faults;
mod files;
mod history;
mod reviews;
mod runner;
mod session;
mod settings;
mod stage;
mod support;
mod turns;
mod wire;
