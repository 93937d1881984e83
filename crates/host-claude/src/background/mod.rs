//! Background sessions (`claude --bg`) as a runner for task attempts.

mod launch;
mod listing;
mod runner;
mod state;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use proc_group::Foreign;

use crate::{Claude, files::ConversationId};

/// Launches Claude Code's background sessions, and is the [`Runner`](collab_core::task::Runner)
/// for attempts that run in them.
///
/// These sessions belong to Claude Code's daemon, so less can be promised than for a session of
/// our own: a stop is `observed` at best, approvals are not seen and wait for `claude attach`, and
/// the daemon may restart a killed session and tell it to continue.
///
/// ```no_run
/// use harness_session::Settings;
/// use host_claude::{BackgroundRunner, Claude, PermissionMode};
///
/// # async fn launch(begun_before: bool) -> Result<(), collab_core::Error> {
/// let runner = BackgroundRunner::new(Claude::new().permission_mode(PermissionMode::AcceptEdits));
/// let name = "login-fix/api/1";
/// if begun_before {
///     // A launch outlives a crash of its caller, and shows late. Look again; never launch again.
///     let binding_so_far = runner.find(name, "repo").await?;
/// } else {
///     // Record the name, and that its launch has begun. Then:
///     let binding = runner.launch(name, "repo", "Fix the login test", &Settings::new()).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct BackgroundRunner {
    claude: Claude,
    /// The processes that a stop could not end, which later proofs must still cover.
    survivors: Arc<Mutex<HashMap<ConversationId, Foreign>>>,
}

impl BackgroundRunner {
    /// Its name in a [`Binding`](collab_core::task::Binding).
    pub const NAME: &str = "claude-background";

    /// The background sessions of this Claude Code.
    ///
    /// They run with the environment of whichever call started the daemon, which may be an earlier
    /// one than ours.
    pub fn new(claude: Claude) -> Self {
        Self { claude, survivors: Arc::default() }
    }
}
