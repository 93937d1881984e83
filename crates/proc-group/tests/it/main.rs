//! Real processes, checked by means that owe nothing to the crate: `/proc`, and a FIFO that they all hold.
#![cfg(target_os = "linux")]

// Cargo does not know the anchor, which `build.rs` compiles. This puts it before rustfmt and Clippy.
#[cfg(clippy)]
#[allow(dead_code, unsafe_code)]
#[path = "../../anchor/main.rs"]
mod anchor;

mod bystanders;
mod capture;
mod detached;
mod escapes;
mod foreign;
mod identity;
mod leaks;
mod observed;
mod owner;
mod spawning;
mod stopping;
mod streams;
mod support;
