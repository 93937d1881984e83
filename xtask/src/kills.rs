//! `cargo xtask kills`: the long run of real kills at random times.

use crate::Result;
use crate::workspace::{cargo, pinned_hosts, step};

pub(crate) fn run(arguments: &[&str]) -> Result {
    let default: &[&str] =
        if arguments.contains(&"--random") { &[] } else { &["--random", "1000"] };
    let mut test = cargo(&pinned_hosts()?, "test --package harness-collab --test kills --");
    step(test.args(arguments).args(default))
}
