//! A seeded simulation of the real machine and agenda, with a model of all that is outside them.
//!
//! A schedule runs a random plan under random faults, and then without any. `promises` is checked at
//! each commit and at each start of a process. `SIMULATE_SEED` replays one schedule with its history.

mod actions;
mod plans;
mod process;
mod promises;
mod repository;
mod schedule;
mod team;
mod world;

use std::{collections::BTreeMap, env, ops::Range, panic::catch_unwind};

/// What the schedules must have met, or they prove little.
const MUST_OCCUR: [&str; 30] = [
    "offered again",
    "vacated",
    "a person answered",
    "asleep",
    "delegated",
    "news told again",
    "no verdict",
    "outdone",
    "rejected",
    "cancel of landed work",
    "conflict",
    "landed",
    "landing stuck",
    "put back",
    "amended",
    "cancel reported",
    "cancel of a passed check",
    "cancel too late",
    "check left running",
    "commit lost its race",
    "continued",
    "crashed",
    "fenced",
    "launched",
    "parked",
    "rate limit",
    "resolved",
    "stuck",
    "taken",
    "unknown",
];

fn simulate(seeds: Range<u64>) -> BTreeMap<&'static str, u64> {
    let mut tally = BTreeMap::new();
    for seed in seeds {
        let Ok(met) = catch_unwind(|| schedule::run(seed, false)) else {
            let _ = catch_unwind(|| schedule::run(seed, true));
            panic!("the schedule of seed {seed} breaks a promise");
        };
        met.into_iter().for_each(|what| *tally.entry(what).or_default() += 1);
    }
    tally
}

#[test]
fn a_thousand_schedules_keep_every_promise() {
    let tally = simulate(0..1000);
    for what in MUST_OCCUR {
        assert!(tally.contains_key(what), "no schedule met {what:?}: {tally:?}");
    }
}

#[test]
fn a_question_to_a_lead_that_cannot_start_goes_to_a_person() {
    schedule::run(18_529, false);
}

#[test]
fn a_dropped_candidate_that_has_won_can_be_retried() {
    schedule::run(64_291, false);
}

#[test]
#[ignore = "takes minutes; run it with `cargo xtask simulate`"]
fn many_schedules_keep_every_promise() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match (number("SIMULATE_SEED"), number("SIMULATE_SCHEDULES")) {
        (Some(seed), None) => return drop(schedule::run(seed, true)),
        (first, count) => first.unwrap_or(0)..first.unwrap_or(0) + count.unwrap_or(100_000),
    };
    println!(
        "{} schedules of plans hold. They met: {:#?}",
        seeds.end - seeds.start,
        simulate(seeds)
    );
}
