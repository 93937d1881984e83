//! Kills at random moments, while six changes land: one is bad, two conflict, and two fail together.

use std::{thread::sleep, time::Duration};

use collab_testkit::Process;
use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    Case,
    trial::{Target, Trial, count},
};

const NAMES: &[&str] = &["one", "bad", "left", "two", "right", "good"];
const KILLS_PER_CASE: u64 = 10;

/// A seed fixes the target, the victims and the delays, but not where in the work they fall.
pub(crate) fn cases(kills: u64, seed: u64) -> Vec<Case> {
    let case =
        |seed: u64| -> Case { (format!("random, seed {seed}"), Box::new(move || run(seed))) };
    (seed..seed + kills.div_ceil(KILLS_PER_CASE)).map(case).collect()
}

fn run(seed: u64) {
    let (mut rng, mut left) = (Rng::with_seed(seed), KILLS_PER_CASE);
    let target =
        [Target::CheckedOut, Target::Branch, Target::CheckedOut, Target::Remote][seed as usize % 4];
    while left > 0 {
        let trial = Trial::new(target, NAMES);
        while left > 0 && !live_once(&trial, &mut rng, &mut left) {
            if rng.u8(..5) == 0 {
                trial.move_on();
            }
        }
        trial.finish();
    }
}

/// Starts a lander, kills up to two of its children, and then it. Says whether it finished first.
fn live_once(trial: &Trial, rng: &mut Rng, left: &mut u64) -> bool {
    let mut lander = trial.start();
    let strike =
        |process: &Process| kill(Pid::from_raw(process.pid() as i32), Signal::SIGKILL).is_ok();
    let children = rng.u8(..3);
    for round in 0..=children {
        sleep(Duration::from_millis(rng.u64(..700)));
        if *left == 0 || lander.try_wait().unwrap().is_some() {
            break;
        }
        let what = if round < children {
            let (what, prefix) = [("kills of git", "git "), ("kills of a check", "sh -c -- ")]
                [usize::from(rng.u8(..3) == 0)];
            let is_victim = |it: &&Process| it.command().starts_with(prefix);
            let hit = (0..20)
                .any(|_| trial.sealed.processes().iter().find(is_victim).is_some_and(strike));
            if !hit {
                continue;
            }
            what
        } else if rng.bool() {
            lander.kill().unwrap();
            "kills of the lander"
        } else {
            let others = trial.sealed.processes();
            lander.kill().unwrap();
            others.iter().for_each(|process| _ = strike(process));
            "kills of the lander with all its processes"
        };
        count(what);
        *left -= 1;
    }
    trial.reap(lander)
}
