//! Reading a worktree's real state into a tree, without what we or `setup` put there.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    checkout::{Checkout, OUR_INDEX, SCAN_INDEX},
    pool::{Held, Ready},
};
use crate::{
    Result, Work,
    call::{self, Call, fields},
    files,
    repository::find_commit,
    work::{list_files, write_tree},
};

/// Lists what was placed, each path after one of the letters below. Its own time is later than theirs.
const PLACED: &str = "collab-placed";
const INCLUDED: u8 = b'I';
const WRITTEN: u8 = b'W';
const DELETED: u8 = b'D';

/// What differed from the commit when the worktree was handed over. To be ignored is no protection,
/// since the work may well change `.gitignore`.
#[derive(Default)]
pub(super) struct Placed {
    included: HashSet<PathBuf>,
    written: HashSet<PathBuf>,
    deleted: HashSet<PathBuf>,
    time: (i64, i64),
}

/// The files of a worktree, as a change to a commit.
pub(super) struct Scan {
    pub tree: String,
    base: String,
    parents: Vec<String>,
    pub unsaved: Vec<String>,
}

/// Unlike the time of writing, no tool can set this back.
fn change_time(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

impl Placed {
    pub(super) async fn is_older(&self, file: &Path) -> Result<bool> {
        Ok(files::look(file).await?.is_some_and(|found| change_time(&found) < self.time))
    }

    /// An included file may hold secrets, so it stays out even if it was edited.
    async fn has(&self, root: &Path, path: &Path) -> Result<bool> {
        Ok(self.included.contains(path)
            || files::covers(&self.written, path) && self.is_older(&root.join(path)).await?)
    }
}

impl Checkout {
    pub(super) async fn note_placed(&mut self, git: &Call) -> Result {
        let status = self.status(git).await?;
        let status =
            status.iter().map(|(gone, path)| (if *gone { DELETED } else { WRITTEN }, path));
        let entries = status.chain(self.included.iter().map(|path| (INCLUDED, path)));
        let list =
            entries.flat_map(|(kind, path)| [&[kind], path.as_os_str().as_bytes(), b"\0"].concat());
        let file = self.git_dir.join(PLACED);
        files::write(&file, list.collect()).await?;
        // Files get their times from a coarse clock, so wait for its next tick.
        files::with("write", &file, |file| {
            let written = file.metadata()?;
            for _ in 0..2000 {
                fs::set_permissions(file, written.permissions())?;
                if change_time(&file.metadata()?) > change_time(&written) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })
        .await
    }

    async fn placed(&self) -> Result<Placed> {
        let (list, time) = files::with("read", &self.git_dir.join(PLACED), |file| {
            Ok((fs::read(file)?, change_time(&file.metadata()?)))
        })
        .await?;
        let mut placed = Placed { time, ..Placed::default() };
        for (kind, path) in fields(&list).filter_map(<[u8]>::split_first) {
            let set = match *kind {
                INCLUDED => &mut placed.included,
                DELETED => &mut placed.deleted,
                _ => &mut placed.written,
            };
            set.insert(files::path(path));
        }
        Ok(placed)
    }

    pub(super) async fn scan(&self, held: &Held, ready: &Ready) -> Result<Scan> {
        let index = self.git_dir.join(SCAN_INDEX);
        files::copy_index(&self.git_dir.join(OUR_INDEX), &index).await?;
        let git = self.git().await?.index(&index);
        let (base, parents) = self.base(&git, &ready.start, &held.target).await?;
        if base != ready.start {
            git.to("read-tree --reset -i").arg(&base).bytes().await?;
        }

        let placed = self.placed().await?;
        let edits = git.to("diff-files -z --name-status --ignore-submodules=all");
        let others = list_files(git.to("ls-files -z --others --exclude-standard"));
        let (edits, (mut present, mut closed)) = tokio::try_join!(edits.list(), others)?;
        let submodules = self.look_at(&ready.submodules, &placed).await?;
        let mut removed = submodules.removed;
        for path in &removed {
            if files::obstacle(&self.path, path).await?.is_none() {
                present.push(path.clone());
            }
        }
        for [letter, path] in edits.as_chunks().0 {
            if letter == Path::new("D") {
                removed.extend((!placed.deleted.contains(path)).then(|| path.clone()));
            } else if letter == Path::new("T") && files::is_dir(&self.path.join(path)).await? {
                closed.push(path.clone());
            } else {
                present.push(path.clone());
            }
        }
        for (path, commit) in &submodules.moved {
            let mut entry = OsString::from(format!("160000,{commit},"));
            entry.push(path);
            git.to("update-index --add --cacheinfo").arg(entry).bytes().await?;
        }

        let (mut taken, mut unsaved) = (Vec::new(), submodules.unsaved);
        for (found, into) in [(present, &mut taken), (closed, &mut unsaved)] {
            for path in found {
                if !placed.has(&self.path, &path).await? {
                    into.push(path);
                }
            }
        }
        let tree = write_tree(&git, &removed, &taken).await?;
        Ok(Scan { tree, base, parents, unsaved: files::names(unsaved) })
    }

    /// The commit that the files are a change to, and the parents that keep what was committed here.
    ///
    /// If the holder has merged the target or gone to an older commit, what others did in between is
    /// no part of the work. It must neither be blamed for that, nor undo it.
    async fn base(&self, git: &Call, start: &str, target: &str) -> Result<(String, Vec<String>)> {
        let head = find_commit(git, "HEAD").await?.unwrap_or_else(|| start.to_owned());
        if head == start {
            return Ok((head.clone(), vec![head]));
        }
        let shared =
            git.to("merge-base").args([&head, start]).args(find_commit(git, target).await?);
        Ok(match shared.answer().await? {
            Some(base) => (call::line(&base), vec![head]),
            None => (start.to_owned(), vec![start.to_owned(), head]),
        })
    }

    pub(super) async fn keep(&self, held: &Held, label: &str, scan: &Scan) -> Result<Work> {
        let name = [held.holder.owner.as_str(), &held.holder.name, label];
        let parents: Vec<_> = scan.parents.iter().map(String::as_str).collect();
        let work = self.repository.keep(&name, &scan.tree, &scan.base, &parents).await?;
        Ok(Work { unsaved: scan.unsaved.clone(), ..work })
    }

    /// Saves the files unless a ref or the target has them already, and names what cannot be saved.
    pub(super) async fn secure(&self, held: &Held, ready: &Ready) -> Result<Vec<String>> {
        if !files::exists(&self.path).await? {
            return Ok(Vec::new());
        }
        let scan = self.scan(held, ready).await?;
        if scan.tree != ready.tree && held.saved.iter().all(|saved| saved.tree != scan.tree) {
            self.keep(held, "left", &scan).await?;
        }
        Ok(scan.unsaved)
    }

    /// Leaves any branch that the holder went to, which nobody else could check out meanwhile.
    pub(super) async fn detach(&self) -> Result {
        if !files::exists(&self.path).await? {
            return Ok(());
        }
        let git = self.git().await?.own_lock(&self.git_dir.join("HEAD"));
        if git.to("symbolic-ref --quiet HEAD").answer().await?.is_some()
            && let Some(head) = find_commit(&git, "HEAD").await?
        {
            git.to("update-ref --no-deref HEAD").arg(head).bytes().await?;
        }
        Ok(())
    }
}
