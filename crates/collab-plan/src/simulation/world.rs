//! What outlives any process: the store, the agents and the checks.

use std::collections::{BTreeMap, BTreeSet};

use collab_core::{
    Digest,
    task::{self, AttemptId, Claim, Envelope, Outcome, Party, Record, Stop},
};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{plans, promises::Promises, repository::Repository, team::Books};
use crate::{
    ReasonCode,
    definition::Definition,
    journal::{decode, encode},
    machine::{Change, Event, Place, State, Verdict},
};

pub(super) type Key = (Place, u32);

pub(super) struct World {
    pub random: Rng,
    pub now: Timestamp,
    pub has_faults: bool,
    pub is_traced: bool,
    pub met: BTreeSet<&'static str>,
    pub first: State,
    pub log: Vec<(Timestamp, Event)>,
    /// The fold of the whole log.
    pub state: State,
    /// If there is one, every event goes through its envelopes and this record's rules.
    record: Option<Record>,
    /// The current fence of the coordinator's lease, and of each node's.
    pub fences: [u64; 3],
    /// The claim of another task's attempt, and how often the board has changed for that.
    pub other: Option<(Claim, AttemptId)>,
    pub board_version: u32,
    pub turns: BTreeMap<Key, Turn>,
    pub checks: Vec<Check>,
    pub promises: Promises,
    pub repository: Repository,
    pub team: Books,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Turn {
    /// With how many reviews it has asked, and whether the last one waits.
    Running(u64, bool),
    Ended(Verdict),
    Lost,
}

#[derive(Debug)]
pub(super) struct Check {
    pub attempt: Key,
    pub is_alive: bool,
    /// Whether its gate was opened.
    pub has_begun: bool,
}

impl World {
    pub(super) fn new(seed: u64, is_traced: bool) -> (Self, Definition) {
        let mut random = Rng::with_seed(seed);
        let plan = plans::plan(&mut random);
        let state = State::new("t".parse().unwrap(), plan.clone()).unwrap();
        let world = Self {
            random,
            now: Timestamp::UNIX_EPOCH,
            has_faults: true,
            is_traced,
            met: BTreeSet::new(),
            first: state.clone(),
            log: Vec::new(),
            record: seed.is_multiple_of(4).then(|| Record::new(state.task.clone())),
            state,
            fences: [0; 3],
            other: None,
            board_version: 0,
            turns: BTreeMap::new(),
            checks: Vec::new(),
            promises: Promises::default(),
            repository: Repository::default(),
            team: Books::default(),
        };
        (world, plan)
    }

    /// Whether a fault strikes, as it does one time in `times` while there are any.
    pub(super) fn fault(&mut self, times: usize) -> bool {
        self.has_faults && self.random.usize(..times) == 0
    }

    pub(super) fn append(&mut self, party: &Party, events: Vec<Event>) {
        self.check_slots(&events);
        // A transaction's envelopes are all made from the state before it.
        let before = self.record.is_some().then(|| self.state.clone());
        for event in events {
            if self.is_traced {
                println!("{} {}: {event:?}", self.now, party.agent);
            }
            self.check_event(&event);
            self.check_team(&event);
            let stored = match &before {
                Some(before) => self.through_envelopes(before, party, event),
                None => event,
            };
            self.state.apply(stored.clone(), self.now, |_| ()).unwrap();
            self.log.push((self.now, stored));
        }
    }

    fn through_envelopes(&mut self, before: &State, party: &Party, event: Event) -> Event {
        let keep = |_: &AttemptId, _: &_| {
            Ok(serde_json::from_value::<Stop>(
                json!({"scope": "contained", "evidence": Digest::of("")}),
            )
            .unwrap())
        };
        let envelopes = match event.clone() {
            Event::Amended(_) => return event,
            Event::TakenOver(epoch) => {
                vec![Envelope::handoff(before.task.clone(), party.clone(), epoch)]
            }
            Event::Subtask { place, number, change } => {
                encode(before, party, place, number, *change, keep).unwrap()
            }
        };
        let mut read = Vec::new();
        for envelope in &envelopes {
            assert_eq!(
                self.record.as_mut().unwrap().apply(envelope),
                Ok(task::Verdict::Applied),
                "{envelope:?}"
            );
            read.extend(decode(&self.state, 0, envelope).unwrap());
        }
        let mut expected = event;
        if let Event::Subtask { change, .. } = &mut expected
            && let Change::Closed(_, proof) = &mut **change
        {
            *proof = None;
        }
        assert_eq!(read, [expected.clone()]);
        expected
    }

    pub(super) fn holder(&self, claim: &Claim) -> Option<AttemptId> {
        let holds = |&place: &Place| {
            let subtask = &self.state.subtasks[place];
            subtask.open().is_some() && plans::claims(&subtask.step).contains(claim)
        };
        let own = self
            .state
            .places()
            .find(holds)
            .map(|place| self.state.attempt_id(place, self.state.subtasks[place].number()));
        own.or(self.other.clone().filter(|(held, _)| held == claim).map(|(_, holder)| holder))
    }

    /// Another task takes a claim, or gives it back.
    pub(super) fn move_other_task(&mut self) {
        self.board_version += 1;
        let claim = Claim::named(
            task::Access::Write,
            plans::LOCKS[self.random.usize(..plans::LOCKS.len())],
        );
        if self.other.take().is_none() && self.has_faults && self.holder(&claim).is_none() {
            let holder =
                AttemptId::new("other".parse().unwrap(), "a".parse().unwrap(), self.board_version);
            self.other = Some((claim, holder));
        }
    }

    /// Moves a running turn on, and says whether there was one.
    pub(super) fn move_agent(&mut self) -> bool {
        let running = self.turns.iter().filter(|(_, turn)| matches!(turn, Turn::Running(..)));
        let running: Vec<_> = running.map(|(key, turn)| (*key, turn.clone())).collect();
        let Some((key, Turn::Running(asked, waits))) = self.random.choice(running) else {
            return false;
        };
        (0..self.random.usize(1..4)).for_each(|_| self.use_tool(key));
        let failed = |code| Turn::Ended(Verdict::failed(code, "it failed"));
        let deferred = |code| Turn::Ended(Verdict::new(Outcome::Deferred, code, "not now"));
        let next = match if self.has_faults { self.random.usize(..20) } else { usize::MAX } {
            0 | 1 => Turn::Lost,
            _ if waits => Turn::Running(asked, false),
            2..=4 => Turn::Running(asked + 1, true),
            5 => failed(ReasonCode::TurnFailed),
            6 => failed(ReasonCode::Overload),
            7 => failed(ReasonCode::Auth),
            8 | 9 => deferred(ReasonCode::RateLimit),
            10 => deferred(ReasonCode::CannotStart),
            11 => deferred(ReasonCode::Budget),
            _ => Turn::Ended(Verdict::completed("done")),
        };
        self.turns.insert(key, next);
        true
    }

    /// A session's stop also overtakes a prompt that still waits.
    pub(super) fn stop_agent(&mut self, key: Key) {
        if matches!(self.turns.get(&key), None | Some(Turn::Running(..))) {
            self.turns.insert(
                key,
                Turn::Ended(Verdict::new(Outcome::Cancelled, ReasonCode::Interrupted, "stopped")),
            );
        }
    }

    /// The attempts that have an agent or a check at work.
    pub(super) fn at_work(&self) -> impl Iterator<Item = Key> {
        let agents = self
            .turns
            .iter()
            .filter(|(_, turn)| matches!(turn, Turn::Running(..)))
            .map(|(key, _)| *key);
        agents.chain(
            self.checks
                .iter()
                .filter(|check| check.is_alive && check.has_begun)
                .map(|check| check.attempt),
        )
    }
}
