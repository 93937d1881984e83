//! What becomes of an attempt's files: saved from a worktree and landed, or put back in place.

use std::{collections::BTreeSet, path::PathBuf};

use collab_core::task::Outcome;
use collab_git::{LandOutcome, PathSnapshot, Work};
use serde::{Deserialize, Serialize};

use super::{Attempt, Change, Fact, Subtask, Verdict};
use crate::{
    Reason, ReasonCode,
    briefing::{PIECE_BYTES, cut},
};

/// How often a conflict goes back to its agent before it counts as a failure.
const CONFLICTS: u32 = 3;
const PATHS_NAMED: usize = 20;

/// A subtask's files, across its attempts.
#[derive(Debug, Clone, Default)]
pub(crate) struct Files {
    /// The number of the attempt that first had the worktree which it holds.
    pub worktree: Option<u32>,
    /// The nodes that have, or last had, a worktree of that name.
    pub nodes: BTreeSet<String>,
    /// What was saved last.
    pub work: Option<Box<Work>>,
    pub conflicts: u32,
    /// In place: what its `writes` held before its work.
    pub before: Option<Box<Baseline>>,
    /// What they held when its last attempt ended, since others may write there between attempts.
    pub left: Option<Box<PathSnapshot>>,
    /// The command that brings its work back, once that was taken out of the user's checkout.
    pub restore: Option<String>,
    /// Whether it has been stuck once over the edits that another subtask left.
    pub was_warned: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub snapshot: PathSnapshot,
    /// Whether none of the subtask's own edits is older.
    pub is_complete: bool,
}

/// Where an attempt's agent is to work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Workspace {
    pub directory: PathBuf,
    /// The files there that have a conflict to resolve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<String>,
}

/// What an attempt left in its worktree.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Saved {
    pub work: Work,
    /// The changed paths that its `writes` does not cover.
    pub outside: Vec<String>,
}

impl Files {
    pub(super) fn apply(&mut self, change: &Change) {
        match change {
            Change::Retried => (self.conflicts, self.before, self.left) = (0, None, None),
            // In place, what was saved is no part of the next attempt.
            Change::Opened { terms, .. } if terms.worktree.is_none() => {
                (self.work, self.restore) = (None, None)
            }
            Change::Opened { .. } if self.worktree.is_none() => self.nodes.clear(),
            Change::Noted(Fact::Taken(node)) => _ = self.nodes.insert(node.clone()),
            Change::Closed(verdict, _) if verdict.is_completed() => self.before = None,
            Change::Closed(verdict, _) => {
                self.conflicts += u32::from(verdict.code == Some(ReasonCode::Conflict))
            }
            Change::Noted(Fact::Stuck(reason)) => {
                self.was_warned |= reason.code == ReasonCode::LeftoverEdits
            }
            Change::Noted(Fact::Prepared { before, .. }) => {
                (self.before, self.left) = (before.clone(), None)
            }
            Change::Noted(Fact::Saved(work)) => self.work = Some(work.clone()),
            Change::Noted(Fact::Left(snapshot)) => self.left.clone_from(snapshot),
            Change::Noted(Fact::PutBack(restore)) => self.restore = Some(restore.clone()),
            Change::Noted(Fact::Released) => self.worktree = None,
            _ => {}
        }
    }
}

impl Subtask {
    /// Whether an attempt that is closed with this verdict is its last.
    pub(crate) fn is_final_failure(&self, verdict: &Verdict) -> bool {
        verdict.outcome == Outcome::Failed
            && (verdict.is_hopeless() || self.failures >= self.step.job.terms.retries)
    }

    /// Whether its edits in place are to be put back, or noted, before its claims are released.
    pub(super) fn needs_tidying(&self, attempt: &Attempt, verdict: &Verdict) -> bool {
        let may_be_followed = matches!(verdict.outcome, Outcome::Failed | Outcome::Deferred);
        self.files.before.is_some() && may_be_followed && !attempt.cancelled && !attempt.is_tidy
    }

    /// Whether it has work that the queue is to land, once its own check has passed.
    pub(super) fn has_work_to_land(&self, attempt: &Attempt, work: Option<&Work>) -> bool {
        attempt.terms.worktree.is_some()
            && !self.step.job.terms.only_reads()
            && work.is_some_and(|work| !work.changed.is_empty())
    }
}

/// Why the work of a turn that completed is refused before any check.
pub(super) fn unfit_work(
    subtask: &Subtask,
    attempt: &Attempt,
    Saved { work, outside }: &Saved,
) -> Option<Verdict> {
    let denied = attempt.report.as_ref().and_then(|report| report.denied.first());
    let (code, why) = match () {
        () if subtask.step.job.terms.only_reads() => return None,
        () if !work.protected.is_empty() => (
            ReasonCode::OutOfBounds,
            format!("It changes what is protected: {}.", some_of(&work.protected)),
        ),
        () if !outside.is_empty() => (
            ReasonCode::OutOfBounds,
            format!("It changes paths outside its `writes`: {}.", some_of(outside)),
        ),
        () if !work.unsaved.is_empty() => {
            (ReasonCode::OutOfBounds, format!("Git cannot save {}.", some_of(&work.unsaved)))
        }
        () if !work.changed.is_empty() || subtask.is_lead() => return None,
        () => (
            ReasonCode::Denied,
            format!("It changed nothing, and was denied this: {}", denied?.summary),
        ),
    };
    Some(Verdict::failed(code, why))
}

/// What follows from the queue's last word on an attempt's work.
pub(super) fn after_landing(subtask: &Subtask, attempt: &Attempt, landed: LandOutcome) -> Change {
    let words = cut(&landed.to_string(), PIECE_BYTES);
    Change::Checked(match landed {
        // Not even a cancel takes it off the target again.
        LandOutcome::Landed { commit } => {
            Verdict { commit: Some(commit), ..Verdict::completed(words) }
        }
        LandOutcome::Cancelled => Verdict::cancelled(),
        _ if attempt.cancelled => Verdict::cancelled(),
        LandOutcome::Unchanged => Verdict::completed(words),
        LandOutcome::Conflict { .. } if subtask.files.conflicts < CONFLICTS => {
            Verdict::new(Outcome::Deferred, ReasonCode::Conflict, words)
        }
        LandOutcome::Conflict { .. } => Verdict::failed(ReasonCode::Conflict, words),
        LandOutcome::Failed { .. } => Verdict::failed(
            ReasonCode::LandCheckFailed,
            format!(
                "The project's check fails when this work is merged with what has landed. {words}"
            ),
        ),
        LandOutcome::Protected { .. } => Verdict::failed(ReasonCode::OutOfBounds, words),
        LandOutcome::Stuck { .. } => {
            return Fact::LandingStuck(Reason::new(ReasonCode::CannotLand, words)).into();
        }
    })
}

pub(crate) fn some_of(paths: &[String]) -> String {
    let named = paths[..paths.len().min(PATHS_NAMED)].join(", ");
    match paths.len().saturating_sub(PATHS_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
