#![doc = include_str!("../README.md")]

mod address;
#[cfg(feature = "sqlite")]
mod format;
#[cfg(feature = "sqlite")]
mod queue;
#[cfg(feature = "sqlite")]
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sqlite")]
mod watches;

pub use address::{open, open_existing};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
