//! Becoming a plan's coordinator.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use collab_core::{
    Code, Error,
    store::{IntoStore, Store},
    task::{Coordinator, Party, Record, Task},
};
use harness_session::{HeldLease, Launcher};
use proc_group::MachineId;

use super::{
    Plan, TaskStatus,
    definition::{Definition, Step},
    file::Draft,
    from_json,
    schedule::Scheduler,
    standing::Standing,
    to_json,
};
use crate::hosts;

/// Runs plans in a store, and reads and steers their tasks.
#[derive(Clone)]
pub struct PlanRunner {
    pub(super) store: Arc<dyn Store>,
    pub(super) launcher: Arc<dyn Launcher>,
    pub(super) lease_time: Duration,
}

/// A task whose coordinator this process has become.
///
/// Dropping it, or the future of [`finish`](Self::finish), leaves the agents running. A later run
/// of the same plan adopts them.
#[derive(Debug)]
#[must_use = "nothing is assigned until `finish` is awaited"]
pub struct Run {
    plans: PlanRunner,
    plan: Plan,
    coordinator: Coordinator,
    held_lease: HeldLease,
}

impl PlanRunner {
    /// A runner whose attempts are served by the workers that `launcher` starts.
    pub fn new(store: impl IntoStore, launcher: impl Launcher) -> Self {
        Self {
            store: store.into_store(),
            launcher: Arc::new(launcher),
            lease_time: HeldLease::DEFAULT_TIME,
        }
    }

    /// Sets how long its leases outlast their last renewal. Give the workers the same.
    #[must_use]
    pub fn lease_time(self, time: Duration) -> Self {
        Self {
            lease_time: time.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600)),
            ..self
        }
    }

    /// Like [`Plan::load`], but only the subtasks that are still to start or to be checked in this
    /// store need their folders and files.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Plan, Error> {
        let draft = Draft::load(path.as_ref()).await?;
        let record = match Task::open(Arc::clone(&self.store), draft.id().clone()).await {
            Err(error) if error.code() == Code::UnknownTask => None,
            opened => Some(opened?.status().await?),
        };
        draft.accept(|step| match standing(step, record.as_ref()) {
            Standing::Due => true,
            Standing::Open => step.job.terms.check.is_some(),
            Standing::Completed | Standing::GivenUp => false,
        })
    }

    /// [Starts](Self::start) the plan and [finishes](Run::finish) it.
    pub async fn run(&self, plan: &Plan) -> Result<TaskStatus, Error> {
        self.start(plan).await?.finish().await
    }

    /// Makes the plan's task, or opens it, and takes it over with a new epoch.
    ///
    /// It is refused with `task_exists` if the task was made with another plan, and with
    /// `lease_held` while it has a live coordinator.
    pub async fn start(&self, plan: &Plan) -> Result<Run, Error> {
        let task = self.open(plan).await?;
        let party =
            Party::agent(format!("coordinator {} on {}", std::process::id(), MachineId::current()));
        let (held_lease, coordinator) =
            match HeldLease::coordinate(&self.store, &task, party, self.lease_time).await {
                Err(error) if error.code() == Code::LeaseHeld => {
                    let holder = HeldLease::holder(&*self.store, task.stream()).await?;
                    let pid =
                        holder.map(|it| format!(" (process {})", it.pid())).unwrap_or_default();
                    let message = format!("task {} already has a coordinator{pid}", plan.id());
                    return Err(Error::new(Code::LeaseHeld, message));
                }
                taken => taken?,
            };
        Ok(Run { plans: self.clone(), plan: plan.clone(), coordinator, held_lease })
    }

    async fn open(&self, plan: &Plan) -> Result<Task, Error> {
        let (store, id) = (Arc::clone(&self.store), plan.id().clone());
        match Task::open(Arc::clone(&store), id.clone()).await {
            Ok(task) => {
                let stored = definition(&task).await?;
                if stored != plan.definition {
                    let difference = plan.definition.difference_from(&stored);
                    let message = format!(
                        "task {id} was made with another plan: {difference}; undo that, or choose a new id"
                    );
                    return Err(Error::new(Code::TaskExists, message));
                }
                require_hosts(plan, Some(&task)).await.map(|()| task)
            }
            Err(error) if error.code() == Code::UnknownTask => {
                require_hosts(plan, None).await?;
                Task::create(store, id, to_json(&plan.definition)?).await
            }
            Err(error) => Err(error),
        }
    }
}

impl Run {
    /// The task, to follow its [log](Task::log).
    pub fn task(&self) -> Task {
        self.coordinator.as_operator("operator")
    }

    /// Runs subtasks until nothing more can happen without a person, and gives the lease back.
    ///
    /// A review does not end it: the attempt waits for its answer. An error that holds up one
    /// subtask is returned once the others have run.
    pub async fn finish(self) -> Result<TaskStatus, Error> {
        let Self { plans, plan, coordinator, held_lease } = self;
        let scheduled = tokio::select! {
            scheduled = Scheduler::new(&plans, &coordinator, &plan).run() => scheduled,
            lost = held_lease.lost() => return Err(lost),
        };
        let released = coordinator.release().await;
        scheduled.and(released)?;
        plans.status(plan.id()).await
    }
}

pub(super) async fn definition(task: &Task) -> Result<Definition, Error> {
    from_json(&format!("the plan of task {}", task.id()), &task.plan().await?)
}

/// A host that is missing should be said before any agent starts.
async fn require_hosts(plan: &Plan, task: Option<&Task>) -> Result<(), Error> {
    let record = match task {
        Some(task) => Some(task.status().await?),
        None => None,
    };
    for step in plan.definition.subtasks.iter().filter(|step| step.job.terms.on.is_none()) {
        if standing(step, record.as_ref()) == Standing::Due {
            hosts::new(&step.job.terms.host, &step.job.options)?.profile()?;
        }
    }
    Ok(())
}

fn standing(step: &Step, record: Option<&Record>) -> Standing {
    Standing::of(&step.job.terms, record.and_then(|record| record.subtask(&step.id)))
}

impl fmt::Debug for PlanRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanRunner").field("store", &self.store).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    /// A check for the compiler: a run can be finished on a task of its own.
    const _: fn(super::Run) = |run| drop(tokio::spawn(run.finish()));
}
