//! What every task needs: the workspace's folders, its hosts, and a way to run Cargo.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use crate::Result;
use crate::install::{HostVersions, install_acp_agent, install_hosts};

/// Cargo's target directory, wherever it is configured to be: this program is `debug/xtask` in it.
pub(crate) fn target_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?
        .ancestors()
        .nth(2)
        .ok_or("xtask is not in Cargo's target directory")?
        .to_owned())
}

/// Installs the pinned hosts where the testkit looks for them, and returns that folder.
pub(crate) fn pinned_hosts() -> Result<PathBuf> {
    install(target_dir()?.join("hosts"), &HostVersions::pinned())
}

pub(crate) fn install(dir: PathBuf, versions: &HostVersions) -> Result<PathBuf> {
    let (claude, codex) = (versions.claude_version(), versions.codex_version());
    eprintln!(
        "==> Claude Code {claude} and Codex {codex} in {} (from npm, unless they are there)",
        dir.display()
    );
    install_hosts(&dir, versions)?;
    // The one ACP agent that the usual tests run.
    install_acp_agent(&dir, "gemini")?;
    Ok(dir)
}

pub(crate) fn install_other_acp_agents(dir: &Path) -> Result {
    eprintln!("==> OpenCode and Qwen Code (from npm, unless they are there)");
    Ok(["opencode", "qwen"].into_iter().try_for_each(|name| install_acp_agent(dir, name))?)
}

/// Cargo in the workspace's root, with `arguments` split at spaces. Its tests use the hosts in `hosts`.
pub(crate) fn cargo(hosts: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(arguments.split(' ')).env("COLLAB_TEST_HOSTS", hosts);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` set these for xtask. Build scripts that watch them would run again at the next plain `cargo`.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command
}

/// A program in a folder of the workspace, with `arguments` split at spaces.
pub(crate) fn tool(program: impl AsRef<OsStr>, arguments: &str, folder: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' '));
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder));
    command
}

/// Runs a command, saying what it is and how long it took.
pub(crate) fn step(command: &mut Command) -> Result {
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().display();
    let shown = format!("{program} {}", arguments.join(" "));
    eprintln!("==> {shown}");
    let started = Instant::now();
    let status = command.status().map_err(|error| format!("cannot run `{shown}`: {error}"))?;
    if !status.success() {
        return Err(format!("`{shown}` failed ({status})").into());
    }
    eprintln!("==> done in {:.1?}", started.elapsed());
    Ok(())
}
