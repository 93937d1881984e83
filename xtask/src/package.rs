//! `cargo xtask package`: what someone outside this checkout gets.
//!
//! The git installs see only what is committed.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use crate::Result;
use crate::workspace::{cargo, pinned_hosts, step, target_dir};

const FACADE: &str = "harness-collab";
const LIBRARIES: [&str; 13] = [
    "proc-group",
    "collab-core",
    "harness-session",
    "host-acp",
    "host-claude",
    "host-codex",
    "collab-store",
    "collab-git",
    "collab-plan",
    "collab-api",
    "collab-mcp",
    "collab-server",
    "collab-testkit",
];
const FEATURES: [&str; 9] =
    ["", "acp", "claude", "codex", "sqlite", "postgres", "mcp", "server", "cli"];

pub(crate) fn run() -> Result {
    let hosts = pinned_hosts()?;
    for library in LIBRARIES {
        step(&mut cargo(&hosts, &format!("clippy --package {library} -- -D warnings")))?;
    }
    for feature in FEATURES {
        let alone = format!(
            "clippy --package {FACADE} --no-default-features --features={feature} -- -D warnings"
        );
        step(&mut cargo(&hosts, &alone))?;
    }

    let outside = env::temp_dir().join(format!("collab-package-{}", process::id()));
    fs::create_dir(&outside)?;
    let outcome = try_outside(&hosts, &outside);
    fs::remove_dir_all(&outside)?;
    outcome
}

fn try_outside(hosts: &Path, outside: &Path) -> Result {
    // In a new folder each time. Cargo takes a version that it has once packaged there to be
    // unchanged, and would check the other crates against the old one.
    step(cargo(hosts, "package --workspace --target-dir").arg(outside.join("target")))?;

    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
    let url = format!("file://{}", checkout.display());
    // Only third-party crates are reused from earlier builds, since ours come from other sources.
    let target = target_dir()?.join("outside");
    let cargo_outside = |arguments: &str| {
        let mut command = cargo(hosts, arguments);
        command
            .current_dir(outside)
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        command
    };

    // The packages name each other by version, as they would in a registry.
    let mut install = cargo_outside("install --debug --root packaged --path");
    install.arg(unpack(FACADE, outside)?);
    for library in LIBRARIES {
        let path = unpack(library, outside)?;
        install.arg("--config").arg(format!("patch.crates-io.{library}.path={path:?}"));
    }
    step(&mut install)?;
    // In the shared folder, cargo would take the build of an earlier commit for this one's.
    let mut install = cargo_outside("install --debug --locked --root cloned --target-dir target");
    step(install.args(["--git", &url, FACADE]))?;

    step(&mut cargo_outside("new --quiet --vcs none integrator"))?;
    fs::copy(checkout.join("examples/first_turn.rs"), outside.join("integrator/src/main.rs"))?;
    let in_project = |arguments: &str| {
        let mut command = cargo_outside(arguments);
        command.current_dir(outside.join("integrator"));
        command
    };
    step(in_project("add --quiet --git").args([&url, FACADE, "collab-testkit"]))?;
    step(&mut in_project("add --quiet tokio --features macros,rt"))?;
    step(
        in_project("run --")
            .args(["packaged", "cloned"].map(|root| outside.join(root).join("bin/collab"))),
    )
}

fn unpack(name: &str, into: &Path) -> Result<PathBuf> {
    let package = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
    let archive = into.join(format!("target/package/{package}.crate"));
    if !process::Command::new("tar").arg("-xzf").arg(&archive).current_dir(into).status()?.success()
    {
        return Err(format!("cannot unpack {}", archive.display()).into());
    }
    Ok(into.join(package))
}
