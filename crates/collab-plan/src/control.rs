//! What a person can do to a task, beside a live coordinator or without one.

use std::time::Duration;

use collab_core::{
    Code, Error,
    task::{Outcome, Recovered, RunState, SubtaskId, TaskId},
};
use collab_git::LandOutcome;
use harness_session::{Ending, Event, Phase as SessionPhase};
use tokio::time::timeout;

use crate::{
    PlanRunner, TaskStatus,
    actions::Subject,
    driver::Driver,
    journal::Journal,
    machine::{Actor, Agent, Attempt, Input, News, Phase, Place, Refusal, Stage},
    staging,
    status::{self, Texts},
};

/// The least that a cancel waits for its proof.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

impl PlanRunner {
    /// Asks the host of each open attempt how it is, records the answers, and gives the status.
    pub async fn probe(&self, task: &TaskId) -> Result<TaskStatus, Error> {
        let journal = self.journal(task).await?;
        let mut rows = status::rows(self, &journal, Texts::Whole).await?;
        for (place, row) in rows.iter_mut().enumerate() {
            if journal.state.subtasks[place].open().is_none_or(|open| open.agent.is_none()) {
                continue;
            }
            let subject = Subject::of(self, &journal, place)?;
            if subject.is_unlaunched() {
                row.observed = Some(RunState::Unknown);
                continue;
            }
            let task = journal.task();
            let seen =
                task.query(subject.runner(), &task.target(&row.id).await?).await?.observation;
            (row.observed, row.note) = (Some(seen.state), Some(seen.detail));
        }
        status::summarise(self, &journal, rows).await
    }

    /// Cancels a subtask. An open attempt is stopped with proof and closed; otherwise the next one
    /// is called off. If the subtask has completed first, it fails with `not_cancellable`.
    pub async fn cancel(&self, task: &TaskId, subtask: &SubtaskId) -> Result<(), Error> {
        let (mut journal, place) = self.find(task, subtask).await?;
        journal.submit(Input::Cancel(place)).await?;
        // The coordinator closes it, or a person does on their word.
        let state = self.await_cancels(journal, Some(place)).await?.state;
        let (subtasks, place) = (&state.subtasks, state.front(place));
        match subtasks[place].stage() {
            _ if subtasks[place].open().is_some_and(Attempt::has_landed) => {
                Err(Refusal::NotCancellable(subtask.clone(), "landed").into())
            }
            Stage::Completed => Err(Refusal::NotCancellable(subtask.clone(), "completed").into()),
            _ => Ok(()),
        }
    }

    /// Cancels every subtask that has not ended, in one transaction, and stops them with proof.
    pub async fn cancel_all(&self, task: &TaskId) -> Result<(), Error> {
        let mut journal = self.journal(task).await?;
        journal.submit(Input::CancelAll).await?;
        self.await_cancels(journal, None).await.map(drop)
    }

    /// What cannot be stopped from here, such as a check on a node or a launch under way, is
    /// stopped by whoever runs the attempt.
    async fn await_cancels(&self, journal: Journal, only: Option<Place>) -> Result<Journal, Error> {
        let mut driver = Driver::new(self, journal, Actor::Operator(only), None);
        if let Ok(ran) = timeout(self.lease_time.max(STOP_PATIENCE), driver.run()).await {
            return ran.map(|()| driver.journal);
        }
        let cause = driver
            .last_error
            .map_or_else(|| "the stop is taking long".to_owned(), |error| error.to_string());
        Err(Error::new(
            Code::ProofInsufficient,
            format!("the cancel is on record, and the claims are still held: {cause}"),
        ))
    }

    /// Asks for another attempt after one that failed, was cancelled or is unknown, or another try
    /// for a subtask that is stuck. An unknown attempt is first stopped with proof. The coordinator,
    /// or the next run of the plan, starts the new one.
    pub async fn retry(&self, task: &TaskId, subtask: &SubtaskId) -> Result<(), Error> {
        let (mut journal, place) = self.find(task, subtask).await?;
        let known = &journal.state.subtasks[place];
        if let Some(attempt) = known.open().filter(|_| known.stuck.is_none())
            && (attempt.doubt.is_some() || self.has_lost_its_turn(attempt).await?)
        {
            let (number, starts) = (attempt.number, attempt.processes.starts);
            let subject = Subject::of(self, &journal, place)?;
            let proof = subject.stop().await?;
            let saved = if proof.stopped() { subject.save().await? } else { None };
            match journal
                .submit(Input::News { place, number, news: News::GivenUp { proof, starts, saved } })
                .await
            {
                // Someone else has closed it.
                Err(error) if error.code() == Code::AttemptClosed => {}
                given_up => return given_up,
            }
        }
        journal.submit(Input::Retry(place)).await
    }

    /// Has every subtask run again that failed, was cancelled or is stuck.
    pub async fn retry_all(&self, task: &TaskId) -> Result<(), Error> {
        self.journal(task).await?.submit(Input::RetryAll).await
    }

    /// Whether the attempt's session has lost its turn, after a recovery if it needs one. The record
    /// does not show that while the task has no coordinator.
    async fn has_lost_its_turn(&self, attempt: &Attempt) -> Result<bool, Error> {
        let Some((session, agent)) = attempt.session().zip(attempt.agent.as_ref()) else {
            return Ok(false);
        };
        let session = self.attach(session).await?;
        if session.status().await?.phase == SessionPhase::ReconciliationRequired {
            session.recover().await?;
        }
        let mut events = session.events(agent.follows.unwrap_or(0));
        while let Some(entry) = events.next().await? {
            match entry.event {
                Event::TurnEnded { outcome, .. } if outcome.ending == Ending::Lost => {
                    return Ok(true);
                }
                Event::TurnEnded { .. } => {
                    let message = "its turn has ended; a run of the plan checks and settles it";
                    return Err(Error::new(Code::AttemptOpen, message));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// Fetches the result of the subtask's turn from its host's history. The attempt stays as open
    /// as it was: the next run of the plan checks that result and settles it.
    pub async fn recover(&self, task: &TaskId, subtask: &SubtaskId) -> Result<Recovered, Error> {
        let (mut journal, place) = self.find(task, subtask).await?;
        self.accept(&mut journal, place).await?;
        let subject = Subject::of(self, &journal, place)?;
        if !subject.attempt.is_open() {
            return Err(Error::new(Code::AttemptClosed, format!("{} is closed", subject.id)));
        }
        if subject.is_unlaunched() {
            return Err(Error::new(
                Code::NoResult,
                format!("{} has not been launched", subject.id),
            ));
        }
        if let Some(session) = subject.attempt.session() {
            let session = self.attach(session).await?;
            // A worker would send a prompt that still waits.
            if session.status().await?.turn.is_some() {
                session.recover().await?;
                session.wound_down().await?;
            }
        }
        journal.task().recover(subject.runner(), &journal.task().target(subtask).await?).await
    }

    /// Closes the subtask's attempt on a person's word that its processes are gone. Whatever of it
    /// can still be reached is then stopped, since its claims are released.
    ///
    /// It fails with `reconciliation_required`, after closing the attempt, if the agent was seen at
    /// work and is not proven stopped, or cannot be looked at. The task's own agents and checks are
    /// refused with `inside_session`.
    pub async fn resolve(
        &self,
        task: &TaskId,
        subtask: &SubtaskId,
        outcome: Outcome,
        reason: &str,
    ) -> Result<(), Error> {
        let (mut journal, place) = self.find(task, subtask).await?;
        let number = journal.state.subtasks[place].number();
        if number == 0 {
            return Err(Refusal::NeverRan(subtask.clone()).into());
        }
        self.require_outsider(&journal.state).await?;
        // Its session can be stopped only once it is accepted.
        let _ = self.accept(&mut journal, place).await;
        if let Some(open) =
            journal.state.subtasks[place].open().filter(|open| open.terms.worktree.is_some())
        {
            let is_queued = open.phase == Phase::Landing;
            match Subject::of(self, &journal, place)?.unland().await {
                Ok(LandOutcome::Landed { commit }) if outcome != Outcome::Completed => {
                    let message = format!(
                        "its work has landed as {commit}, so it can only be resolved as completed"
                    );
                    return Err(Error::new(Code::NotCancellable, message));
                }
                // Nothing can land in a repository that is gone.
                Err(error) if error.code() != Code::NotARepository => return Err(error),
                Err(error) if is_queued && self.coordinator(task).await?.is_some() => {
                    let what =
                        "its work may be landing, so resolve it on the coordinator's machine";
                    return Err(Error::caused(Code::WrongMachine, what, error));
                }
                _ => {}
            }
        }
        journal
            .submit(Input::News { place, number, news: News::Resolved(outcome, reason.to_owned()) })
            .await?;
        if journal.state.subtasks[place].open().is_none_or(|open| open.agent.is_none()) {
            return Ok(());
        }
        let problem = match Subject::of(self, &journal, place) {
            Err(error) => format!("could not be looked at, and may still work: {error}"),
            Ok(subject) => {
                let seen = subject.runner().observe(&subject.target()?).await;
                let at_work = seen.is_ok_and(|seen| seen.state.is_active());
                let stopped = subject.stop().await;
                if let Ok(Some(saved)) = subject.save().await {
                    // A new attempt may have begun, and then the worktree has the work.
                    let _ = journal
                        .submit(Input::News { place, number, news: News::Saved(saved.work.into()) })
                        .await;
                }
                match stopped {
                    Ok(proof) if at_work && !proof.stopped() => {
                        format!("was at work and is not proven stopped: {}", proof.report())
                    }
                    Err(error) if at_work => {
                        format!("was at work and is not proven stopped: {error}")
                    }
                    // A stop that cannot be proven is what the word was given for.
                    _ => return Ok(()),
                }
            }
        };
        let id = journal.state.attempt_id(place, number);
        Err(Error::new(
            Code::ReconciliationRequired,
            format!("{id} is resolved, but its agent {problem}"),
        ))
    }

    /// Accepts an attempt that a coordinator of format 1 left addressed and no more.
    async fn accept(&self, journal: &mut Journal, place: Place) -> Result<(), Error> {
        let subtask = &journal.state.subtasks[place];
        let Some(Attempt { phase: Phase::Assigned(party), number, .. }) = subtask.open() else {
            return Ok(());
        };
        let binding =
            staging::binding(self, &subtask.step.job, &subtask.step.job.terms.cwd).await?;
        let news = News::Accepted(Agent { party: party.clone(), binding, follows: None });
        journal.submit(Input::News { place, number: *number, news }).await?;
        journal.catch_up(|_| ()).await
    }

    pub(crate) async fn find(
        &self,
        task: &TaskId,
        subtask: &SubtaskId,
    ) -> Result<(Journal, Place), Error> {
        let journal = self.journal(task).await?;
        let unknown = || {
            Error::new(
                Code::UnknownSubtask,
                format!("subtask {subtask} of task {task} is not in the plan"),
            )
        };
        let (state, place) =
            (&journal.state, journal.state.graph.place(subtask).ok_or_else(unknown)?);
        // The id of a subtask with candidates.
        let place =
            if state.subtasks[place].step.id == *subtask { place } else { state.front(place) };
        Ok((journal, place))
    }
}
