//! `cargo xtask test`: every lint and every test.

use std::{env, thread};

use crate::workspace::{cargo, pinned_hosts, step, target_dir};
use crate::{Result, scripts};

/// Every step selects the same packages and features, and none sets `RUSTFLAGS`, so that they share their builds.
const EVERYTHING: &str = "--workspace --all-features --locked";

pub(crate) fn fuzz(seconds: &str) -> Result {
    let mut test =
        cargo(&pinned_hosts()?, &format!("test {EVERYTHING} --tests fuzzed_ -- --show-output"));
    step(test.env("FUZZ_SECONDS", seconds))
}

pub(crate) fn run() -> Result {
    let hosts = target_dir()?.join("hosts");
    let cargo = |arguments: &str| cargo(&hosts, arguments);
    // The hosts and tools come over the network, while the lints keep the processor busy.
    let installed = thread::scope(|scope| -> Result<_> {
        let install = || pinned_hosts().and_then(|_| scripts::install());
        let installing = scope.spawn(move || install().map_err(|error| error.to_string()));
        step(&mut cargo("fmt --all --check"))?;
        step(&mut cargo(&format!("clippy {EVERYTHING} --all-targets -- -D warnings")))?;
        // As users build it: without the features that only dev-dependencies turn on. Rustdoc reuses this build.
        step(&mut cargo(&format!("check {EVERYTHING}")))?;
        step(cargo(&format!("doc {EVERYTHING} --no-deps")).env("RUSTDOCFLAGS", "-D warnings"))?;
        Ok(installing.join().map_err(|_| "the installation of the hosts panicked")?)
    });
    installed??;
    scripts::lint()?;
    let mut test = cargo(&format!("test {EVERYTHING} --no-fail-fast"));
    // A test spends much of its time waiting for a host, so one for each core leaves them idle.
    if env::var_os("RUST_TEST_THREADS").is_none() {
        test.env("RUST_TEST_THREADS", (thread::available_parallelism()?.get() + 2).to_string());
    }
    step(&mut test)
}
