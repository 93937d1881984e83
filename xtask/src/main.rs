//! The tasks of this repository: `cargo xtask TASK`.

mod bench;
mod demo;
mod hosts;
// A link to the testkit's file, so that this crate depends on nothing and compiles at once.
#[expect(unreachable_pub, reason = "the items are public in the testkit")]
mod install;
mod kills;
mod package;
mod scripts;
mod simulate;
mod test;
mod workspace;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask TASK

  test                     install the pinned hosts, then run every lint and test
  demo [--serve]           show both real hosts at work, with no account; --serve then opens the page
  play                     open a shell with `collab`, the real hosts and a scripted model, for the tutorial
  fuzz [SECONDS]           feed each reader of host output, plans and rules damaged input, for 600 s each
  simulate [sessions|plans|landing] [--schedules N] [--seed S]
                           crash simulated sessions and landings (1000000 each) and plans (100000), from seed 0
  bench [NAME [ARG...]]    run all benchmarks, or one
  kills [--random N] [--seed S]
                           SIGKILL hosts and their owners, then landers and git, 1,000 times each
  package                  build each crate and feature alone, package them, and use them from outside
  hosts [--claude VERSION] [--codex VERSION] [--install-only | FILTER]
                           run the real-host tests on every host, or on other versions";

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments.as_slice() {
        ["help"] | ["-h" | "--help"] | [_, "-h" | "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["test"] => test::run(),
        ["demo", rest @ ..] if matches!(rest, [] | ["--serve"]) => demo::run("demo", rest),
        ["play", rest @ ..] => demo::run("playground", rest),
        ["fuzz", rest @ ..] if rest.len() <= 1 => {
            test::fuzz(rest.first().copied().unwrap_or("600"))
        }
        ["simulate", rest @ ..] => simulate::run(rest),
        ["bench", rest @ ..] => bench::run(rest),
        ["kills", rest @ ..] => kills::run(rest),
        ["package"] => package::run(),
        ["hosts", rest @ ..] => hosts::run(rest),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
