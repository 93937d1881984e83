//! The files of one of our worktrees: making them exactly a commit, and running commands in them.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use collab_core::{Code, Error};

use super::submodules::Submodule;
use crate::{
    LandSettings, Repository, Result,
    call::{Call, fields},
    files,
    guard::Guard,
    repository::status_entries,
};

/// The index as we last wrote it. Whoever works in the worktree can do anything to the real one.
pub(super) const OUR_INDEX: &str = "collab-index";
/// What stays in a worktree's git folder from one use to the next. The rest is the last user's:
/// locks, a rebase that was never ended, a sparse checkout.
const LASTING: [&str; 6] = ["HEAD", "commondir", "gitdir", "refs", "reftable", OUR_INDEX];
/// The index that a save builds.
pub(super) const SCAN_INDEX: &str = "collab-scan";
const STATUS: &str =
    "status --porcelain -z --no-renames -uall --ignored=matching --ignore-submodules=all";
const INCLUDE_FILE: &str = ".worktreeinclude";
const COMMAND_CHARS: usize = 1024;

/// A worktree whose guard we hold.
#[derive(Debug)]
pub(crate) struct Checkout {
    pub(super) repository: Repository,
    pub(super) path: PathBuf,
    pub(super) git_dir: PathBuf,
    pub(super) guard: Guard,
    /// What the last [`reset`](Self::reset) copied from the user's checkout.
    pub(super) included: Vec<PathBuf>,
    /// What it filled.
    pub(super) submodules: Vec<Submodule>,
    /// Its `status`, until something runs that could change it.
    pub(super) status: Option<Vec<u8>>,
}

pub(super) fn guard_path(worktree: &Path) -> PathBuf {
    worktree.with_added_extension("guard")
}

pub(super) fn git_dir(common_dir: &Path, worktree: &Path) -> PathBuf {
    common_dir.join("worktrees").join(worktree.file_name().unwrap_or(worktree.as_os_str()))
}

impl Checkout {
    pub(super) async fn open(repository: &Repository, path: &Path) -> Result<Self> {
        Ok(Self::new(repository, path, Guard::take(&guard_path(path)).await?))
    }

    pub(super) async fn try_open(repository: &Repository, path: &Path) -> Result<Option<Self>> {
        Ok(Guard::try_take(&guard_path(path))
            .await?
            .map(|guard| Self::new(repository, path, guard)))
    }

    pub(super) fn new(repository: &Repository, path: &Path, guard: Guard) -> Self {
        Self {
            repository: repository.clone(),
            git_dir: git_dir(repository.common_dir(), path),
            path: path.to_owned(),
            guard,
            included: Vec::new(),
            submodules: Vec::new(),
            status: None,
        }
    }

    /// Our worktrees are whole even if the user's is sparse, so that a check sees all of a commit.
    pub(super) async fn git(&self) -> Result<Call> {
        let git = Call::git_in(self.repository.environment(), &self.path, &self.git_dir);
        let git = git.config("core.sparseCheckout=false").config("core.untrackedCache=false");
        self.repository.pinned(git.config("index.skipHash=true")).await
    }

    /// Makes the files exactly `commit`, but for ignored ones. Whatever else was there is lost.
    pub(crate) async fn reset(&mut self, commit: &str) -> Result {
        let is_whole = files::exists(&self.git_dir.join(OUR_INDEX)).await?
            && files::is_dir(&self.path).await?;
        if is_whole && self.reuse(commit).await.inspect_err(|error| tracing::debug!(%error)).is_ok()
        {
            return Ok(());
        }
        // A second try outlasts the kill of one of git's own children.
        let mut made = Ok(());
        for _ in 0..2 {
            made = async {
                self.create(commit).await?;
                self.reuse(commit).await
            }
            .await;
            if made.is_ok() {
                break;
            }
        }
        made
    }

    async fn create(&self, commit: &str) -> Result {
        files::remove(&self.git_dir.join(OUR_INDEX)).await?;
        files::remove(&self.path).await?;
        // Two of these at once can fail.
        let guard = self.repository.guard("worktrees").await?;
        let add = self.repository.git().to("worktree add --quiet --detach --no-checkout");
        let add = add.clearing(&self.git_dir).clearing(&self.path);
        // While it is half made, the user's own git cannot list the worktrees.
        let add =
            add.config("core.sparseCheckout=false").arg(&self.path).arg(commit).outliving_us();
        let added = add.change(&guard).await;
        if added.is_err() {
            files::remove(&self.git_dir).await?;
        }
        added
    }

    async fn reuse(&mut self, commit: &str) -> Result {
        let had_submodules = files::exists(&self.git_dir.join("modules")).await?
            || files::exists(&self.path.join(".gitmodules")).await?;
        self.forget_last_use().await?;
        let git = self.git().await?.own_lock(&self.git_dir.join("index"));
        let includes = self.includes().await?;
        for path in &includes {
            if files::obstacle(&self.path, path).await?.is_none() {
                files::remove(&self.path.join(path)).await?;
            }
        }
        if had_submodules {
            self.empty_submodules(&git).await?;
        }
        self.switch(&git, commit).await?;
        self.submodules = self.fill_submodules(&git).await?;
        self.included = self.copy_in(includes).await?;
        Ok(())
    }

    async fn forget_last_use(&self) -> Result {
        let (git_dir, root) = (self.git_dir.clone(), self.path.clone());
        files::with("tidy", &self.git_dir, move |_| {
            // If there is one, it knows the files as the last holder left them.
            let _ = fs::rename(git_dir.join(SCAN_INDEX), git_dir.join(OUR_INDEX));
            for entry in git_dir.read_dir()? {
                let entry = entry?;
                if !LASTING.iter().any(|name| entry.file_name() == *name) {
                    files::remove_now(&entry.path())?;
                }
            }
            files::remove_now(&root.join(".git"))?;
            fs::write(
                root.join(".git"),
                [b"gitdir: ", git_dir.as_os_str().as_bytes(), b"\n"].concat(),
            )
        })
        .await?;
        files::copy_index(&self.git_dir.join(OUR_INDEX), &self.git_dir.join("index")).await
    }

    async fn switch(&mut self, git: &Call, commit: &str) -> Result {
        let reset = git.to("read-tree --reset -u").arg(commit);
        if files::exists(&self.git_dir.join(OUR_INDEX)).await? {
            self.outwait_last_write(git, commit).await?;
            let detach = git.to("update-ref --no-deref HEAD").arg(commit);
            detach.own_lock(&self.git_dir.join("HEAD")).change(&self.guard).await?;
            self.status = self.switch_if_clean(git, commit).await?;
            if self.status.is_none() {
                reset.change(&self.guard).await?;
                git.to("clean -ffdq").change(&self.guard).await?;
            }
        } else {
            reset.change(&self.guard).await?;
            self.status = Some(Vec::new());
        }
        files::copy_index(&self.git_dir.join("index"), &self.git_dir.join(OUR_INDEX)).await
    }

    /// The quick way, which looks at each file only once. Gives the status if it was enough.
    async fn switch_if_clean(&self, git: &Call, commit: &str) -> Result<Option<Vec<u8>>> {
        if !git.to("read-tree -m -u").arg(commit).guarded(&self.guard).await?.is_success() {
            return Ok(None);
        }
        let status = git.to(STATUS).bytes().await?;
        let is_clean = status_entries(&status).all(|(letters, _)| letters == b"!!");
        Ok(is_clean.then_some(status))
    }

    /// Some caches, such as Python's, know a file by its size and the second in which it was
    /// written. If it were written again in that second, a check would run the code from before.
    async fn outwait_last_write(&self, git: &Call, commit: &str) -> Result {
        let second =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let now = second(SystemTime::now());
        let indexed =
            files::look(&self.git_dir.join(OUR_INDEX)).await?.and_then(|it| it.modified().ok());
        if indexed.is_some_and(|indexed| second(indexed).as_secs() < now.as_secs()) {
            return Ok(());
        }
        let changed =
            git.to("diff-index --cached -z --name-only").args([commit, "--"]).list().await?;
        let is_recent = files::with("look into", &self.path, move |root| {
            let written =
                changed.iter().filter_map(|it| root.join(it).metadata().ok()?.modified().ok());
            Ok(written.map(second).any(|written| written.as_secs() == now.as_secs()))
        });
        let cached = git.to("ls-files -z --others --ignored --exclude-standard --directory");
        if is_recent.await? && !cached.bytes().await?.is_empty() {
            // The kernel's clock for files lags by a tick.
            let next = Duration::from_secs(now.as_secs() + 1) + Duration::from_millis(20);
            tokio::time::sleep(next.saturating_sub(second(SystemTime::now()))).await;
        }
        Ok(())
    }

    /// The files in the user's checkout that are ignored, and that its `.worktreeinclude` names.
    async fn includes(&self) -> Result<Vec<PathBuf>> {
        if !files::exists(&self.repository.root().join(INCLUDE_FILE)).await? {
            return Ok(Vec::new());
        }
        let git = self.repository.git();
        let named = git
            .to("ls-files -z --others --ignored --exclude-from")
            .arg(INCLUDE_FILE)
            .list()
            .await?;
        // The dot keeps a name that begins with a colon from being read as a pattern.
        let asked = git
            .to("check-ignore -z --stdin")
            .listing(named.iter().map(|it| Path::new(".").join(it)));
        let ignored = asked.answer().await?.unwrap_or_default();
        Ok(fields(&ignored)
            .map(|path| files::path(path.strip_prefix(b"./").unwrap_or(path)))
            .collect())
    }

    async fn copy_in(&self, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut copied = Vec::new();
        for path in paths {
            let (from, to) = (self.repository.root().join(&path), self.path.join(&path));
            // What the commit itself has there comes first.
            if files::obstacle(&self.path, &path).await?.is_some() || files::exists(&to).await? {
                continue;
            }
            files::with("copy", &from, move |from| {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                // A link to a file is copied as that file, so that nobody writes through it.
                match from.read_link() {
                    _ if from.is_file() => fs::copy(from, to).map(drop),
                    Ok(target) => std::os::unix::fs::symlink(target, to),
                    Err(_) => Ok(()),
                }
            })
            .await?;
            copied.push(path);
        }
        Ok(copied)
    }

    pub(crate) async fn set_up(&mut self, settings: &LandSettings) -> Result {
        let Some(setup) = &settings.setup else { return Ok(()) };
        self.status = None;
        let ran = self.run("The setup", setup, settings.limit()).await?;
        ran.map(drop).map_err(|failure| Error::new(Code::SetupFailed, failure))
    }

    /// Runs a shell command as an owned tree, and says how it passed or failed.
    pub(crate) async fn run(
        &self,
        what: &str,
        script: &str,
        limit: Duration,
    ) -> Result<std::result::Result<String, String>> {
        let call = Call::shell(self.repository.environment(), &self.path, script).limit(limit);
        let ended = call.guarded(&self.guard).await?;
        let how = if ended.is_success() { "passed".to_owned() } else { ended.how(limit) };
        let how = format!("{what} `{script:.COMMAND_CHARS$}` {how}");
        let words = match ended.output.trim_end() {
            "" => format!("{how}, and printed nothing."),
            output => format!("{how}. The end of its output:\n{output}"),
        };
        Ok(if ended.is_success() { Ok(words) } else { Err(words) })
    }

    /// What differs from the commit, ignored files too, with a folder for all that is ignored in it.
    pub(super) async fn status(&mut self, git: &Call) -> Result<Vec<(bool, PathBuf)>> {
        let status = match self.status.take() {
            Some(status) => status,
            None => git.to(STATUS).bytes().await?,
        };
        Ok(status_entries(&status).map(|(letters, path)| (letters.contains(&b'D'), path)).collect())
    }
}
