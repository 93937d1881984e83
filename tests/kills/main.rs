//! SIGKILL of the owner, the host and both, on the real hosts.
//!
//! With no arguments this runs the matrix of named moments, and a few kills at random times.
//! `--random N [--seed S]` runs only random ones. Any other word picks cases by name. Of the
//! ACP agents' matrix, only a part runs without `--include-ignored`.
//!
//! This program is also the worker that gets killed, which is why it has a `main` of its own.

mod matrix;
mod owner;
mod random;
mod trial;

use std::{env, process::ExitCode};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};

const HOSTS: [&str; 2] = ["claude", "codex"];
const ACP_AGENTS: [&str; 3] = ["gemini", "opencode", "qwen"];
const QUICK_RANDOM_KILLS: u64 = 20;
const CASES_AT_ONCE: usize = 3;

type Case = (String, LocalBoxFuture<'static, ()>);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    if let [mode, session] = &args[..]
        && mode == "--serve"
    {
        return owner::serve(session).await;
    }
    let number = |flag: &str| {
        Some(args.get(args.iter().position(|arg| arg == flag)? + 1)?.parse().expect("a number"))
    };
    let seed = number("--seed").unwrap_or(1);
    let cases = match number("--random") {
        Some(kills) => random::cases(kills, seed),
        None => {
            let mut cases = matrix::cases(args.iter().any(|arg| arg == "--include-ignored"));
            cases.extend(random::cases(QUICK_RANDOM_KILLS, seed));
            let mut filters = args.iter().filter(|arg| !arg.starts_with('-')).peekable();
            if filters.peek().is_some() {
                cases.retain(|(name, _)| filters.clone().any(|filter| name.contains(filter)));
            }
            cases
        }
    };

    let (mut passed, mut failed) = (0, 0);
    let caught = |(name, case): Case| {
        std::panic::AssertUnwindSafe(case).catch_unwind().map(|result| (name, result.is_ok()))
    };
    let mut results = stream::iter(cases).map(caught).buffer_unordered(CASES_AT_ONCE);
    while let Some((name, ok)) = results.next().await {
        println!("kills {name} ... {}", if ok { "ok" } else { "FAILED" });
        *(if ok { &mut passed } else { &mut failed }) += 1;
    }
    random::print_tally();
    println!("kills: {passed} passed, {failed} failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
