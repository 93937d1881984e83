#![doc = include_str!("../README.md")]

mod answer;
mod background;
mod claude;
mod connection;
mod decoder;
mod diagnose;
mod files;
mod launch;
mod link;
#[cfg(test)]
mod mangle;
mod permission;
mod review;
mod schema;
mod wire;

pub use background::BackgroundRunner;
pub use claude::{Claude, Customisations};
pub use permission::PermissionMode;

/// The host's name in profiles, and the name of its program.
const NAME: &str = "claude";
