//! Carrying out an [`Action`]. Each finds something out, or does one thing, and tells the machine.

mod background;
mod check;
pub(crate) mod in_place;
mod session;
mod stop;
mod worktree;

use std::{path::Path, sync::Arc};

use collab_core::{
    Code, Error,
    task::{AttemptId, Runner, Target, Task},
};
use collab_git::Work;
use harness_session::SessionRunner;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Background, PlanRunner,
    briefing::{Briefing, PIECE_BYTES, cut},
    definition::{Land, Step},
    is_outage,
    journal::Journal,
    landing::SharedLanding,
    machine::{
        Action, Agent, Attempt, Doubt, DoubtKind, Files, Input, News, Phase, Place, Workspace,
    },
    roster, staging,
};

/// Where to say whether an input was still current.
pub(crate) type Reply = oneshot::Sender<Result<bool, Error>>;
pub(crate) type Submission = (Input, Reply);

/// An attempt as it was when an action began.
#[derive(Debug)]
pub(crate) struct Subject {
    plans: PlanRunner,
    task: Task,
    pub id: AttemptId,
    epoch: u64,
    step: Arc<Step>,
    pub attempt: Attempt,
    briefing: Option<Box<Briefing>>,
    host: Option<Box<dyn Background>>,
    sessions: SessionRunner,
    files: Files,
    /// For a judge, the work of each writer.
    to_judge: Vec<Work>,
    land: Option<Arc<Land>>,
    landing: SharedLanding,
    /// Whether it has failed, and no attempt is to follow.
    is_last: bool,
}

/// An action's line to its driver.
#[derive(Debug)]
pub(crate) struct Reporter {
    pub place: Place,
    pub number: u32,
    pub driver: mpsc::Sender<Submission>,
}

impl Reporter {
    /// Returns once the news is on record. False says that it was outdated.
    pub(crate) async fn tell(&self, news: News) -> Result<bool, Error> {
        let (input, (reply, replied)) =
            (Input::News { place: self.place, number: self.number, news }, oneshot::channel());
        // A driver that is gone drops the reply.
        let _ = self.driver.send((input, reply)).await;
        replied.await.unwrap_or(Ok(false))
    }

    async fn doubt(&self, kind: DoubtKind, why: &str) -> Result<(), Error> {
        self.tell(News::Doubted(Doubt { kind, why: cut(why, PIECE_BYTES) })).await.map(drop)
    }
}

impl Subject {
    pub(crate) fn of(plans: &PlanRunner, journal: &Journal, place: Place) -> Result<Self, Error> {
        let (state, subtask) = (&journal.state, &journal.state.subtasks[place]);
        let attempt = subtask.attempt.as_deref().cloned().ok_or_else(|| {
            let message = format!("subtask {} is pending, and has had no attempt", subtask.step.id);
            Error::new(Code::UnknownSubtask, message)
        })?;
        let job = &subtask.step.job;
        let host =
            job.terms.background.then(|| plans.hosts.background(&job.terms.host, &job.options));
        Ok(Self {
            files: subtask.files.clone(),
            to_judge: (subtask.docket.iter())
                .filter_map(|(id, _)| {
                    state.subtasks[state.graph.place(id)?].files.work.as_deref().cloned()
                })
                .collect(),
            land: state.land.clone(),
            landing: journal.landing.clone(),
            is_last: matches!(&attempt.phase, Phase::Checked(verdict) if subtask.is_final_failure(verdict)),
            plans: plans.clone(),
            task: journal.task().clone(),
            id: state.attempt_id(place, attempt.number),
            epoch: state.epoch,
            step: Arc::clone(&subtask.step),
            attempt,
            briefing: job.terms.background.then(|| Briefing::of(state, place).into()),
            host: host.transpose()?,
            sessions: SessionRunner::new(Arc::clone(&plans.store), Arc::clone(&plans.launcher)),
        })
    }

    pub(crate) fn runner(&self) -> &dyn Runner {
        self.host.as_ref().map_or(&self.sessions, |host| host.runner())
    }

    pub(crate) fn target(&self) -> Result<Target, Error> {
        let Agent { party, binding, .. } = self.agent()?;
        Ok(Target::new(self.id.clone(), self.epoch, party.clone(), binding.clone()))
    }

    fn agent(&self) -> Result<&Agent, Error> {
        let nobody =
            || Error::new(Code::NotAcknowledged, format!("no agent has accepted {}", self.id));
        self.attempt.agent.as_ref().ok_or_else(nobody)
    }

    /// Whether it is a background session that certainly has not been launched.
    pub(crate) fn is_unlaunched(&self) -> bool {
        self.host.is_some() && !self.attempt.processes.launched
    }

    /// An error that is returned may pass, or ends the driver. Any other makes the attempt unknown.
    pub(crate) async fn perform(&self, action: Action, reporter: &Reporter) -> Result<(), Error> {
        // The large ones are boxed, or each of a thousand followers would take the room of the largest.
        let performed = match (action, &self.host) {
            (Action::Prepare, _) => return Box::pin(self.prepare(reporter)).await,
            (Action::Land, _) => return Box::pin(self.land(reporter)).await,
            (Action::Unland, _) => {
                return reporter
                    .tell(News::Landed(Box::pin(self.unland()).await?, self.attempt.landings))
                    .await
                    .map(drop);
            }
            (Action::Tidy, _) => return Box::pin(self.tidy(reporter)).await,
            (Action::Release, _) => {
                Box::pin(self.release(false)).await?;
                return reporter.tell(News::Released).await.map(drop);
            }
            (Action::Vacate, _) => return Box::pin(self.release(true)).await,
            (Action::WatchNode(node), _) => {
                roster::await_absence(&self.plans, &node).await?;
                return reporter.tell(News::NodeGone(node)).await.map(drop);
            }
            (Action::Accept, _) => self.accept(reporter).await,
            (Action::Launch, Some(host)) => {
                Box::pin(background::launch(self, &**host, reporter)).await
            }
            (Action::Follow, Some(_)) => Box::pin(background::follow(self, reporter)).await,
            (Action::Launch | Action::Follow, None) => session::follow(self, reporter).await,
            (Action::Watch, _) => session::watch(self, reporter).await,
            (Action::AwaitRecovery, _) => return session::await_recovery(self).await,
            (Action::Check, _) => Box::pin(check::run(self, reporter)).await,
            (Action::Stop, _) => Box::pin(self.stop_and_save(reporter)).await,
            // A stop that cannot be proven is what the person's word was given for.
            (Action::Abandon, _) => return Box::pin(self.stop()).await.map(drop).or(Ok(())),
            (Action::TimeOut, _) => return reporter.tell(News::TimedOut).await.map(drop),
            // They need no attempt, so the driver sees to them.
            (Action::MarkStuck(_) | Action::Conclude, _) => Ok(()),
        };
        // A host that is missing in mid-turn was needed to say how that turn ended.
        let is_doubt = |error: &Error| {
            !may_pass(error)
                || error.code() == Code::HostMissing && self.attempt.phase == Phase::Running
        };
        match performed {
            Err(error) if !is_outage(&error) && is_doubt(&error) => {
                reporter.doubt(DoubtKind::Unproven, error.message()).await
            }
            performed => performed,
        }
    }

    async fn prepare(&self, reporter: &Reporter) -> Result<(), Error> {
        let in_place =
            || Workspace { directory: self.step.job.terms.cwd.clone(), conflicts: Vec::new() };
        let news = match self.prepare_worktree().await? {
            Some(workspace) => News::Prepared(workspace, None),
            None => News::Prepared(in_place(), self.baseline().await),
        };
        reporter.tell(news).await.map(drop)
    }

    async fn stop_and_save(&self, reporter: &Reporter) -> Result<(), Error> {
        let (proof, starts) = (self.stop().await?, self.attempt.processes.starts);
        let saved = if proof.stopped() { Box::pin(self.save()).await? } else { None };
        reporter.tell(News::Stopped { proof, starts, saved }).await.map(drop)
    }

    /// Where its agent works and its check runs.
    fn directory(&self) -> Result<&Path, Error> {
        let in_worktree = self.attempt.terms.worktree.is_some();
        Ok(if in_worktree { &self.agent()?.binding.directory } else { &self.step.job.terms.cwd })
    }

    async fn accept(&self, reporter: &Reporter) -> Result<(), Error> {
        let Some(party) = self.attempt.party().cloned() else { return Ok(()) };
        let binding =
            staging::binding(&self.plans, &self.step.job, &self.step.job.terms.cwd).await?;
        reporter.tell(News::Accepted(Agent { party, binding, follows: None })).await.map(drop)
    }
}

/// Whether the error says that a process could not be started just now, and nothing else happened.
pub(crate) fn may_pass(error: &Error) -> bool {
    matches!(error.code(), Code::WorkerFailed | Code::CommandExpired | Code::HostMissing | Code::Io)
}
