//! Finding a repository, and reading from it.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use collab_core::{Code, Digest, Error};
use proc_group::MachineId;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    call::{self, Call, Environment, fields},
    files,
    guard::Guard,
    programs::Programs,
};

/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: Version = (2, 38);

type Version = (u32, u32);

/// The user's checkout of a git repository.
#[derive(Debug, Clone)]
pub struct Repository(Arc<Found>);

#[derive(Debug, Clone)]
struct Found {
    environment: Environment,
    version: Version,
    root: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    programs: Programs,
}

/// A commit, and the files in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Point {
    pub commit: String,
    pub tree: String,
}

impl Repository {
    /// Finds the checkout that holds `dir`. It needs no commit and no identity.
    pub async fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let variables: Vec<_> = std::env::vars_os().collect();
        Self::open_with_env(dir, variables).await
    }

    /// Like [`open`](Self::open), but git, checks and `setup` get these variables and not ours.
    pub async fn open_with_env(
        dir: impl AsRef<Path>,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self> {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        let environment = Environment::new(variables);
        let version = version(&environment).await?;
        let (root, git_dir, common_dir) = locate(&environment, dir.as_ref()).await?;
        let programs = Programs::read(&Call::git_in(&environment, &root, &git_dir)).await?;
        Ok(Self(Arc::new(Found { environment, version, root, git_dir, common_dir, programs })))
    }

    /// A repository by its shared folder alone, since the checkout that was first used may be gone.
    pub(crate) async fn without_checkout(common_dir: &Path) -> Result<Self> {
        let environment = Environment::new(std::env::vars_os());
        let version = version(&environment).await?;
        let [root, git_dir, common_dir] = [(); 3].map(|()| common_dir.to_owned());
        let programs = Programs::read(&Call::git_in(&environment, &root, &git_dir)).await?;
        Ok(Self(Arc::new(Found { environment, version, root, git_dir, common_dir, programs })))
    }

    /// The checkout's top folder, with no link in its path.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// The uncommitted edits and untracked files under these absolute paths, named from the root.
    pub async fn uncommitted(&self, paths: &[PathBuf]) -> Result<Vec<String>> {
        let paths = self.within(paths).await?;
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let git = self.pinned(self.git()).await?;
        let status = git.to("status --porcelain -z --no-renames -uall --ignore-submodules=dirty");
        let status = status.paths(pathspecs(&paths)).bytes().await?;
        Ok(files::names(status_entries(&status).map(|(_, path)| path)))
    }

    pub(crate) fn git(&self) -> Call {
        Call::git_in(&self.0.environment, &self.0.root, &self.0.git_dir)
    }

    /// Git for comparing objects. With an index it would load that each time, and might read a file
    /// from the checkout, through a filter, in place of its blob.
    pub(crate) fn objects(&self) -> Call {
        self.git().env("GIT_INDEX_FILE", self.common_dir().join("collab/no-index"))
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub(crate) fn git_dir(&self) -> &Path {
        &self.0.git_dir
    }

    /// The folder that all the repository's worktrees share.
    pub(crate) fn common_dir(&self) -> &Path {
        &self.0.common_dir
    }

    pub(crate) fn is_at_least(&self, version: Version) -> bool {
        self.0.version >= version
    }

    /// Names this repository on this machine, or a part of it, in a store.
    pub(crate) fn digest(&self, parts: &[&str]) -> Digest {
        let machine = MachineId::current().to_string();
        let place = [machine.as_bytes(), self.common_dir().as_os_str().as_bytes()];
        Digest::of_parts(place.into_iter().chain(parts.iter().map(|part| part.as_bytes())))
    }

    /// A guard that holds for every process that uses the repository, whatever its store.
    pub(crate) async fn guard(&self, name: &str) -> Result<Guard> {
        Guard::take(&self.common_dir().join("collab").join(name)).await
    }

    /// The programs that were configured when it was opened.
    pub(crate) fn programs(&self) -> &Programs {
        &self.0.programs
    }

    pub(crate) fn with_programs(&self, programs: Programs) -> Self {
        Self(Arc::new(Found { programs, ..Found::clone(&self.0) }))
    }

    /// Has `git` run only its [programs](Self::programs).
    pub(crate) async fn pinned(&self, git: Call) -> Result<Call> {
        self.0.programs.pin(git).await
    }

    /// The commit that a revision names, if any.
    pub(crate) async fn find(&self, revision: &str) -> Result<Option<String>> {
        find_commit(&self.git(), revision).await
    }

    pub(crate) async fn point(&self, commit: String) -> Result<Point> {
        let tree = self.git().to("rev-parse --verify").arg(format!("{commit}^{{tree}}"));
        Ok(Point { tree: tree.line().await?, commit })
    }

    /// Whether `commit` is `tip` or in its history.
    pub(crate) async fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        let is_ancestor = self.git().to("merge-base --is-ancestor").args([commit, tip]);
        Ok(tip == commit
            || self.find(commit).await?.is_some() && is_ancestor.answer().await?.is_some())
    }

    /// The paths that differ between two commits or trees. A rename gives both its names.
    pub(crate) async fn changed(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        self.changed_among(from, to, &[]).await
    }

    pub(crate) async fn changed_among(
        &self,
        from: &str,
        to: &str,
        pathspecs: &[String],
    ) -> Result<Vec<PathBuf>> {
        let diff = self.objects().to("diff-tree -r -z --name-only --ignore-submodules=none");
        diff.args([from, to, "--"]).args(pathspecs).list().await
    }

    /// An absolute path as it is named from the root, if it is in the checkout. It need not exist.
    pub(crate) async fn relative(&self, path: &Path) -> Result<Option<PathBuf>> {
        Ok(real(path).await?.strip_prefix(self.root()).ok().map(Path::to_owned))
    }

    /// The parts of the checkout that these absolute paths cover. The root is the empty path.
    pub(crate) async fn within(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut within = Vec::new();
        for path in paths {
            let path = real(path).await?;
            let path = if self.root().starts_with(&path) { self.root() } else { &path };
            within.extend(path.strip_prefix(self.root()).ok().map(Path::to_owned));
        }
        Ok(within)
    }
}

/// Resolves the links in as much of a path as exists.
pub(crate) async fn real(path: &Path) -> Result<PathBuf> {
    files::with("resolve", path, |path| {
        let path = std::path::absolute(path)?;
        let resolved = path.ancestors().find_map(|known| {
            let rest = path.strip_prefix(known).ok()?;
            Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
        });
        Ok(resolved.unwrap_or(path))
    })
    .await
}

/// Git takes no empty path for the root.
pub(crate) fn pathspecs(paths: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    paths.iter().map(|path| Path::new(".").join(path))
}

/// The two letters and the path of each entry of `status --porcelain -z --no-renames`.
pub(crate) fn status_entries(status: &[u8]) -> impl Iterator<Item = (&[u8], PathBuf)> {
    fields(status).filter_map(|entry| Some((entry.get(..2)?, files::path(entry.get(3..)?))))
}

pub(crate) async fn find_commit(git: &Call, revision: &str) -> Result<Option<String>> {
    let parse = git.to("rev-parse --quiet --verify --end-of-options");
    let found = parse.arg(format!("{revision}^{{commit}}")).answer().await?;
    Ok(found.map(|id| call::line(&id)))
}

async fn version(environment: &Environment) -> Result<Version> {
    let (major, minor) = OLDEST_GIT;
    let refuse = |found: &dyn std::fmt::Display| {
        Error::new(Code::GitTooOld, format!("git {major}.{minor} or later is needed: {found}"))
    };
    let said = Call::git(environment, "/".as_ref()).to("version").line().await;
    let said = said.map_err(|error| refuse(&error).with_source(error))?;
    let mut numbers = said.trim_start_matches("git version ").split('.').map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST_GIT => Ok((major, minor)),
        _ => Err(refuse(&format!("this is {said}"))),
    }
}

/// The root of the checkout that holds `dir`, its git folder, and the folder that is shared.
pub(crate) async fn locate(
    environment: &Environment,
    dir: &Path,
) -> Result<(PathBuf, PathBuf, PathBuf)> {
    // One question at a time, since a path may hold a line feed.
    let ask = |what| async move {
        let git = Call::git(environment, dir).to("rev-parse --path-format=absolute").arg(what);
        let answer = git.bytes().await.map_err(|error| {
            let what = format!("{} is not in a checkout of a git repository", dir.display());
            Error::caused(Code::NotARepository, what, error)
        })?;
        Ok(files::path(answer.strip_suffix(b"\n").unwrap_or(&answer)))
    };
    tokio::try_join!(ask("--show-toplevel"), ask("--git-dir"), ask("--git-common-dir"))
}
