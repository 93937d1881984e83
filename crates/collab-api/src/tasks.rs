//! Running plans under a coordinator that outlives this process.

use std::{path::PathBuf, time::Duration};

use collab_core::{Code, Error, task::TaskId};
use collab_plan::{Amended, Plan};
use tokio::time::timeout;

use crate::Api;

const POLL: Duration = Duration::from_millis(25);

/// Where a plan is.
#[derive(Debug, Clone)]
pub enum PlanSource {
    /// In this file.
    File(PathBuf),
    /// In this text, which is read as if it were a file in that folder.
    Text(String, PathBuf),
}

impl Api {
    /// Reads a plan, for the task with this id if one is given.
    pub async fn plan(&self, source: &PlanSource, id: Option<TaskId>) -> Result<Plan, Error> {
        let plans = self.configured().await?;
        match source {
            PlanSource::File(file) => plans.load_as(file, id).await,
            PlanSource::Text(text, folder) => plans.parse(text, folder, id).await,
        }
    }

    /// Makes the plan's task unless it exists, and [detaches](Self::detach) a coordinator.
    pub async fn run(&self, plan: &Plan) -> Result<(), Error> {
        self.configured().await?.submit(plan).await?;
        self.detach(plan.id()).await
    }

    /// Applies a changed plan to its task, and sees to it that the task has a coordinator.
    pub async fn amend(&self, plan: &Plan) -> Result<Amended, Error> {
        let amended = self.configured().await?.amend(plan).await?;
        match self.run(plan).await {
            // The live coordinator takes the amendment in.
            Err(error) if error.code() == Code::LeaseHeld => Ok(amended),
            started => started.map(|()| amended),
        }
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
