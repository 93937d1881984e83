//! Updating the files of a user's checkout, so that a kill at any moment can be undone.
//!
//! `git merge --ff-only` will not do: nobody could tell its `index.lock` from another git's. So we
//! take that lock ourselves, with the move written in it, and have git work on a copy of the index.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::local::busy;
use crate::{Repository, Result, call::Call, files, guard::Guard, merge::object_at};

/// Names the move. Our `index.lock` is a second name of this file.
const NOTE: &str = "collab-move";
/// Exists from just before the first of the user's files is touched.
const BEGUN: &str = "collab-move-begun";
const INDEX_COPY: &str = "collab-move-index";
const LOCK_WAIT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);
const OPERATIONS: [(&str, &str); 4] = [
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("rebase-apply", "`git am`"),
];

pub(super) struct UserCheckout<'a> {
    pub repository: &'a Repository,
    pub guard: &'a Guard,
    pub git: Call,
    pub root: PathBuf,
    pub git_dir: PathBuf,
}

impl UserCheckout<'_> {
    /// The move that a killed process left unfinished here. If the user has removed its lock and
    /// gone on, it only counts while it is still the move that is intended.
    pub(super) async fn interrupted(
        &self,
        from: &str,
        to: &str,
    ) -> Result<Option<(String, String)>> {
        let Some(note) = files::read(&self.git_dir.join(NOTE)).await? else { return Ok(None) };
        let note = String::from_utf8_lossy(&note);
        let mut words = note.split_whitespace();
        match (words.next(), words.next()) {
            (Some(old), Some(new)) if (old, new) == (from, to) || self.has_lock().await? => {
                Ok(Some((old.to_owned(), new.to_owned())))
            }
            _ => self.unlock().await.map(|()| None),
        }
    }

    pub(super) async fn has_begun(&self) -> Result<bool> {
        files::exists(&self.git_dir.join(BEGUN)).await
    }

    async fn has_lock(&self) -> Result<bool> {
        let lock = files::read(&self.git_dir.join("index.lock")).await?;
        Ok(lock.is_some_and(|it| !it.is_empty()) && self.is_note("index.lock").await?)
    }

    async fn is_note(&self, name: &str) -> Result<bool> {
        Ok(files::read(&self.git_dir.join(name)).await?
            == files::read(&self.git_dir.join(NOTE)).await?)
    }

    pub(super) async fn lock(&self, from: &str, to: &str) -> Result {
        let text =
            format!("{from} {to}\nIf collab was killed here, it tidies up when it next lands.\n");
        files::write(&self.git_dir.join(NOTE), text.into()).await?;
        self.take_lock().await
    }

    async fn take_lock(&self) -> Result {
        let (lock, began) = (self.git_dir.join("index.lock"), Instant::now());
        while !self.has_lock().await? {
            let note = self.git_dir.join(NOTE);
            let taken = files::with("make", &lock, |lock| match fs::hard_link(note, lock) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                linked => linked.map(|()| true),
            });
            if taken.await? {
                break;
            } else if began.elapsed() > LOCK_WAIT {
                let lock = lock.display();
                return Err(busy(format!(
                    "another git holds {lock}; if none runs, remove that file"
                )));
            }
            sleep(LOCK_POLL).await;
        }
        Ok(())
    }

    pub(super) async fn unlock(&self) -> Result {
        files::remove(&self.git_dir.join(BEGUN)).await?;
        if self.has_lock().await? {
            files::remove(&self.git_dir.join("index.lock")).await?;
        }
        files::remove(&self.git_dir.join(INDEX_COPY)).await?;
        files::remove(&self.git_dir.join(NOTE)).await
    }

    /// Brings the files and the index from one commit to the next, or names what is in the way.
    pub(super) async fn update(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        for (file, operation) in OPERATIONS {
            if files::exists(&self.git_dir.join(file)).await? {
                let root = self.root.display();
                return Err(busy(format!("{operation} is under way in {root}; end that first")));
            }
        }
        let git = self.copy_index().await?;
        let in_the_way = self.in_the_way(&git, from, to).await?;
        if !in_the_way.is_empty() {
            return Ok(in_the_way);
        }
        // Git knows of more, such as an edit that `assume-unchanged` hides.
        git.to("read-tree -n -m -u").args([from, to]).bytes().await?;
        files::write(&self.git_dir.join(BEGUN), Vec::new()).await?;
        let update = git.to("read-tree -m -u").args([from, to]);
        if update.change(self.guard).await.is_err() {
            // If it was killed, it cannot go on from the files that it left.
            self.undo(from, to).await?;
            self.copy_index()
                .await?
                .to("read-tree -m -u")
                .args([from, to])
                .change(self.guard)
                .await?;
        }
        self.install_index().await.map(|()| Vec::new())
    }

    /// Git on a fresh copy of the user's index.
    async fn copy_index(&self) -> Result<Call> {
        let copy = self.git_dir.join(INDEX_COPY);
        files::copy_index(&self.git_dir.join("index"), &copy).await?;
        let git = self.git.clone().index(&copy).config("core.fsync=committed,index");
        git.to("update-index -q --unmerged --ignore-submodules --refresh").answer().await?;
        Ok(git)
    }

    async fn install_index(&self) -> Result {
        let copy = self.git_dir.join(INDEX_COPY);
        files::with("replace", &self.git_dir.join("index"), |index| fs::rename(copy, index)).await
    }

    /// What is not committed, and would be overwritten. Git itself would overwrite ignored files.
    async fn in_the_way(&self, git: &Call, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        let diff = git.to("diff-index -z --name-only --ignore-submodules=all");
        let [edited, staged] =
            ["--no-renames", "--cached"].map(|it| diff.clone().args([it, from, "--"]));
        let added = git.to("diff-tree -r -z --name-only --diff-filter=AT").args([from, to]);
        let changed = self.repository.changed(from, to);
        let (edited, staged, added, changed) =
            tokio::try_join!(edited.list(), staged.list(), added.list(), changed)?;
        let mut occupied = Vec::new();
        for path in added {
            match files::obstacle(&self.root, &path).await? {
                Some(obstacle) => occupied.push(obstacle),
                None if files::exists(&self.root.join(&path)).await? => occupied.push(path),
                None => {}
            }
        }
        let mut in_the_way = overlapping(&[edited, staged].concat(), &changed);
        for some in occupied.chunks(256) {
            in_the_way.extend(git.to("ls-files -z --others").paths(some).list().await?);
        }
        Ok(in_the_way)
    }

    /// Takes back an update of which any part may have been done. A file is ours if it is missing,
    /// or is a whole or half-written version from the move. Any other is the user's, and stays.
    pub(super) async fn undo(&self, from: &str, to: &str) -> Result {
        self.take_lock().await?;
        let git = self.copy_index().await?;
        // It refuses if the user has staged an edit to one of the files since, which then stays.
        git.to("read-tree -m -i").args([to, "HEAD"]).capture().await?;
        let changed = self.repository.changed(from, to).await?;
        for path in &changed {
            if files::obstacle(&self.root, path).await?.is_some() {
                continue;
            }
            match files::read(&self.root.join(path)).await? {
                Some(found) if self.is_ours(&found, path, from, to).await? => {
                    files::remove_from(&self.root, path).await?;
                }
                _ => {}
            }
        }
        let deleted = git.to("diff-files -z --name-only --diff-filter=D").list().await?;
        let (changed, mut missing) = (HashSet::<_>::from_iter(changed), Vec::new());
        for path in deleted.into_iter().filter(|path| changed.contains(path)) {
            // An empty folder is what git makes just before it writes a file in it.
            let _ = tokio::fs::remove_dir(self.root.join(&path)).await;
            if files::obstacle(&self.root, &path).await?.is_none()
                && !files::exists(&self.root.join(&path)).await?
            {
                missing.push(path);
            }
        }
        git.to("checkout-index -u -z --stdin").listing(missing).change(self.guard).await?;
        self.install_index().await
    }

    async fn is_ours(&self, found: &[u8], path: &Path, from: &str, to: &str) -> Result<bool> {
        let version = |commit| async move {
            let blob =
                self.git.to("cat-file --filters").arg(object_at(commit, path)).capture().await?;
            Result::Ok(blob.success().then(|| blob.stdout().to_vec()))
        };
        let old = version(from).await?;
        if old.as_deref() == Some(found) {
            // Only its mode may differ, and then git would not write it again.
            let entry =
                self.git.to("diff-tree -r -z --diff-filter=M").args([from, to]).paths([path]);
            let entry = entry.line().await?;
            return Ok(entry.get(1..7) != entry.get(8..14));
        }
        Ok([old, version(to).await?].iter().flatten().any(|version| version.starts_with(found)))
    }
}

/// Those of `paths` that are among `changed`, or that hold or are inside one of them.
pub(super) fn overlapping(paths: &[PathBuf], changed: &[PathBuf]) -> Vec<PathBuf> {
    let folders: HashSet<_> = changed.iter().flat_map(|path| files::parents(path)).collect();
    let changed: HashSet<_> = changed.iter().cloned().collect();
    let overlaps =
        |path: &&PathBuf| folders.contains(path.as_path()) || files::covers(&changed, path);
    paths.iter().filter(overlaps).cloned().collect()
}
