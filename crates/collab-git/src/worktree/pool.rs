//! The record of a repository's worktrees: which exist, and who has each.

use std::{
    collections::BTreeMap,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use collab_core::{
    Code, Error,
    store::{Commit, Store, StreamName},
};
use proc_group::MachineId;
use serde::{Deserialize, Serialize};

use super::{checkout::Checkout, submodules::Submodule};
use crate::{
    Repository, Result, Work, files,
    journal::{Journal, Model},
    repository::real,
    work::ref_part,
};

pub(super) const KIND: &str = "worktrees";

/// Who has a worktree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The owner of the [`Landing`](crate::Landing) that gave it out.
    pub owner: String,
    /// The name by which it was asked for.
    pub name: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Slots {
    pub place: Option<Place>,
    pub by_path: BTreeMap<PathBuf, Slot>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub machine: MachineId,
    pub common_dir: PathBuf,
}

/// A worktree's use. It changes only under that worktree's guard.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Slot {
    /// For checks alone, by whoever has its guard.
    Check,
    /// It holds no work, and may be in any state.
    Free,
    Held(Box<Held>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Held {
    pub holder: Holder,
    /// The ref of the target, which the holder may have merged.
    pub target: String,
    pub stage: Stage,
    /// Oldest first.
    pub saved: Vec<Saved>,
    /// Whether it only shows work that is kept elsewhere, so that nothing in it is to be saved.
    pub is_copy: bool,
    /// What kept it from being released.
    pub kept: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// Its files are ours to overwrite, and are to hold this work.
    Preparing(Option<Work>),
    Ready(Ready),
}

/// How a worktree was handed over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Ready {
    /// The commit that was checked out.
    pub start: String,
    /// What its files held.
    pub tree: String,
    /// The commit of the work that was merged into them.
    pub carried: Option<String>,
    /// The files with a conflict, and how many lines like a conflict's middle each may keep.
    pub conflicts: BTreeMap<String, usize>,
    pub submodules: Vec<Submodule>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub label: String,
    pub tree: String,
    pub work: Work,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Event {
    Located(Place),
    Set { path: PathBuf, slot: Slot },
    Removed { path: PathBuf },
}

impl Model for Slots {
    type Event = Event;

    fn apply(&mut self, event: Event) {
        match event {
            Event::Located(place) => self.place = Some(place),
            Event::Set { path, slot } => _ = self.by_path.insert(path, slot),
            Event::Removed { path } => _ = self.by_path.remove(&path),
        }
    }
}

impl Slots {
    /// Whether one of the owner's worktrees was handed over, and has not been saved since.
    fn is_in_use_by(&self, owner: &str) -> bool {
        self.by_path.values().any(|slot| match slot {
            Slot::Held(held) if held.holder.owner == owner => {
                let saved = held.saved.last().map(|saved| &saved.work.commit);
                held.is_copy
                    || matches!(&held.stage, Stage::Ready(ready) if ready.carried.as_ref() == saved)
            }
            _ => false,
        })
    }

    pub(super) fn path_of(&self, holder: &Holder) -> Option<PathBuf> {
        let is_held = |slot: &Slot| matches!(slot, Slot::Held(held) if held.holder == *holder);
        self.by_path.iter().find(|(_, slot)| is_held(slot)).map(|(path, _)| path.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Pool {
    /// With only the programs that the owner trusts.
    pub repository: Repository,
    folder: PathBuf,
    pub(super) journal: Journal<Slots>,
}

impl Pool {
    pub(crate) async fn open(
        store: &Arc<dyn Store>,
        repository: &Repository,
        owner: &str,
        home: &Path,
    ) -> Result<Self> {
        let (digest, home) = (repository.digest(&[]), real(home).await?);
        let refuse = |message| Err(Error::new(Code::InvalidArgument, message));
        // There, a tool that looks upwards for its project would find the user's files.
        if home.starts_with(repository.root()) || home.starts_with(repository.common_dir()) {
            return refuse(format!(
                "worktrees cannot be kept in {}, which is inside the repository",
                home.display()
            ));
        }
        if let Some(path) = [&home, repository.common_dir()].iter().find(|it| it.to_str().is_none())
        {
            return refuse(format!("the path {} is not UTF-8", path.display()));
        }
        let project =
            ref_part(&repository.root().file_name().unwrap_or_default().to_string_lossy());
        let folder = home.join(KIND).join(format!("{project}-{:.8}", digest.to_string()));
        // The checkout may be in a folder that others cannot enter, and so must its copies be.
        files::with("make", &folder, |it| DirBuilder::new().recursive(true).mode(0o700).create(it))
            .await?;
        let journal = Journal::<Slots>::open(store, StreamName::new(KIND, digest)).await?;
        let is_idle = !journal.view().await?.is_in_use_by(owner);
        let programs = repository.programs().judged(&**store, repository, owner, is_idle).await?;
        Ok(Self { repository: repository.with_programs(programs), folder, journal })
    }

    /// A worktree that only checks have used.
    pub(crate) async fn for_check(&self) -> Result<Checkout> {
        loop {
            if let Some(checkout) = self.claim(Slot::Check).await? {
                return Ok(checkout);
            }
        }
    }

    /// Takes a worktree that can serve as `wanted`, or records a new one. None if someone else was
    /// quicker, either for that worktree or for that holder.
    pub(super) async fn claim(&self, wanted: Slot) -> Result<Option<Checkout>> {
        let serves = |slot: &Slot| {
            matches!((slot, &wanted), (Slot::Check, Slot::Check) | (Slot::Free, Slot::Held(_)))
        };
        let slots = self.journal.view().await?;
        let usable =
            slots.by_path.iter().filter(|it| serves(it.1) && it.0.starts_with(&self.folder));
        let usable: Vec<_> = usable.map(|(path, _)| path.clone()).collect();
        drop(slots);

        let mut reused = None;
        for path in usable {
            reused = Checkout::try_open(&self.repository, &path).await?;
            if reused.is_some() {
                break;
            }
        }
        let is_new = reused.is_none();
        let checkout = match reused {
            Some(checkout) => checkout,
            // Git names its own folder for a worktree after this, so it is unique across stores.
            None => {
                let name = format!("collab-{:.12}", uuid::Uuid::new_v4().simple().to_string());
                Checkout::open(&self.repository, &self.folder.join(name)).await?
            }
        };
        loop {
            let slots = self.journal.view().await?;
            let is_gone = !is_new && !slots.by_path.get(&checkout.path).is_some_and(serves);
            match &wanted {
                _ if is_gone => return Ok(None),
                Slot::Held(held) if slots.path_of(&held.holder).is_some() => return Ok(None),
                Slot::Check if !is_new => return Ok(Some(checkout)),
                _ => {}
            }
            let common_dir = self.repository.common_dir().into();
            let located = Event::Located(Place { machine: MachineId::current(), common_dir });
            let set = Event::Set { path: checkout.path.clone(), slot: wanted.clone() };
            let events =
                slots.place.is_none().then_some(located).into_iter().chain([set]).collect();
            if slots.commit(events, Commit::new()).await? {
                return Ok(Some(checkout));
            }
        }
    }
}
