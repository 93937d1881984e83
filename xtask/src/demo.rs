//! `cargo xtask demo` and `play`: the product at work on both real hosts, with no account.

use crate::Result;
use crate::workspace::{cargo, pinned_hosts, step};

pub(crate) fn run(example: &str, arguments: &[&str]) -> Result {
    let hosts = pinned_hosts()?;
    // In one build, so that the command and the example that runs it share their dependencies.
    step(cargo(&hosts, "build --package harness-collab --bin collab --example").arg(example))?;
    step(
        cargo(&hosts, "run --quiet --package harness-collab --example")
            .args([example, "--"])
            .args(arguments),
    )
}
