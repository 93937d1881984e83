//! Leaving the store as one whole file.
//!
//! SQLite would do that at its last close, but it would also delete the log, without which a user
//! who may only read cannot open the store. And of two processes that close at once, neither may.

use std::{fs::File, sync::Arc, time::Duration};

use tokio::runtime::Handle;

use super::{
    bell::remove_pipes,
    fault::Fault,
    file::{Files, empty_log},
};

/// Counts as a user of the store for as long as it lives.
#[derive(Debug)]
pub(super) struct Presence(Option<User>);

#[derive(Debug)]
struct User {
    files: Arc<Files>,
    /// Locked as shared. With none, as on a full disk, it counts as the last user.
    roll: Option<File>,
}

impl Presence {
    pub(super) fn enter(files: Arc<Files>) -> Self {
        let roll = files.helper("users").ok().filter(|roll| roll.try_lock_shared().is_ok());
        Self(Some(User { files, roll }))
    }
}

impl Drop for Presence {
    /// A runtime that ends waits for its blocking tasks, and drops those that have not begun.
    fn drop(&mut self) {
        let user = self.0.take();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop(user));
        }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // Each gives up its own lock before it asks, so one of those who leave together is last.
        let is_last = self.roll.as_ref().is_none_or(|roll| {
            let _ = roll.unlock();
            roll.try_lock().is_ok() && roll.unlock().is_ok()
        });
        if is_last && let Err(fault) = self.leave_one_file() {
            tracing::debug!(?fault, "the store's log stays beside its file");
        }
    }
}

impl User {
    fn leave_one_file(&self) -> Result<(), Fault> {
        self.files.require_same()?;
        remove_pipes(&self.files.waiters);
        if self.files.beside("-wal").metadata().is_ok_and(|log| log.len() > 0) {
            // Whoever is in the way for longer is a later user, and does this when it leaves.
            empty_log(&mut self.files.connect()?, Duration::from_millis(100))?;
        }
        Ok(())
    }
}
