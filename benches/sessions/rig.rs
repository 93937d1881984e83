//! A seal and a store, and the programs that run in them.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use collab_testkit::Sealed;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Result, roles};

pub(crate) const HOSTS: [&str; 2] = ["claude", "codex"];

/// Dropping it ends every process that was started in it.
pub(crate) struct Rig {
    pub sealed: Sealed,
    /// Not in the seal, since a sync costs nothing where the temporary folder is in memory.
    pub stores: TempDir,
}

impl Rig {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { sealed: Sealed::new(), stores: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))? })
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.stores.path().join("collab.db")
    }

    pub(crate) fn bare(&self, host: &str) -> Result<Command> {
        self.role(&["bare", host])
    }

    /// A program that holds this many sessions itself.
    pub(crate) fn library(&self, host: &str, sessions: usize) -> Result<Command> {
        let mut command = self.role(&["library", host])?;
        command.arg(self.store()).arg(sessions.to_string());
        Ok(command)
    }

    pub(crate) fn role(&self, words: &[&str]) -> Result<Command> {
        let mut command = self.sealed.command(std::env::current_exe()?);
        command.arg(roles::FLAG).args(words);
        Ok(command)
    }

    pub(crate) fn collab(&self, args: &[&str]) -> Command {
        let mut command = self.sealed.command(env!("CARGO_BIN_EXE_collab"));
        command.env("COLLAB_STORE", self.store()).arg("--json").args(args).stdin(Stdio::null());
        command
    }

    /// Runs `collab`, which must succeed.
    pub(crate) fn last_line(&self, args: &[&str]) -> Result<Value> {
        let output = self.collab(args).stderr(Stdio::inherit()).output()?;
        let last = last_line(&output.stdout)?;
        if output.status.success() { Ok(last) } else { Err(format!("{args:?}: {last}").into()) }
    }
}

pub(crate) fn last_line(output: &[u8]) -> Result<Value> {
    let mut lines = output.trim_ascii_end().rsplit(|&byte| byte == b'\n');
    Ok(serde_json::from_slice(lines.next().unwrap_or_default())?)
}
