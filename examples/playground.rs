//! A shell in a scratch repository, with `collab`, the real hosts and a scripted model. It needs no
//! account, and all of it is removed when the shell ends.
//!
//! Run it with `cargo xtask play`. Further arguments go to `bash`.

use std::{env, process::ExitCode};

use collab_testkit::Sealed;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let (sealed, program) = (Sealed::new(), env::current_exe()?);
    let built = program.ancestors().nth(2).ok_or("run this with `cargo xtask play`")?;
    let (_, path) = sealed.env().into_iter().find(|(name, _)| name == "PATH").ok_or("no PATH")?;
    // Ctrl-C is for the shell, and must not skip the cleaning up.
    let _interrupt = signal(SignalKind::interrupt())?;

    let mut shell = tokio::process::Command::from(sealed.command("bash"));
    shell.arg("--norc").args(env::args().skip(1)).env("PS1", "playground$ ");
    // The seal's terminal is too plain for a pager.
    shell.env("PAGER", "cat");
    eprintln!(
        "This is a scratch repository with a scripted model. Follow docs/tutorial.md, and `exit` to leave."
    );
    shell.env("PATH", format!("{}:{path}", built.display()));
    Ok(if shell.status().await?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
