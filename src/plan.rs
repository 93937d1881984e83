//! Plans: a file of subtasks for several agents, and what runs it.
//!
//! This is [`collab_plan`], with a [`PlanRunner`] that knows the [built-in hosts](crate::built_in_hosts).
//!
//! ```no_run
//! use harness_collab::plan::PlanRunner;
//! use harness_collab::{WorkerProgram, open_store};
//!
//! # async fn run() -> Result<(), harness_collab::Error> {
//! let workers = WorkerProgram::new("collab").arg("worker").env("COLLAB_STORE", "collab.db");
//! let runner = PlanRunner::new(open_store("collab.db").await?, workers);
//! let status = runner.run(&runner.load("plan.toml").await?).await?;
//! println!("{}", status.state);
//! # Ok(()) }
//! ```

use std::{ops::Deref, time::Duration};

use collab_core::store::IntoStore;
pub use collab_plan::*;
use harness_session::Launcher;

/// A [`collab_plan::PlanRunner`] that starts with the built-in hosts, and has all its methods.
#[derive(Debug, Clone)]
pub struct PlanRunner(collab_plan::PlanRunner);

impl PlanRunner {
    /// A runner whose attempts are served by the workers that `launcher` starts.
    pub fn new(store: impl IntoStore, launcher: impl Launcher) -> Self {
        Self::with_hosts(store, launcher, crate::built_in_hosts())
    }

    /// A runner with these hosts in place of the built-in ones. Give the workers the same.
    pub fn with_hosts(store: impl IntoStore, launcher: impl Launcher, hosts: Hosts) -> Self {
        Self(collab_plan::PlanRunner::new(store, launcher, hosts))
    }

    /// Sets how long its leases outlast their last renewal. Give the workers the same.
    #[must_use]
    pub fn lease_time(self, time: Duration) -> Self {
        Self(self.0.lease_time(time))
    }

    /// Has the plans that it loads take what they leave out from this configuration.
    #[must_use]
    pub fn config(self, config: collab_plan::Config) -> Self {
        Self(self.0.config(config))
    }
}

impl Deref for PlanRunner {
    type Target = collab_plan::PlanRunner;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl From<PlanRunner> for collab_plan::PlanRunner {
    fn from(runner: PlanRunner) -> Self {
        runner.0
    }
}
