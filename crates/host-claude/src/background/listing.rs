//! The host's list of sessions.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use collab_core::{Code, Error, task::real_path};
use harness_session::host::parse_line;
use proc_group::{Captured, Limits};
use serde::de::IgnoredAny;

use super::BackgroundRunner;
use crate::{diagnose::succeeded, wire::tolerant};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);

tolerant! {
    #[serde(rename_all = "camelCase")]
    struct Row {
        /// The key that the host's commands take.
        id: String,
        session_id: String,
        kind: String,
        cwd: PathBuf,
        name: String,
        /// The host's reading of the agent's last words. It is not liveness.
        state: String,
        status: Option<String>,
        waiting_for: Option<String>,
        pid: Option<IgnoredAny>,
    }
}

impl Row {
    /// The key becomes an argument, and the host's commands know no `--`.
    fn is_background(&self) -> bool {
        let is_key = self.id.starts_with(|first: char| first.is_ascii_alphanumeric());
        self.kind == "background" && is_key && self.cwd.is_absolute()
    }

    /// Whether it has no process and will get none. Any other row without one is starting, or is
    /// about to be respawned.
    pub(super) fn is_over(&self) -> bool {
        self.pid.is_none() && matches!(self.state.as_str(), "stopped" | "done" | "failed")
    }
}

pub(super) struct Listing {
    /// The background sessions of exactly that directory.
    pub(super) rows: Vec<Row>,
    pub(super) raw: Vec<u8>,
}

/// Any of the host's commands may start its daemon, which is not ours to stop.
pub(super) fn limits() -> Limits {
    Limits::new(PATIENCE).leave_descendants()
}

impl BackgroundRunner {
    /// Fails if the listing failed, was late or was cut.
    pub(super) async fn list(&self, directory: &Path) -> Result<Listing, Error> {
        let flags = ["agents", "--json", "--all", "--cwd"].map(OsStr::new);
        let output = self.run(flags.into_iter().chain([directory.as_os_str()])).await?;
        let raw = succeeded("agents", output)?.stdout().to_vec();
        let listed: Vec<Row> = parse_line(&raw).map_err(|error| {
            Error::new(
                Code::HostProtocol,
                format!("cannot read what `claude agents` lists: {error}"),
            )
        })?;
        let mut rows = Vec::new();
        for row in listed.into_iter().filter(|row| row.is_background()) {
            if real_path(&row.cwd).await.is_ok_and(|real| real == directory) {
                rows.push(row);
            }
        }
        Ok(Listing { rows, raw })
    }

    pub(super) async fn run(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Captured, Error> {
        let mut command = self.claude.command()?;
        command.args(arguments);
        command.capture(limits()).await.map_err(|error| self.claude.program.spawn_error(&error))
    }
}
