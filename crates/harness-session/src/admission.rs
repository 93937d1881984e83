//! The embedder's say in what a session may do.

use async_trait::async_trait;
use collab_core::{Code, Error, ReviewId, SessionId};

use crate::{Decision, Prompt};

/// What a session is about to do.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Start the host on a new conversation or a fork.
    Open,
    /// Start the host on a conversation that exists.
    Resume,
    /// Send a prompt.
    Send(&'a Prompt),
    /// Send a steer.
    Steer(&'a Prompt),
    /// Send a decision on a review.
    Answer(ReviewId, &'a Decision),
}

/// A hook that can refuse an [`Action`]. A plain closure is one.
///
/// It is asked when a call arrives, and again right before the host is touched. The session waits
/// for it, so it should be quick and must not call the session.
#[async_trait]
pub trait Admission: Send + Sync + 'static {
    /// Allows the action, or gives the reason against it.
    async fn admit(&self, session: SessionId, action: Action<'_>) -> Result<(), String>;
}

#[async_trait]
impl<F> Admission for F
where
    F: Fn(SessionId, Action<'_>) -> Result<(), String> + Send + Sync + 'static,
{
    async fn admit(&self, session: SessionId, action: Action<'_>) -> Result<(), String> {
        self(session, action)
    }
}

pub(crate) async fn ask(
    hook: Option<&dyn Admission>,
    session: SessionId,
    action: Action<'_>,
) -> Result<(), Error> {
    let Some(hook) = hook else { return Ok(()) };
    hook.admit(session, action)
        .await
        .map_err(|reason| Error::new(Code::NotAdmitted, format!("not admitted: {reason}")))
}
