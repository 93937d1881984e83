//! Changing the plan of a task that exists.

use std::{num::NonZeroUsize, sync::Arc};

use collab_core::task::{Outcome, SubtaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Event, Place, Request, Stage, State, Subtask};
use crate::{
    definition::{Definition, Land, Step},
    file::tables::Tables,
    graph::Graph,
};

/// The difference between a task's plan and a later text of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Amendment {
    pub parallel: NonZeroUsize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub land: Option<Arc<Land>>,
    #[serde(default, skip_serializing_if = "Tables::is_empty")]
    pub tables: Tables,
    /// New subtasks, and those whose later attempts run another text.
    pub set: Vec<Arc<Step>>,
    /// Subtasks that are left alone, though the plan now says this of them.
    pub declared: Vec<Arc<Step>>,
    pub removed: Vec<SubtaskId>,
}

/// What an amendment did to the subtasks that differed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Amended {
    /// They are new.
    pub added: Vec<SubtaskId>,
    /// They take the new text, and those that had failed run again.
    pub changed: Vec<SubtaskId>,
    /// They are no longer in the plan, and will not run.
    pub removed: Vec<SubtaskId>,
    /// They are running or have completed, so the change does not apply to them.
    pub left_alone: Vec<SubtaskId>,
}

impl Amendment {
    /// One that adds these subtasks, and changes nothing else.
    pub(super) fn adding(state: &State, set: Vec<Arc<Step>>) -> Self {
        Self {
            parallel: NonZeroUsize::new(state.parallel).unwrap_or(NonZeroUsize::MIN),
            land: state.land.clone(),
            tables: state.tables.clone(),
            set,
            declared: Vec::new(),
            removed: Vec::new(),
        }
    }

    pub(super) fn apply_to(self, state: &mut State) -> Result<(), String> {
        (state.parallel, state.land) = (self.parallel.get(), self.land);
        // A session keeps what it started with, so new rules or a first budget need new sessions.
        if self.tables.rules != state.tables.rules
            || self.tables.has_budget() && !state.tables.has_budget()
        {
            state.subtasks.iter_mut().for_each(|subtask| subtask.is_amended = true);
        }
        state.is_out_of_budget &= self.tables.budget == state.tables.budget;
        state.tables = self.tables;
        let known = |id| state.graph.place(id).ok_or_else(|| format!("there is no subtask {id}"));
        for id in &self.removed {
            state.subtasks[known(id)?].declared = None;
        }
        for step in &self.declared {
            state.subtasks[known(&step.id)?].declared = Some(Arc::clone(step));
        }
        for step in self.set {
            match state.graph.place(&step.id).map(|place| &mut state.subtasks[place]) {
                Some(subtask) => {
                    subtask.is_amended |= subtask.step != step;
                    (subtask.declared, subtask.step) = (Some(Arc::clone(&step)), step);
                    subtask.stuck = None;
                }
                None => state.subtasks.push(Subtask::new(step)),
            }
        }
        let steps: Vec<_> =
            state.subtasks.iter().map(|subtask| Arc::clone(&subtask.step)).collect();
        state.graph = Graph::new(&steps).map_err(|flaw| flaw.problem)?;
        Ok(())
    }
}

/// The events that bring a task into line with a plan, and what they come to.
pub(crate) fn amend(state: &State, plan: &Definition) -> (Vec<Event>, Amended) {
    let mut amendment = Amendment {
        parallel: plan.parallel,
        land: plan.land.clone(),
        tables: plan.tables.clone(),
        ..Amendment::adding(state, Vec::new())
    };
    let (mut events, mut amended) = (Vec::new(), Amended::default());
    let mut is_listed = vec![false; state.subtasks.len()];
    for step in &plan.subtasks {
        let Some(place) = state.graph.place(&step.id) else {
            list(&mut amended.added, step);
            amendment.set.push(Arc::clone(step));
            continue;
        };
        is_listed[place] = true;
        let subtask = &state.subtasks[place];
        let is_declared = subtask.declared.as_ref() == Some(step);
        if subtask.open().is_some() || subtask.is_met() && !step.is_judge() {
            if subtask.step != *step {
                list(&mut amended.left_alone, step);
            }
            amendment.declared.extend((!is_declared).then(|| Arc::clone(step)));
        } else if !is_declared || subtask.step != *step {
            list(&mut amended.changed, step);
            amendment.set.push(Arc::clone(step));
            if !step.is_judge() && (subtask.declared.is_none() || subtask.has_failed()) {
                events.push(state.event(place, Change::Retried));
            }
        }
    }
    for (place, subtask) in state.subtasks.iter().enumerate() {
        if !is_listed[place] && subtask.declared.is_some() && !state.is_delegated(place) {
            amendment.removed.push(subtask.step.id.clone());
            // Work that it was to judge may still be under way.
            if subtask.step.is_judge() {
                continue;
            }
            match subtask.stage() {
                Stage::Open | Stage::Completed => list(&mut amended.left_alone, &subtask.step),
                Stage::ToRun | Stage::GivenUp => list(&mut amended.removed, &subtask.step),
            }
            events.extend(
                (subtask.stage() == Stage::ToRun).then(|| state.event(place, Change::CalledOff)),
            );
        }
    }
    let Amendment { set, declared, removed, parallel, land, tables } = &amendment;
    if set.len() + declared.len() + removed.len() > 0
        || parallel.get() != state.parallel
        || *land != state.land
        || *tables != state.tables
    {
        events.insert(0, Event::Amended(amendment.into()));
    }
    (events, amended)
}

/// A family's steps stand together, and are listed as one.
fn list(names: &mut Vec<SubtaskId>, step: &Step) {
    if names.last() != Some(step.name()) {
        names.push(step.name().clone());
    }
}

impl Subtask {
    pub(crate) fn has_failed(&self) -> bool {
        !matches!(self.request, Some(Request::CallOff(_)))
            && self.closing().is_some_and(|(verdict, _)| verdict.outcome == Outcome::Failed)
    }
}

impl State {
    /// Whether a plan lands where the task does. No amendment can change that.
    pub(crate) fn has_target_of(&self, plan: &Definition) -> bool {
        let [now, then] = [&plan.land, &self.land].map(|land| {
            land.as_ref().map(|land| (&land.checkout, &land.settings.into, &land.settings.remote))
        });
        now == then
    }

    /// A step that would change what its id stands for, which no amendment can do.
    pub(super) fn misfit<'p>(&self, plan: &'p Definition) -> Option<&'p Step> {
        plan.subtasks.iter().map(|step| &**step).find(|step| {
            match (self.graph.place(step.name()), self.graph.place(&step.id)) {
                (Some(head), _) if self.is_delegated(head) => true,
                (_, Some(place)) => {
                    self.subtasks[place].step.job.teamwork.part != step.job.teamwork.part
                }
                (head, None) => head.is_some() && !step.is_judge(),
            }
        })
    }

    pub(crate) fn is_delegated(&self, place: Place) -> bool {
        self.subtasks[self.graph.heads[place]].step.job.teamwork.lead.is_some()
    }

    /// The first way in which a plan differs from the task's latest.
    pub(crate) fn difference(&self, plan: &Definition) -> Option<String> {
        if plan.parallel.get() != self.parallel {
            return Some(format!("parallel was {}, and is now {}", self.parallel, plan.parallel));
        }
        if plan.land != self.land {
            return Some("[land] has changed".to_owned());
        }
        if plan.tables != self.tables {
            return Some("[rules], [budget], [price] or [notify] has changed, in it or in your configuration".to_owned());
        }
        let declared =
            |it: Place| self.subtasks[it].declared.as_ref().filter(|_| !self.is_delegated(it));
        let mut unmatched: Vec<_> = self.places().map(declared).collect();
        for step in &plan.subtasks {
            match self.graph.place(&step.id).and_then(|place| unmatched[place].take()) {
                None => return Some(format!("subtask {} is new", step.id)),
                Some(earlier) if earlier != step => {
                    let other = || format!("subtask {} has other candidates", step.name());
                    return Some(step.difference_from(earlier).unwrap_or_else(other));
                }
                Some(_) => {}
            }
        }
        unmatched.into_iter().flatten().next().map(|step| format!("subtask {} is gone", step.id))
    }
}
