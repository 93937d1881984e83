//! Finds the installed hosts. It never looks on `PATH`, where the user's own are.

use std::env;
use std::path::{Path, PathBuf};

pub(super) const NAMES: [&str; 2] = ["claude", "codex"];

const ADVICE: &str = "Install them with `collab_testkit::install_hosts` (in the harness-collab repository: \
                      `cargo xtask hosts --install-only`) into `hosts` in Cargo's target directory, or into a folder \
                      that COLLAB_TEST_HOSTS names.";

pub(super) fn locate() -> PathBuf {
    if let Some(dir) = env::var_os("COLLAB_TEST_HOSTS").filter(|dir| !dir.is_empty()) {
        return dir.into();
    }
    let executable = env::current_exe().expect("cannot find the current executable");
    // The deepest that Cargo goes is target/TRIPLE/PROFILE/deps/EXECUTABLE.
    let found = executable
        .ancestors()
        .skip(1)
        .take(4)
        .map(|dir| dir.join("hosts"))
        .find(|dir| dir.join("bin").is_dir());
    found.unwrap_or_else(|| {
        panic!("Claude Code and Codex are not installed above {}. {ADVICE}", executable.display())
    })
}

/// The absolute path of `dir`, which must hold both hosts: a missing one would be looked for further along `PATH`.
pub(super) fn verified(dir: &Path) -> PathBuf {
    for name in NAMES {
        let binary = dir.join("bin").join(name);
        assert!(
            which::which(&binary).is_ok(),
            "the hosts are not installed: cannot run {}. {ADVICE}",
            binary.display()
        );
    }
    let dir = dir.canonicalize().expect("cannot resolve the hosts' folder");
    assert!(
        dir.to_str().is_some_and(|text| !text.contains(':')),
        "{} cannot be put on PATH",
        dir.display()
    );
    dir
}
