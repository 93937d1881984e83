//! An attempt's worktree, and the landing of its work.

use collab_core::{Code, Error};
use collab_git::{Change, LandOutcome, Landing, Message, Work};

use super::{Reporter, Subject};
use crate::{
    definition::Land,
    is_outage,
    machine::{News, Phase, Saved, Workspace},
    roster::own_stream,
};

/// A record must fit into an envelope, so of a very large change it names only the first paths.
const LISTED_BYTES: usize = 64 * 1024;

impl Subject {
    async fn landing(&self) -> Result<Landing, Error> {
        self.landing.get(&self.plans, &self.id.task).await
    }

    /// The landing that has its worktree.
    async fn workshop(&self) -> Result<(Landing, &Land), Error> {
        let node = self.attempt.node();
        if let Some(other) = node.filter(|node| *node != own_stream().as_str()) {
            return Err(Error::new(Code::WrongMachine, format!("its worktree is with {other}")));
        }
        let land =
            self.land.as_ref().ok_or_else(|| Error::new(Code::InvalidPlan, "it has no [land]"))?;
        Ok((self.landing.of_work(&self.plans, &self.id.task, node.is_some()).await?, land))
    }

    fn worktree_name(&self) -> Option<String> {
        self.attempt.terms.worktree.map(|first| match first {
            1 => self.id.subtask.to_string(),
            _ => format!("{}/{first}", self.id.subtask),
        })
    }

    fn change_id(&self) -> String {
        format!("{}/{}/{}", self.id.subtask, self.id.number, self.attempt.landings)
    }

    /// The place in its worktree for its `cwd`, on the target's tip and with its earlier work.
    pub(super) async fn prepare_worktree(&self) -> Result<Option<Workspace>, Error> {
        let Some(name) = self.worktree_name() else { return Ok(None) };
        let (terms, (landing, land)) = (&self.step.job.terms, self.workshop().await?);
        for work in self.to_judge.iter().chain(self.files.work.as_deref()) {
            landing.fetch(work).await.map_err(out_of_reach)?;
        }
        let worktree = match (self.step.is_judge(), &self.to_judge[..]) {
            (true, [only]) => landing.copy(&name, Some(only)).await,
            (true, _) => landing.copy(&name, None).await,
            (false, _) => landing.worktree(&name).await,
        };
        let worktree =
            worktree.map_err(|it| if land.address.is_some() { out_of_reach(it) } else { it })?;
        let mut conflicts = match &self.files.work {
            None => Vec::new(),
            Some(work) => match worktree.update(work).await {
                // Its agent has been told what cannot be saved.
                Err(error) if error.code() == Code::WorkUnsaved => Vec::new(),
                updated => updated?,
            },
        };
        shorten(&mut conflicts);
        let outside = || {
            Error::new(
                Code::MissingDirectory,
                format!("{} is not in the checkout", terms.cwd.display()),
            )
        };
        let cwd = land.locate(&landing, &terms.cwd).await?.ok_or_else(outside)?;
        let directory = worktree.map(&cwd).await?.ok_or_else(outside)?;
        // Git keeps no empty folder.
        tokio::fs::create_dir_all(&directory).await.map_err(|error| {
            Error::caused(
                Code::MissingDirectory,
                format!("cannot make {}", directory.display()),
                error,
            )
        })?;
        Ok(Some(Workspace { directory, conflicts }))
    }

    /// Saves what is in its worktree, if it has one and that is not on record yet.
    pub(crate) async fn save(&self) -> Result<Option<Box<Saved>>, Error> {
        // A turn's end is judged by what was saved, and saving again gives the same.
        let is_due = self.attempt.agent.is_some()
            && !self.step.is_judge()
            && (!self.attempt.is_saved || matches!(self.attempt.phase, Phase::Reported(_)));
        let Some(name) = self.worktree_name().filter(|_| is_due) else { return Ok(None) };
        let saved = async {
            let (landing, land) = self.workshop().await?;
            let gone = || Error::new(Code::MissingDirectory, "its worktree is gone");
            let worktree = landing.find_worktree(&name).await?.ok_or_else(gone)?;
            let work = worktree.save(&self.id.number.to_string()).await?;
            if land.address.is_some() {
                landing.publish(&work).await?;
            }
            let (writes, mut allowed) = (self.step.job.terms.explicit_writes(), Vec::new());
            for path in writes {
                allowed.extend(land.locate(&landing, path).await?);
            }
            let outside = match writes {
                [] => Vec::new(),
                _ => work.outside(landing.repository(), &allowed).await?,
            };
            Ok(Some(Box::new(Saved { work: shortened(work), outside })))
        };
        saved.await.map_err(|error: Error| match is_outage(&error) {
            true => error,
            false => Error::caused(Code::Io, "its work cannot be saved", error),
        })
    }

    pub(super) async fn land(&self, reporter: &Reporter) -> Result<(), Error> {
        let work = self
            .files
            .work
            .as_ref()
            .ok_or_else(|| Error::new(Code::NoResult, "it has no saved work"))?;
        let report = self.attempt.report.as_ref().map_or("", |report| &report.verdict.text.start);
        let message =
            Message::new(self.step.job.terms.title.as_ref().unwrap_or(&self.step.prompt), report)
                .trailer("Collab-Task", self.id.task.as_str())
                .trailer("Collab-Subtask", self.step.name().as_str());
        let id = self.change_id();
        self.landing().await?.fetch(work).await?;
        self.landing().await?.submit(&id, Change::squash(work, &message)).await?;
        // Asked for anew, since an amendment may have closed the first meanwhile.
        let outcome = self.landing().await?.outcome(&id).await?;
        reporter.tell(News::Landed(outcome, self.attempt.landings)).await.map(drop)
    }

    /// Makes sure that its work never lands, unless it has.
    pub(crate) async fn unland(&self) -> Result<LandOutcome, Error> {
        self.landing().await?.cancel(&self.change_id()).await
    }

    /// Frees its worktree in the user's checkout, or in this node's clone.
    pub(super) async fn release(&self, is_on_node: bool) -> Result<(), Error> {
        let released = async {
            let Some(name) = self.worktree_name() else { return Ok(()) };
            let landing = self.landing.of_work(&self.plans, &self.id.task, is_on_node).await?;
            match landing.find_worktree(&name).await? {
                Some(worktree) => worktree.release().await,
                None => Ok(()),
            }
        };
        match released.await {
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => tracing::warn!(%error, "a worktree stays held until `collab gc`"),
            Ok(()) => {}
        }
        Ok(())
    }
}

/// Git does not say whether a remote is away only for now, so it is tried again for a while.
fn out_of_reach(error: Error) -> Error {
    match error.code() {
        Code::GitFailed => Error::caused(Code::Io, "its worktree cannot be made ready", error),
        _ => error,
    }
}

pub(super) fn shortened(mut work: Work) -> Work {
    [&mut work.changed, &mut work.protected, &mut work.unsaved, &mut work.unresolved]
        .into_iter()
        .for_each(shorten);
    work
}

fn shorten(paths: &mut Vec<String>) {
    let mut bytes = 0;
    paths.retain(|path| {
        bytes += path.len() + 3;
        bytes <= LISTED_BYTES
    });
}
