//! Suites that an implementation of one of the ports must pass.

pub mod host;
pub mod store;
