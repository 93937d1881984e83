//! Which subtask comes after which.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use collab_core::task::SubtaskId;

use super::definition::{Step, Who};

/// The dependencies between steps, by their places in the plan.
#[derive(Debug, Clone)]
pub(crate) struct Graph {
    places: HashMap<SubtaskId, usize>,
    pub needs: Vec<Vec<usize>>,
    pub dependants: Vec<Vec<usize>>,
    /// Every step, after all that it needs.
    pub order: Vec<usize>,
    /// For each step, the first of those that share its [name](Step::name).
    pub heads: Vec<usize>,
    /// The others of each head that has any.
    parts: HashMap<usize, Vec<usize>>,
    /// Each lead's delegates, oldest first.
    pub delegates: BTreeMap<Who, Vec<usize>>,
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
        let (mut places, mut heads) = (HashMap::new(), Vec::with_capacity(steps.len()));
        let (mut parts, mut delegates) =
            (HashMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (place, step) in steps.iter().enumerate() {
            // The subtask's own id stands for its first candidate.
            let alias = (step.candidate() == Some(1)).then(|| step.name());
            for id in alias.into_iter().chain([&step.id]) {
                if places.insert(id.clone(), place).is_some() {
                    let problem = format!("two subtasks have the id {id}");
                    return Err(Flaw { step: place, key: "id", problem });
                }
            }
            heads.push(places.get(step.name()).copied().unwrap_or(place));
            if heads[place] != place {
                parts.entry(heads[place]).or_default().push(place);
            }
            if let Some(lead) = &step.job.teamwork.lead {
                delegates.entry(lead.clone()).or_default().push(place);
            }
        }
        let (mut needs, mut dependants) = (Vec::new(), vec![Vec::new(); steps.len()]);
        for (step, Step { id, job, .. }) in steps.iter().map(|step| &**step).enumerate() {
            let place = |needed: &SubtaskId| {
                places.get(needed).map(|&place| heads[place]).ok_or_else(|| {
                    let problem =
                        format!("{id} comes after {needed}, and there is no such subtask");
                    Flaw { step, key: "after", problem }
                })
            };
            let mut needed: Vec<_> = job.terms.after.iter().map(place).collect::<Result<_, _>>()?;
            let others = needed.iter().filter_map(|head| parts.get(head)).flatten();
            needed.extend(Vec::from_iter(others.copied().filter(|&it| !steps[it].is_judge())));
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
            None => Ok(Self { places, needs, dependants, order, heads, parts, delegates }),
            Some(stuck) => Err(cycle(steps, &needs, &missing, stuck)),
        }
    }

    pub(crate) fn place(&self, id: &SubtaskId) -> Option<usize> {
        self.places.get(id).copied()
    }

    /// The step's *family*: all that stand for the same subtask of the plan, itself included.
    pub(crate) fn family(&self, place: usize) -> impl Iterator<Item = usize> + Clone {
        let head = self.heads[place];
        [head].into_iter().chain(self.parts.get(&head).into_iter().flatten().copied())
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
