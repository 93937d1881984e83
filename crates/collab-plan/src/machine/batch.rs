//! Which inputs may share a transaction.

use std::collections::HashSet;

use super::{Input, News, Place, State};

/// Inputs that are decided on one state and committed together. That is sound because each is about
/// a family of its own, and they share only slots, which are counted here, and claims, which the
/// transaction checks.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    places: HashSet<Place>,
    is_whole_task: bool,
    pub slots_taken: usize,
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

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }
}
