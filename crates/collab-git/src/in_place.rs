//! Undoing what one piece of work did to some paths in the user's own checkout.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Repository, Result, Work,
    call::{self, Call, fields},
    files,
    guard::Guard,
    merge::object_at,
    repository::{pathspecs, status_entries},
    work::{list_files, write_tree},
};

/// A larger file comes back through its filters, so that LFS files are not copied into git.
const EXACT_BYTES: u64 = 16 << 20;
const LINK: &str = "120000";
const EXECUTABLE: &str = "100755";

/// The state of some paths in the user's checkout. Its content is in objects that no ref keeps, so
/// it lasts until git prunes them, which by default is after two weeks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathSnapshot {
    paths: Vec<PathBuf>,
    head: Option<String>,
    /// A commit of those paths alone, as git would store them.
    commit: String,
    /// A tree of their exact bytes, which a change of line ends does not keep.
    exact: String,
    /// The tree of the index, unless it had a conflict.
    staged: Option<String>,
    /// What was ignored. It is the user's, even if the work changes `.gitignore`.
    ignored: Vec<String>,
}

/// The mode and the id of each file in a tree.
type Listing = BTreeMap<PathBuf, (String, String)>;

/// Git on an index of our own in the user's checkout.
struct Scratch {
    git: Call,
    index: PathBuf,
    _guard: Guard,
}

impl Repository {
    /// Records what is under these absolute paths, uncommitted edits and untracked files included.
    /// Ignored files, submodules and paths outside the checkout are left out.
    pub async fn snapshot(&self, paths: &[PathBuf]) -> Result<PathSnapshot> {
        let (paths, scratch) = (self.within(paths).await?, self.scratch().await?);
        let head = self.find("HEAD").await?;
        let mut ignored = Vec::new();
        if !paths.is_empty() {
            let status = "status --porcelain -z --no-renames -uall --ignored=matching --ignore-submodules=all";
            let git = self.pinned(self.git()).await?;
            let status = git.to(status).paths(pathspecs(&paths)).bytes().await?;
            ignored =
                files::names(status_entries(&status).filter(|it| it.0 == b"!!").map(|it| it.1));
        }
        let found = self.present(self.listed(&paths).await?).await?;
        let tree = scratch.tree_of(&found).await?;
        let commit = self.private_commit(&tree, &[], "Before the work\n").await?;
        let exact = self.exact_tree(&scratch, &found).await?;

        files::copy_index(&self.git_dir().join("index"), &scratch.index).await?;
        let staged = scratch.git.to("write-tree").line().await.ok();
        files::remove(&scratch.index).await?;
        Ok(PathSnapshot { paths, head, commit, exact, staged, ignored })
    }

    /// Saves what changed under the snapshot's paths since it was taken, unless nothing did. The
    /// parts of `name` make the ref's name. Store the result before you put anything back.
    pub async fn save_since(&self, snapshot: &PathSnapshot, name: &[&str]) -> Result<Option<Work>> {
        let (tree, base) = (self.tree_now(snapshot).await?, snapshot.commit.as_str());
        if self.changed(base, &tree).await?.is_empty() {
            return Ok(None);
        }
        self.keep(name, &tree, base, &[base]).await.map(Some)
    }

    /// Puts the files that `work` changed back as the snapshot has them, and their entries in the
    /// index too. A file that was changed again since it was saved stays as it is.
    ///
    /// Returns false, and changes nothing, if `HEAD` has moved: the edits may then be the user's.
    pub async fn put_back(&self, snapshot: &PathSnapshot, work: &Work) -> Result<bool> {
        if self.find("HEAD").await? != snapshot.head {
            return Ok(false);
        }
        let now = self.tree_now(snapshot).await?;
        let (before, exact) =
            (self.listing(&snapshot.commit).await?, self.listing(&snapshot.exact).await?);
        let edited_since: HashSet<_> =
            self.changed(&work.commit, &now).await?.into_iter().collect();
        let changed = self.changed(&work.base, &work.commit).await?;
        let ours = changed.iter().filter(|path| !edited_since.contains(*path));
        let (restored, added): (Vec<_>, Vec<_>) = ours.partition(|path| before.contains_key(*path));

        for path in added {
            files::remove_from(self.root(), path).await?;
        }
        let git = self.pinned(self.git()).await?;
        for path in restored {
            let content = match exact.get(path) {
                Some((_, id)) => git.to("cat-file blob").arg(id),
                None => git.to("cat-file --filters").arg(object_at(&snapshot.commit, path)),
            };
            if files::obstacle(self.root(), path).await?.is_none() {
                let (mode, content) = (before[path].0.clone(), content.bytes().await?);
                let write = move |file: &Path| replace(file, &mode, &content);
                files::with("put back", &self.root().join(path), write).await?;
            }
        }
        if let Some(staged) = &snapshot.staged {
            let restaged =
                git.to("diff-index --cached -z --name-only").args([staged, "--"]).list().await?;
            let changed: HashSet<_> = changed.into_iter().collect();
            let restaged: Vec<_> = restaged.iter().filter(|path| changed.contains(*path)).collect();
            if !restaged.is_empty() {
                let reset =
                    git.to("reset --quiet --pathspec-from-file=- --pathspec-file-nul").arg(staged);
                reset.paths([""; 0]).listing(restaged).bytes().await?;
            }
        }
        Ok(true)
    }

    /// A shell command that brings work that was put back into the checkout again.
    pub fn restore_command(&self, work: &Work) -> String {
        let git = format!("git -C '{}'", self.root().to_string_lossy().replace('\'', r"'\''"));
        format!(
            "{git} diff-tree -p --binary {0}^ {0} | {git} apply --whitespace=nowarn",
            work.reference
        )
    }

    async fn scratch(&self) -> Result<Scratch> {
        let _guard = self.guard("snapshot").await?;
        let index = self.common_dir().join("collab/snapshot-index");
        let git = self.pinned(self.git()).await?.index(&index).config("core.sparseCheckout=false");
        Ok(Scratch { git, index, _guard })
    }

    /// The files under `paths` that are tracked, or are not ignored.
    async fn listed(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let list = self.git().to("ls-files -z --cached --others --exclude-standard");
        Ok(list_files(list.paths(pathspecs(paths))).await?.0)
    }

    /// Those of the paths at which there is a file or a link, and whether each is a small file.
    async fn present(&self, paths: Vec<PathBuf>) -> Result<BTreeMap<PathBuf, bool>> {
        files::with("look into", self.root(), |root| {
            let look = |path: &Path| root.join(path).symlink_metadata().ok();
            let found = paths.into_iter().filter_map(|path| {
                let file = look(&path).filter(|it| it.is_file() || it.is_symlink())?;
                let is_inside =
                    files::parents(&path).all(|it| look(it).is_some_and(|it| it.is_dir()));
                is_inside.then(|| (path, file.is_file() && file.len() <= EXACT_BYTES))
            });
            Ok(found.collect())
        })
        .await
    }

    async fn tree_now(&self, snapshot: &PathSnapshot) -> Result<String> {
        let ignored: HashSet<_> = snapshot.ignored.iter().map(PathBuf::from).collect();
        let mut paths = self.listed(&snapshot.paths).await?;
        paths.retain(|path| !files::covers(&ignored, path.to_string_lossy().as_ref().as_ref()));
        paths.extend(self.listing(&snapshot.commit).await?.into_keys());
        self.scratch().await?.tree_of(&self.present(paths).await?).await
    }

    async fn exact_tree(
        &self,
        scratch: &Scratch,
        found: &BTreeMap<PathBuf, bool>,
    ) -> Result<String> {
        let small: Vec<_> =
            found.iter().filter(|it| *it.1).map(|it| it.0.as_os_str().as_bytes()).collect();
        // It reads a path a line, but takes C's quoting.
        let octal =
            |path: &&[u8]| path.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
        let quoted: String = small.iter().map(|path| format!("\"{}\"\n", octal(path))).collect();
        let ids = scratch
            .git
            .to("hash-object -w --no-filters --stdin-paths")
            .input(quoted)
            .line()
            .await?;
        let entry =
            |(id, path): (&str, &&[u8])| [b"100644 ", id.as_bytes(), b"\t", path, b"\0"].concat();
        let entries: Vec<_> = ids.lines().zip(&small).flat_map(entry).collect();
        files::remove(&scratch.index).await?;
        scratch.git.to("update-index -z --index-info").input(entries).bytes().await?;
        scratch.git.to("write-tree").line().await
    }

    async fn listing(&self, tree: &str) -> Result<Listing> {
        let listed = self.git().to("ls-tree -r -z --end-of-options").arg(tree).bytes().await?;
        let entry = |entry: &[u8]| {
            let (about, path) = entry.split_at(entry.iter().position(|byte| *byte == b'\t')?);
            let about = call::line(about);
            let (mode, id) = (about.split(' ').next()?, about.rsplit(' ').next()?);
            Some((files::path(&path[1..]), (mode.to_owned(), id.to_owned())))
        };
        Ok(fields(&listed).filter_map(entry).collect())
    }
}

impl Scratch {
    async fn tree_of(&self, found: &BTreeMap<PathBuf, bool>) -> Result<String> {
        files::remove(&self.index).await?;
        let (none, present): ([&Path; 0], Vec<_>) = ([], found.keys().collect());
        let tree = write_tree(&self.git, &none, &present).await?;
        files::remove(&self.index).await.map(|()| tree)
    }
}

/// Replaces a file in one step, and keeps who may read it.
fn replace(file: &Path, mode: &str, content: &[u8]) -> std::io::Result<()> {
    let next = file.with_file_name(".collab-put-back");
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::remove_now(&next)?;
    if mode == LINK {
        symlink(files::path(content), &next)?;
    } else {
        let mut new = fs::File::create_new(&next)?;
        let old = file.symlink_metadata().ok().filter(fs::Metadata::is_file);
        let rights = old.map_or_else(|| new.metadata(), Ok)?.permissions().mode() & 0o666;
        let executable = if mode == EXECUTABLE { (rights & 0o444) >> 2 } else { 0 };
        new.set_permissions(fs::Permissions::from_mode(rights | executable))?;
        std::io::Write::write_all(&mut new, content)?;
    }
    // The work may have left an empty folder in its place.
    let _ = fs::remove_dir(file);
    fs::rename(next, file)
}
