//! The stores, tested through the port and against real files, processes and servers.

mod address;
mod damage;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
mod unknown;
