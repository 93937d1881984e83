//! Saved work: a commit under `refs/collab/` that holds what someone left in a folder.

use std::{
    collections::HashSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Repository, Result,
    call::{Call, fields},
    files,
};

/// What was saved. Paths are named from the repository's top folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Work {
    /// The ref that keeps it.
    pub reference: String,
    /// The commit that the ref points at.
    pub commit: String,
    /// The commit that the work is a change to.
    pub base: String,
    /// The paths that differ from `base`. A rename gives both its names.
    pub changed: Vec<String>,
    /// Those of them that `protect` matches.
    pub protected: Vec<String>,
    /// What git cannot hold, such as a nested repository. Its worktree is kept for it.
    pub unsaved: Vec<String>,
    /// The files that were given a conflict, and still show a part of it.
    pub unresolved: Vec<String>,
}

impl Work {
    /// The changed paths that none of these absolute paths in the user's checkout covers.
    pub async fn outside(
        &self,
        repository: &Repository,
        allowed: &[PathBuf],
    ) -> Result<Vec<String>> {
        let allowed: HashSet<_> = repository.within(allowed).await?.into_iter().collect();
        Ok(self
            .changed
            .iter()
            .filter(|it| !files::covers(&allowed, it.as_ref()))
            .cloned()
            .collect())
    }
}

impl Repository {
    /// The work as a patch, for a person to read. No configured diff program is run.
    pub async fn diff(&self, work: &Work) -> Result<Vec<u8>> {
        let diff = self.objects().to("diff-tree -p -M --ignore-submodules=none --end-of-options");
        diff.args([&work.base, &work.commit]).bytes().await
    }

    /// Makes a commit that is never landed, and so needs neither the user's identity nor a signature.
    pub(crate) async fn private_commit(
        &self,
        tree: &str,
        parents: &[&str],
        subject: &str,
    ) -> Result<String> {
        let mut commit = self.git().to("commit-tree --no-gpg-sign").arg(tree).input(subject);
        for role in ["AUTHOR", "COMMITTER"] {
            commit = commit.env(format!("GIT_{role}_NAME"), "collab");
            commit = commit.env(format!("GIT_{role}_EMAIL"), "collab@localhost");
        }
        commit.args(parents.iter().flat_map(|parent| ["-p", parent])).line().await
    }

    /// Keeps `tree` under a ref. The ref's name ends in the commit's id, so it never replaces another.
    pub(crate) async fn keep(
        &self,
        name: &[&str],
        tree: &str,
        base: &str,
        parents: &[&str],
    ) -> Result<Work> {
        let name = name.iter().map(|part| ref_part(part)).collect::<Vec<_>>().join("/");
        let commit = self.private_commit(tree, parents, &format!("Save {name}\n")).await?;
        let reference = format!("refs/collab/{name}-{commit:.8}");
        let update = self.git().to("update-ref --no-deref").args([&reference, &commit]);
        update.own_lock(&self.common_dir().join(&reference)).bytes().await?;
        Ok(Work {
            changed: files::names(self.changed(base, tree).await?),
            reference,
            commit,
            base: base.to_owned(),
            protected: Vec::new(),
            unsaved: Vec::new(),
            unresolved: Vec::new(),
        })
    }
}

/// Any text as one part of a ref's name.
pub(crate) fn ref_part(text: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_' | '.');
    let part: String =
        text.chars().take(128).map(|it| if is_plain(it) { it } else { '_' }).collect();
    if part.is_empty() {
        "_".to_owned()
    } else if part.starts_with('.')
        || part.ends_with('.')
        || part.contains("..")
        || part.ends_with(".lock")
    {
        part.replace('.', "_")
    } else {
        part
    }
}

/// The files that a listing by `ls-files -z` found, and the folders that it could not look into.
///
/// Git is never run inside a nested repository, whose configuration could name any program.
pub(crate) async fn list_files(listing: Call) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let listed = listing.env("LC_ALL", "C").succeeded().await?;
    let (mut closed, found): (Vec<_>, _) = fields(listed.stdout())
        .map(files::path)
        .partition(|path: &PathBuf| path.as_os_str().as_bytes().ends_with(b"/"));
    let warnings = String::from_utf8_lossy(listed.stderr());
    closed.extend(warnings.lines().filter_map(|line| {
        let (folder, _) =
            line.strip_prefix("warning: could not open directory '")?.rsplit_once("':")?;
        Some(PathBuf::from(folder))
    }));
    Ok((found, closed))
}

/// Brings the index of `git` up to date for these paths, and gives its tree.
pub(crate) async fn write_tree(
    git: &Call,
    removed: &[impl AsRef<Path> + Sync],
    present: &[impl AsRef<Path> + Sync],
) -> Result<String> {
    if !removed.is_empty() {
        git.to("update-index --force-remove -z --stdin").listing(removed).bytes().await?;
    }
    if !present.is_empty() {
        git.to("update-index --add --remove --replace -z --stdin").listing(present).bytes().await?;
    }
    git.to("write-tree").line().await
}
