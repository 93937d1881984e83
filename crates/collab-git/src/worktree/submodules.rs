//! Filling a worktree's submodules, and finding work in them that a commit here could not hold.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{checkout::Checkout, save::Placed};
use crate::{
    Result,
    call::{self, Call, fields},
    files,
    repository::{find_commit, status_entries},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Submodule {
    /// From the worktree's root.
    path: PathBuf,
    commit: String,
    /// Absent if it was left empty.
    git_dir: Option<PathBuf>,
    is_nested: bool,
}

/// What became of the submodules.
#[derive(Default)]
pub(super) struct Found {
    pub removed: Vec<PathBuf>,
    /// Those that were moved to another commit which their remote has.
    pub moved: Vec<(PathBuf, String)>,
    pub unsaved: Vec<PathBuf>,
}

/// A repository whose submodules are to be filled.
struct Parent {
    git: Call,
    path: PathBuf,
    git_dir: PathBuf,
    /// The git folder of the user's own copy of it.
    users: PathBuf,
}

impl Checkout {
    /// Their `.git` files are the last user's, so git must not find them.
    pub(super) async fn empty_submodules(&self, git: &Call) -> Result {
        for (path, _) in gitlinks(git).await? {
            if files::obstacle(&self.path, &path).await?.is_none() {
                files::remove(&self.path.join(path)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn fill_submodules(&self, git: &Call) -> Result<Vec<Submodule>> {
        let (git_dir, users) = (self.git_dir.clone(), self.repository.git_dir().into());
        let mut parents = vec![Parent { git: git.clone(), path: PathBuf::new(), git_dir, users }];
        let mut filled = Vec::new();
        while let Some(parent) = parents.pop() {
            if !files::exists(&self.path.join(&parent.path).join(".gitmodules")).await? {
                continue;
            }
            let names = names(&parent.git).await?;
            for (inner, commit) in gitlinks(&parent.git).await? {
                let path = parent.path.join(&inner);
                let child = match names.iter().find(|(_, named)| *named == inner) {
                    Some((name, _)) => self.fill(&parent, name, &inner).await?,
                    None => None,
                };
                let git_dir = child.as_ref().map(|child| child.git_dir.clone());
                filled.push(Submodule { is_nested: path != inner, path, commit, git_dir });
                parents.extend(child);
            }
        }
        Ok(filled)
    }

    /// Clones the user's own copy, which is quick and has what was never pushed, or else the remote.
    async fn fill(&self, parent: &Parent, name: &str, inner: &Path) -> Result<Option<Parent>> {
        let path = parent.path.join(inner);
        let [git_dir, users] =
            [&parent.git_dir, &parent.users].map(|it| it.join("modules").join(name));
        // Unlike `--init`, this writes nothing to the configuration that the user shares.
        let update = parent.git.clone().set(format!("submodule.{name}.active"), "true");
        let update = update.to("submodule --quiet update").paths([inner]);
        let from_users = update.clone().set(format!("submodule.{name}.url"), &users);
        let from_users = from_users.config("protocol.file.allow=always");
        if !files::is_dir(&users).await? || from_users.change(&self.guard).await.is_err() {
            files::remove(&git_dir).await?;
            files::remove(&self.path.join(&path)).await?;
            update.change(&self.guard).await?;
        }
        let git = Call::git_in(self.repository.environment(), &self.path.join(&path), &git_dir);
        Ok(files::is_dir(&git_dir).await?.then_some(Parent { git, path, git_dir, users }))
    }

    pub(super) async fn look_at(&self, submodules: &[Submodule], placed: &Placed) -> Result<Found> {
        let mut found = Found::default();
        for Submodule { path, commit, git_dir, is_nested } in submodules {
            let root = self.path.join(path);
            if files::obstacle(&self.path, path).await?.is_some() || !files::is_dir(&root).await? {
                found.removed.extend((!is_nested).then(|| path.clone()));
                continue;
            } else if files::entries(&root).await?.is_empty() {
                continue;
            }
            let Some(git_dir) = git_dir else {
                found.unsaved.push(path.clone());
                continue;
            };
            let git = Call::git_in(self.repository.environment(), &root, git_dir);
            let git = self.repository.pinned(git).await?;
            let status = git.to("status --porcelain -z --no-renames -uall --ignore-submodules=all");
            let status = status.bytes().await?;
            let edits: Vec<_> = status_entries(&status).map(|(_, edit)| path.join(edit)).collect();
            for edit in edits {
                if !placed.is_older(&self.path.join(&edit)).await? {
                    found.unsaved.push(edit);
                }
            }
            let Some(head) = find_commit(&git, "HEAD").await?.filter(|head| head != commit) else {
                continue;
            };
            let holders = git.to("for-each-ref --count=1 refs/remotes --contains").arg(&head);
            if *is_nested || holders.bytes().await?.is_empty() {
                found.unsaved.push(path.clone());
            } else {
                found.moved.push((path.clone(), head));
            }
        }
        Ok(found)
    }
}

/// The path and the commit of each submodule in the index.
async fn gitlinks(git: &Call) -> Result<Vec<(PathBuf, String)>> {
    let entries = git.to("ls-files -z --stage").bytes().await?;
    let gitlink = |entry: &[u8]| {
        let entry = entry.strip_prefix(b"160000 ")?;
        let (about, path) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
        Some((files::path(&path[1..]), call::line(about.split(|byte| *byte == b' ').next()?)))
    };
    Ok(fields(&entries).filter_map(gitlink).collect())
}

/// The name and the path of each submodule in `.gitmodules`.
async fn names(git: &Call) -> Result<Vec<(String, OsString)>> {
    let paths = git.to(r"config -z --file .gitmodules --get-regexp ^submodule\..*\.path$");
    let named = |entry: &[u8]| {
        let (key, path) = std::str::from_utf8(entry).ok()?.split_once('\n')?;
        let name = key.strip_prefix("submodule.")?.strip_suffix(".path")?;
        // A name is joined to the path of a folder that is removed, so it must stay below it.
        let is_plain = name.split('/').all(|part| !matches!(part, "" | "." | ".."));
        is_plain.then(|| (name.to_owned(), path.into()))
    };
    Ok(fields(&paths.answer().await?.unwrap_or_default()).filter_map(named).collect())
}
