//! The subtasks that could start, and those of them that wait for a claim.
//!
//! Subtasks that wait for the same claim wait as one line. So when its holder leaves, one look at
//! the board serves them all, and a plan of any size costs the same for each subtask.

use std::collections::{BTreeMap, VecDeque};

use collab_core::task::{AttemptId, Claim};

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Lines whose claim may be free now. They have waited longest, and go first.
    woken: VecDeque<Line>,
    fresh: VecDeque<usize>,
    parked: BTreeMap<AttemptId, BTreeMap<String, Line>>,
}

#[derive(Debug)]
pub(super) struct Line {
    pub claim: Claim,
    pub steps: VecDeque<usize>,
}

impl Queue {
    pub(super) fn push(&mut self, step: usize) {
        self.fresh.push_back(step);
    }

    /// The claim that the next step waited for.
    pub(super) fn next_claim(&self) -> Option<&Claim> {
        self.woken.front().map(|line| &line.claim)
    }

    pub(super) fn pop(&mut self) -> Option<usize> {
        let Some(line) = self.woken.front_mut() else { return self.fresh.pop_front() };
        let step = line.steps.pop_front();
        self.woken.pop_front_if(|line| line.steps.is_empty());
        step
    }

    /// Has the next step, and all in line with it, wait until `holder` is closed.
    pub(super) fn park_next(&mut self, holder: AttemptId) {
        if let Some(line) = self.woken.pop_front() {
            self.park(holder, line);
        }
    }

    pub(super) fn park(&mut self, holder: AttemptId, mut line: Line) {
        let lines = self.parked.entry(holder).or_default();
        let key = format!("{:?} {}", line.claim.access(), line.claim.resource());
        match lines.get_mut(&key) {
            Some(longer) => longer.steps.append(&mut line.steps),
            None => _ = lines.insert(key, line),
        }
    }

    pub(super) fn remove(&mut self, step: usize) {
        let keeps_others = |line: &mut Line| {
            line.steps.retain(|&other| other != step);
            !line.steps.is_empty()
        };
        self.fresh.retain(|&other| other != step);
        self.woken.retain_mut(keeps_others);
        self.parked.retain(|_, lines| {
            lines.retain(|_, line| keeps_others(line));
            !lines.is_empty()
        });
    }

    /// The attempts that something waits for.
    pub(super) fn holders(&self) -> impl Iterator<Item = &AttemptId> {
        self.parked.keys()
    }

    pub(super) fn wake(&mut self, holder: &AttemptId) {
        self.woken.extend(self.parked.remove(holder).unwrap_or_default().into_values());
    }
}
