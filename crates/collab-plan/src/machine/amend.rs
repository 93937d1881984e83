//! Changing the plan of a task that exists.

use std::{num::NonZeroUsize, sync::Arc};

use collab_core::task::{Outcome, SubtaskId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Event, Request, Stage, State, Subtask};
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
    let (set, declared, removed) = Default::default();
    let mut amendment = Amendment {
        parallel: plan.parallel,
        land: plan.land.clone(),
        tables: plan.tables.clone(),
        set,
        declared,
        removed,
    };
    let (mut events, mut amended) = (Vec::new(), Amended::default());
    let mut is_listed = vec![false; state.subtasks.len()];
    for step in &plan.subtasks {
        let Some(place) = state.graph.place(&step.id) else {
            amended.added.push(step.id.clone());
            amendment.set.push(Arc::clone(step));
            continue;
        };
        is_listed[place] = true;
        let subtask = &state.subtasks[place];
        let is_declared = subtask.declared.as_ref() == Some(step);
        if matches!(subtask.stage(), Stage::Open | Stage::Completed) {
            amended.left_alone.extend((subtask.step != *step).then(|| step.id.clone()));
            amendment.declared.extend((!is_declared).then(|| Arc::clone(step)));
        } else if !is_declared || subtask.step != *step {
            amended.changed.push(step.id.clone());
            amendment.set.push(Arc::clone(step));
            if subtask.declared.is_none() || subtask.has_failed() {
                events.push(state.event(place, Change::Retried));
            }
        }
    }
    for (place, subtask) in state.subtasks.iter().enumerate() {
        if !is_listed[place] && subtask.declared.is_some() {
            amendment.removed.push(subtask.step.id.clone());
            match subtask.stage() {
                Stage::Open | Stage::Completed => &mut amended.left_alone,
                Stage::ToRun | Stage::GivenUp => &mut amended.removed,
            }
            .push(subtask.step.id.clone());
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
        let mut unmatched: Vec<_> = self.subtasks.iter().map(|it| it.declared.as_ref()).collect();
        for step in &plan.subtasks {
            match self.graph.place(&step.id).and_then(|place| unmatched[place].take()) {
                None => return Some(format!("subtask {} is new", step.id)),
                Some(earlier) if earlier != step => return step.difference_from(earlier),
                Some(_) => {}
            }
        }
        unmatched.into_iter().flatten().next().map(|step| format!("subtask {} is gone", step.id))
    }
}
