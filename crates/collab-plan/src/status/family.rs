//! One row for a subtask, its candidates and its judge.

use super::SubtaskStatus;
use crate::machine::{Place, State};

/// Takes a row for each place, and gives those of the plan's subtasks and the delegates.
pub(super) fn fold(state: &State, rows: Vec<SubtaskStatus>) -> Vec<SubtaskStatus> {
    if state.subtasks.iter().all(|it| it.step.job.teamwork.part.is_none()) {
        return rows;
    }
    let mut rows: Vec<_> = rows.into_iter().map(Some).collect();
    let row_of = |head: Place| {
        let (front, step) = (state.front(head), &state.subtasks[head].step);
        let judge = state.judge(head).and_then(|it| rows[it].take());
        let mut row = match step.candidate() {
            None => rows[head].take()?,
            Some(_) => SubtaskStatus {
                id: step.name().clone(),
                usage: Default::default(),
                ..rows[front].clone()?
            },
        };
        row.candidates = state.writers(head).filter_map(|it| rows[it].take()).collect();
        row.judge = judge.filter(|it| it.attempt > 0 || it.reason.is_some()).map(Box::new);
        for part in row.candidates.iter().chain(row.judge.as_deref()) {
            row.usage += part.usage;
            row.started = row.started.into_iter().chain(part.started).min();
        }
        Some(row)
    };
    let heads = state.places().filter(|&place| state.graph.heads[place] == place);
    heads.filter_map(row_of).collect()
}
