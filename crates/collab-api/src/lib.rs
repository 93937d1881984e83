#![doc = include_str!("../README.md")]

mod inbox;
mod lead;

use std::time::Duration;

use collab_core::{Code, Error, task::TaskId};
use collab_plan::PlanRunner;
pub use inbox::{Inbox, Waiting};
pub use lead::Lead;
use proc_group::Command;
use tokio::time::timeout;

const POLL: Duration = Duration::from_millis(25);

/// The operations on one store.
#[derive(Debug, Clone)]
pub struct Api {
    plans: PlanRunner,
    coordinator: Command,
}

impl Api {
    /// `coordinator` is a program that [resumes](PlanRunner::resume) the task whose id is added as
    /// its last argument.
    pub fn new(plans: PlanRunner, coordinator: Command) -> Self {
        Self { plans, coordinator }
    }

    /// What reads and steers its tasks.
    pub fn plans(&self) -> &PlanRunner {
        &self.plans
    }

    /// Starts a coordinator that outlives this process, and returns once the task is taken over.
    ///
    /// It is refused with `lease_held` if the task has a coordinator.
    pub async fn detach(&self, task: &TaskId) -> Result<(), Error> {
        let mut watch = self.plans.watch(task).await?;
        let before = watch.status().await?;
        if let Some(pid) = before.coordinator_pid {
            let message = format!("task {task} already has a coordinator (process {pid})");
            return Err(Error::new(Code::LeaseHeld, message));
        }
        let coordinator = self.coordinator.clone().arg(task.as_str()).spawn_detached();
        let coordinator = coordinator.map_err(|error| {
            Error::caused(Code::WorkerFailed, "the coordinator did not start", error)
        })?;
        loop {
            let exit = timeout(POLL, coordinator.exited()).await;
            if watch.status().await?.owner_epoch > before.owner_epoch {
                return Ok(());
            }
            if let Ok(exit) = exit {
                let command =
                    format!("collab task resume {}", collab_plan::shell_word(task.as_str()));
                let message = format!("the coordinator ended with {exit}; `{command}` shows why");
                return Err(Error::new(Code::WorkerFailed, message));
            }
        }
    }
}
