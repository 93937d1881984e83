//! SIGKILL of a coordinator or a lander, its checks and its `git`, at named steps and at random moments.
//!
//! With no arguments this runs one kill at each named step, and a few at random moments.
//! `--random N [--seed S]` runs all at the named steps, and N random ones. Any other word picks cases
//! by name. This program is also the lander that gets killed, which is why it has a `main` of its own.

mod lander;
mod plan;
mod random;
mod steps;
mod trial;

use std::{env, panic::catch_unwind, process::ExitCode, sync::Mutex, thread};

const QUICK_RANDOM_KILLS: u64 = 10;
const CASES_AT_ONCE: usize = 3;

type Case = (String, Box<dyn FnOnce() + Send + std::panic::UnwindSafe>);

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    if args.first().is_some_and(|mode| mode == "--lander") {
        return lander::serve(&args[1..]);
    }
    let number = |flag: &str| {
        Some(args.get(args.iter().position(|arg| arg == flag)? + 1)?.parse().expect("a number"))
    };
    let is_filter = |arg: &&String| !arg.starts_with('-') && arg.parse::<u64>().is_err();
    let filters: Vec<_> = args.iter().filter(is_filter).collect();
    let mut cases = steps::cases(number("--random").is_some());
    cases.extend(random::cases(
        number("--random").unwrap_or(QUICK_RANDOM_KILLS),
        number("--seed").unwrap_or(1),
    ));
    cases.retain(|(name, _)| filters.is_empty() || filters.iter().any(|it| name.contains(*it)));

    let (total, cases, failed) = (cases.len(), Mutex::new(cases.into_iter()), Mutex::new(0));
    let next = || cases.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| {
                while let Some((name, case)) = next() {
                    let ok = catch_unwind(case).is_ok();
                    println!("land_kills {name} ... {}", if ok { "ok" } else { "FAILED" });
                    *failed.lock().unwrap() += usize::from(!ok);
                }
            });
        }
    });
    trial::print_tally();
    let failed = failed.into_inner().unwrap();
    println!("land_kills: {} passed, {failed} failed", total - failed);
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
