//! Keeping a failed subtask's edits in the user's own folder from failing the others.
//!
//! All of it needs git, and none of it is a reason to refuse a plan. Without git, the edits stay.

use std::path::{Path, PathBuf};

use collab_core::Error;
use collab_git::{PathSnapshot, Repository};

use super::{Reporter, Subject, worktree::shortened};
use crate::{
    Reason, ReasonCode,
    machine::{Baseline, News, Place, Stage, State, some_of},
};

/// A snapshot is stored in an envelope, and lists what is ignored.
const SNAPSHOT_BYTES: usize = 512 * 1024;

/// Whether the folder may be in a checkout. It starts no process, so most plans pay nothing for git.
pub(crate) async fn may_be_in_git(folder: &Path) -> bool {
    let folder = folder.to_owned();
    let look = move || {
        // A sandbox may leave an empty folder of that name behind.
        let is_git = |path: PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() || path.join("HEAD").exists())
        };
        folder.canonicalize().is_ok_and(|real| real.ancestors().any(|it| is_git(it.join(".git"))))
    };
    tokio::task::spawn_blocking(look).await.unwrap_or(false)
}

/// Why a subtask should not start yet, if its check would read what one that failed has left.
pub(crate) async fn leftover_edits(state: &State, place: Place) -> Option<Reason> {
    let (subtask, terms) = (&state.subtasks[place], &state.subtasks[place].step.job.terms);
    let has_started = subtask.attempt.is_some();
    if state.left_edits.is_empty()
        || terms.check.is_none()
        || terms.on.is_some()
        || has_started
        || subtask.files.was_warned
    {
        return None;
    }
    let read = [terms.reads_in_place(), terms.writes_in_place()].concat();
    let shared = |written: &PathBuf| {
        let deeper = |read: &PathBuf| match () {
            () if written.starts_with(read) => Some(written.clone()),
            () => read.starts_with(written).then(|| read.clone()),
        };
        read.iter().filter_map(deeper).collect::<Vec<_>>()
    };
    let (mut failed, mut paths) = (Vec::new(), Vec::new());
    for other in state
        .left_edits
        .iter()
        .map(|&other| &state.subtasks[other])
        .filter(|other| other.stage() == Stage::GivenUp)
    {
        let before = paths.len();
        paths.extend(other.step.job.terms.writes_in_place().iter().flat_map(shared));
        failed.extend((paths.len() > before).then(|| other.step.id.to_string()));
    }
    if paths.is_empty() || !may_be_in_git(&terms.cwd).await {
        return None;
    }
    paths.sort();
    paths.dedup();
    let edits = Repository::open(&terms.cwd).await.ok()?.uncommitted(&paths).await.ok()?;
    let (failed, named) = (some_of(&failed), some_of(&edits));
    let message = format!(
        "{failed} failed, and its check would read these uncommitted edits: {named}. Undo those that are not yours, or keep them"
    );
    (!edits.is_empty()).then(|| Reason::new(ReasonCode::LeftoverEdits, message))
}

impl Subject {
    async fn snapshot(&self, repository: &Repository) -> Option<PathSnapshot> {
        let snapshot = repository.snapshot(self.step.job.terms.explicit_writes()).await;
        let snapshot = snapshot
            .inspect_err(|error| tracing::warn!(%error, "its edits cannot be put back"))
            .ok()?;
        serde_json::to_vec(&snapshot)
            .is_ok_and(|json| json.len() <= SNAPSHOT_BYTES)
            .then_some(snapshot)
    }

    fn ref_name(&self) -> [String; 3] {
        [self.id.task.to_string(), self.id.subtask.to_string(), self.id.number.to_string()]
    }

    /// What its `writes` are to be put back to. That is from before its first attempt, unless someone
    /// else has written there since its last.
    pub(super) async fn baseline(&self) -> Option<Box<Baseline>> {
        let repository = Repository::open(&self.step.job.terms.cwd).await.ok()?;
        if let Some(left) = &self.files.left {
            let [task, subtask, _] = self.ref_name();
            if let Ok(None) = repository.save_since(left, &[&task, &subtask, "by-others"]).await {
                return self.files.before.clone();
            }
        }
        Some(Box::new(Baseline {
            snapshot: self.snapshot(&repository).await?,
            is_complete: self.files.before.is_none(),
        }))
    }

    pub(super) async fn tidy(&self, reporter: &Reporter) -> Result<(), Error> {
        let news = match (Repository::open(&self.step.job.terms.cwd).await, &self.files.before) {
            (Ok(repository), Some(before)) if self.is_last => {
                self.put_back(&repository, &before.snapshot, reporter).await?
            }
            (Ok(repository), _) => News::Left(self.snapshot(&repository).await.map(Box::new)),
            (Err(_), _) => News::Left(None),
        };
        reporter.tell(news).await.map(drop)
    }

    async fn put_back(
        &self,
        repository: &Repository,
        before: &PathSnapshot,
        reporter: &Reporter,
    ) -> Result<News, Error> {
        let work = match self.files.work.clone().filter(|_| self.attempt.is_saved) {
            Some(work) => work,
            None => {
                let [task, subtask, number] = self.ref_name();
                let Ok(Some(work)) =
                    repository.save_since(before, &[&task, &subtask, &number]).await
                else {
                    return Ok(News::Left(None));
                };
                // Nothing is taken out of the checkout before the record says where it is kept.
                let work = Box::new(shortened(work));
                if !reporter.tell(News::Saved(work.clone())).await? {
                    return Ok(News::Left(None));
                }
                work
            }
        };
        Ok(match repository.put_back(before, &work).await {
            Ok(true) => News::PutBack(repository.restore_command(&work)),
            Ok(false) => News::Left(None),
            Err(error) => {
                tracing::warn!(%error, "its edits cannot be put back");
                News::Left(None)
            }
        })
    }
}
