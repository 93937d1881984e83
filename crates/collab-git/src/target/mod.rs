//! The branch that work lands on, here or on a remote.

mod checkout;
mod local;
mod remote;

use std::path::PathBuf;

use collab_core::{Code, Digest, Error};

pub(crate) use self::remote::{FETCH, PUSH};
use crate::{LandSettings, Repository, Result, files, guard::Guard, queue::Moved};

#[derive(Debug)]
pub(crate) struct Target {
    repository: Repository,
    pub branch: String,
    pub remote: Option<String>,
}

/// How a try at moving the target ended, as far as that try could tell.
enum Tried {
    Moved,
    /// The target was not where the move begins, or the move was withdrawn.
    Skipped,
    /// These files in this checkout would be overwritten.
    InTheWay(PathBuf, Vec<PathBuf>),
}

impl Target {
    /// Finds the branch. If the default one is missing, it also gives the commit to make it at.
    pub(crate) async fn find(
        repository: &Repository,
        settings: &LandSettings,
        owner: &str,
    ) -> Result<(Self, Option<String>)> {
        let branch = settings.branch(owner);
        let remote = settings.remote.as_ref().map(|remote| remote.trim().to_owned());
        let target = Self { repository: repository.clone(), branch, remote };
        let format = repository.git().to("check-ref-format").arg(target.reference());
        if format.answer().await?.is_none() {
            return Err(Error::new(
                Code::UnknownBranch,
                format!("{target} cannot be a branch's name"),
            ));
        }
        if let Some(remote) = &target.remote {
            target.require_remote(remote).await?;
        }
        if target.find_tip().await?.is_some() {
            return Ok((target, None));
        }
        let Some(head) = repository.find("HEAD").await? else {
            let message = "the repository has no commit on its current branch; make a first one";
            return Err(Error::new(Code::NoCommit, message));
        };
        if settings.into.is_some() { Err(target.missing()) } else { Ok((target, Some(head))) }
    }

    /// Finds the branch. The default one is made if it is missing.
    pub(crate) async fn open(
        repository: &Repository,
        settings: &LandSettings,
        owner: &str,
    ) -> Result<Self> {
        let (target, start) = Self::find(repository, settings, owner).await?;
        let Some(head) = start else { return Ok(target) };
        let guard = repository.guard("move").await?;
        let made = match &target.remote {
            Some(remote) => target.push(&guard, remote, &head).await,
            None => target.update_ref(&guard, &repository.git(), "", &head, None).await,
        };
        match made {
            Err(error) if target.find_tip().await?.is_none() => Err(Error::caused(
                Code::UnknownBranch,
                format!("cannot make the branch {target}"),
                error,
            )),
            _ => Ok(target),
        }
    }

    /// Names the target in a store.
    pub(crate) fn digest(&self) -> Digest {
        self.repository.digest(&[self.remote.as_deref().unwrap_or(""), &self.branch])
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// The ref by which someone in a worktree would merge the target.
    pub(crate) fn local_name(&self) -> String {
        match &self.remote {
            Some(remote) => format!("refs/remotes/{remote}/{}", self.branch),
            None => self.reference(),
        }
    }

    fn missing(&self) -> Error {
        Error::new(Code::UnknownBranch, format!("there is no branch {self}; make it first"))
    }

    /// The commit at the tip, with all its objects in the repository.
    pub(crate) async fn tip(&self) -> Result<String> {
        self.find_tip().await?.ok_or_else(|| self.missing())
    }

    async fn find_tip(&self) -> Result<Option<String>> {
        match &self.remote {
            Some(remote) => self.fetch(remote).await,
            None => self.repository.find(&self.reference()).await,
        }
    }

    async fn holds(&self, commit: &str) -> Result<bool> {
        match self.find_tip().await? {
            Some(tip) => self.repository.contains(&tip, commit).await,
            None => Ok(false),
        }
    }

    /// Moves the target from `from` to the last of `commits`, unless that was done before a crash.
    /// An error means that it is not known yet what became of the move.
    pub(crate) async fn advance(
        &self,
        guard: &Guard,
        from: &str,
        commits: &[String],
        withdrawn: bool,
    ) -> Result<Moved> {
        let to = commits.last().map_or(from, String::as_str);
        let tried = match &self.remote {
            // A push that was cut short may yet be accepted, so it cannot be withdrawn.
            Some(remote) => self.advance_remote(guard, remote, from, to).await,
            None => self.advance_local(guard, from, to, withdrawn).await,
        };
        if matches!(tried, Ok(Tried::Moved)) {
            return self.landed().await;
        }
        let unknown = |error| {
            let what = format!("it is not known yet whether {self} moved to {to:.12}");
            Error::caused(Code::LandingUnsettled, what, error)
        };
        let tip = self.find_tip().await.map_err(unknown)?;
        if let Some(tip) = &tip
            && self.repository.contains(tip, to).await.map_err(unknown)?
        {
            return self.landed().await;
        }
        Ok(match tried {
            Err(error) if error.code() == Code::LandingUnsettled => return Err(error),
            _ if tip.as_deref() != Some(from) => Moved::Dropped,
            Ok(Tried::Moved | Tried::Skipped) => Moved::Dropped,
            Ok(Tried::InTheWay(root, paths)) => self.blame(from, commits, &root, &paths).await?,
            Err(error) => {
                Moved::Blocked { culprit: None, reason: format!("{self} cannot be moved: {error}") }
            }
        })
    }

    /// Git syncs a ref's new content, but not the rename that puts it in place.
    async fn landed(&self) -> Result<Moved> {
        let refs = vec![self.reference().into(), "reftable".into()];
        files::sync(self.repository.common_dir(), refs).await.map(|()| Moved::Landed)
    }

    /// Finds the first commit that needs one of the paths, so that the others can still land.
    async fn blame(
        &self,
        from: &str,
        commits: &[String],
        root: &std::path::Path,
        paths: &[PathBuf],
    ) -> Result<Moved> {
        let (mut culprit, mut named) = (None, paths.to_vec());
        for commit in commits {
            let changed = self.repository.changed(from, commit).await?;
            let needed = checkout::overlapping(paths, &changed);
            if !needed.is_empty() {
                (culprit, named) = (Some(commit.clone()), needed);
                break;
            }
        }
        let reason = format!(
            "Landing it would overwrite what is not committed in {}: {}. Commit or move that first.",
            root.display(),
            files::some_of(&files::names(named)),
        );
        Ok(Moved::Blocked { culprit, reason })
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.remote {
            Some(remote) => write!(f, "{:?} on {remote}", self.branch),
            None => write!(f, "{:?}", self.branch),
        }
    }
}
