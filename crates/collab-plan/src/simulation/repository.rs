//! A model of `collab-git`, whose own simulation covers the inside of the queue.

use std::collections::{BTreeMap, BTreeSet};

use collab_git::{LandOutcome, PathSnapshot, Work};
use serde_json::json;

use super::world::{Key, World};
use crate::machine::{Place, Saved};

#[derive(Debug, Default)]
pub(super) struct Repository {
    /// The worktrees that are held, by subtask and name.
    pub worktrees: BTreeSet<(Place, u32)>,
    pub saved: BTreeMap<Key, Saved>,
    /// Each change by its attempt and try. An outcome is final.
    pub queue: BTreeMap<(Key, u32), Option<LandOutcome>>,
    pub landed: BTreeSet<Place>,
}

pub(super) fn snapshot() -> PathSnapshot {
    serde_json::from_value(json!({"paths": [], "commit": "c", "exact": "e", "ignored": []}))
        .unwrap()
}

pub(super) fn work(changed: &[&str]) -> Work {
    let work = json!({"reference": "r", "commit": "c", "base": "b", "changed": changed, "protected": [], "unsaved": [], "unresolved": []});
    serde_json::from_value(work).unwrap()
}

impl World {
    /// Saving again gives what was saved first.
    pub(super) fn save(&mut self, key: Key) -> Saved {
        let changed: &[_] = if self.fault(10) { &[] } else { &["file"] };
        let outside = Vec::from_iter(
            self.fault(12).then(|| "file".to_owned()).filter(|_| !changed.is_empty()),
        );
        self.repository.saved.entry(key).or_insert(Saved { work: work(changed), outside }).clone()
    }

    /// The queue comes to its word on a change, unless it has.
    pub(super) fn drive_queue(&mut self, change: (Key, u32)) -> LandOutcome {
        if let Some(Some(outcome)) = self.repository.queue.get(&change) {
            return outcome.clone();
        }
        let outcome = match if self.has_faults { self.random.usize(..10) } else { usize::MAX } {
            0..3 => LandOutcome::Conflict { paths: vec!["file".to_owned()] },
            3 => LandOutcome::Failed { output: "red".to_owned() },
            4 => LandOutcome::Stuck { reason: "the target is red".to_owned() },
            5 => LandOutcome::Unchanged,
            _ => {
                self.check_landing(change.0);
                LandOutcome::Landed { commit: "c".to_owned() }
            }
        };
        self.repository.queue.insert(change, Some(outcome.clone()));
        outcome
    }

    /// The queue lands a change that its submitter no longer waits for.
    pub(super) fn move_queue(&mut self) {
        let open: Vec<_> = self
            .repository
            .queue
            .iter()
            .filter(|(_, outcome)| outcome.is_none())
            .map(|(change, _)| *change)
            .collect();
        if let Some(change) = self.random.choice(open) {
            self.drive_queue(change);
        }
    }

    pub(super) fn unland(&mut self, change: (Key, u32)) -> LandOutcome {
        self.repository
            .queue
            .entry(change)
            .or_default()
            .get_or_insert(LandOutcome::Cancelled)
            .clone()
    }
}
