//! Merging and checking, as the machine asks for them. Neither changes anything that a user sees.

use std::{path::Path, time::Duration};

use collab_core::{Code, Error};

use super::{
    Change, LandOutcome, Lander, Shape,
    machine::{Failure, Input, Key},
    passes,
};
use crate::{Result, call::Call, files, repository::Point};

const SIGNING_LIMIT: Duration = Duration::from_secs(60);

/// What a change gives to land, or why it gives nothing.
type OrOutcome<T> = std::result::Result<T, LandOutcome>;

impl Lander {
    pub(super) async fn merge(&self, changes: &[(Key, Change)], whole: bool) -> Input {
        self.merge_all(changes, whole).await.unwrap_or_else(|error| Input::CannotMerge {
            keys: changes.iter().map(|(key, _)| key.clone()).collect(),
            reason: format!("It cannot be merged: {error}"),
        })
    }

    async fn merge_all(&self, changes: &[(Key, Change)], whole: bool) -> Result<Input> {
        let git = self.repository.pinned(self.repository.objects());
        let (git, tip) = tokio::try_join!(git, self.target.tip())?;
        let base = self.repository.point(tip).await?;
        // Markers are rare, so one look at the whole chain saves a process for each change.
        let mut merges = self.chain(&git, &base, changes, false).await?;
        let points = [&base].into_iter().chain(merges.iter().flatten());
        if self.repository.may_be_marked(&points.map(|it| &*it.commit).collect::<Vec<_>>()).await? {
            merges = self.chain(&git, &base, changes, true).await?;
        }
        let merges = changes.iter().map(|(key, _)| key.clone()).zip(merges).collect();
        Ok(Input::Merged { turn: self.turn(), whole, base, merges })
    }

    /// Makes a commit for each change that can have one, each on top of the last.
    async fn chain(
        &self,
        git: &Call,
        base: &Point,
        changes: &[(Key, Change)],
        look_for_markers: bool,
    ) -> Result<Vec<OrOutcome<Point>>> {
        let stuck =
            |error| Err(LandOutcome::Stuck { reason: format!("It cannot be merged: {error}") });
        let (mut tip, mut merges) = (base.clone(), Vec::new());
        for (_, change) in changes {
            let tree = self.merged_tree(git, &tip, change, look_for_markers).await;
            merges.push(match tree.unwrap_or_else(stuck) {
                Ok(tree) => {
                    tip = Point { commit: self.commit(git, &tip, &tree, change).await?, tree };
                    Ok(tip.clone())
                }
                Err(outcome) => Err(outcome),
            });
        }
        Ok(merges)
    }

    /// The tree of `tip` with the change in it.
    async fn merged_tree(
        &self,
        git: &Call,
        tip: &Point,
        change: &Change,
        look_for_markers: bool,
    ) -> Result<OrOutcome<String>> {
        let repository = &self.repository;
        let base = match &change.shape {
            Shape::Merge => None,
            Shape::Squash { base, unresolved } if unresolved.is_empty() => Some(base.as_str()),
            Shape::Squash { unresolved, .. } => {
                return Ok(Err(LandOutcome::Conflict { paths: unresolved.clone() }));
            }
        };
        let merged = match repository.merge(git, tip, &change.commit, base).await {
            Err(_) if base.is_none() && self.is_unrelated(tip, change).await? => {
                let message = "it shares no history with the target; in a shallow clone, \
                               `git fetch --unshallow` may find some";
                return Err(Error::new(Code::GitFailed, message));
            }
            merged => merged?,
        };
        if let Some(paths) = merged.conflicts {
            return Ok(Err(LandOutcome::Conflict { paths }));
        }
        if merged.tree == tip.tree
            && (base.is_some() || repository.contains(&tip.commit, &change.commit).await?)
        {
            return Ok(Err(LandOutcome::Unchanged));
        }
        let protected = self.settings.protected_pathspecs();
        if !protected.is_empty() {
            let paths = repository.changed_among(&tip.tree, &merged.tree, &protected).await?;
            if !paths.is_empty() {
                return Ok(Err(LandOutcome::Protected { paths: files::names(paths) }));
            }
        }
        if !look_for_markers {
            return Ok(Ok(merged.tree));
        }
        let paths = repository.marked(&tip.tree, &merged.tree).await?;
        Ok(if paths.is_empty() { Ok(merged.tree) } else { Err(LandOutcome::Conflict { paths }) })
    }

    async fn is_unrelated(&self, tip: &Point, change: &Change) -> Result<bool> {
        let bases = self.repository.git().to("merge-base").args([&tip.commit, &change.commit]);
        Ok(bases.answer().await?.is_none())
    }

    async fn commit(&self, git: &Call, tip: &Point, tree: &str, change: &Change) -> Result<String> {
        let mut commit = git.to("commit-tree").args([tree, "-p", &tip.commit]);
        if change.shape == Shape::Merge {
            commit = commit.args(["-p", &change.commit]);
        }
        let commit = commit.input(change.message.as_bytes());
        if !self.signs {
            return commit.line().await;
        }
        let signed = commit.arg("-S").limit(SIGNING_LIMIT).line().await;
        signed.map_err(|error| Error::caused(Code::GitFailed, "its commit cannot be signed", error))
    }

    /// Puts all that a commit adds on disk. Our git syncs what it writes, but others' need not have.
    async fn sync(&self, base: &str, commit: &str) -> Result {
        let added = self
            .repository
            .objects()
            .to("rev-list --objects --no-object-names --missing=allow-promisor");
        let added = added.args([commit, "--not", base, "--"]).line().await?;
        let loose = added.lines().filter_map(|id| id.split_at_checked(2));
        let loose = loose.map(|(folder, name)| Path::new(folder).join(name)).collect();
        files::sync(&self.repository.common_dir().join("objects"), loose).await
    }

    pub(super) async fn check(&self, base: &str, commit: &str, batch: &[String]) -> Result<Input> {
        let mut checkout = self.pool.for_check().await?;
        let checked = async {
            checkout.reset(commit).await?;
            checkout.set_up(&self.settings).await?;
            let check = checkout.run("The check", &self.settings.check, self.settings.limit());
            Result::Ok(tokio::try_join!(check, self.sync(base, commit))?.0)
        };
        let failure = match checked.await {
            Ok(Ok(output)) => {
                passes::keep(&*self.queue.0.store, batch, output).await?;
                None
            }
            Ok(Err(output)) => Some(Failure::Red(output)),
            // The change may well be what broke it.
            Err(error) if error.code() == Code::SetupFailed => {
                Some(Failure::Red(error.to_string()))
            }
            Err(error) => Some(Failure::Unchecked(format!("It cannot be checked: {error}"))),
        };
        Ok(Input::Checked { commit: commit.to_owned(), failure })
    }
}
