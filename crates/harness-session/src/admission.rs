//! The embedder's say in what a session may do.

use std::path::Path;

use async_trait::async_trait;
use collab_core::{Code, Error, ReviewId, SessionId};

use crate::{Decision, HostSettings, Prompt, host::Start};

/// What a session is about to do.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Action<'a> {
    /// Start the host on a new conversation or a fork.
    #[non_exhaustive]
    Open {
        /// The real working directory.
        cwd: &'a Path,
        /// What the host is to be started with.
        settings: &'a HostSettings,
    },
    /// Start the host on a conversation that exists.
    #[non_exhaustive]
    Resume {
        /// The real working directory.
        cwd: &'a Path,
        /// What the host is to be started with.
        settings: &'a HostSettings,
    },
    /// Send a prompt.
    #[non_exhaustive]
    Send {
        /// The prompt.
        prompt: &'a Prompt,
        /// What its turn is to run with, after any changes that come with it.
        settings: &'a HostSettings,
    },
    /// Send a steer.
    #[non_exhaustive]
    Steer {
        /// The steer.
        prompt: &'a Prompt,
    },
    /// Send a decision on a review.
    #[non_exhaustive]
    Answer {
        /// The review.
        review: ReviewId,
        /// The decision.
        decision: &'a Decision,
    },
}

impl<'a> Action<'a> {
    pub(crate) fn starting(start: &Start, cwd: &'a Path, settings: &'a HostSettings) -> Self {
        match start {
            Start::Resume(_) => Self::Resume { cwd, settings },
            Start::New | Start::Fork { .. } => Self::Open { cwd, settings },
        }
    }
}

/// A hook that can refuse an [`Action`]. A plain closure is one.
///
/// It is asked when a call arrives, and again right before the host is touched. The session waits
/// for it, so it should be quick and must not call the session. If it holds up a stop, an interrupt
/// or a limit for over a second, it is dropped and counts as a refusal.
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
