//! The landing queue: what goes in, what comes out, and its record in the store.

mod driver;
mod effects;
mod machine;
mod passes;
#[cfg(test)]
mod simulation;

use std::{fmt, sync::Arc};

use collab_core::{
    Code, Digest, Error,
    store::{Commit, Lease, Store, StreamName},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::machine::{Event, State};
pub use self::passes::check_output;
pub(crate) use self::{
    driver::Lander,
    machine::{Input, Key, Moved},
};
use crate::{
    Message, Repository, Result, Work, files,
    journal::{Journal, to_json},
};

/// Something to land.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    commit: String,
    shape: Shape,
    message: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Shape {
    Squash { base: String, unresolved: Vec<String> },
    Merge,
}

impl Change {
    /// Saved work, to land as one commit.
    pub fn squash(work: &Work, message: &Message) -> Self {
        let shape = Shape::Squash { base: work.base.clone(), unresolved: work.unresolved.clone() };
        Self { commit: work.commit.clone(), shape, message: message.to_string().into() }
    }

    /// Branches or other revisions as they are now, each to land with its history as a merge commit.
    pub async fn merges(
        repository: &Repository,
        revisions: &[(&str, Message)],
    ) -> Result<Vec<Self>> {
        // A branch comes before a tag of the same name. A line feed would shift the answers.
        let ask = |name: &str| {
            format!(
                "refs/heads/{0}^{{commit}}\n{0}^{{commit}}\n",
                name.replace(char::is_control, "?")
            )
        };
        let asked: String = revisions.iter().map(|(name, _)| ask(name)).collect();
        let found =
            repository.git().to("cat-file --batch-check=%(objectname)").input(asked).line().await?;
        let mut answers = found.lines().map(|line| (!line.contains(' ')).then_some(line));
        let change = |(name, message): &(&str, Message)| {
            let commit = answers.next().flatten().or(answers.next().flatten());
            let unknown = || Error::new(Code::UnknownBranch, format!("{name:?} names no commit"));
            let commit = commit.ok_or_else(unknown)?.to_owned();
            Ok(Self { commit, shape: Shape::Merge, message: message.to_string().into() })
        };
        revisions.iter().map(change).collect()
    }
}

/// What finally became of a change. To try it again, submit it under a new id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum LandOutcome {
    /// The target holds it.
    Landed {
        /// The commit that was made for it.
        commit: String,
    },
    /// The target already had all of it, so no commit was made.
    Unchanged,
    /// It conflicts with the target, or would add conflict markers to it.
    Conflict {
        /// The files.
        paths: Vec<String>,
    },
    /// The check passes without it, and fails with it.
    Failed {
        /// How the check ended, and the end of its output.
        output: String,
    },
    /// It would change paths that `protect` matches.
    Protected {
        /// The paths.
        paths: Vec<String>,
    },
    /// Something that is not the change's fault needs a person.
    Stuck {
        /// What it is.
        reason: String,
    },
    /// It was cancelled, and will never land.
    Cancelled,
}

impl fmt::Display for LandOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Landed { commit } => write!(f, "It landed as {commit:.12}."),
            Self::Unchanged => f.write_str("The target already has it."),
            Self::Conflict { paths } if paths.is_empty() => {
                f.write_str("It conflicts with the target over a renamed folder.")
            }
            Self::Conflict { paths } => {
                write!(f, "It has a conflict, or conflict markers, in {}.", files::some_of(paths))
            }
            Self::Protected { paths } => {
                write!(f, "It changes what is protected: {}.", files::some_of(paths))
            }
            Self::Failed { output: text } | Self::Stuck { reason: text } => f.write_str(text),
            Self::Cancelled => f.write_str("It was cancelled."),
        }
    }
}

/// One target's queue in the store. The stream holds the open changes. An outcome is a key of its
/// own, so that the state does not grow with all that was ever landed.
#[derive(Debug)]
pub(crate) struct Queue(Journal<State>);

impl Queue {
    pub(crate) async fn open(store: &Arc<dyn Store>, target: Digest) -> Result<Self> {
        Journal::open(store, StreamName::new("landing", target)).await.map(Self)
    }

    /// Decides on an input, and records what follows from it.
    pub(crate) async fn feed(&self, input: &Input, fence: Option<&Lease>) -> Result {
        loop {
            let view = self.0.view().await?;
            let mut ended = Vec::new();
            for key in input.new_keys() {
                if self.outcome(key).await?.is_some() {
                    ended.push(key.clone());
                }
            }
            let events = view.decide(input, &ended);
            if events.is_empty() {
                return Ok(());
            }
            let mut commit = Commit::new();
            fence.inspect(|lease| _ = commit.fence(lease));
            for event in &events {
                tracing::debug!(queue = %self.0.name, ?event);
                if let Event::Closed { key, outcome } = event {
                    commit.key(self.outcome_key(key), to_json(outcome)?);
                }
            }
            if view.commit(events, commit).await? {
                return Ok(());
            }
        }
    }

    pub(crate) async fn outcome(&self, key: &Key) -> Result<Option<LandOutcome>> {
        let stored = self.0.store.key(&self.outcome_key(key)).await?;
        let damaged = |error| Error::caused(Code::StoreDamaged, "an outcome is unreadable", error);
        stored.map(|json| serde_json::from_str(&json).map_err(damaged)).transpose()
    }

    pub(crate) async fn is_open(&self, key: &Key) -> Result<bool> {
        Ok(self.0.view().await?.entry(key).is_some())
    }

    /// Waits until the change is open no more, and gives its outcome.
    pub(crate) async fn closed(&self, key: &Key) -> Result<LandOutcome> {
        self.until(|state| state.entry(key).is_none()).await?;
        let unknown =
            || Error::new(Code::InvalidArgument, format!("{:?} was never submitted", key.id));
        self.outcome(key).await?.ok_or_else(unknown)
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) -> Result {
        loop {
            let view = self.0.view().await?;
            if holds(&view) {
                return Ok(());
            }
            let seen = view.position();
            drop(view);
            self.0.changed(seen).await?;
        }
    }

    fn outcome_key(&self, key: &Key) -> String {
        let change = Digest::of_parts([key.owner.as_bytes(), key.id.as_bytes()]);
        format!("{}/{change}", self.0.name)
    }
}
