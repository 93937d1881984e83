//! `cargo xtask hosts`: the real-host tests on all hosts, and on other versions of them.

use crate::Result;
use crate::install::HostVersions;
use crate::workspace::{cargo, install, install_other_acp_agents, pinned_hosts, step, target_dir};

const TESTS: &str = "test --package host-acp --package host-claude --package host-codex --package harness-collab --all-features --tests --no-fail-fast";

pub(crate) fn run(arguments: &[&str]) -> Result {
    let (mut versions, mut filter, mut install_only) = (HostVersions::pinned(), None, false);
    let mut arguments = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
    while let Some(argument) = arguments.next() {
        let mut version = || arguments.next().ok_or_else(|| format!("{argument} needs a version"));
        match argument {
            "--claude" => versions = versions.claude(version()?),
            "--codex" => versions = versions.codex(version()?),
            "--install-only" => install_only = true,
            _ if filter.is_none() && !argument.starts_with('-') => filter = Some(argument),
            _ => {
                return Err(
                    format!("unexpected argument {argument:?}; see `cargo xtask help`").into()
                );
            }
        }
    }
    let hosts = if versions == HostVersions::pinned() {
        pinned_hosts()?
    } else {
        let name = format!("hosts-{}-{}", versions.claude_version(), versions.codex_version());
        install(target_dir()?.join(name), &versions)?
    };
    install_other_acp_agents(&hosts)?;
    if install_only {
        return Ok(());
    }
    step(cargo(&hosts, TESTS).args(filter).args(["--", "--include-ignored"]))
}
