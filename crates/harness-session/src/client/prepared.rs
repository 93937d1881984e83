//! A turn whose session is known and whose host may not have started yet.

use std::pin::pin;

use collab_core::{Code, Error, TurnId};

use super::{Session, Turn};
use crate::{
    Prompt, Settings,
    command::{Command, Request},
    host::Profile,
    journal::State,
};

/// What [`prepare_detached`](super::SessionBuilder::prepare_detached) and
/// [`prepare`](Session::prepare) give. The prompt may be in the session's inbox already: to drop it
/// for certain, [`stop`](Session::stop) the session.
#[derive(Debug)]
#[must_use]
pub struct Prepared {
    session: Session,
    request: Box<Request>,
    /// The session's state before the request was posted, if it has been.
    posted: Option<Box<State>>,
}

impl Prepared {
    pub(super) fn posted(session: Session, before: State, request: Request) -> Self {
        Self { session, request: Box::new(request), posted: Some(Box::new(before)) }
    }

    pub(super) fn unsent(
        session: Session,
        prompt: Prompt,
        changes: Settings,
        profile: Option<Box<Profile>>,
    ) -> Self {
        let request = Request::new(Command::Send { turn: TurnId::random(), prompt }).with(changes);
        Self { session, request: Box::new(Request { profile, ..request }), posted: None }
    }

    /// The session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Starts a worker if need be, and returns once the prompt is in the journal. After any error
    /// but `commit_unknown`, the prompt has not run and never will.
    pub async fn start(self) -> Result<Turn, Error> {
        let Self { session, request, posted } = self;
        let mark = match posted {
            Some(before) => session.await_posted(&before, *request).await?.into_turn()?,
            None => session.submit_prompt(*request).await?,
        };
        Ok(Turn::new(session, mark))
    }

    /// Like [`start`](Self::start), but withdraws the prompt if an `objection` comes while the host
    /// is still starting, and then fails with that. If it comes too late, the turn is returned.
    pub async fn start_unless(self, objection: impl Future<Output = Error>) -> Result<Turn, Error> {
        let (session, command) = (self.session.clone(), &self.request.command);
        let Command::Send { turn, .. } = *command else { return self.start().await };
        let mut start = pin!(self.start());
        let objection = tokio::select! {
            started = &mut start => return started,
            objection = objection => objection,
        };
        let (started, _) =
            tokio::join!(start, session.submit(Request::new(Command::Withdraw { turn })));
        started.map_err(|error| if error.code() == Code::SessionClosed { objection } else { error })
    }
}
