//! Working a task's status out.

use std::sync::Arc;

use collab_core::{
    Code, Error, MessageId,
    task::{Attempt, AttemptState, Body, Subtask, Task, TaskId},
};
use harness_session::{Catalog, HeldLease, Phase};
use tokio::sync::OnceCell;

use super::{SubtaskState, SubtaskStatus, TaskState, TaskStatus};
use crate::plan::{
    PlanRunner,
    assign::message_id,
    attend::{LOST, SILENT},
    definition::Step,
    graph::Graph,
    roster::Roster,
    runner::definition,
    session_of,
    standing::{Standing, closing_words, resting_until},
};

/// How many of the subtasks that could start are told whose claim is in their way.
const CLAIMS_EXPLAINED: usize = 32;

struct Reading<'a> {
    plans: &'a PlanRunner,
    task: &'a Task,
    roster: OnceCell<Roster>,
}

impl PlanRunner {
    /// The task's status. It only reads the store.
    pub async fn status(&self, task: &TaskId) -> Result<TaskStatus, Error> {
        let task = self.task(task).await?;
        let (steps, record) = (definition(&task).await?.subtasks, task.status().await?);
        let graph =
            Graph::new(&steps).map_err(|flaw| Error::new(Code::InvalidPlan, flaw.problem))?;
        let standings: Vec<_> = steps
            .iter()
            .map(|step| Standing::of(&step.job.terms, record.subtask(&step.id)))
            .collect();
        // For each step, a subtask that was given up and that it cannot run without.
        let mut blockers = vec![None; steps.len()];
        for &step in graph.order.iter().filter(|&&step| standings[step] != Standing::Completed) {
            let own = (standings[step] == Standing::GivenUp).then_some(step);
            blockers[step] =
                own.or_else(|| graph.needs[step].iter().find_map(|&needed| blockers[needed]));
        }

        let reading = Reading { plans: self, task: &task, roster: OnceCell::new() };
        let (mut subtasks, mut has_work, mut ready) = (Vec::new(), false, 0);
        for (place, step) in steps.iter().enumerate() {
            let subtask = record.subtask(&step.id);
            let mut status = outline(step, subtask);
            let awaited =
                graph.needs[place].iter().find(|&&needed| standings[needed] != Standing::Completed);
            match (standings[place], subtask, blockers[place], awaited) {
                (Standing::Open, Some(subtask), ..) => {
                    reading.open(step, &subtask.attempt, &mut status).await?
                }
                (Standing::GivenUp, Some(subtask), ..) => {
                    status.note = closing_words(&task, &subtask.attempt).await?
                }
                (Standing::Due, _, Some(blocker), _) => {
                    status.note = Some(format!("cannot run without {}", steps[blocker].id));
                }
                (Standing::Due, _, _, Some(&needed)) => {
                    status.note = Some(format!("comes after {}", steps[needed].id))
                }
                (Standing::Due, ..) => {
                    ready += 1;
                    status.note = reading.due(step, subtask, ready <= CLAIMS_EXPLAINED).await?;
                }
                _ => {}
            }
            has_work |= status.claims_held
                || (standings[place] == Standing::Due && blockers[place].is_none());
            subtasks.push(status);
        }
        let coordinator_pid =
            HeldLease::holder(&*self.store, task.stream()).await?.map(|process| process.pid());
        let state = overall(&subtasks, has_work);
        Ok(TaskStatus {
            task: task.id().clone(),
            state,
            owner_epoch: record.epoch(),
            coordinator_pid,
            subtasks,
        })
    }
}

impl Reading<'_> {
    async fn open(
        &self,
        step: &Step,
        attempt: &Attempt,
        status: &mut SubtaskStatus,
    ) -> Result<(), Error> {
        if attempt.lost {
            status.note = match self.words(message_id(attempt, LOST)).await? {
                None => self.words(message_id(attempt, SILENT)).await?,
                own => own,
            };
            return Ok(());
        }
        if let Some(question) = attempt.questions.first() {
            status.note = self.words(question.id).await?;
        }
        if let Some(labels) = &step.job.terms.on {
            let roster = self.roster.get_or_try_init(|| Roster::read(&*self.plans.store)).await?;
            status.note = roster.explain(attempt, labels).or(status.note.take());
        }
        // The record lags behind the session while nobody attends to the attempt.
        if let Some(session) = status.session {
            let session = match Catalog::new(Arc::clone(&self.plans.store)).status(session).await {
                Err(error) if error.code() == Code::StoreDamaged => {
                    (status.state, status.note) = (SubtaskState::Unknown, Some(error.to_string()));
                    return Ok(());
                }
                session => session?,
            };
            match session.phase {
                Phase::Waiting => {
                    (status.state, status.reviews) = (SubtaskState::NeedsInput, session.reviews)
                }
                Phase::ReconciliationRequired => {
                    status.state = SubtaskState::Unknown;
                    let unheld = || "its turn is open, and no worker holds it".to_owned();
                    status.note =
                        Some(session.unproven.map_or_else(unheld, |unproven| unproven.reason));
                }
                _ if status.state == SubtaskState::NeedsInput => {
                    (status.state, status.note) = (SubtaskState::Running, None)
                }
                _ => {}
            }
        }
        if attempt.cancel.is_some() {
            status.note = Some("is being cancelled".to_owned());
        }
        Ok(())
    }

    async fn due(
        &self,
        step: &Step,
        subtask: Option<&Subtask>,
        claims: bool,
    ) -> Result<Option<String>, Error> {
        if let Some(until) = resting_until(self.task, &step.job.terms, subtask).await? {
            return Ok(Some(format!("met a rate limit, and goes on at {until:.0}")));
        }
        if claims
            && let Ok(claims) = step.job.terms.claims().await
            && let Some(holder) = self.task.board().conflict(&claims).await?
            // It may have been assigned since the record was read.
            && (&holder.task, &holder.subtask) != (self.task.id(), &step.id)
        {
            return Ok(Some(format!("waits for a claim of {holder}")));
        }
        Ok(subtask.map(|_| "is to be tried again".to_owned()))
    }

    async fn words(&self, message: MessageId) -> Result<Option<String>, Error> {
        Ok(self.task.message(message).await?.and_then(|entry| match entry.envelope.body() {
            Body::Lost(note) | Body::Ask(note) | Body::Block(note) => Some(note.text.clone()),
            _ => None,
        }))
    }
}

fn outline(step: &Step, subtask: Option<&Subtask>) -> SubtaskStatus {
    let attempt = subtask.map(|subtask| &subtask.attempt);
    let state = match attempt.map(|attempt| attempt.state) {
        None => SubtaskState::Pending,
        Some(AttemptState::Assigned) => SubtaskState::Assigned,
        Some(AttemptState::Accepted) => SubtaskState::Accepted,
        Some(AttemptState::Running) => SubtaskState::Running,
        Some(AttemptState::NeedsInput) => SubtaskState::NeedsInput,
        Some(AttemptState::Completed) => SubtaskState::Completed,
        Some(AttemptState::Failed) => SubtaskState::Failed,
        Some(AttemptState::Cancelled) => SubtaskState::Cancelled,
        Some(_) => SubtaskState::Unknown,
    };
    SubtaskStatus {
        id: step.id.clone(),
        state,
        host: step.job.terms.host.clone(),
        attempt: attempt.map_or(0, |attempt| attempt.id.number),
        session: attempt.and_then(session_of),
        claims_held: attempt.is_some_and(|attempt| !attempt.state.is_closed()),
        reviews: Vec::new(),
        note: None,
        observed: None,
    }
}

fn overall(subtasks: &[SubtaskStatus], has_work: bool) -> TaskState {
    let any = |state| subtasks.iter().any(|subtask| subtask.state == state);
    if any(SubtaskState::NeedsInput) || any(SubtaskState::Unknown) {
        TaskState::NeedsInput
    } else if has_work {
        TaskState::Running
    } else if any(SubtaskState::Failed) {
        TaskState::Failed
    } else if any(SubtaskState::Cancelled) {
        TaskState::Cancelled
    } else {
        TaskState::Completed
    }
}
