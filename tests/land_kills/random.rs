//! Kills at random moments, while six changes land: one is bad, two conflict, and two fail together.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use collab_testkit::Process;
use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    Case,
    trial::{Runner, Target, Trial, count},
};

const NAMES: &[&str] = &["one", "bad", "left", "two", "right", "good"];
const KILLS_PER_CASE: u64 = 10;
const SEARCH_TIME: Duration = Duration::from_millis(400);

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
        let trial = Trial::new(Runner::Coordinator, target, NAMES);
        trial.let_agents_work();
        while left > 0 && !live_once(&trial, &mut rng, &mut left) {
            if rng.u8(..5) == 0 {
                trial.move_on();
            }
        }
        trial.finish();
    }
}

/// Starts a coordinator, kills up to two of its children, and then it. Says whether it finished first.
fn live_once(trial: &Trial, rng: &mut Rng, left: &mut u64) -> bool {
    let mut coordinator = trial.start();
    // Not the git that Codex runs.
    let is_git =
        |it: &Process| it.command().starts_with("git -c core.fsmonitor=false -c core.fsync");
    let is_check = |it: &Process| it.command().starts_with("sh -c -- test ! -e ~/on-check");
    let strike =
        |process: &Process| kill(Pid::from_raw(process.pid() as i32), Signal::SIGKILL).is_ok();
    let children = rng.u8(..3);
    for round in 0..=children {
        sleep(Duration::from_millis(rng.u64(..400)));
        if *left == 0 || coordinator.try_wait().unwrap().is_some() {
            break;
        }
        let what = if round < children {
            let wants_check = rng.bool();
            let is_victim = |it: &&Process| if wants_check { is_check(it) } else { is_git(it) };
            let began = Instant::now();
            let hit = std::iter::repeat_with(|| trial.sealed.processes())
                .take_while(|_| began.elapsed() < SEARCH_TIME)
                .any(|all| all.iter().find(is_victim).is_some_and(strike));
            if !hit {
                continue;
            }
            if wants_check { "kills of a check" } else { "kills of git" }
        } else if rng.bool() {
            coordinator.kill().unwrap();
            "kills of the coordinator"
        } else {
            let others = trial.sealed.processes();
            coordinator.kill().unwrap();
            others.iter().filter(|it| is_git(it) || is_check(it)).for_each(|it| _ = strike(it));
            "kills of the coordinator with its git and checks"
        };
        count(what);
        *left -= 1;
    }
    trial.reap(coordinator)
}
