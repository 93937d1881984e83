//! Random plans, and random changes to them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use collab_core::task::{Access, Claim};
use collab_git::LandSettings;
use fastrand::Rng;

use crate::{
    Span, TurnOptions,
    definition::{
        AfterLoss, Definition, Delegation, Job, Judging, Land, Part, Role, Step, Teamwork, Terms,
    },
};

pub(super) const LABEL: &str = "gpu";
pub(super) const LOCKS: [&str; 3] = ["a", "b", "c"];

pub(super) fn plan(random: &mut Rng) -> Definition {
    let land = (random.usize(..5) < 2).then(|| {
        Arc::new(Land { checkout: "/".into(), settings: LandSettings::new("check"), address: None })
    });
    let mut plan = Definition {
        parallel: random.usize(1..4).try_into().unwrap(),
        subtasks: Vec::new(),
        land,
        tables: Default::default(),
    };
    for number in 0..random.usize(1..7) {
        plan.subtasks.extend(family(
            random,
            format!("s{number}"),
            &plan.subtasks,
            plan.land.is_some(),
        ));
    }
    plan
}

pub(super) fn amended(random: &mut Rng, plan: &Definition) -> Definition {
    let (mut plan, place) = (plan.clone(), random.usize(..plan.subtasks.len()));
    let (id, new) = (plan.subtasks[place].name().clone(), format!("s{}", random.usize(..9)));
    let is_needed = plan.subtasks.iter().any(|step| step.job.terms.after.contains(&id));
    let first = plan.subtasks.iter().position(|step| *step.name() == id).unwrap();
    let old = first..first + plan.subtasks.iter().filter(|step| *step.name() == id).count();
    let lands = plan.land.is_some();
    match random.usize(..4) {
        0 => plan.parallel = random.usize(1..4).try_into().unwrap(),
        1 if !is_needed && plan.subtasks.len() > old.len() => drop(plan.subtasks.drain(old)),
        2 if plan.subtasks.iter().all(|step| step.name().as_str() != new) => {
            plan.subtasks.extend(family(random, new, &plan.subtasks, lands))
        }
        _ => {
            let changed = family(random, id.to_string(), &plan.subtasks[..first], lands);
            plan.subtasks.splice(old, changed);
        }
    }
    plan
}

/// One subtask of a plan, with its candidates and its judge.
fn family(random: &mut Rng, id: String, earlier: &[Arc<Step>], lands: bool) -> Vec<Arc<Step>> {
    let mut writer = step(random, id, earlier, lands);
    let (name, plain) = (writer.id.clone(), Job { terms: Terms::default(), ..writer.job.clone() });
    let judging = Judging { by_person: random.usize(..4) == 0, rounds: random.u32(1..4) };
    writer.job.teamwork.judging = (lands && random.bool()).then_some(judging);
    let judge = writer.job.teamwork.judging.filter(|it| !it.by_person).map(|_| {
        let on = writer.job.terms.on.clone().filter(|_| random.bool());
        let terms = Terms { reads: Some(Vec::new()), retries: 1, on, ..Terms::default() };
        Step { job: Job { terms, ..plain }, ..writer.clone() }
            .into_part(&name, Part::Judge)
            .unwrap()
    });
    let mut writers = Vec::new();
    match random.usize(..6) {
        0 | 1 if lands => {
            writer.job.terms.locks.clear();
            let candidate =
                |number| writer.clone().into_part(&name, Part::Candidate(number)).unwrap();
            writers.extend((1..random.u32(2..5)).map(candidate));
        }
        2 | 3 if !writer.job.terms.background => {
            let mut job = writer.job.clone();
            job.terms.writes = Some(vec!["/file".into()]);
            let delegation = Delegation { jobs: vec![job], judge: judge.clone(), most: 3 };
            writer.job.teamwork.delegation = Some(delegation.into());
            writer.job.terms.team = Some(Role::Lead);
            writers.push(writer);
        }
        _ => writers.push(writer),
    }
    writers.into_iter().chain(judge).map(Arc::new).collect()
}

fn step(random: &mut Rng, id: String, earlier: &[Arc<Step>], lands: bool) -> Step {
    let on = match random.usize(..6) {
        0 => Some(BTreeSet::new()),
        1 => Some(BTreeSet::from([LABEL.to_owned()])),
        _ => None,
    };
    let background = !lands && on.is_none() && random.usize(..6) == 0;
    let terms = Terms {
        after: earlier
            .iter()
            .filter(|step| !step.is_judge() && step.candidate() < Some(2) && random.usize(..4) == 0)
            .map(|step| step.name().clone())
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
    let review_timeout = random.bool().then_some(Span(Duration::from_secs(20)));
    let job = Job {
        terms,
        options: TurnOptions { review_timeout, ..TurnOptions::default() }.into(),
        teamwork: Teamwork::default(),
    };
    Step { id: id.parse().unwrap(), prompt: "work".to_owned(), job }
}

pub(super) fn claims(step: &Step) -> Vec<Claim> {
    step.job.terms.locks.iter().map(|name| Claim::named(Access::Write, name)).collect()
}
