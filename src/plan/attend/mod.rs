//! Seeing an attempt through on its own machine: its turn, its stop and its check.
//!
//! The attendant speaks for the assignee. It keeps nothing that is not in the store, so another
//! can take its place at any point.

#[cfg(feature = "claude")]
pub(super) mod background;
mod check;
mod session;
mod voice;

use collab_core::{
    Code, Error,
    task::{Attempt, AttemptId, Body, Note, Outcome, Report, RunState, Runner, Status, Task},
};
use proc_group::MachineId;

use super::{
    PlanRunner, allow,
    assign::{Assignment, message_id},
    attempt_runner::{AttemptRunner, Progress},
    briefing::{PIECE_BYTES, cut},
    standing::Judgement,
    to_json,
};

/// The `STATUS` which says that agent and check are done, and how the attempt should be settled.
pub(super) const WOUND_UP: &str = "wound up";
/// The `LOST` that the attendant itself sends.
pub(super) const LOST: &str = "lost";
/// The `LOST` with which a coordinator says that the attempt's machine has gone silent.
pub(super) const SILENT: &str = "silent";

pub(super) struct Attendant {
    pub plans: PlanRunner,
    pub task: Task,
    /// The attempt as it was when the attendant came.
    pub attempt: Attempt,
    pub assignment: Assignment,
    pub runner: AttemptRunner,
}

/// How a turn ended, as far as that is known.
enum TurnEnd {
    Judged(Judgement, String),
    Lost(String),
}

impl Attendant {
    pub(super) async fn new(
        plans: &PlanRunner,
        task: &Task,
        id: &AttemptId,
    ) -> Result<Self, Error> {
        let attempt = voice::open_attempt(task, id).await?;
        let assignment = Assignment::of(task, &attempt).await?;
        let runner = AttemptRunner::new(plans, &assignment.job)?;
        Ok(Self { plans: plans.clone(), task: task.clone(), attempt, assignment, runner })
    }

    /// Returns once the attempt is wound up, lost or closed.
    pub(super) async fn attend(&self) -> Result<(), Error> {
        let attended = async {
            if self.wound_up().await?.is_none() {
                self.require_own_machine()?;
                self.acknowledge().await?;
                // Not to be dropped halfway: only the launch can tell what it started.
                #[cfg(feature = "claude")]
                if self.assignment.job.terms.background {
                    background::launch(self).await?;
                }
                let target = self.target().await?;
                let worked = tokio::select! {
                    biased;
                    called_off = self.called_off() => called_off,
                    worked = self.work() => worked,
                };
                // If a person has closed the attempt, its claims are gone and its agent must not go on.
                if worked.as_ref().is_err_and(|error| error.code() == Code::AttemptClosed) {
                    self.runner.stop(&target, None).await?;
                }
                worked?;
            }
            if self.current().await?.cancel.is_some() { self.give_up().await } else { Ok(()) }
        };
        self.conclude(attended.await).await
    }

    /// Puts on record what could not be proven. Whoever closed the attempt meanwhile had the last word.
    pub(super) async fn conclude(&self, result: Result<(), Error>) -> Result<(), Error> {
        let Err(error) = result else { return Ok(()) };
        match self.current().await {
            Err(closed) if closed.code() == Code::AttemptClosed => Ok(()),
            _ if matches!(error.code(), Code::ReconciliationRequired | Code::ProofInsufficient) => {
                self.lose(error.message()).await
            }
            _ => Err(error),
        }
    }

    /// The note of the attempt's closing `STATUS`, once it has one.
    pub(super) async fn wound_up(&self) -> Result<Option<Note>, Error> {
        let entry = self.task.message(message_id(&self.attempt, WOUND_UP)).await?;
        Ok(entry.and_then(|entry| match entry.envelope.body() {
            Body::Status(status) => Some(status.note.clone()),
            _ => None,
        }))
    }

    /// Stops all that the attempt runs, and closes it as cancelled.
    pub(super) async fn give_up(&self) -> Result<(), Error> {
        let target = self.target().await?;
        self.runner.stop(&target, None).await?;
        self.task.reconcile(&self.runner, &target).await?;
        Progress::of(&target.binding)?.check.inspect(|tree| tree.discard_receipt());
        Ok(())
    }

    fn require_own_machine(&self) -> Result<(), Error> {
        match &self.assignment.machine {
            Some(machine) if *machine != MachineId::current() => {
                let message =
                    format!("{} runs on machine {machine}; run the plan there", self.attempt.id);
                Err(Error::new(Code::WrongMachine, message))
            }
            _ => Ok(()),
        }
    }

    /// Resolves when the attempt is to be cancelled, and fails once it is closed.
    async fn called_off(&self) -> Result<(), Error> {
        loop {
            let position = self.task.position().await?;
            if self.current().await?.cancel.is_some() {
                return Ok(());
            }
            self.plans.store.changed(self.task.stream(), position).await?;
        }
    }

    async fn work(&self) -> Result<(), Error> {
        let report = match self.report().await? {
            Some(report) => report,
            None => match self.turn().await? {
                TurnEnd::Judged(judgement, text) => self.send_report(judgement, text).await?,
                TurnEnd::Lost(why) => return self.after_loss(&why).await,
            },
        };
        self.stop().await?;
        let verdict = match &self.assignment.job.terms.check {
            Some(command) if report.success => match check::run(self, command).await? {
                Some(verdict) => verdict,
                None => return Ok(()),
            },
            _ if report.success => Note::new("its turn completed").with_data(report.note.data),
            _ => report.note,
        };
        let state = if report.success { RunState::Completed } else { RunState::Failed };
        self.say(WOUND_UP, Status::new(state, verdict).into()).await
    }

    async fn turn(&self) -> Result<TurnEnd, Error> {
        #[cfg(feature = "claude")]
        if self.assignment.job.terms.background {
            return background::follow(self).await;
        }
        session::follow(self).await
    }

    async fn report(&self) -> Result<Option<Report>, Error> {
        let Some(id) = self.current().await?.report else { return Ok(None) };
        Ok(self.task.message(id).await?.and_then(|entry| match entry.envelope.body() {
            Body::Report(report) => Some(report.clone()),
            _ => None,
        }))
    }

    async fn send_report(&self, judgement: Judgement, text: String) -> Result<Report, Error> {
        let note = Note::new(cut(&text, PIECE_BYTES)).with_data(to_json(&judgement)?);
        let completed = judgement.outcome == Outcome::Completed;
        let report = if completed { Report::success(note) } else { Report::failure(note) };
        self.say("report", report.clone().into()).await?;
        Ok(report)
    }

    /// Stops the agent, and a check that an earlier attendant left running.
    async fn stop(&self) -> Result<(), Error> {
        let proof = self.runner.stop(&self.target().await?, None).await?;
        if proof.stopped() {
            return Ok(());
        }
        let message = format!("its processes are not proven gone: {}", proof.report());
        Err(Error::new(Code::ProofInsufficient, message))
    }

    /// A lost turn waits for a person. But an attempt that was unknown only because its machine was
    /// away is closed by that machine's proof.
    async fn after_loss(&self, why: &str) -> Result<(), Error> {
        if self.task.message(message_id(&self.attempt, SILENT)).await?.is_some() {
            return self.give_up().await;
        }
        self.lose(why).await
    }

    pub(super) async fn lose(&self, why: &str) -> Result<(), Error> {
        allow(
            Code::AttemptClosed,
            self.say(LOST, Body::Lost(Note::new(cut(why, PIECE_BYTES)))).await,
        )
    }
}
