//! Deciding which subtask gets an attempt next.
//!
//! It acts only on what it reads in the task's record, so a person's cancel, retry or resolve is
//! taken in like its own work, and a new coordinator goes on from where the last one stopped.

use std::{
    collections::{BTreeSet, VecDeque},
    future::pending,
    slice,
    time::Duration,
};

use collab_core::{
    Code, Error,
    task::{Attempt, AttemptId, Claim, Coordinator, Entry},
};
use jiff::Timestamp;
use tokio::{task::JoinSet, time::sleep};

use super::{
    Plan, PlanRunner,
    assign::{assign, message_id},
    attend::WOUND_UP,
    queue::{Line, Queue},
    standing::{Standing, resting_until},
    supervise::supervise,
};

/// A long sleep would not count the time that the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Scheduler<'a> {
    plans: &'a PlanRunner,
    coordinator: &'a Coordinator,
    plan: &'a Plan,
    steps: Vec<Progress>,
    queue: Queue,
    resting: BTreeSet<(Timestamp, usize)>,
    supervisors: JoinSet<(usize, Result<(), Error>)>,
    /// The first error that held a subtask up. The others go on regardless.
    trouble: Option<Error>,
}

#[derive(Debug, Default)]
struct Progress {
    /// How many of the subtasks that it comes after have not completed.
    missing: usize,
    completed: bool,
    queued: bool,
    rests_until: Option<Timestamp>,
    supervised: bool,
    /// The number of the latest attempt that has had a supervisor.
    seen: u32,
    /// Whether that attempt has had a second one.
    revisited: bool,
    troubled: bool,
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(plans: &'a PlanRunner, coordinator: &'a Coordinator, plan: &'a Plan) -> Self {
        let progress =
            |needs: &Vec<usize>| Progress { missing: needs.len(), ..Progress::default() };
        let steps = plan.graph.needs.iter().map(progress).collect();
        let (queue, resting, supervisors) = (Queue::default(), BTreeSet::new(), JoinSet::new());
        Self { plans, coordinator, plan, steps, queue, resting, supervisors, trouble: None }
    }

    /// Returns when nothing more can happen without a person.
    pub(super) async fn run(mut self) -> Result<(), Error> {
        let (coordinator, board) = (self.coordinator, self.coordinator.board());
        let mut log = coordinator.log(coordinator.position().await?);
        for step in 0..self.steps.len() {
            self.review(step).await?;
        }
        loop {
            let position = self.wake().await?;
            self.fill_slots().await?;
            // An attempt of ours that has no supervisor is unknown, and keeps its claims.
            let waits_for_others =
                self.queue.holders().any(|holder| holder.task != *coordinator.id());
            if self.supervisors.is_empty() && self.resting.is_empty() && !waits_for_others {
                let late = log.next_page().await?;
                if late.is_empty() {
                    return self.trouble.map_or(Ok(()), Err);
                }
                self.take_in(late).await?;
                continue;
            }
            tokio::select! {
                entries = log.follow() => self.take_in(entries?).await?,
                Some(joined) = self.supervisors.join_next() => {
                    let (step, result) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    self.steps[step].supervised = false;
                    result.or_else(|error| self.hold_up(step, error))?;
                    self.review(step).await?;
                }
                changed = board.changed(position), if waits_for_others => changed.map(drop)?,
                step = alarm(self.resting.first().copied()) => self.review(step).await?,
            }
        }
    }

    async fn take_in(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        let attempts = entries.iter().filter_map(|entry| entry.envelope.attempt());
        let steps: BTreeSet<_> =
            attempts.filter_map(|id| self.plan.graph.place(&id.subtask)).collect();
        for step in steps {
            self.review(step).await?;
        }
        Ok(())
    }

    /// Brings what is known of a step, and of those that wait for it, into line with the record.
    async fn review(&mut self, step: usize) -> Result<(), Error> {
        let mut pending = VecDeque::from([step]);
        while let Some(step) = pending.pop_front() {
            let (standing, was_completed) = (self.act_on(step).await?, self.steps[step].completed);
            self.steps[step].completed = standing == Standing::Completed;
            if self.steps[step].completed == was_completed {
                continue;
            }
            for &later in &self.plan.graph.dependants[step] {
                let missing = &mut self.steps[later].missing;
                *missing = if was_completed { *missing + 1 } else { *missing - 1 };
                pending.extend((*missing == 0).then_some(later));
            }
        }
        Ok(())
    }

    async fn act_on(&mut self, step: usize) -> Result<Standing, Error> {
        let definition = &self.plan.definition.subtasks[step];
        let subtask = self.coordinator.subtask(&definition.id).await?;
        let standing = Standing::of(&definition.job.terms, subtask.as_ref());
        let progress = &mut self.steps[step];
        if let Some(until) = progress.rests_until.take() {
            self.resting.remove(&(until, step));
        }
        if standing != Standing::Due && std::mem::take(&mut progress.queued) {
            self.queue.remove(step);
        }
        match (standing, &subtask) {
            (Standing::Due, _)
                if progress.missing == 0
                    && !(progress.queued || progress.supervised || progress.troubled) =>
            {
                progress.rests_until =
                    resting_until(self.coordinator, &definition.job.terms, subtask.as_ref())
                        .await?;
                if let Some(until) = progress.rests_until {
                    self.resting.insert((until, step));
                } else {
                    progress.queued = true;
                    self.queue.push(step);
                }
            }
            (Standing::Open, Some(subtask)) if !progress.supervised => {
                self.adopt(step, &subtask.attempt).await?
            }
            _ => {}
        }
        Ok(standing)
    }

    /// An attempt that was left unknown gets another supervisor only if its node has come back with its end.
    async fn adopt(&mut self, step: usize, attempt: &Attempt) -> Result<(), Error> {
        let progress = &mut self.steps[step];
        if progress.seen == attempt.id.number {
            let ended = attempt.unaddressed
                && self.coordinator.message(message_id(attempt, WOUND_UP)).await?.is_some();
            if !ended || progress.troubled || std::mem::replace(&mut progress.revisited, true) {
                return Ok(());
            }
        } else {
            (progress.seen, progress.revisited) = (attempt.id.number, false);
        }
        progress.supervised = true;
        let (plans, coordinator, id) =
            (self.plans.clone(), self.coordinator.clone(), attempt.id.clone());
        self.supervisors.spawn(async move { (step, supervise(&plans, &coordinator, &id).await) });
        Ok(())
    }

    /// Lets those go on whose claims have been released, and says where the board stood.
    async fn wake(&mut self) -> Result<u64, Error> {
        let openings = self.coordinator.board().openings().await?;
        let is_closed = |holder: &&AttemptId| {
            openings.attempts.binary_search_by(|open| open.id.cmp(holder)).is_err()
        };
        let closed: Vec<_> = self.queue.holders().filter(is_closed).cloned().collect();
        closed.iter().for_each(|holder| self.queue.wake(holder));
        Ok(openings.position)
    }

    async fn fill_slots(&mut self) -> Result<(), Error> {
        while self.supervisors.len() < self.plan.definition.parallel.get() {
            if let Some(claim) = self.queue.next_claim()
                && let Some(holder) = self.holder_of(claim).await?
            {
                self.queue.park_next(holder);
                continue;
            }
            let Some(step) = self.queue.pop() else { break };
            self.steps[step].queued = false;
            if self.steps[step].missing == 0 {
                let started = self.start(step).await;
                started.or_else(|error| self.hold_up(step, error))?;
                self.review(step).await?;
            }
        }
        Ok(())
    }

    async fn start(&mut self, step: usize) -> Result<(), Error> {
        let definition = &self.plan.definition.subtasks[step];
        let claims = definition.job.terms.claims().await?;
        for claim in &claims {
            if let Some(holder) = self.holder_of(claim).await? {
                self.steps[step].queued = true;
                self.queue.park(holder, Line { claim: claim.clone(), steps: [step].into() });
                return Ok(());
            }
        }
        // If another task is quicker, the step is still due, and is queued again. If a person is,
        // it is due no longer.
        let assigned = assign(&self.plans.store, self.coordinator, definition, claims).await;
        super::allow(Code::ClaimConflict, super::allow(Code::RetryRequired, assigned))
    }

    async fn holder_of(&self, claim: &Claim) -> Result<Option<AttemptId>, Error> {
        self.coordinator.board().conflict(slice::from_ref(claim)).await
    }

    /// Sets a step aside for the rest of this run, unless the error is the end of the run itself.
    fn hold_up(&mut self, step: usize, error: Error) -> Result<(), Error> {
        if matches!(
            error.code(),
            Code::LeaseLost | Code::StaleEpoch | Code::StoreUnavailable | Code::CommitUnknown
        ) {
            return Err(error);
        }
        self.steps[step].troubled = true;
        let id = &self.plan.definition.subtasks[step].id;
        self.trouble
            .get_or_insert_with(|| Error::new(error.code(), format!("subtask {id}: {error}")));
        Ok(())
    }
}

/// Gives the step when its time has come, or a while before.
async fn alarm(resting: Option<(Timestamp, usize)>) -> usize {
    let Some((until, step)) = resting else { return pending().await };
    sleep(LONGEST_SLEEP.min(Timestamp::now().duration_until(until).try_into().unwrap_or_default()))
        .await;
    step
}
