//! `cargo xtask kills`: the long run of real kills at random times.

use crate::Result;
use crate::workspace::{cargo, pinned_hosts, step};

pub(crate) fn run(arguments: &[&str]) -> Result {
    let default: &[&str] =
        if arguments.contains(&"--random") { &[] } else { &["--random", "1000"] };
    let hosts = pinned_hosts()?;
    ["kills", "land_kills"].into_iter().try_for_each(|name| {
        let mut test = cargo(&hosts, &format!("test --package harness-collab --test {name} --"));
        step(test.args(arguments).args(default))
    })
}
