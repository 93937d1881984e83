//! The subtasks that could start, and those of them that wait for a claim.
//!
//! Subtasks that wait for the same claim wait as one line. When its holder leaves, they are tried
//! one by one, and the first that finds the claim taken again parks the whole line. So a plan of any
//! size costs the same for each subtask.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use collab_core::task::{AttemptId, Claim};

use super::Place;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Own(Place),
    /// An attempt of another task.
    Other(AttemptId),
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Those that have just released their claims to try again. Their edits are still in place, so they
    /// go before any that waited.
    retrying: BTreeSet<Place>,
    fresh: BTreeSet<Place>,
    lines: BTreeMap<Claim, Line>,
    in_line: HashMap<Place, Claim>,
    /// The lines that wait for each holder. Those under none have waited longest, and go first.
    waiting: BTreeMap<Option<Holder>, BTreeSet<Claim>>,
}

#[derive(Debug, Default)]
struct Line {
    holder: Option<Holder>,
    places: BTreeSet<Place>,
}

impl Queue {
    pub(super) fn push(&mut self, place: Place, is_retry: bool) {
        if !self.in_line.contains_key(&place) {
            if is_retry { &mut self.retrying } else { &mut self.fresh }.insert(place);
        }
    }

    pub(super) fn first(&self) -> Option<Place> {
        let woken = self.waiting.get(&None).and_then(|claims| self.lines.get(claims.first()?));
        self.retrying.first().or(woken.map_or(&self.fresh, |line| &line.places).first()).copied()
    }

    pub(super) fn remove(&mut self, place: Place) {
        self.fresh.remove(&place);
        self.retrying.remove(&place);
        let Some(claim) = self.in_line.remove(&place) else { return };
        if self
            .lines
            .get_mut(&claim)
            .is_some_and(|line| line.places.remove(&place) && line.places.is_empty())
        {
            self.unlist(&claim);
            self.lines.remove(&claim);
        }
    }

    /// Has a subtask, and all in line for the same claim, wait until `holder` is closed.
    pub(super) fn park(&mut self, place: Place, claim: Claim, holder: Holder) {
        self.remove(place);
        self.lines.entry(claim.clone()).or_default().places.insert(place);
        self.in_line.insert(place, claim.clone());
        self.list(claim, Some(holder));
    }

    pub(super) fn wake(&mut self, holder: Holder) {
        for claim in self.waiting.remove(&Some(holder)).unwrap_or_default() {
            self.list(claim, None);
        }
    }

    /// The attempts of other tasks that something waits for.
    pub(super) fn other_holders(&self) -> impl Iterator<Item = &AttemptId> {
        self.waiting.keys().rev().map_while(|holder| match holder {
            Some(Holder::Other(attempt)) => Some(attempt),
            _ => None,
        })
    }

    fn list(&mut self, claim: Claim, holder: Option<Holder>) {
        self.unlist(&claim);
        if let Some(line) = self.lines.get_mut(&claim) {
            line.holder.clone_from(&holder);
            self.waiting.entry(holder).or_default().insert(claim);
        }
    }

    fn unlist(&mut self, claim: &Claim) {
        let Some(Line { holder, .. }) = self.lines.get(claim) else { return };
        if self
            .waiting
            .get_mut(holder)
            .is_some_and(|claims| claims.remove(claim) && claims.is_empty())
        {
            self.waiting.remove(holder);
        }
    }
}
