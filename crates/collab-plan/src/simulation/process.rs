//! A driver whose steps the schedule takes one at a time, so that anything can come between them.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use collab_core::{
    Digest, SessionId,
    task::{AttemptId, Claim, Party},
};
use serde_json::json;

use super::{
    actions::{Move, Running},
    plans,
    world::World,
};
use crate::machine::{
    Actor, Agenda, Agent, Batch, Due, Event, Input, News, Order, Place, Refusal, State, decide,
};

pub(super) struct Process {
    party: Party,
    /// Which lease it holds, and under which fence.
    pub lease: Option<(usize, u64)>,
    pub state: State,
    position: usize,
    pub agenda: Agenda,
    /// Each with a serial number, since a reply must not reach a later action.
    actions: BTreeMap<Place, (u32, Running)>,
    serial: u32,
    undecided: VecDeque<(Input, u32)>,
    replies: Vec<(Place, u32, bool)>,
    prepared: Option<Prepared>,
    pub is_fenced: bool,
}

/// A transaction that is decided, and on its way to the store.
struct Prepared {
    board_version: u32,
    events: Vec<Event>,
    inputs: Vec<(Input, u32)>,
}

impl Process {
    pub(super) fn new(
        world: &World,
        actor: Actor,
        party: Party,
        lease: Option<(usize, u64)>,
    ) -> Self {
        let mut process = Self {
            party,
            lease,
            state: world.first.clone(),
            position: 0,
            agenda: Agenda::new(actor, Duration::from_secs(5), &world.first),
            actions: BTreeMap::new(),
            serial: 0,
            undecided: VecDeque::new(),
            replies: Vec::new(),
            prepared: None,
            is_fenced: false,
        };
        process.catch_up(world);
        process
    }

    fn catch_up(&mut self, world: &World) -> bool {
        for (at, event) in &world.log[self.position..] {
            self.state.apply(event.clone(), *at, |place| self.agenda.touch(place)).unwrap();
        }
        std::mem::replace(&mut self.position, world.log.len()) < world.log.len()
    }

    pub(super) fn is_idle(&self, world: &World) -> bool {
        let is_busy =
            self.prepared.is_some() || !self.undecided.is_empty() || !self.replies.is_empty();
        !is_busy && self.position == world.log.len() && self.agenda.is_idle(&self.state)
    }

    /// One half of the driver's loop: up to the commit, or the commit. Says whether it did anything.
    pub(super) fn drive(&mut self, world: &mut World) -> bool {
        if let Some(prepared) = self.prepared.take() {
            self.commit(world, prepared);
            return true;
        }
        // A wake-up may be lost, or come for no reason.
        let mut has_moved = !world.fault(4) && self.catch_up(world);
        if world.fault(4) {
            self.agenda.touch(world.random.usize(self.state.places()));
        }
        for holder in self.agenda.other_holders().cloned().collect::<Vec<_>>() {
            if world.other.as_ref().is_none_or(|(_, held_by)| *held_by != holder) {
                self.agenda.released(&holder);
            }
        }
        for order in self.agenda.review(&self.state, world.now) {
            has_moved = true;
            let Order::Run(place, action) = order else { continue };
            self.drop_action(world, place);
            let subtask = &self.state.subtasks[place];
            let is_near = matches!(self.agenda.actor, Actor::Node { .. })
                == subtask.step.job.terms.on.is_some();
            self.serial += 1;
            let key = (place, subtask.number());
            let running =
                action.map(|action| Running::new(action, key, subtask, is_near, &self.party.agent));
            self.actions.extend(running.map(|running| (place, (self.serial, running))));
        }
        for (place, serial, was_current) in self.replies.drain(..) {
            has_moved = true;
            if let Some((_, running)) =
                self.actions.get_mut(&place).filter(|(current, _)| *current == serial)
            {
                running.reply = Some(was_current);
            }
        }
        has_moved |= !self.undecided.is_empty() || self.agenda.has_news(&self.state);
        self.prepare(world);
        has_moved || self.prepared.is_some()
    }

    fn prepare(&mut self, world: &mut World) {
        let mut prepared =
            Prepared { board_version: world.board_version, events: Vec::new(), inputs: Vec::new() };
        let (mut batch, mut claimed) = (Batch::default(), Vec::<(Claim, AttemptId)>::new());
        for (input, serial) in std::mem::take(&mut self.undecided) {
            let place = input.place().unwrap();
            if self.actions.get(&place).is_none_or(|(current, _)| *current != serial) {
                continue;
            }
            if !batch.admit(&self.state, Some(place)) {
                self.undecided.push_back((input, serial));
                continue;
            }
            match decide(&self.state, &self.agenda.actor, input.clone()) {
                Ok(events) => {
                    batch.count_freed(&self.state, &self.agenda.actor, &events);
                    prepared.events.extend(events);
                    prepared.inputs.push((input, serial));
                }
                Err(Refusal::Outdated) => self.replies.push((place, serial, false)),
                Err(_) => self.fail(world, place),
            }
        }
        while let Some((place, due)) = self.agenda.next_start(&self.state, &batch, true) {
            if !batch.admit(&self.state, Some(place)) {
                continue;
            }
            let (subtask, mut claims) = (&self.state.subtasks[place], Vec::new());
            let news = |news| Input::News { place, number: subtask.number(), news };
            let input = match due {
                Due::Resume => news(News::Resumed),
                _ if world.fault(10) => {
                    self.agenda.failed(place, "no host", world.random.bool(), world.now);
                    continue;
                }
                Due::Staff => {
                    let node = subtask.open().unwrap().node();
                    news(News::Accepted(agent(node.unwrap_or(subtask.step.id.as_str()))))
                }
                Due::Take(_) if self.state.land.is_some() => news(News::Taken),
                Due::Take(_) => news(News::Accepted(agent(&self.party.agent))),
                _ => {
                    claims = plans::claims(&subtask.step);
                    let held = |claim: &Claim| {
                        let in_batch = claimed
                            .iter()
                            .find(|(held, _)| held == claim)
                            .map(|(_, holder)| holder.clone());
                        Some((claim.clone(), world.holder(claim).or(in_batch)?))
                    };
                    if let Some((claim, holder)) = claims.iter().find_map(held) {
                        self.agenda.park(&self.state, place, claim, holder);
                        world.met.insert("parked");
                        continue;
                    }
                    let terms = &subtask.step.job.terms;
                    let is_ready =
                        terms.on.is_none() && self.state.land.is_none() && terms.writes.is_none();
                    let agent = is_ready.then(|| agent(subtask.step.id.as_str()));
                    Input::Start { place, claims: claims.clone(), agent }
                }
            };
            let id = self.state.attempt_id(place, subtask.number() + 1);
            claimed.extend(claims.into_iter().map(|claim| (claim, id.clone())));
            batch.count_slot(&self.state, &input);
            prepared.events.extend(decide(&self.state, &self.agenda.actor, input).unwrap());
        }
        self.prepared =
            (!prepared.events.is_empty() || !prepared.inputs.is_empty()).then_some(prepared);
    }

    fn commit(&mut self, world: &mut World, Prepared { board_version, events, inputs }: Prepared) {
        if !events.is_empty() {
            if self.lease.is_some_and(|(lease, fence)| world.fences[lease] != fence) {
                world.met.insert("fenced");
                self.is_fenced = true;
                return;
            }
            if (self.position, board_version) != (world.log.len(), world.board_version) {
                world.met.insert("commit lost its race");
                self.undecided.extend(inputs);
                self.catch_up(world);
                return;
            }
            world.append(&self.party, events);
            self.catch_up(world);
        }
        self.replies
            .extend(inputs.iter().map(|(input, serial)| (input.place().unwrap(), *serial, true)));
    }

    /// Moves one action, or all of them, a step on. Says whether any moved.
    pub(super) fn act(&mut self, world: &mut World) -> bool {
        let mut places: Vec<_> = self.actions.keys().copied().collect();
        if world.has_faults {
            places = Vec::from_iter(world.random.choice(places));
        }
        let mut has_moved = false;
        for place in places {
            let (serial, running) = self.actions.get_mut(&place).unwrap();
            match running.advance(world) {
                Move::Wait => continue,
                Move::Worked => {}
                Move::Tell(news) => {
                    running.reply = None;
                    self.undecided
                        .push_back((Input::News { place, number: running.key.1, news }, *serial));
                }
                Move::End => {
                    self.drop_action(world, place);
                    self.agenda.finished(place);
                }
                Move::Fail => self.fail(world, place),
            }
            has_moved = true;
        }
        has_moved
    }

    fn fail(&mut self, world: &mut World, place: Place) {
        self.drop_action(world, place);
        self.agenda.failed(place, "no worker", true, world.now);
    }

    /// A check ends with its action, though not with a process that is killed.
    fn drop_action(&mut self, world: &mut World, place: Place) {
        if let Some(check) = self.actions.remove(&place).and_then(|(_, running)| running.check) {
            world.checks[check].is_alive = false;
        }
    }
}

fn agent(name: &str) -> Agent {
    let binding = serde_json::from_value(json!({"runner": "session", "directory": "/"})).unwrap();
    Agent {
        party: Party::agent(name).in_session(SessionId::derived(Digest::of(name))),
        binding,
        follows: None,
    }
}
