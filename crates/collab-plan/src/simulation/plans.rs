//! Random plans, and random changes to them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use collab_core::task::{Access, Claim};
use collab_git::Settings;
use fastrand::Rng;

use crate::{
    Options, Span,
    definition::{AfterLoss, Definition, Job, Land, Step, Terms},
};

pub(super) const LABEL: &str = "gpu";
pub(super) const LOCKS: [&str; 3] = ["a", "b", "c"];

pub(super) fn plan(random: &mut Rng) -> Definition {
    let land = (random.usize(..5) < 2)
        .then(|| Arc::new(Land { checkout: "/".into(), settings: Settings::new("check") }));
    let mut plan = Definition {
        parallel: random.usize(1..4).try_into().unwrap(),
        subtasks: Vec::new(),
        land,
        tables: Default::default(),
    };
    for number in 0..random.usize(1..7) {
        plan.subtasks.push(step(random, format!("s{number}"), &plan.subtasks, plan.land.is_some()));
    }
    plan
}

pub(super) fn amended(random: &mut Rng, plan: &Definition) -> Definition {
    let (mut plan, place) = (plan.clone(), random.usize(..plan.subtasks.len()));
    let (id, new) = (plan.subtasks[place].id.clone(), format!("s{}", random.usize(..9)));
    let is_needed = plan.subtasks.iter().any(|step| step.job.terms.after.contains(&id));
    match random.usize(..4) {
        0 => plan.parallel = random.usize(1..4).try_into().unwrap(),
        1 if !is_needed && plan.subtasks.len() > 1 => drop(plan.subtasks.remove(place)),
        2 if plan.subtasks.iter().all(|step| step.id.as_str() != new) => {
            plan.subtasks.push(step(random, new, &plan.subtasks, plan.land.is_some()))
        }
        _ => {
            plan.subtasks[place] =
                step(random, id.to_string(), &plan.subtasks[..place], plan.land.is_some())
        }
    }
    plan
}

fn step(random: &mut Rng, id: String, earlier: &[Arc<Step>], lands: bool) -> Arc<Step> {
    let on = match random.usize(..6) {
        _ if lands => None,
        0 => Some(BTreeSet::new()),
        1 => Some(BTreeSet::from([LABEL.to_owned()])),
        _ => None,
    };
    let background = !lands && on.is_none() && random.usize(..6) == 0;
    let terms = Terms {
        after: earlier
            .iter()
            .filter(|_| random.usize(..4) == 0)
            .map(|step| step.id.clone())
            .collect(),
        locks: LOCKS.into_iter().filter(|_| random.usize(..4) == 0).map(str::to_owned).collect(),
        check: random.bool().then(|| "check".to_owned()),
        retries: random.u32(..3),
        writes: random.bool().then(|| vec!["/file".into()]),
        rate_limit_patience: random.bool().then_some(Span(Duration::from_secs(90))),
        lost: if !background && random.bool() { AfterLoss::Continue } else { AfterLoss::Wait },
        background,
        on,
        ..Terms::default()
    };
    Arc::new(Step {
        id: id.parse().unwrap(),
        prompt: "work".to_owned(),
        job: Job { terms, options: Options::default() },
    })
}

pub(super) fn claims(step: &Step) -> Vec<Claim> {
    step.job.terms.locks.iter().map(|name| Claim::named(Access::Write, name)).collect()
}
