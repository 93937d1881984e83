//! Tests on the real Claude Code, with a scripted model.

mod support;
mod turns;
