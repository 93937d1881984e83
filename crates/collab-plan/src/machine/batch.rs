//! Which inputs may share a transaction.

use std::collections::HashSet;

use super::{Actor, Change, Event, Input, News, Place, State};

/// Inputs that are decided on one state and committed together. That is sound because each is about
/// a family of its own, and they share only slots, which are counted here, and claims, which the
/// transaction checks.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    places: HashSet<Place>,
    is_whole_task: bool,
    slots_taken: usize,
    slots_freed: usize,
}

impl Batch {
    /// Makes room for an input about this subtask, or about the whole task, if there is any.
    pub(crate) fn admit(&mut self, state: &State, place: Option<Place>) -> bool {
        match place {
            _ if self.is_whole_task => false,
            Some(place) => self.places.insert(state.graph.heads[place]),
            None => {
                self.is_whole_task = self.places.is_empty();
                self.is_whole_task
            }
        }
    }

    /// Counts the slot that a start takes, if it takes one.
    pub(crate) fn count_slot(&mut self, state: &State, input: &Input) {
        let is_local = |place: &Place| state.subtasks[*place].step.job.terms.on.is_none();
        self.slots_taken += usize::from(match input {
            Input::Start { place, .. } => is_local(place),
            Input::News { place, news: News::Accepted(_), .. } => {
                !is_local(place) && state.land.is_none()
            }
            Input::News { news, .. } => matches!(news, News::Taken | News::Resumed),
            _ => false,
        });
    }

    /// Counts the slot that a node's last word on an attempt frees, for the node's next take.
    ///
    /// A coordinator's slot is free only after the commit, since the end of one attempt may change
    /// which is to start next.
    pub(crate) fn count_freed(&mut self, state: &State, actor: &Actor, events: &[Event]) {
        if let (Actor::Node { .. }, Some(Event::Subtask { place, change, .. })) =
            (actor, events.last())
            && matches!(**change, Change::Checked(_))
            && state.subtasks[*place].open().is_some_and(|open| !open.cancelled)
        {
            self.slots_freed += state.subtasks[*place].load().0;
        }
    }

    /// Whether the plan's `parallel` allows one more start.
    pub(crate) fn has_slot(&self, state: &State) -> bool {
        state.slots_in_use() + self.slots_taken < state.parallel.saturating_add(self.slots_freed)
    }

    /// Whether the next start would go into a slot that this batch frees.
    pub(crate) fn has_freed_slot(&self) -> bool {
        self.slots_taken < self.slots_freed
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }
}
