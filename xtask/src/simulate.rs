//! `cargo xtask simulate`: the simulation of sessions, at length and in a release build.

use crate::Result;
use crate::workspace::{cargo, step, target_dir};

const LONG_RUN: &str =
    "test --release --package harness-session --test sim -- --ignored --nocapture";

pub(crate) fn run(arguments: &[&str]) -> Result {
    let mut command = cargo(&target_dir()?.join("hosts"), LONG_RUN);
    let mut arguments = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
    while let Some(argument) = arguments.next() {
        let variable = match argument {
            "--schedules" => "SIMULATE_SCHEDULES",
            "--seed" => "SIMULATE_SEED",
            _ => {
                return Err(
                    format!("unexpected argument {argument:?}; see `cargo xtask help`").into()
                );
            }
        };
        let number = arguments.next().filter(|text| text.parse::<u64>().is_ok());
        command.env(variable, number.ok_or_else(|| format!("{argument} needs a whole number"))?);
    }
    step(&mut command)
}
