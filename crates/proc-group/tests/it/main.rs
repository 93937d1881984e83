//! Real processes, checked by means that owe nothing to the crate: `/proc`, and a FIFO that they all hold.
#![cfg(target_os = "linux")]

mod bystanders;
mod capture;
mod detached;
mod escapes;
mod identity;
mod leaks;
mod observed;
mod owner;
mod spawning;
mod stopping;
mod streams;
mod support;
