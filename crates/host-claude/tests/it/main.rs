//! Tests on the real Claude Code, with a scripted model.

mod background;
mod conformance;
mod support;
mod turns;
