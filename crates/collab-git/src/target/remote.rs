//! A target on a remote. It is read without writing any ref, and moved by a push without force.

use collab_core::{Code, Error};

use super::{Target, Tried};
use crate::{Result, guard::Guard};

pub(crate) const FETCH: &str = "fetch --quiet --no-tags --no-prune --no-write-fetch-head \
                     --no-recurse-submodules --no-write-commit-graph --refmap=";
pub(crate) const PUSH: &str = "push --quiet --no-follow-tags --recurse-submodules=no";

impl Target {
    /// Only a name is taken, since an address may hold a password and settings are stored.
    pub(super) async fn require_remote(&self, remote: &str) -> Result {
        let remotes = self.repository.git().to("remote").line().await?;
        if remotes.lines().any(|name| name == remote) {
            return Ok(());
        }
        let known: Vec<_> = remotes.lines().collect();
        let message = format!("`remote` must name one of the repository's remotes: {known:?}");
        Err(Error::new(Code::UnknownBranch, message))
    }

    /// It tries twice, since one dropped connection should not leave a batch of work stuck.
    pub(super) async fn fetch(&self, remote: &str) -> Result<Option<String>> {
        match self.fetch_once(remote).await {
            Err(_) => self.fetch_once(remote).await,
            found => found,
        }
    }

    async fn fetch_once(&self, remote: &str) -> Result<Option<String>> {
        let (git, reference) =
            (self.repository.pinned(self.repository.git()).await?, self.reference());
        let listed = git.to("ls-remote").args([remote, &reference]).line().await?;
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        let Some((tip, _)) = refs.find(|(_, name)| *name == reference) else { return Ok(None) };
        // Asked for by its id, a commit that is here already costs no connection.
        git.to(FETCH).args([remote, tip]).bytes().await?;
        Ok(Some(tip.to_owned()))
    }

    pub(super) async fn advance_remote(
        &self,
        guard: &Guard,
        remote: &str,
        from: &str,
        to: &str,
    ) -> Result<Tried> {
        // A push would also undo someone's rewind of the branch.
        if self.find_tip().await?.as_deref() != Some(from) {
            return Ok(Tried::Skipped);
        }
        self.push(guard, remote, to).await.map(|()| Tried::Moved)
    }

    pub(super) async fn push(&self, guard: &Guard, remote: &str, commit: &str) -> Result {
        let git = self.repository.pinned(self.repository.git()).await?;
        let push =
            git.to(PUSH).args([remote, &format!("{commit}:{}", self.reference())]).with_hooks();
        match push.guarded(guard).await? {
            ended if ended.is_success() => Ok(()),
            ended if ended.was_cut_short() => {
                let what = format!("a push to {self} may yet be accepted");
                Err(Error::caused(Code::LandingUnsettled, what, push.error(&ended)))
            }
            ended => Err(push.error(&ended)),
        }
    }
}
