//! One schedule: random steps under faults, and then calm until the task ends.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use collab_core::task::{Outcome, Party};
use proc_group::MachineId;

use super::{actions::Running, plans, process::Process, world::World};
use crate::{
    definition::Definition,
    machine::{Action, Actor, Event, Input, News, Phase, Place, Refusal, Stage, Subtask, decide},
};

const COORDINATOR: usize = 0;

struct Schedule {
    world: World,
    plan: Definition,
    members: Vec<Member>,
    /// Crashes and people interfere less until work waits to land, so that more of it gets there.
    is_gentle: bool,
}

struct Member {
    process: Process,
    /// For how many more of its turns it stands still.
    frozen: u32,
    /// For a person's cancel: the subtasks, and the log's length when it was committed.
    cancels: Option<(Vec<Place>, usize)>,
}

/// Panics if a promise is broken, and else says what the schedule met.
pub(super) fn run(seed: u64, is_traced: bool) -> BTreeSet<&'static str> {
    let (world, plan) = World::new(seed, is_traced);
    let is_gentle = world.state.land.is_some() && seed.is_multiple_of(3);
    let mut schedule = Schedule { world, plan, members: Vec::new(), is_gentle };
    (0..3).for_each(|lease| schedule.start(lease));
    for _ in 0..schedule.world.random.usize(50..if is_gentle { 2_000 } else { 900 }) {
        schedule.step();
    }
    schedule.finish();
    schedule.world.met
}

/// Whether a cancel came too late for it.
fn has_won(subtask: &Subtask) -> bool {
    subtask.is_completed() || subtask.open().is_some_and(|open| open.has_landed())
}

impl Schedule {
    /// Starts a coordinator or a node. One that still runs under that lease is fenced.
    fn start(&mut self, lease: usize) {
        let world = &mut self.world;
        world.fences[lease] += 1;
        let (actor, party) = if lease == COORDINATOR {
            let party = Party::agent(format!("coordinator {}", world.fences[lease]));
            world.append(&party, vec![Event::TakenOver(world.state.epoch + 1)]);
            (Actor::Coordinator(MachineId::current()), party)
        } else {
            let (name, labels) =
                (format!("node {lease}"), (lease == 1).then(|| plans::LABEL.to_owned()));
            (
                Actor::Node { name: name.clone(), labels: labels.into_iter().collect() },
                Party::operator(name),
            )
        };
        let process = Process::new(world, actor, party, Some((lease, world.fences[lease])));
        self.members.push(Member { process, frozen: 0, cancels: None });
    }

    fn holds(&self, lease: usize) -> bool {
        self.members
            .iter()
            .any(|member| member.process.lease == Some((lease, self.world.fences[lease])))
    }

    fn step(&mut self) {
        let (kind, lease) =
            (self.world.random.usize(..400), self.world.random.usize(..5).saturating_sub(2));
        let chosen = self.world.random.usize(..self.members.len().max(1));
        let (is_held, world) = (self.holds(lease), &mut self.world);
        let is_landing = |it: &Subtask| it.open().is_some_and(|open| open.phase == Phase::Landing);
        let is_spared =
            self.is_gentle && !world.state.subtasks.iter().any(is_landing) && !world.fault(5);
        match (kind, self.members.get_mut(chosen)) {
            (0..7 | 30..40, _) if is_spared => {}
            (0..3, Some(_)) => {
                world.met.insert("crashed");
                self.members.remove(chosen);
            }
            (3..5, Some(member)) => member.frozen = world.random.u32(..30),
            (5..7, _) => self.start(lease),
            (7..30, _) if !is_held => self.start(lease),
            (30..40, _) => self.person(),
            (40..43, _) => self.world.move_other_task(),
            (43..55, _) => self.world.now += Duration::from_secs(self.world.random.u64(..40)),
            (55..58, _) => self.world.move_queue(),
            (58..90, _) => _ = self.world.move_agent(),
            (90..96, _) => _ = self.world.attend_team(),
            _ => match self.members.get_mut(chosen) {
                Some(member) if member.frozen > 0 => member.frozen -= 1,
                Some(member) if kind % 5 < 3 => _ = member.process.drive(&mut self.world),
                Some(member) => _ = member.process.act(&mut self.world),
                None => {}
            },
        }
        self.let_exit();
    }

    fn let_exit(&mut self) {
        let world = &mut self.world;
        self.members.retain(|Member { process, cancels, .. }| {
            let is_done =
                !matches!(process.agenda.actor, Actor::Node { .. }) && process.is_idle(world);
            for (places, since) in cancels.iter().filter(|_| is_done) {
                for &place in
                    places.iter().filter(|&&place| !has_won(&process.state.subtasks[place]))
                {
                    world.report_cancel(place, *since);
                }
            }
            !is_done && !process.is_fenced
        });
    }

    fn submit(&mut self, input: Input) -> Result<(), Refusal> {
        let events = decide(&self.world.state, &Actor::Operator(None), input)?;
        self.world.append(&Party::operator("operator"), events);
        Ok(())
    }

    fn person(&mut self) {
        let place = self.world.random.usize(self.world.state.places());
        let subtask = self.world.state.subtasks[place].clone();
        let news = |news| Input::News { place, number: subtask.number(), news };
        let _ = match (self.world.random.usize(..16), subtask.open()) {
            (0..5, _) => self.cancel(Some(place)),
            (5, _) => self.cancel(None),
            (6..11, Some(attempt)) if attempt.doubt.is_some() => {
                let is_near = subtask.step.job.terms.on.is_none();
                let stop =
                    Running::new(Action::Stop, (place, attempt.number), &subtask, is_near, "");
                let proof = stop.stop(&mut self.world);
                let saved = stop.save(&mut self.world, &proof);
                // The stop takes time.
                (0..self.world.random.usize(..10)).for_each(|_| self.step());
                self.submit(news(News::GivenUp { proof, starts: attempt.processes.starts, saved }))
            }
            (6..11, _) => self.submit(Input::Retry(place)),
            (11, _) => self.submit(Input::RetryAll),
            (12, _) => {
                let outcome = [Outcome::Completed, Outcome::Failed, Outcome::Cancelled]
                    [self.world.random.usize(..3)];
                self.resolve(place, outcome)
            }
            _ => {
                let plan = plans::amended(&mut self.world.random, &self.plan);
                self.submit(Input::Amend(Arc::new(plan.clone()))).map(|()| {
                    assert_eq!(self.world.state.difference(&plan), None);
                    self.world.met.insert("amended");
                    self.plan = plan;
                })
            }
        };
    }

    fn resolve(&mut self, place: Place, mut outcome: Outcome) -> Result<(), Refusal> {
        let subtask = &self.world.state.subtasks[place];
        // A person's word would make a second winner.
        if subtask.step.candidate().is_some() && outcome == Outcome::Completed {
            outcome = Outcome::Failed;
        }
        let (number, tries) = (subtask.number(), subtask.open().ok_or(Refusal::Outdated)?.landings);
        if matches!(
            self.world.unland(((place, number), tries)),
            collab_git::LandOutcome::Landed { .. }
        ) {
            outcome = Outcome::Completed;
        }
        self.submit(Input::News {
            place,
            number,
            news: News::Resolved(outcome, "trust me".to_owned()),
        })
    }

    fn cancel(&mut self, only: Option<Place>) -> Result<(), Refusal> {
        let submitted = self.submit(only.map_or(Input::CancelAll, Input::Cancel));
        submitted.inspect_err(|_| _ = self.world.met.insert("cancel too late"))?;
        let state = &self.world.state;
        let places = state
            .places()
            .filter(|&it| only.is_none_or(|only| state.graph.heads[only] == state.graph.heads[it]));
        // Of a whole task, those that had failed for good are not cancelled.
        let is_meant = |&place: &Place| {
            let subtask = &self.world.state.subtasks[place];
            subtask.open().is_some() || !subtask.has_failed()
        };
        let cancels = Some((places.filter(is_meant).collect(), self.world.log.len()));
        let process =
            Process::new(&self.world, Actor::Operator(only), Party::operator("operator"), None);
        self.members.push(Member { process, frozen: 0, cancels });
        Ok(())
    }

    /// Without faults, a run ends and names what a person must do. Once that is done, all completes.
    fn finish(&mut self) {
        self.world.has_faults = false;
        self.world.move_other_task();
        (1..3)
            .filter(|&lease| !self.holds(lease))
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|lease| self.start(lease));
        for _ in 0..12 {
            self.start(COORDINATOR);
            self.run_to_the_end();
            let state = self.world.state.clone();
            if state.subtasks.iter().all(|it| {
                it.is_completed()
                    || !it.is_active()
                        && (it.declared.is_none() || it.is_outdone() || it.step.is_judge())
            }) {
                assert!(
                    state.subtasks.iter().all(|it| it.files.worktree.is_none()),
                    "a worktree stays held"
                );
                return;
            }
            for (place, subtask) in state.subtasks.iter().enumerate() {
                let overlaps = |other: &Subtask| {
                    other
                        .step
                        .job
                        .terms
                        .locks
                        .iter()
                        .any(|lock| subtask.step.job.terms.locks.contains(lock))
                };
                match (subtask.stage(), subtask.open()) {
                    _ if subtask.stuck.is_some() => {}
                    (Stage::ToRun, _) if state.is_out_of_budget => {}
                    // For a rival or a judge, which this loop also comes to.
                    _ if subtask.awaits_verdict() => {
                        let is_awaited = |it: Place| {
                            state.subtasks[it].is_active() && !state.subtasks[it].awaits_verdict()
                        };
                        assert!(
                            state.graph.family(place).any(is_awaited),
                            "work waits for nothing"
                        );
                    }
                    (Stage::ToRun, _)
                        if subtask.is_asleep()
                            && state.delegates(&subtask.who()).iter().any(|it| !it.1) => {}
                    (Stage::GivenUp, _) if subtask.is_set_aside => {
                        _ = self.submit(Input::Retry(place))
                    }
                    (_, Some(attempt)) => {
                        assert!(
                            attempt.doubt.is_some(),
                            "a run ends with {} open",
                            subtask.step.id
                        );
                        self.resolve(place, Outcome::Cancelled).unwrap();
                    }
                    (Stage::ToRun, _) => {
                        let was_held = state
                            .subtasks
                            .iter()
                            .any(|other| other.open().is_some() && overlaps(other));
                        assert!(
                            subtask.missing > 0 || was_held,
                            "a run ends though {} could start",
                            subtask.step.id
                        );
                    }
                    _ => {}
                }
            }
            self.submit(Input::RetryAll).unwrap();
        }
        panic!("the task does not complete: {:#?}", self.world.state);
    }

    fn run_to_the_end(&mut self) {
        for _ in 0..5_000 {
            let mut has_moved = self.world.move_agent() | self.world.attend_team();
            for Member { process, .. } in &mut self.members {
                has_moved |= process.drive(&mut self.world) | process.act(&mut self.world);
            }
            self.let_exit();
            if !self.holds(COORDINATOR) {
                return;
            }
            if !has_moved {
                let timers =
                    self.members.iter().filter_map(|member| member.process.agenda.next_timer());
                self.world.now = timers
                    .min()
                    .expect("a coordinator waits, and nothing will happen")
                    .max(self.world.now);
            }
        }
        panic!("a run does not end");
    }
}
