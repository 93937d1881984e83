//! Which subtask comes after which.

use std::{collections::HashMap, sync::Arc};

use collab_core::task::SubtaskId;

use super::definition::Step;

/// The dependencies between steps, by their places in the plan.
#[derive(Debug, Clone)]
pub(crate) struct Graph {
    places: HashMap<SubtaskId, usize>,
    pub needs: Vec<Vec<usize>>,
    pub dependants: Vec<Vec<usize>>,
    /// Every step, after all that it needs.
    pub order: Vec<usize>,
}

/// Why steps make no graph.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub step: usize,
    pub key: &'static str,
    pub problem: String,
}

impl Graph {
    pub(crate) fn new(steps: &[Arc<Step>]) -> Result<Self, Flaw> {
        let mut places = HashMap::new();
        for (step, id) in steps.iter().map(|step| &step.id).enumerate() {
            if places.insert(id.clone(), step).is_some() {
                return Err(Flaw {
                    step,
                    key: "id",
                    problem: format!("two subtasks have the id {id}"),
                });
            }
        }
        let (mut needs, mut dependants) = (Vec::new(), vec![Vec::new(); steps.len()]);
        for (step, Step { id, job, .. }) in steps.iter().map(|step| &**step).enumerate() {
            let place = |needed: &SubtaskId| {
                places.get(needed).copied().ok_or_else(|| {
                    let problem =
                        format!("{id} comes after {needed}, and there is no such subtask");
                    Flaw { step, key: "after", problem }
                })
            };
            let needed: Vec<_> = job.terms.after.iter().map(place).collect::<Result<_, _>>()?;
            needed.iter().for_each(|&earlier| dependants[earlier].push(step));
            needs.push(needed);
        }

        let mut missing: Vec<_> = needs.iter().map(Vec::len).collect();
        let mut order: Vec<_> = (0..steps.len()).filter(|&step| missing[step] == 0).collect();
        let mut visited = 0;
        while let Some(&step) = order.get(visited) {
            visited += 1;
            for &later in &dependants[step] {
                missing[later] -= 1;
                order.extend((missing[later] == 0).then_some(later));
            }
        }
        match missing.iter().position(|&count| count > 0) {
            None => Ok(Self { places, needs, dependants, order }),
            Some(stuck) => Err(cycle(steps, &needs, &missing, stuck)),
        }
    }

    pub(crate) fn place(&self, id: &SubtaskId) -> Option<usize> {
        self.places.get(id).copied()
    }
}

/// Each stuck step needs another stuck one, so following them comes round.
fn cycle(steps: &[Arc<Step>], needs: &[Vec<usize>], missing: &[usize], mut step: usize) -> Flaw {
    let (mut path, mut met) = (Vec::new(), HashMap::new());
    while !met.contains_key(&step) {
        met.insert(step, path.len());
        path.push(steps[step].id.as_str());
        step = needs[step].iter().copied().find(|&needed| missing[needed] > 0).unwrap_or(step);
    }
    let round = path[met[&step]..].join(" after ");
    Flaw {
        step,
        key: "after",
        problem: format!("there is a cycle: {round} after {}", steps[step].id),
    }
}
