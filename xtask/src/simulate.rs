//! `cargo xtask simulate`: the simulations, at length and in a release build.

use std::slice;

use crate::Result;
use crate::workspace::{cargo, step, target_dir};

const LONG_RUNS: [(&str, &str); 3] = [
    ("sessions", "--package harness-session --test sim"),
    ("plans", "--package collab-plan --lib"),
    ("landing", "--package collab-git --lib"),
];

pub(crate) fn run(arguments: &[&str]) -> Result {
    let (hosts, mut variables) = (target_dir()?.join("hosts"), Vec::new());
    let named = LONG_RUNS.iter().find(|(name, _)| arguments.first() == Some(name));
    let (runs, arguments) =
        named.map_or((&LONG_RUNS[..], arguments), |run| (slice::from_ref(run), &arguments[1..]));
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
        variables
            .push((variable, number.ok_or_else(|| format!("{argument} needs a whole number"))?));
    }
    runs.iter().try_for_each(|(_, tests)| {
        let words = format!("test --release {tests} -- --ignored --nocapture");
        step(cargo(&hosts, &words).envs(variables.iter().copied()))
    })
}
