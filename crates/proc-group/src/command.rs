//! Describing what to run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::{Captured, Detached, Limits, Scope, Tree};

const DEFAULT_MAX_LINE: usize = 64 * 1024 * 1024;

/// A program to run, built like [`std::process::Command`]. Running it needs a Tokio runtime with I/O and time.
#[derive(Clone)]
pub struct Command {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    pub(crate) dir: Option<PathBuf>,
    pub(crate) scope: Scope,
    pub(crate) max_line: usize,
    pub(crate) keep_receipt: bool,
    inherit_env: bool,
    /// `None` removes a variable.
    env: BTreeMap<OsString, Option<OsString>>,
}

impl Command {
    /// A command with no arguments, and this process's environment and working directory.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().into(),
            args: Vec::new(),
            dir: None,
            scope: Scope::best(),
            max_line: DEFAULT_MAX_LINE,
            keep_receipt: false,
            inherit_env: true,
            env: BTreeMap::new(),
        }
    }

    /// Adds an argument. No shell reads it.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs(
        &mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        self.env.extend(
            vars.into_iter()
                .map(|(name, value)| (name.as_ref().into(), Some(value.as_ref().into()))),
        );
        self
    }

    /// Removes an environment variable, inherited or set.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.as_ref().into(), None);
        self
    }

    /// Inherits no environment variable, and forgets those set so far.
    pub fn env_clear(&mut self) -> &mut Self {
        self.inherit_env = false;
        self.env.clear();
        self
    }

    /// Sets the working directory.
    pub fn current_dir(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.dir = Some(dir.as_ref().into());
        self
    }

    /// Chooses how the tree is held. The default is [`Scope::best`]. A scope that cannot be had fails the spawn.
    pub fn scope(&mut self, scope: Scope) -> &mut Self {
        self.scope = scope;
        self
    }

    /// Caps each line of stdout, not counting its LF. The default is 64 MiB.
    pub fn max_line(&mut self, bytes: usize) -> &mut Self {
        self.max_line = bytes;
        self
    }

    /// Leaves the receipt until [`TreeIdentity::discard_receipt`](crate::TreeIdentity::discard_receipt).
    ///
    /// Otherwise the owner removes it when it stops or drops the tree. Keep it if you store the outcome of the stop:
    /// after a crash between the two, the next process can still get a `contained` proof.
    pub fn keep_receipt(&mut self) -> &mut Self {
        self.keep_receipt = true;
        self
    }

    /// Starts the program as the leader of a new tree, with its standard streams piped and no terminal.
    pub async fn spawn(&self) -> Result<Tree, SpawnError> {
        Tree::spawn(self).await
    }

    /// Runs the program with empty stdin, and collects its output within `limits`.
    pub async fn capture(&self, limits: Limits) -> Result<Captured, SpawnError> {
        crate::capture::run(self, &[], limits).await
    }

    /// Like [`capture`](Self::capture), with `input` on stdin. The program need not read it all.
    pub async fn capture_with_input(
        &self,
        input: &[u8],
        limits: Limits,
    ) -> Result<Captured, SpawnError> {
        crate::capture::run(self, input, limits).await
    }

    /// Starts a process that outlives this one: in its own session, with its standard streams on `/dev/null` and no
    /// other descriptor of ours. It is no tree, but it stays in any tree that [we are in](crate::inside_tree).
    pub fn spawn_detached(&self) -> Result<Detached, SpawnError> {
        Detached::spawn(self).map_err(|error| self.error(error))
    }

    pub(crate) fn environment(&self) -> BTreeMap<OsString, OsString> {
        let mut all: BTreeMap<_, _> =
            if self.inherit_env { std::env::vars_os().collect() } else { BTreeMap::new() };
        for (name, value) in &self.env {
            match value {
                Some(value) => all.insert(name.clone(), value.clone()),
                None => all.remove(name),
            };
        }
        all
    }

    pub(crate) fn to_std(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.environment());
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        command
    }

    pub(crate) fn error(&self, error: io::Error) -> SpawnError {
        // The system's error is the same for a missing program and a missing directory.
        let what = match &self.dir {
            Some(dir) if !dir.is_dir() => {
                format!("{:?} in {dir:?}, which is not a directory", self.program)
            }
            _ => format!("{:?}", self.program),
        };
        SpawnError { what, error }
    }

    pub(crate) fn anchor_error(&self, error: io::Error) -> SpawnError {
        SpawnError { what: format!("the anchor that would contain {:?}", self.program), error }
    }
}

/// Leaves out arguments and environment, which may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program)
            .field("scope", &self.scope)
            .finish_non_exhaustive()
    }
}

/// A program could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot start {what}: {error}")]
pub struct SpawnError {
    what: String,
    #[source]
    error: io::Error,
}

impl SpawnError {
    /// The operating system's own error.
    pub fn io_error(&self) -> &io::Error {
        &self.error
    }

    /// The kind of the operating system's error.
    pub fn kind(&self) -> io::ErrorKind {
        self.error.kind()
    }
}

impl From<SpawnError> for io::Error {
    fn from(error: SpawnError) -> Self {
        Self::new(error.kind(), error)
    }
}
