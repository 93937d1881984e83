//! The process that holds a detached session, and how a caller starts one.

use std::{ffi::OsString, fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use collab_core::{Code, Error, SessionId, store::IntoStore};
use proc_group::{Command, Exit};

use crate::{
    Admission, HeldLease, Tools, death_note,
    driver::{Checkpoints, Context, Driver},
    host::{Host, Profile},
};

/// Serves detached sessions. A program that a [`WorkerProgram`] names calls [`serve`](Self::serve).
#[derive(Clone)]
pub struct Worker(Context);

impl Worker {
    /// A worker that makes each session's host from its recorded profile.
    pub fn new(
        store: impl IntoStore,
        hosts: impl Fn(&Profile) -> Result<Arc<dyn Host>, Error> + Send + Sync + 'static,
    ) -> Self {
        let (store, hosts) = (store.into_store(), Arc::new(hosts));
        let (lease_time, checkpoints) = (HeldLease::DEFAULT_TIME, Checkpoints::default());
        Self(Context { store, hosts, admission: None, tools: None, lease_time, checkpoints })
    }

    /// Asks this hook before each start of the host, prompt and decision.
    pub fn admission(mut self, hook: impl Admission) -> Self {
        self.0.admission = Some(Arc::new(hook));
        self
    }

    /// Serves these to the sessions whose settings [ask for tools](crate::Settings::tools).
    pub fn tools(mut self, tools: impl Tools) -> Self {
        self.0.tools = Some(Arc::new(tools));
        self
    }

    /// Sets how long its lease outlasts its last renewal.
    pub fn lease_time(mut self, time: Duration) -> Self {
        self.0.lease_time = time;
        self
    }

    /// For the simulation, which compares each checkpoint with a replay. Not part of the API.
    #[doc(hidden)]
    pub fn checkpoint_each_commit(mut self) -> Self {
        self.0.checkpoints = Checkpoints::EachCommit;
        self
    }

    /// Recovers the session if need be, and serves its inbox until it has been idle for its
    /// [`keep`](crate::Settings::keep) time. Returns at once if another process serves it.
    pub async fn serve(&self, session: SessionId) -> Result<(), Error> {
        match Driver::acquire(self.0.clone(), session, None).await {
            Ok(driver) => driver.run().await,
            Err(error) if error.code() == Code::LeaseHeld => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Leaves word of why this process could not serve a session, be it that the store did not open
    /// or that [`serve`](Self::serve) failed. Call it last, and exit with a code other than 0.
    ///
    /// The caller that started the worker then gets the cause in its error, and the session's
    /// [status](crate::Status::failure) shows it, even if the store can no longer be written.
    pub fn report_failure(session: SessionId, cause: &Error) {
        if let Err(error) = death_note::write(session, cause) {
            tracing::warn!(%session, %error, "the cause of the worker's failure cannot be noted");
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("store", &self.0.store).finish_non_exhaustive()
    }
}

/// Starts a [`Worker`] for a session that has none. [`WorkerProgram`] is the usual way.
#[async_trait]
pub trait Launcher: Send + Sync + 'static {
    /// Starts a worker with the host's declared variables, and returns when it has ended. Dropping
    /// the future must leave the worker running.
    async fn run(
        &self,
        session: SessionId,
        variables: &[(OsString, OsString)],
    ) -> Result<(), Error>;
}

#[async_trait]
impl Launcher for Arc<dyn Launcher> {
    async fn run(
        &self,
        session: SessionId,
        variables: &[(OsString, OsString)],
    ) -> Result<(), Error> {
        (**self).run(session, variables).await
    }
}

/// A program that serves the session whose id is its last argument.
///
/// It gets the caller's environment, and neither its terminal, its process group nor its pipes.
#[derive(Clone)]
pub struct WorkerProgram {
    program: OsString,
    args: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl WorkerProgram {
    /// The program, with no arguments yet.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self { program: program.into(), args: Vec::new(), variables: Vec::new() }
    }

    /// Adds an argument before the session's id.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a variable. That is the way to pass a store's address, which may hold a password.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }
}

#[async_trait]
impl Launcher for WorkerProgram {
    async fn run(
        &self,
        session: SessionId,
        variables: &[(OsString, OsString)],
    ) -> Result<(), Error> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .arg(session.to_string())
            .envs(variables.iter().chain(&self.variables).cloned());
        let unexplained = |exit: Exit| {
            let words: Vec<_> = [&self.program]
                .into_iter()
                .chain(&self.args)
                .map(|word| word.to_string_lossy())
                .collect();
            let message = format!(
                "the worker ended with {exit}; run `{} {session}` on the same store to see why",
                words.join(" ")
            );
            Error::new(Code::WorkerFailed, message)
        };
        let worker = command.spawn_detached().map_err(|error| {
            Error::caused(Code::WorkerFailed, "the worker did not start", error)
        })?;
        tracing::debug!(%session, "started a worker");
        match (worker.exited().await, death_note::read(session)) {
            (Exit::Code(0), _) => Ok(()),
            (Exit::Code(_), Some(cause)) => {
                Err(Error::caused(Code::WorkerFailed, "the worker failed", cause))
            }
            (exit, _) => Err(unexplained(exit)),
        }
    }
}

impl fmt::Debug for WorkerProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerProgram")
            .field("program", &self.program)
            .field("args", &self.args)
            .finish_non_exhaustive()
    }
}
