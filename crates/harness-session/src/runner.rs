//! Detached sessions as a runner for task attempts.

use std::{fmt, path::Path, sync::Arc};

use async_trait::async_trait;
use collab_core::{
    Code, Error, SessionId, TurnId,
    store::{IntoStore, Store},
    task::{Observation, ResultSource, RunResult, RunState, Runner, Snapshot, StopProof, Target},
};

use crate::{
    Ending, Event, Events, HeldLease, Launcher, Outcome, Phase, Session, Status,
    command::Command,
    journal::{self, inbox},
};

/// The [`Runner`] for attempts that run in detached sessions.
///
/// An attempt's session is its assignee's. Its turn is the binding's `run`, or else the session's
/// first. Observations and proofs come from the journal alone, so any machine can make them.
#[derive(Clone)]
pub struct SessionRunner {
    store: Arc<dyn Store>,
    launcher: Arc<dyn Launcher>,
}

/// What a journal says of an attempt's turn.
enum Fate {
    Unsent,
    Open(TurnId),
    Ended(Box<Outcome>),
}

impl SessionRunner {
    /// Its name in a [`Binding`](collab_core::task::Binding).
    pub const NAME: &str = "session";

    /// The sessions of this store. `launcher` starts a worker when a stop needs one.
    pub fn new(store: impl IntoStore, launcher: impl Launcher) -> Self {
        Self { store: store.into_store(), launcher: Arc::new(launcher) }
    }

    /// The target's session, unless that has another host or directory.
    async fn status(&self, target: &Target) -> Result<Status, Error> {
        let status = Status::read(&*self.store, session_of(target)?).await?;
        check_binding(target, status.session, &status.host, &status.cwd).map(|()| status)
    }

    async fn fate(&self, session: SessionId, target: &Target) -> Result<Fate, Error> {
        let is_meant =
            |turn: TurnId| target.binding.run.as_ref().is_none_or(|run| *run == turn.to_string());
        let mut events = Events::after(Arc::clone(&self.store), session, 0);
        let mut fate = Fate::Unsent;
        while let Some(entry) = events.next().await? {
            match (entry.event, &fate) {
                (Event::TurnStarted { turn, .. }, Fate::Unsent) if is_meant(turn) => {
                    fate = Fate::Open(turn);
                }
                (Event::TurnEnded { turn, outcome, .. }, Fate::Open(open)) if turn == *open => {
                    return Ok(Fate::Ended(outcome));
                }
                _ => {}
            }
        }
        Ok(fate)
    }

    async fn attach(&self, session: SessionId) -> Result<Session, Error> {
        Session::attach(Arc::clone(&self.store), session, Arc::clone(&self.launcher)).await
    }
}

#[async_trait]
impl Runner for SessionRunner {
    fn name(&self) -> &str {
        Self::NAME
    }

    async fn observe(&self, target: &Target) -> Result<Observation, Error> {
        let status = self.status(target).await?;
        let (state, detail) = match self.fate(status.session, target).await? {
            Fate::Unsent => (RunState::Unknown, "its prompt has not been sent".to_owned()),
            Fate::Open(_) => match (status.reviews.first(), status.unproven) {
                (_, Some(unproven)) => (RunState::Unknown, unproven.reason),
                _ if matches!(
                    status.phase,
                    Phase::ReconciliationRequired | Phase::Disconnected
                ) =>
                {
                    (RunState::Unknown, "its turn is open, and no worker holds it".to_owned())
                }
                (Some(review), _) => (RunState::NeedsInput, review.subject.summary.clone()),
                (None, _) => (RunState::Running, "its turn is open".to_owned()),
            },
            Fate::Ended(outcome) => {
                let state = match outcome.ending {
                    Ending::Completed => RunState::Completed,
                    Ending::Interrupted => RunState::Interrupted,
                    Ending::Failed => RunState::Failed,
                    Ending::Lost => RunState::Unknown,
                };
                let ended = || format!("its turn ended as {}", outcome.ending);
                (state, outcome.error.clone().map_or_else(ended, |failure| failure.message))
            }
        };
        Ok(Observation::new(state, detail))
    }

    async fn interrupt(&self, target: &Target) -> Result<Observation, Error> {
        let session = self.status(target).await?.session;
        if let Fate::Open(turn) = self.fate(session, target).await?
            && let Err(error) = self.attach(session).await?.interrupt(turn).await
            // The turn ended first, and the journal says how.
            && error.code() != Code::NotRunning
        {
            return Err(error);
        }
        self.observe(target).await
    }

    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error> {
        Ok(match self.fate(self.status(target).await?.session, target).await? {
            Fate::Ended(outcome) if outcome.is_completed() => {
                Some(RunResult::new(ResultSource::AgentMessage, outcome.text))
            }
            _ => None,
        })
    }

    async fn stop(&self, target: &Target, _: Option<Snapshot>) -> Result<StopProof, Error> {
        self.attach(self.status(target).await?.session).await?.stop().await?;
        self.proof(target).await
    }

    async fn proof(&self, target: &Target) -> Result<StopProof, Error> {
        let (store, session) = (&*self.store, session_of(target)?);
        let state = journal::load(store, session).await?.state;
        check_binding(target, session, &state.profile.host, &state.cwd)?;
        let waiting = inbox::after(store, session, state.inbox.through).await?;
        let starts_host =
            |command: &Command| matches!(command, Command::Open | Command::Send { .. });
        let doubt = if state.tree.is_some() {
            Some("its host is not proven stopped")
        } else if waiting.iter().any(|request| starts_host(&request.command)) {
            Some("a command that would start its host waits in its inbox")
        } else if state.has_open_work()
            && HeldLease::holder(store, &journal::stream(session)).await?.is_some()
        {
            Some("its host is about to be started for recovery")
        } else {
            None
        };
        let proof = StopProof::from_report(&state.stop_report())?;
        Ok(proof.noting("session", session.to_string()).unless(doubt))
    }
}

fn session_of(target: &Target) -> Result<SessionId, Error> {
    target.assignee.session.ok_or_else(|| {
        let message = format!("the assignee of {} names no session", target.attempt);
        Error::new(Code::AssigneeMismatch, message)
    })
}

fn check_binding(target: &Target, session: SessionId, host: &str, cwd: &Path) -> Result<(), Error> {
    if target.assignee.harness.as_ref().is_some_and(|expected| expected != host) {
        return Err(Error::new(Code::HarnessMismatch, format!("session {session} runs on {host}")));
    }
    if cwd != target.binding.directory {
        let message = format!("session {session} works in {}", cwd.display());
        return Err(Error::new(Code::DirectoryMismatch, message));
    }
    Ok(())
}

impl fmt::Debug for SessionRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionRunner").field("store", &self.store).finish_non_exhaustive()
    }
}
