//! Tests of the crate, on the real Codex wherever it can be made to do the thing.

mod conformance;
mod support;
mod turns;
