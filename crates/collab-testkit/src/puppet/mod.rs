//! A host binary whose every move a test makes.

mod run;

use std::io;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::sync::{Mutex, mpsc};

pub use run::PuppetRun;

use crate::executable;
use crate::loopback::Loopback;
use crate::waiting::guarded;

/// Says how it was started, then runs each line that it is sent and confirms it.
const SCRIPT: &str = r#"#!/bin/bash
exec 3<>/dev/tcp/127.0.0.1/PORT || exit
printf '%s\0' "$$" "$#" "$@" >&3
while read -r order <&3; do eval "$order"; echo >&3; done
"#;

/// An executable to give an adapter as its host, for the faults that a real host cannot be made to show.
///
/// Each start of [`path`](Self::path) is a real child process, a `bash` that takes its orders from this value over
/// loopback. It does nothing until the test has taken it with [`started`](Self::started).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let puppet = collab_testkit::Puppet::new();
/// let output = tokio::process::Command::new(puppet.path()).arg("--version").output();
///
/// let run = puppet.started().await;
/// assert_eq!(run.args(), ["--version"]);
/// run.write("9.9.9\n").await;
/// run.exit(0).await;
/// assert_eq!(output.await.unwrap().stdout, b"9.9.9\n");
/// # }
/// ```
#[derive(Debug)]
pub struct Puppet {
    starts: Mutex<mpsc::Receiver<PuppetRun>>,
    _server: Loopback,
    folder: TempDir,
}

impl Puppet {
    /// Makes the executable. Dropping this value ends every process that was started from it.
    ///
    /// # Panics
    ///
    /// If the system gives it no port, thread or scratch folder.
    #[expect(clippy::new_without_default, reason = "it starts a server and may panic")]
    pub fn new() -> Self {
        Self::create().unwrap_or_else(|error| panic!("cannot make a puppet: {error}"))
    }

    /// The executable.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("puppet")
    }

    /// Waits for the next start.
    ///
    /// # Panics
    ///
    /// After [`HANG_GUARD`](crate::HANG_GUARD).
    pub async fn started(&self) -> PuppetRun {
        let next = async { self.starts.lock().await.recv().await };
        guarded("the puppet to be started", next).await.expect("the server outlives this call")
    }

    fn create() -> io::Result<Self> {
        let (started, starts) = mpsc::channel(1);
        let server = Loopback::serve("puppet", move |stream| run::serve(stream, started.clone()))?;
        let script = SCRIPT.replace("PORT", &server.address().port().to_string());
        let folder = tempfile::Builder::new().prefix("puppet-").tempdir()?;
        let puppet = Self { starts: Mutex::new(starts), _server: server, folder };
        executable::write(&puppet.path(), &script)?;
        Ok(puppet)
    }
}
