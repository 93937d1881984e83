//! A task's way to its repository, and what a person can do with its worktrees and saved work.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use collab_core::{
    Code, Error,
    task::{SubtaskId, TaskId, real_path},
};
use collab_git::{LandSettings, Landing, Repository};
use directories::ProjectDirs;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::{
    PlanRunner,
    definition::Land,
    journal::Journal,
    machine::{Place, State},
    status,
};

/// A task's [`Landing`], opened when it is first needed. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedLanding(Arc<Mutex<Option<Arc<Opened>>>>);

#[derive(Debug)]
struct Opened {
    land: Arc<Land>,
    in_checkout: OnceCell<Landing>,
    /// A node's, which gives out worktrees and lands nothing.
    in_clone: OnceCell<Landing>,
}

impl SharedLanding {
    fn current(&self) -> MutexGuard<'_, Option<Arc<Opened>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes on the task's `[land]`. After an amendment, nothing more lands under the old check.
    pub(crate) async fn follow(&self, state: &State) {
        if self.current().as_ref().map(|opened| &opened.land) != state.land.as_ref() {
            self.close().await;
            let opened =
                |land| Opened { land, in_checkout: OnceCell::new(), in_clone: OnceCell::new() };
            *self.current() = state.land.clone().map(opened).map(Arc::new);
        }
    }

    pub(crate) async fn get(&self, plans: &PlanRunner, task: &TaskId) -> Result<Landing, Error> {
        let opened = self.current().clone().ok_or_else(closed)?;
        let landing =
            opened.in_checkout.get_or_try_init(|| plans.open_landing(task, &opened.land)).await?;
        self.is_current(&opened).then(|| landing.clone()).ok_or_else(closed)
    }

    /// The landing that has an attempt's worktree: in the user's checkout, or in a node's clone.
    pub(crate) async fn of_work(
        &self,
        plans: &PlanRunner,
        task: &TaskId,
        is_on_node: bool,
    ) -> Result<Landing, Error> {
        if !is_on_node {
            return self.get(plans, task).await;
        }
        let opened = self.current().clone().ok_or_else(closed)?;
        opened.in_clone.get_or_try_init(|| plans.open_clone(task, &opened.land)).await.cloned()
    }

    fn is_current(&self, opened: &Arc<Opened>) -> bool {
        self.current().as_ref().is_some_and(|current| Arc::ptr_eq(current, opened))
    }

    /// Waits for a move of the target that is under way.
    pub(crate) async fn close(&self) {
        let opened = self.current().take();
        if let Some(landing) = opened.as_ref().and_then(|opened| opened.in_checkout.get()) {
            landing.close().await;
        }
    }
}

/// Where worktrees and a node's clones are kept.
fn home() -> Result<PathBuf, Error> {
    let homeless =
        || Error::new(Code::InvalidArgument, "there is no home folder to keep worktrees in");
    Ok(ProjectDirs::from("", "", "collab").ok_or_else(homeless)?.data_local_dir().to_owned())
}

fn closed() -> Error {
    Error::new(Code::Io, "the task's landing is closed")
}

impl Land {
    /// Where this landing's repository has a path of the user's checkout, unless that is outside.
    pub(crate) async fn locate(
        &self,
        landing: &Landing,
        path: &Path,
    ) -> Result<Option<PathBuf>, Error> {
        let (root, checkout) = (landing.repository().root(), real_path(&self.checkout).await?);
        let path = real_path(path).await?;
        let path = if checkout.starts_with(&path) { &checkout } else { &path };
        Ok(path.strip_prefix(&checkout).ok().map(|inner| root.join(inner)))
    }
}

/// A subtask's saved work.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Diff {
    /// The subtask.
    pub subtask: SubtaskId,
    /// Its work as a patch.
    pub patch: Vec<u8>,
}

/// A worktree that no open task needs.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Collected {
    /// Its folder.
    pub path: PathBuf,
    /// Whether it is gone now.
    pub removed: bool,
    /// Why it had to stay, such as for the only copy of some work.
    pub kept: Option<Error>,
}

impl PlanRunner {
    /// Makes every refusal that does not depend on any work.
    pub(crate) async fn open_landing(&self, task: &TaskId, land: &Land) -> Result<Landing, Error> {
        self.open_in(&Repository::open(&land.checkout).await?, task, land.settings.clone()).await
    }

    /// Makes those refusals, and nothing else.
    pub(crate) async fn check_landing(&self, task: &TaskId, land: &Land) -> Result<(), Error> {
        let (repository, settings) =
            (Repository::open(&land.checkout).await?, land.settings.clone());
        Landing::builder(self.store(), &repository, home()?, settings).check(task.as_str()).await
    }

    async fn open_clone(&self, task: &TaskId, land: &Land) -> Result<Landing, Error> {
        let (address, remote) = (land.address.as_ref().zip(land.settings.remote.as_ref()))
            .ok_or_else(|| Error::new(Code::InvalidPlan, "the plan names no remote for nodes"))?;
        let clone = Repository::own_clone(address, remote, &home()?).await?;
        // Only the coordinator makes the branch, from its own `HEAD`.
        let mut settings = land.settings.clone();
        settings.into = Some(settings.branch(task.as_str()));
        self.open_in(&clone, task, settings).await
    }

    async fn open_in(
        &self,
        repository: &Repository,
        task: &TaskId,
        settings: LandSettings,
    ) -> Result<Landing, Error> {
        let builder = Landing::builder(Arc::clone(&self.store), repository, home()?, settings);
        builder.lease_time(self.lease_time).open(task.as_str()).await
    }

    /// The saved work of one subtask or of all, landed or not.
    pub async fn diff(&self, task: &TaskId, only: Option<&SubtaskId>) -> Result<Vec<Diff>, Error> {
        let (Journal { state, landing, .. }, places) = match only {
            Some(id) => {
                let (journal, place) = self.find(task, id).await?;
                let state = &journal.state;
                let is_meant = |&it: &Place| it == place || state.subtasks[it].step.name() == id;
                let places: Vec<_> = state.writers(place).filter(is_meant).collect();
                (journal, places)
            }
            None => {
                let journal = self.journal(task).await?;
                let places = journal.state.places().collect();
                (journal, places)
            }
        };
        let mut diffs = Vec::new();
        for subtask in places.into_iter().map(|place| &state.subtasks[place]) {
            let Some(work) = &subtask.files.work else { continue };
            let folder =
                state.land.as_ref().map_or(&subtask.step.job.terms.cwd, |land| &land.checkout);
            let repository = Repository::open(folder).await?;
            let patch = match repository.diff(work).await {
                // A node's work is fetched only when it is needed.
                Err(_) if state.land.as_ref().is_some_and(|land| land.address.is_some()) => {
                    landing.get(self, task).await?.fetch(work).await?;
                    repository.diff(work).await?
                }
                patch => patch?,
            };
            diffs.push(Diff { subtask: subtask.step.id.clone(), patch });
        }
        Ok(diffs)
    }

    /// Lists the worktrees of this machine that no open task needs and, if `removes`, removes them.
    /// Files that no ref holds yet are saved first.
    pub async fn collect_worktrees(&self, removes: bool) -> Result<Vec<Collected>, Error> {
        let (mut is_open, mut collected) = (HashMap::new(), Vec::new());
        for worktree in collab_git::worktrees(&self.store).await? {
            if let Some(task) =
                worktree.holder.as_ref().and_then(|holder| holder.owner.parse::<TaskId>().ok())
            {
                let is_needed = match is_open.get(&task) {
                    Some(&known) => known,
                    None => self.is_open(&task).await?,
                };
                is_open.insert(task, is_needed);
                if is_needed {
                    continue;
                }
            }
            let kept = if removes { worktree.remove(&self.store).await.err() } else { None };
            collected.push(Collected {
                path: worktree.path,
                removed: removes && kept.is_none(),
                kept,
            });
        }
        Ok(collected)
    }

    async fn is_open(&self, task: &TaskId) -> Result<bool, Error> {
        match self.journal(task).await {
            Ok(journal) => {
                Ok(!status::has_ended(&journal.state) || self.coordinator(task).await?.is_some())
            }
            Err(error) if crate::is_outage(&error) => Err(error),
            // Whoever owns it may need it, unless that is a task which was removed.
            Err(error) => Ok(error.code() != Code::Removed),
        }
    }
}
