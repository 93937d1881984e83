//! Becoming a plan's coordinator.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use collab_core::{
    Code, Error, SessionId,
    store::{IntoStore, Store},
    task::{Party, Task, TaskId},
};
use harness_session::{HeldLease, Launcher, Session, SharedBudget, host::Feature};
use jiff::Timestamp;
use proc_group::MachineId;

use crate::{
    Amended, Config, Hosts, Plan, TaskStatus,
    definition::Step,
    driver::Driver,
    file::{Draft, tables::Tables},
    journal::Journal,
    machine::{Actor, Input, Stage, State, amend},
    notifier,
    status::{self, Texts},
};

/// Runs plans in a store, and reads and steers their tasks.
#[derive(Clone)]
pub struct PlanRunner {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) launcher: Arc<dyn Launcher>,
    pub(crate) hosts: Hosts,
    pub(crate) lease_time: Duration,
    pub(crate) config: Arc<Config>,
}

/// A task whose coordinator this process has become.
///
/// Dropping it, or the future of [`finish`](Self::finish), leaves the agents running. A later run
/// of the same plan adopts them.
#[derive(Debug)]
#[must_use = "nothing is assigned until `finish` is awaited"]
pub struct Run {
    plans: PlanRunner,
    journal: Journal,
    lease: HeldLease,
    position: u64,
}

impl PlanRunner {
    /// A runner whose attempts are served by the workers that `launcher` starts. Give the workers
    /// the same `hosts`.
    pub fn new(store: impl IntoStore, launcher: impl Launcher, hosts: Hosts) -> Self {
        Self {
            store: store.into_store(),
            launcher: Arc::new(launcher),
            hosts,
            lease_time: HeldLease::DEFAULT_TIME,
            config: Arc::default(),
        }
    }

    /// Has the plans that it [loads](Self::load) take what they leave out from this configuration,
    /// and adds the hosts that it names.
    #[must_use]
    pub fn config(self, config: Config) -> Self {
        Self { hosts: config.hosts(&self.hosts), config: Arc::new(config), ..self }
    }

    /// Sets how long its leases outlast their last renewal. Give the workers the same.
    #[must_use]
    pub fn lease_time(self, time: Duration) -> Self {
        Self {
            lease_time: time.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600)),
            ..self
        }
    }

    /// Its store.
    pub fn store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.store)
    }

    /// Its hosts.
    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    /// What starts its workers.
    pub fn launcher(&self) -> Arc<dyn Launcher> {
        Arc::clone(&self.launcher)
    }

    /// Like [`Plan::load`], but only the subtasks that are still to start or to be checked in this
    /// store need their folders and files.
    pub async fn load(&self, path: impl AsRef<Path>) -> Result<Plan, Error> {
        self.load_as(path, None).await
    }

    /// Like [`load`](Self::load), for the task with this id if one is given.
    pub async fn load_as(&self, path: impl AsRef<Path>, id: Option<TaskId>) -> Result<Plan, Error> {
        let draft = Draft::load(path.as_ref(), &self.hosts, &self.config).await?.with_id(id);
        self.accept_draft(draft, false).await
    }

    /// Like [`load_as`](Self::load_as), for a plan's text as if it were a file in `folder`.
    pub async fn parse(
        &self,
        text: &str,
        folder: &Path,
        id: Option<TaskId>,
    ) -> Result<Plan, Error> {
        let draft = Draft::parse(text, folder, "", &self.hosts, &self.config).await?;
        self.accept_draft(draft.with_id(id), false).await
    }

    /// Like [`load`](Self::load), for an [outside lead](Self::outside_lead). It needs no subtask.
    pub async fn load_for_lead(&self, path: impl AsRef<Path>) -> Result<Plan, Error> {
        self.accept_draft(Draft::load(path.as_ref(), &self.hosts, &self.config).await?, true).await
    }

    async fn accept_draft(&self, mut draft: Draft, may_be_empty: bool) -> Result<Plan, Error> {
        let journal = if draft.is_whole() { None } else { self.existing(draft.plan.id()).await? };
        draft.emptiness.take_if(|_| may_be_empty || journal.is_some());
        draft.accept(|step| {
            let state = &journal.as_ref()?.state;
            let subtask = &state.subtasks[state.graph.place(&step.id)?];
            let is_finished = match subtask.stage() {
                Stage::ToRun => false,
                Stage::Open => step.job.terms.check.is_none(),
                Stage::Completed | Stage::GivenUp => true,
            };
            subtask.declared.clone().filter(|_| is_finished)
        })
    }

    /// [Starts](Self::start) the plan and [finishes](Run::finish) it.
    pub async fn run(&self, plan: &Plan) -> Result<TaskStatus, Error> {
        self.start(plan).await?.finish().await
    }

    /// [Submits](Self::submit) the plan, and takes its task over with a new epoch.
    ///
    /// It is refused with `lease_held` while the task has a live coordinator.
    pub async fn start(&self, plan: &Plan) -> Result<Run, Error> {
        self.take_over(self.open_or_create(plan).await?).await
    }

    /// Takes a task over with the plan that it has in the store.
    pub async fn resume(&self, task: &TaskId) -> Result<Run, Error> {
        let journal = self.journal(task).await?;
        self.require_resumable(&journal.state).await?;
        self.take_over(journal).await
    }

    /// Makes the plan's task unless it exists, and starts nothing.
    ///
    /// It is refused with `task_exists` if the task has another plan.
    pub async fn submit(&self, plan: &Plan) -> Result<(), Error> {
        self.open_or_create(plan).await.map(drop)
    }

    /// Makes the refusals of [`submit`](Self::submit), and stores nothing.
    pub async fn check(&self, plan: &Plan) -> Result<(), Error> {
        match (self.checked(plan).await?, &plan.definition.land) {
            (None, Some(land)) => self.check_landing(plan.id(), land).await,
            _ => Ok(()),
        }
    }

    /// Changes the plan of a task, beside a live coordinator or without one. If there is no such
    /// task yet, it does nothing.
    pub async fn amend(&self, plan: &Plan) -> Result<Amended, Error> {
        let Some(mut journal) = self.existing(plan.id()).await? else {
            return Ok(Amended::default());
        };
        self.require_outsider(&journal.state).await?;
        let state = &journal.state;
        let is_new = |step: &&Step| {
            state.graph.place(&step.id).is_none_or(|place| *state.subtasks[place].step != **step)
        };
        self.require_runnable(
            plan.definition.subtasks.iter().map(|step| &**step).filter(is_new).collect(),
            state.land.is_some(),
            &plan.definition.tables,
        )
        .await?;
        journal.submit(Input::Amend(Arc::new(plan.definition.clone()))).await?;
        self.limit(&journal.state, plan.definition.tables.budget).await?;
        Ok(amend(&journal.state, &plan.definition).1)
    }

    /// Puts the task's budget where its workers look.
    async fn limit(
        &self,
        state: &State,
        budget: crate::file::tables::TaskBudget,
    ) -> Result<(), Error> {
        let start =
            state.subtasks.iter().filter_map(|it| it.started).min().unwrap_or_else(Timestamp::now);
        let time = budget.time.map(|span| span.0).filter(|time| !time.is_zero());
        let until = time.and_then(|time| start.checked_add(time).ok());
        let shared = SharedBudget::new(Arc::clone(&self.store), state.task.as_str());
        let now = shared.balance().await?;
        if (now.budget, now.until) != (budget.spending, until) {
            shared.limit(budget.spending, until).await?;
        }
        Ok(())
    }

    /// The process that coordinates the task now, on its machine.
    pub async fn coordinator(&self, task: &TaskId) -> Result<Option<u32>, Error> {
        let stream = collab_core::store::StreamName::new("task", task);
        Ok(HeldLease::holder(&*self.store, &stream).await?.map(|process| process.pid()))
    }

    pub(crate) async fn open_or_create(&self, plan: &Plan) -> Result<Journal, Error> {
        if let Some(journal) = self.checked(plan).await? {
            return Ok(journal);
        }
        if let Some(land) = &plan.definition.land {
            self.open_landing(plan.id(), land).await?;
        }
        Task::create_typed(Arc::clone(&self.store), plan.id().clone(), &plan.definition).await?;
        Journal::with_plan(&self.store, plan.id(), plan.definition.clone()).await
    }

    async fn checked(&self, plan: &Plan) -> Result<Option<Journal>, Error> {
        let Some(journal) = self.existing(plan.id()).await? else {
            let steps = plan.definition.subtasks.iter().map(|step| &**step).collect();
            return self
                .require_runnable(steps, plan.definition.land.is_some(), &plan.definition.tables)
                .await
                .map(|()| None);
        };
        if let Some(difference) = journal.state.difference(&plan.definition) {
            let message = format!(
                "task {} has another plan: {difference}; apply the change with --amend, or choose a new id",
                plan.id()
            );
            return Err(Error::new(Code::TaskExists, message));
        }
        self.require_resumable(&journal.state).await?;
        Ok(Some(journal))
    }

    async fn require_resumable(&self, state: &State) -> Result<(), Error> {
        self.require_runnable(to_run(state), state.land.is_some(), &state.tables).await
    }

    /// Says what can be known before any agent starts.
    async fn require_runnable(
        &self,
        steps: Vec<&Step>,
        in_worktrees: bool,
        tables: &Tables,
    ) -> Result<(), Error> {
        self.require_no_own_claim(&steps, in_worktrees).await?;
        for step in steps.iter().filter(|step| step.job.terms.on.is_none()) {
            let host = self.hosts.host(&step.job.terms.host, &step.job.options)?;
            host.profile()?;
            if tables.has_budget() && !host.supports(Feature::Budget) {
                return Err(Feature::Budget.refusal(host.name()));
            }
        }
        Ok(())
    }

    async fn take_over(&self, mut journal: Journal) -> Result<Run, Error> {
        if journal.state.land.is_some() && !status::has_ended(&journal.state) {
            journal.landing.get(self, &journal.state.task).await?;
        }
        let party =
            Party::agent(format!("coordinator {} on {}", std::process::id(), MachineId::current()));
        // A handle of its own, whose copy of the record goes with it.
        let task = Task::open(Arc::clone(&self.store), journal.state.task.clone()).await?;
        let (lease, _) =
            match HeldLease::coordinate(&self.store, &task, party.clone(), self.lease_time).await {
                Err(error) if error.code() == Code::LeaseHeld => {
                    return Err(self.has_coordinator(task.id()).await?);
                }
                taken => taken?,
            };
        journal.ledger.fence(lease.lease().clone());
        journal.party = party;
        journal.catch_up(|_| ()).await?;
        self.limit(&journal.state, journal.state.tables.budget).await?;
        Ok(Run { plans: self.clone(), journal, lease, position: task.position().await? })
    }

    pub(crate) async fn has_coordinator(&self, task: &TaskId) -> Result<Error, Error> {
        let pid = self
            .coordinator(task)
            .await?
            .map(|pid| format!(" (process {pid})"))
            .unwrap_or_default();
        Ok(Error::new(Code::LeaseHeld, format!("task {task} already has a coordinator{pid}")))
    }

    pub(crate) async fn journal(&self, task: &TaskId) -> Result<Journal, Error> {
        Journal::open(&self.store, task).await
    }

    async fn existing(&self, task: &TaskId) -> Result<Option<Journal>, Error> {
        match self.journal(task).await {
            Err(error) if error.code() == Code::UnknownTask => Ok(None),
            opened => opened.map(Some),
        }
    }

    pub(crate) async fn attach(&self, session: SessionId) -> Result<Session, Error> {
        Session::attach(Arc::clone(&self.store), session, Arc::clone(&self.launcher)).await
    }
}

fn to_run(state: &State) -> Vec<&Step> {
    state
        .subtasks
        .iter()
        .filter(|subtask| subtask.stage() == Stage::ToRun)
        .map(|subtask| &*subtask.step)
        .collect()
}

impl Run {
    /// The task, to follow its [log](Task::log).
    pub fn task(&self) -> Task {
        self.journal.task().clone()
    }

    /// Where the task's log stood when this run took it over.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// A future to await before a process exits in mid-run. It stops the landing of work, and waits for a
    /// move of the target that is under way, so that the user's checkout is not left locked.
    pub fn wind_down(&self) -> impl Future<Output = ()> + use<> {
        let landing = self.journal.landing.clone();
        async move { landing.close().await }
    }

    /// Runs subtasks until nothing more can happen without a person, and gives the lease back.
    ///
    /// A review does not end it: the attempt waits for its answer.
    pub async fn finish(self) -> Result<TaskStatus, Error> {
        let Self { plans, journal, lease, .. } = self;
        let had_ended = status::has_ended(&journal.state);
        let attempts =
            |state: &State| state.subtasks.iter().map(|it| u64::from(it.number())).sum::<u64>();
        let before = attempts(&journal.state);
        let task = journal.state.task.clone();
        let mut driver =
            Driver::new(&plans, journal, Actor::Coordinator(MachineId::current()), None);
        let changes = driver.changes.subscribe();
        let coordinated = async {
            loop {
                driver.run().await?;
                // A retry or an amendment that came in just now is not left without a coordinator.
                let mut last = driver.journal.begin();
                last.inner.writes().release(lease.lease());
                if last.commit().await? {
                    return Ok(());
                }
            }
        };
        let (end, is_over) = tokio::sync::watch::channel(false);
        let coordinated = async {
            let coordinated = tokio::select! {
                biased;
                coordinated = coordinated => coordinated,
                lost = lease.lost() => Err(lost),
            };
            end.send_replace(true);
            coordinated
        };
        let (coordinated, notified) =
            tokio::join!(coordinated, notifier::run(&plans, &task, changes, is_over));
        let journal = { driver }.journal;
        journal.landing.close().await;
        coordinated.and(notified)?;
        let status = status::read(&plans, &journal, Texts::Whole).await?;
        if status::has_ended(&journal.state) && status.notify_failure.is_none() {
            plans.mark_settled(&journal).await?;
        }
        Ok(TaskStatus { replayed: had_ended && attempts(&journal.state) == before, ..status })
    }
}

impl fmt::Debug for PlanRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanRunner")
            .field("store", &self.store)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    /// A check for the compiler: a run can be finished on a task of its own.
    const _: fn(super::Run) = |run| drop(tokio::spawn(run.finish()));
}
