#![doc = include_str!("../README.md")]
#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]

mod address;
mod format;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod row;
#[cfg(feature = "sqlite")]
mod sqlite;
mod watches;

pub use address::{open, open_existing};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
