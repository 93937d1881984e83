#![doc = include_str!("../README.md")]

mod agents;
mod connection;
mod host;
mod launch;
mod link;
mod lock;
mod outcome;
mod review;
mod turn;
mod wire;

pub use host::{Acp, AcpPermissions};
