//! Tests on the real Claude Code with a scripted model, and on a puppet for what it cannot be made to do.

mod background;
mod conformance;
mod conversations;
mod faults;
mod history;
mod reviews;
mod sessions;
mod setup;
mod support;
mod turns;
