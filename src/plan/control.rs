//! What a person can do to a subtask, beside a live coordinator or without one.

use std::{sync::Arc, time::Duration};

use collab_core::{
    Code, Error,
    task::{
        Attempt, Body, Cancellation, Envelope, Note, Outcome, Party, Recovered, Subtask, SubtaskId,
        Task, TaskId,
    },
};
use harness_session::{Ending, Event, Phase, Session};
use tokio::time::{Instant, sleep};

use super::{
    PlanRunner, TaskStatus, allow, attend::Attendant, runner::definition, session_of,
    standing::Standing,
};

const OPERATOR: &str = "operator";
/// How long the host is given for each answer.
const HOST_PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

impl PlanRunner {
    /// Asks the host of each open attempt how it is, records the answers, and gives the status.
    pub async fn probe(&self, task: &TaskId) -> Result<TaskStatus, Error> {
        let task = self.task(task).await?;
        let mut status = self.status(task.id()).await?;
        for subtask in status.subtasks.iter_mut().filter(|subtask| subtask.claims_held) {
            let probed = async {
                let attendant =
                    Attendant::new(self, &task, &latest(&task, &subtask.id).await?.id).await?;
                task.query(&attendant.runner, &attendant.target().await?).await
            };
            match probed.await {
                Ok(queried) => {
                    subtask.observed = Some(queried.observation.state);
                    subtask.note = Some(queried.observation.detail);
                }
                Err(error)
                    if matches!(error.code(), Code::AttemptClosed | Code::NotAcknowledged) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(status)
    }

    /// Stops the subtask's attempt with proof, and closes it. Gives the host's part in that, unless
    /// no agent had taken the attempt or it was closed meanwhile.
    ///
    /// Between two attempts, as in the wait after a rate limit, it calls off the next.
    pub async fn cancel(
        &self,
        task: &TaskId,
        subtask: &SubtaskId,
    ) -> Result<Option<Cancellation>, Error> {
        let task = self.task(task).await?;
        let steps = definition(&task).await?.subtasks;
        let terms = steps.iter().find(|step| step.id == *subtask).map(|step| &step.job.terms);
        let mut cancelled = None;
        // The coordinator may close the attempt, or open the next, between any two of these steps.
        loop {
            let known = known(&task, subtask).await.map_err(|error| match error.code() {
                Code::UnknownSubtask if terms.is_some() => {
                    Error::new(Code::NotCancellable, error.message())
                }
                _ => error,
            })?;
            let is_due =
                terms.is_some_and(|terms| Standing::of(terms, Some(&known)) == Standing::Due);
            let attempt = known.attempt;
            let tried = if is_due {
                task.withdraw(&attempt.id).await.map(|()| None)
            } else if attempt.state.is_closed() {
                let message = format!("{} is {} already", attempt.id, attempt.state);
                return cancelled.ok_or_else(|| Error::new(Code::NotCancellable, message));
            } else {
                self.cancel_open(&task, &attempt).await
            };
            match tried {
                Err(error) if error.code() == Code::AttemptClosed => {}
                tried => cancelled = Some(tried?.or(cancelled.flatten())),
            }
        }
    }

    async fn cancel_open(
        &self,
        task: &Task,
        attempt: &Attempt,
    ) -> Result<Option<Cancellation>, Error> {
        if attempt.assignee.is_none() {
            match task.withdraw(&attempt.id).await {
                Err(error) if error.code() == Code::ProofRequired => {}
                withdrawn => return withdrawn.map(|()| None),
            }
        }
        let attendant = Attendant::new(self, task, &attempt.id).await?;
        attendant.acknowledge().await?;
        let cancellation = match task
            .cancel_and_stop(&attendant.runner, &attendant.target().await?, HOST_PATIENCE)
            .await
        {
            Ok(cancellation) => Some(cancellation),
            // Before its turn, after it and during its check, there is only the stop.
            Err(error) if error.code() == Code::NotCancellable => {
                let epoch = task.read(|record| record.epoch()).await?;
                let intent = Envelope::new(
                    &attempt.id,
                    Party::operator(OPERATOR),
                    epoch,
                    Body::Cancel(Note::default()),
                );
                task.submit(&intent).await.map(|_| None)?
            }
            Err(error) => return Err(error),
        };
        self.close(&attendant).await.map(|()| cancellation)
    }

    /// Asks for another attempt after one that failed, was cancelled or is unknown. An unknown one
    /// is first stopped with proof. The coordinator, or the next run of the plan, starts the new one.
    pub async fn retry(&self, task: &TaskId, subtask: &SubtaskId) -> Result<(), Error> {
        let task = self.task(task).await?;
        let attempt = latest(&task, subtask).await?;
        if attempt.outcome == Some(Outcome::Completed) {
            return Err(Error::new(
                Code::AttemptClosed,
                format!("{} completed, and others may have built on it", attempt.id),
            ));
        }
        if !attempt.state.is_closed() {
            if !attempt.lost && !self.has_lost_its_turn(&attempt).await? {
                return Err(Error::new(
                    Code::AttemptOpen,
                    format!("{} is {}; cancel it first", attempt.id, attempt.state),
                ));
            }
            allow(
                Code::AttemptClosed,
                Attendant::new(self, &task, &attempt.id).await?.give_up().await,
            )?;
        }
        task.retry(&attempt.id, Note::default()).await
    }

    /// Fetches the result of the subtask's turn from its host's history. The attempt stays as open
    /// as it was: the next run of the plan checks that result and settles it.
    pub async fn recover(&self, task: &TaskId, subtask: &SubtaskId) -> Result<Recovered, Error> {
        let task = self.task(task).await?;
        let attendant = Attendant::new(self, &task, &latest(&task, subtask).await?.id).await?;
        attendant.acknowledge().await?;
        let target = attendant.target().await?;
        if let Some(session) = target.assignee.session {
            let session =
                Session::attach(Arc::clone(&self.store), session, Arc::clone(&self.launcher))
                    .await?;
            // A worker would send a prompt that still waits.
            if session.status().await?.turn.is_some() {
                session.recover().await?;
                session.wound_down().await?;
            }
        }
        task.recover(&attendant.runner, &target).await
    }

    /// Whether the attempt's session has lost its turn, after a recovery if it needs one. The record
    /// does not show that while nobody attends to the attempt.
    async fn has_lost_its_turn(&self, attempt: &Attempt) -> Result<bool, Error> {
        let Some(session) = session_of(attempt) else {
            return Ok(false);
        };
        let session =
            Session::attach(Arc::clone(&self.store), session, Arc::clone(&self.launcher)).await?;
        if session.status().await?.phase == Phase::ReconciliationRequired {
            session.recover().await?;
        }
        let mut events = session.events(0);
        while let Some(entry) = events.next().await? {
            match entry.event {
                Event::TurnEnded { outcome, .. } if outcome.ending == Ending::Lost => {
                    return Ok(true);
                }
                Event::TurnEnded { .. } => {
                    let message = format!(
                        "the turn of {} has ended; a run of the plan checks and settles it",
                        attempt.id
                    );
                    return Err(Error::new(Code::AttemptOpen, message));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    pub(super) async fn task(&self, id: &TaskId) -> Result<Task, Error> {
        Ok(Task::open(Arc::clone(&self.store), id.clone()).await?.as_operator(OPERATOR))
    }

    /// What cannot be stopped from here, such as a check on a node or a launch under way, is
    /// stopped by whoever attends to the attempt.
    async fn close(&self, attendant: &Attendant) -> Result<(), Error> {
        let deadline = Instant::now() + self.lease_time;
        loop {
            let given_up = attendant.give_up().await;
            match (attendant.current().await, given_up) {
                (Err(error), _) => return allow(Code::AttemptClosed, Err::<(), _>(error)),
                (_, Err(error)) if Instant::now() > deadline => {
                    let message =
                        format!("the cancel is on record, and the claims are still held: {error}");
                    return Err(Error::new(Code::ProofInsufficient, message));
                }
                _ => sleep(PAUSE).await,
            }
        }
    }
}

pub(super) async fn latest(task: &Task, subtask: &SubtaskId) -> Result<Attempt, Error> {
    Ok(known(task, subtask).await?.attempt)
}

async fn known(task: &Task, subtask: &SubtaskId) -> Result<Subtask, Error> {
    if let Some(known) = task.subtask(subtask).await? {
        return Ok(known);
    }
    let planned = definition(task).await?.subtasks.iter().any(|step| step.id == *subtask);
    let problem = if planned { "is pending, and has had no attempt" } else { "is not in the plan" };
    Err(Error::new(
        Code::UnknownSubtask,
        format!("subtask {subtask} of task {} {problem}", task.id()),
    ))
}
