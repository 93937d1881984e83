//! Listing the recorded worktrees, and removing them without losing work.

use std::{path::PathBuf, sync::Arc};

use collab_core::{
    Code, Error,
    store::{Store, StreamName},
};
use proc_group::MachineId;

use super::{
    Holder,
    checkout::{Checkout, git_dir, guard_path},
    pool::{Event, KIND, Slot, Slots, Stage},
    unsaved_error,
};
use crate::{Repository, Result, files, guard::Guard, journal::Journal};

const NAMES_PER_PAGE: usize = 256;

/// A worktree as the store has it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RecordedWorktree {
    /// Its top folder.
    pub path: PathBuf,
    /// The git folder of its repository.
    pub repository: PathBuf,
    /// Who has it. Nobody has one that is free or is for checks.
    pub holder: Option<Holder>,
    /// What could not be saved when it was released, and so kept it from being reused.
    pub kept: Vec<String>,
    stream: StreamName,
}

/// Every worktree that the store has recorded on this machine.
pub async fn worktrees(store: &Arc<dyn Store>) -> Result<Vec<RecordedWorktree>> {
    let (prefix, mut after, mut found) = (format!("{KIND}/"), None, Vec::new());
    loop {
        let names = store.names(&prefix, after.as_ref(), NAMES_PER_PAGE).await?;
        for stream in &names {
            let journal = Journal::<Slots>::open(store, stream.clone()).await?;
            let slots = journal.view().await?;
            let Some(place) = slots.place.as_ref().filter(|it| it.machine == MachineId::current())
            else {
                continue;
            };
            found.extend(slots.by_path.iter().map(|(path, slot)| {
                let held = if let Slot::Held(held) = slot { Some(held) } else { None };
                RecordedWorktree {
                    path: path.clone(),
                    repository: place.common_dir.clone(),
                    holder: held.map(|held| held.holder.clone()),
                    kept: held.map(|held| held.kept.clone()).unwrap_or_default(),
                    stream: stream.clone(),
                }
            }));
        }
        after = names.into_iter().next_back();
        if after.is_none() {
            return Ok(found);
        }
    }
}

impl RecordedWorktree {
    /// Removes the worktree, after saving any files that no ref holds yet. It is for the caller to
    /// know that the holder is done with it.
    ///
    /// It is refused with [`Code::WorkUnsaved`] if the folder has the only copy of something, and with
    /// [`Code::Busy`] if it is in use or has got a holder since it was listed.
    pub async fn remove(&self, store: &Arc<dyn Store>) -> Result {
        let busy = || Error::new(Code::Busy, format!("{} is in use", self.path.display()));
        let guard = Guard::try_take(&guard_path(&self.path)).await?.ok_or_else(busy)?;
        let journal = Journal::<Slots>::open(store, self.stream.clone()).await?;
        let slot = journal.view().await?.by_path.get(&self.path).cloned();
        let (path, git_dir) = (self.path.clone(), git_dir(&self.repository, &self.path));
        let guard = match slot {
            Some(Slot::Held(held)) if Some(&held.holder) != self.holder.as_ref() => {
                return Err(busy());
            }
            Some(Slot::Held(held))
                if matches!(held.stage, Stage::Ready(_)) && files::exists(&path).await? =>
            {
                if !files::exists(&git_dir).await? {
                    let message = format!(
                        "{} may hold work, and its repository no longer knows it; delete it yourself",
                        path.display()
                    );
                    return Err(Error::new(Code::WorkUnsaved, message));
                }
                let repository = Repository::without_checkout(&self.repository).await?;
                let checkout = Checkout::new(&repository, &path, guard);
                let slot = checkout.released(*held).await?;
                journal.record(Event::Set { path: path.clone(), slot: slot.clone() }).await?;
                if let Slot::Held(held) = slot {
                    return Err(unsaved_error(&path, &held.kept));
                }
                checkout.guard
            }
            _ => guard,
        };
        if files::exists(&git_dir).await? {
            let _listing = Guard::take(&self.repository.join("collab/worktrees")).await?;
            // Git overlooks a worktree without this file, however much of the rest is left.
            files::remove(&git_dir.join("gitdir")).await?;
            files::remove(&git_dir).await?;
        }
        files::remove(&path).await?;
        journal.record(Event::Removed { path }).await?;
        guard.discard().await
    }
}
