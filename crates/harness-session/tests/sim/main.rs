//! A deterministic simulation of sessions: the real machine, driver and handles, between a simulated
//! store and a simulated host, in virtual time. See "The simulation" in docs/testing.md.
#![expect(unreachable_pub, reason = "a test program exports nothing")]

mod agent;
mod calls;
mod disk;
mod finale;
mod host;
mod ledger;
mod promises;
mod schedule;
mod scheduler;
mod store;
mod tally;
mod world;

use std::{env, time::Instant};

use collab_core::Digest;
use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::{Config, RngAlgorithm, TestCaseError, TestError, TestRng, TestRunner},
};

use crate::{
    schedule::{Call, Cue, Fault, Point, Schedule, Setup, Step, Trap, schedules},
    scheduler::run,
    tally::Tally,
};

const BATCH: u64 = 100;
const QUICK_RUN: u64 = 300;
const LONGEST_QUICK_RUN: u64 = 5000;

#[test]
fn the_promises_hold_and_every_fault_and_outcome_is_reached() {
    let (mut tally, mut done) = (simulate(0, QUICK_RUN), QUICK_RUN);
    // Any change to the library reshuffles the runs, so the rarest cases may take a few more.
    while !tally.missed().is_empty() && done < LONGEST_QUICK_RUN {
        tally.absorb(simulate(done, BATCH));
        done += BATCH;
    }
    println!("{tally}{done} schedules passed");
    assert_eq!(tally.missed(), [], "these were never reached; the run reached:\n{tally}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let strategy = schedules();
    for seed in 0..30 {
        let trace = || run(&draw(&strategy, seed).current(), true).trace;
        assert_eq!(trace().join("\n"), trace().join("\n"), "seed {seed}");
    }
}

#[test]
fn a_close_that_survivors_call_off_strands_no_command() {
    let setup = Setup { embedders: 1, ..Setup::default() };
    let send = Call::Send { key: None, attentive: true };
    let steps = vec![
        (
            Cue::AfterMillis(0),
            Step::Arm(Trap { fault: Fault::Refuse, point: Point::Stop, skip: 0 }),
        ),
        (Cue::AfterMillis(0), Step::Call(0, send)),
        (Cue::TurnOpen, Step::Call(1, send)),
        (Cue::AfterMillis(0), Step::Call(0, Call::Close)),
    ];
    for dice in 0..30 {
        let report = run(&Schedule { setup, steps: steps.clone(), dice }, true);
        assert_eq!(report.violation, None, "{}", report.trace.join("\n"));
    }
}

#[test]
#[ignore = "long: run it with `cargo xtask simulate`"]
fn the_promises_hold_in_a_long_run() {
    let (first, count) = (number("SIMULATE_SEED"), number("SIMULATE_SCHEDULES"));
    let (first, count, began) = (first.unwrap_or(0), count.unwrap_or(1_000_000), Instant::now());
    let tally = simulate(first, count);
    println!("\n{tally}{count} schedules from seed {first} passed in {:.1?}", began.elapsed());
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn simulate(first_seed: u64, count: u64) -> Tally {
    let (strategy, mut tally) = (schedules(), Tally::default());
    for done in 0..count {
        let seed = first_seed.wrapping_add(done);
        let drawn = draw(&strategy, seed);
        let report = run(&drawn.current(), false);
        if let Some(violation) = report.violation {
            panic!(
                "{}\n\nseed {seed}: {violation}\nreplay it with: cargo xtask simulate --seed {seed} --schedules 1",
                explain(drawn)
            );
        }
        tally.absorb(report.tally);
        if (done + 1) % 100_000 == 0 {
            println!("{} schedules passed", done + 1);
        }
    }
    tally
}

fn runner(seed: u64) -> TestRunner {
    let rng = TestRng::from_seed(
        RngAlgorithm::XorShift,
        &Digest::of(seed.to_be_bytes()).as_bytes()[..16],
    );
    TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, rng)
}

fn draw<S: Strategy>(strategy: &S, seed: u64) -> S::Tree {
    strategy.new_tree(&mut runner(seed)).expect("the strategy rejects nothing")
}

/// The smallest schedule that still fails, and all that happens in it.
fn explain(failing: impl ValueTree<Value = Schedule>) -> String {
    let fails = |schedule| {
        run(&schedule, false).violation.map_or(Ok(()), |why| Err(TestCaseError::fail(why)))
    };
    match runner(0).run_one(failing, fails) {
        Err(TestError::Fail(why, smallest)) => {
            format!(
                "{}\n\nshrunk to {smallest:?}\nwhere {why}",
                run(&smallest, true).trace.join("\n")
            )
        }
        _ => "it passed the second time, so the simulation is not deterministic".to_owned(),
    }
}
