//! Worktrees that are given out by name, saved, and reused.

mod checkout;
mod gc;
mod pool;
mod save;
mod submodules;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use collab_core::{Code, Error};

pub(crate) use self::pool::Pool;
use self::{
    checkout::Checkout,
    pool::{Event, Held, Ready, Saved, Slot, Stage},
};
pub use self::{
    gc::{RecordedWorktree, worktrees},
    pool::Holder,
};
use crate::{Result, Work, call::Call, files, programs::Programs, queue::Lander};

/// A folder with a checkout of its own, for one piece of work. Dropping this value leaves it held.
///
/// Call its methods only while nothing else writes in the folder.
#[derive(Debug, Clone)]
pub struct Worktree {
    lander: Arc<Lander>,
    holder: Holder,
    path: PathBuf,
}

impl Worktree {
    pub(crate) async fn find(lander: &Arc<Lander>, holder: Holder) -> Result<Option<Self>> {
        let path = lander.pool.journal.view().await?.path_of(&holder);
        Ok(path.map(|path| Self { lander: Arc::clone(lander), holder, path }))
    }

    pub(crate) async fn take(
        lander: &Arc<Lander>,
        holder: Holder,
        is_copy: bool,
        work: Option<&Work>,
    ) -> Result<Self> {
        loop {
            let Some(this) = Self::find(lander, holder.clone()).await? else {
                let held = Held {
                    holder: holder.clone(),
                    target: lander.target.local_name(),
                    stage: Stage::Preparing(work.cloned()),
                    is_copy,
                    saved: Vec::new(),
                    kept: Vec::new(),
                };
                lander.pool.claim(Slot::Held(held.into())).await?;
                continue;
            };
            let Some((checkout, held)) = this.open().await? else { continue };
            let work = match &held.stage {
                Stage::Ready(_) if files::exists(&this.path).await? => return Ok(this),
                Stage::Ready(_) => held.saved.last().map(|saved| &saved.work).or(work).cloned(),
                Stage::Preparing(work) => work.clone(),
            };
            this.prepare(checkout, held, work).await?;
            return Ok(this);
        }
    }

    /// The worktree's top folder. It stays the same until the worktree is released.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The place in this worktree for an absolute path in the user's checkout, unless it is outside.
    pub async fn map(&self, path: &Path) -> Result<Option<PathBuf>> {
        let inner = self.lander.repository.relative(path).await?;
        Ok(inner.map(|inner| self.path.components().chain(inner.components()).collect()))
    }

    /// Saves what was committed here and what was left, untracked files too. Ignored files are not
    /// taken, nor is what was there when the worktree was handed over.
    ///
    /// If `label` was used in this worktree before, this returns what was saved then.
    pub async fn save(&self, label: &str) -> Result<Work> {
        let (checkout, mut held) = self.open().await?.ok_or_else(|| self.released())?;
        if let Some(saved) = held.saved.iter().find(|saved| saved.label == label) {
            return Ok(saved.work.clone());
        }
        let Stage::Ready(ready) = &held.stage else {
            let message =
                format!("{} was never made ready, and holds no new work", self.path.display());
            return Err(Error::new(Code::InvalidArgument, message));
        };
        self.distrust_new_programs().await?;
        let repository = &self.lander.repository;
        let scan = checkout.scan(&held, ready).await?;
        let mut work = checkout.keep(&held, label, &scan).await?;
        let protected = self.lander.settings.protected_pathspecs();
        if !protected.is_empty() {
            work.protected =
                files::names(repository.changed_among(&work.base, &scan.tree, &protected).await?);
        }
        for (path, allowed) in &ready.conflicts {
            if repository.middles(&scan.tree, path).await? > *allowed {
                work.unresolved.push(path.clone());
            }
        }
        held.saved.push(Saved { label: label.to_owned(), tree: scan.tree, work: work.clone() });
        self.record(Slot::Held(held.into())).await.map(|()| work)
    }

    /// Puts the worktree on the target's new tip, with `work` merged into its files as uncommitted
    /// edits, and runs `setup` again. Returns the files that have a conflict to resolve.
    ///
    /// Whatever else the folder held is saved first. A second call with the same work leaves the
    /// files alone. It is refused if the folder holds something that cannot be saved.
    pub async fn update(&self, work: &Work) -> Result<Vec<String>> {
        let (checkout, held) = self.open().await?.ok_or_else(|| self.released())?;
        if let Stage::Ready(ready) = &held.stage {
            if ready.carried.as_ref() == Some(&work.commit) {
                return Ok(ready.conflicts.keys().cloned().collect());
            }
            let unsaved = checkout.secure(&held, ready).await?;
            if !unsaved.is_empty() {
                return Err(unsaved_error(&self.path, &unsaved));
            }
        }
        self.prepare(checkout, held, Some(work.clone())).await
    }

    /// Frees the worktree for reuse, after saving any files that no ref holds yet. If it holds
    /// something that cannot be saved, it is kept, and [`worktrees`] says why.
    pub async fn release(&self) -> Result {
        let Some((checkout, held)) = self.open().await? else { return Ok(()) };
        if held.is_copy {
            self.distrust_new_programs().await?;
        }
        self.record(checkout.released(held).await?).await
    }

    async fn distrust_new_programs(&self) -> Result {
        let Lander { repository, pool, owner, .. } = &*self.lander;
        let programs = Programs::read(&repository.git()).await?;
        programs.judged(&*pool.journal.store, repository, owner, false).await.map(drop)
    }

    /// Takes the worktree's guard, and reads its record unless it was released.
    async fn open(&self) -> Result<Option<(Checkout, Held)>> {
        let held = || async {
            Result::Ok(match self.lander.pool.journal.view().await?.by_path.get(&self.path) {
                Some(Slot::Held(held)) if held.holder == self.holder => Some(Held::clone(held)),
                _ => None,
            })
        };
        // Otherwise we would wait for the `setup` of its next holder.
        if held().await?.is_none() {
            return Ok(None);
        }
        let checkout = Checkout::open(&self.lander.repository, &self.path).await?;
        Ok(held().await?.map(|held| (checkout, held)))
    }

    async fn record(&self, slot: Slot) -> Result {
        self.lander.pool.journal.record(Event::Set { path: self.path.clone(), slot }).await
    }

    async fn prepare(
        &self,
        mut checkout: Checkout,
        mut held: Held,
        work: Option<Work>,
    ) -> Result<Vec<String>> {
        let Lander { repository, target, settings, .. } = &*self.lander;
        let tip = match &work {
            Some(work) if held.is_copy => repository.point(work.base.clone()).await?,
            _ => repository.point(target.tip().await?).await?,
        };
        if !matches!(&held.stage, Stage::Preparing(recorded) if *recorded == work) {
            held.stage = Stage::Preparing(work.clone());
            self.record(Slot::Held(held.clone().into())).await?;
        }
        checkout.reset(&tip.commit).await?;
        // The work comes after `setup`, which its conflict markers could break.
        checkout.set_up(settings).await?;
        let git = checkout.git().await?;
        checkout.note_placed(&git).await?;

        let (mut tree, mut conflicts) = (tip.tree.clone(), BTreeMap::new());
        if let Some(work) = &work {
            let merged = repository.merge(&git, &tip, &work.commit, Some(&work.base)).await?;
            checkout.carry(&git, &tip.commit, &merged.tree).await?;
            let mut left = repository.marked(&work.base, &work.commit).await?;
            left.extend(work.unresolved.iter().cloned());
            for path in merged.conflicts.iter().flatten().chain(&left) {
                let mut allowed = repository.middles(&tip.tree, path).await?;
                if !left.contains(path) {
                    allowed += repository.middles(&work.commit, path).await?;
                }
                conflicts.insert(path.clone(), allowed);
            }
            tree = merged.tree;
        }
        let paths = conflicts.keys().cloned().collect();
        held.kept.clear();
        held.stage = Stage::Ready(Ready {
            start: tip.commit,
            tree,
            carried: work.map(|work| work.commit),
            conflicts,
            submodules: std::mem::take(&mut checkout.submodules),
        });
        self.record(Slot::Held(held.into())).await.map(|()| paths)
    }

    fn released(&self) -> Error {
        Error::new(
            Code::InvalidArgument,
            format!("the worktree of {} was released", self.holder.name),
        )
    }
}

impl Checkout {
    /// Writes `tree` to the files. The index that the holder sees stays on `tip`.
    async fn carry(&self, git: &Call, tip: &str, tree: &str) -> Result {
        let git = git.clone().index(&self.git_dir.join(checkout::OUR_INDEX));
        // The first keeps what `setup` changed, but refuses if the work changes the same file.
        if git.to("read-tree -m -u").args([tip, tree]).change(&self.guard).await.is_err() {
            git.to("read-tree --reset -u").arg(tree).change(&self.guard).await?;
        }
        Ok(())
    }

    /// What the worktree's record becomes when its holder is done with it.
    async fn released(&self, mut held: Held) -> Result<Slot> {
        if let Stage::Ready(ready) = &held.stage {
            if !held.is_copy {
                held.kept = self.secure(&held, ready).await?;
            }
            self.detach().await?;
        }
        Ok(if held.kept.is_empty() { Slot::Free } else { Slot::Held(held.into()) })
    }
}

fn unsaved_error(worktree: &Path, paths: &[String]) -> Error {
    let (worktree, paths) = (worktree.display(), files::some_of(paths));
    let message = format!(
        "{worktree} has the only copy of {paths}, which git cannot save; move or delete that first"
    );
    Error::new(Code::WorkUnsaved, message)
}
