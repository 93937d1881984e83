//! A detached turn whose session is known and whose host may not have started yet.

use collab_core::{CommandId, Error};

use super::{Session, Turn};
use crate::{Prompt, Settings, host::Profile, journal::State};

/// What [`prepare_detached`](super::SessionBuilder::prepare_detached) gives. The prompt may be in
/// the session's inbox already: to drop it for certain, [`stop`](Session::stop) the session.
#[derive(Debug)]
#[must_use]
pub struct Prepared {
    session: Session,
    rest: Rest,
}

#[derive(Debug)]
enum Rest {
    AwaitReply(Box<State>, CommandId),
    Send(Prompt, Box<Settings>, Option<Box<Profile>>),
}

impl Prepared {
    pub(super) fn posted(session: Session, before: State, send: CommandId) -> Self {
        Self { session, rest: Rest::AwaitReply(Box::new(before), send) }
    }

    pub(super) fn unsent(
        session: Session,
        prompt: Prompt,
        changes: Settings,
        profile: Option<Box<Profile>>,
    ) -> Self {
        Self { session, rest: Rest::Send(prompt, Box::new(changes), profile) }
    }

    /// The session.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Starts a worker if need be, and returns once the prompt is in the journal.
    pub async fn start(self) -> Result<Turn, Error> {
        match self.rest {
            Rest::AwaitReply(before, send) => self.session.await_turn(&before, send).await,
            Rest::Send(prompt, changes, profile) => {
                self.session.send_checked(prompt, *changes, profile).await
            }
        }
    }
}
