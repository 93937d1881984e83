//! Moving a local branch by compare-and-swap, with the checkout that has it, if one does.

use std::path::{Path, PathBuf};

use collab_core::{Code, Error};

use super::{Target, Tried, checkout::UserCheckout};
use crate::{
    Result,
    call::{self, Call, fields},
    files,
    guard::Guard,
    repository::locate,
};

/// Git rewrites the branch that one of these files names when the operation ends.
const OPERATIONS: [(&str, &str); 3] = [
    ("rebase-merge/head-name", "a rebase"),
    ("rebase-apply/head-name", "a rebase"),
    ("BISECT_START", "a bisection"),
];

impl Target {
    pub(super) async fn advance_local(
        &self,
        guard: &Guard,
        from: &str,
        to: &str,
        withdrawn: bool,
    ) -> Result<Tried> {
        let Some((root, git_dir)) = self.checked_out().await? else {
            self.remove_our_ref_locks(to, None).await?;
            if withdrawn {
                return Ok(Tried::Skipped);
            }
            self.require_no_operation().await?;
            let moved = self.update_ref(guard, &self.repository.git(), from, to, None).await;
            return moved.map(|()| Tried::Moved);
        };
        let git = Call::git_in(self.repository.environment(), &root, &git_dir);
        let git = self.repository.pinned(git).await?;
        let checkout = UserCheckout { repository: &self.repository, guard, git, root, git_dir };

        if let Some((earlier_from, earlier_to)) = checkout.interrupted(from, to).await? {
            self.remove_our_ref_locks(&earlier_to, Some(&checkout.git_dir)).await?;
            self.finish(&checkout, &earlier_from, &earlier_to).await?;
        }
        if withdrawn || self.find_tip().await?.as_deref() != Some(from) {
            return Ok(Tried::Skipped);
        }
        let moved = async {
            checkout.lock(from, to).await?;
            // Now that the index is ours, nobody can commit here or switch to another branch.
            if !self.is_head(&checkout.git).await? || self.tip().await? != from {
                return Ok(Tried::Skipped);
            }
            let in_the_way = checkout.update(from, to).await?;
            if !in_the_way.is_empty() {
                return Ok(Tried::InTheWay(checkout.root.clone(), in_the_way));
            }
            self.update_ref(guard, &checkout.git, from, to, Some(&checkout.git_dir)).await?;
            Ok(Tried::Moved)
        };
        let tried = moved.await;
        match tried {
            Ok(_) => checkout.unlock().await?,
            Err(_) => self.finish(&checkout, from, to).await?,
        }
        tried
    }

    /// Ends an update that went wrong: unless the branch moved, the files go back.
    async fn finish(&self, checkout: &UserCheckout<'_>, from: &str, to: &str) -> Result {
        let finished = async {
            if checkout.has_begun().await? && !self.holds(to).await? {
                checkout.undo(from, to).await?;
            }
            checkout.unlock().await
        };
        finished.await.map_err(|error| {
            let what = format!("the files in {} are half updated", checkout.root.display());
            Error::caused(Code::LandingUnsettled, what, error)
        })
    }

    /// An empty `from` requires that there is no such branch yet.
    pub(super) async fn update_ref(
        &self,
        guard: &Guard,
        git: &Call,
        from: &str,
        to: &str,
        head_in: Option<&Path>,
    ) -> Result {
        let update = git.to("update-ref -m").args(["collab: land", &self.reference(), to, from]);
        let update = update.config("core.filesRefLockTimeout=1000").outliving_us();
        match update.change(guard).await {
            Err(_) if self.remove_our_ref_locks(to, head_in).await? => update.change(guard).await,
            result => result,
        }
    }

    /// Removes what a killed `update-ref` left, and says whether there was any.
    ///
    /// The branch's lock is ours if it names our commit. In a checkout of the branch, git holds an
    /// empty lock on `HEAD` from after it takes that one until after it has moved the branch.
    async fn remove_our_ref_locks(&self, to: &str, head_in: Option<&Path>) -> Result<bool> {
        let lock = self.repository.common_dir().join(self.reference()).with_added_extension("lock");
        let is_ours = files::read(&lock).await?.is_some_and(|content| call::line(&content) == to);
        if let Some(head_lock) = head_in.map(|git_dir| git_dir.join("HEAD.lock"))
            && files::read(&head_lock).await?.is_some_and(|content| content.is_empty())
            && (is_ours || self.find_tip().await?.as_deref() == Some(to))
        {
            files::remove(&head_lock).await?;
        }
        if is_ours {
            files::remove(&lock).await?;
        }
        Ok(is_ours)
    }

    async fn is_head(&self, git: &Call) -> Result<bool> {
        let head = git.to("symbolic-ref --quiet HEAD").answer().await?;
        Ok(head.is_some_and(|head| call::line(&head) == self.reference()))
    }

    /// The root and the git folder of the checkout that is on the branch.
    async fn checked_out(&self) -> Result<Option<(PathBuf, PathBuf)>> {
        let repository = &self.repository;
        let listed = {
            // Git cannot list while a worktree is half made.
            let _guard = repository.guard("worktrees").await?;
            repository.git().to("worktree list --porcelain -z").bytes().await?
        };
        let (on_branch, mut root) = (format!("branch {}", self.reference()), PathBuf::new());
        let mut roots = Vec::new();
        for field in fields(&listed) {
            if let Some(path) = field.strip_prefix(b"worktree ") {
                root = files::path(path);
            } else if field == on_branch.as_bytes() && files::exists(&root).await? {
                roots.push(root.clone());
            }
        }
        match &roots[..] {
            [] => Ok(None),
            // Git lists the wrong folder for a checkout whose git folder is elsewhere.
            [root] if root == repository.root() || self.is_head(&repository.git()).await? => {
                Ok(Some((repository.root().into(), repository.git_dir().into())))
            }
            [root] => match locate(repository.environment(), root).await? {
                (root, git_dir, common) if common == repository.common_dir() => {
                    Ok(Some((root, git_dir)))
                }
                _ => Err(busy(format!("its checkout {} is of another repository", root.display()))),
            },
            _ => {
                Err(busy(format!("it is checked out in {}", files::some_of(&files::names(roots)))))
            }
        }
    }

    async fn require_no_operation(&self) -> Result {
        let common_dir = self.repository.common_dir();
        let mut git_dirs = files::entries(&common_dir.join("worktrees")).await?;
        git_dirs.push(common_dir.into());
        for git_dir in git_dirs {
            for (file, operation) in OPERATIONS {
                let name = files::read(&git_dir.join(file)).await?.map(|name| call::line(&name));
                if name.is_some_and(|name| name == self.branch || name == self.reference()) {
                    return Err(busy(format!("{operation} of it is under way; end that first")));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn busy(message: String) -> Error {
    Error::new(Code::Busy, message)
}
