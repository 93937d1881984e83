//! What judges, leads, members and their person do, and what must hold of it.

use std::collections::{BTreeMap, BTreeSet};

use collab_core::{Digest, MessageId, task::Party};

use super::world::{Key, World};
use crate::{
    ReasonCode, Ruling,
    machine::{
        Actor, Assignment, Call, Caller, Change, Event, Fact, Input, Item, Phase, Place, decide,
    },
};

#[derive(Debug, Default)]
pub(super) struct Books {
    /// The work that each attempt of a judge was shown.
    shown: BTreeMap<Key, Vec<Key>>,
    accepted: BTreeSet<Key>,
    hearing: BTreeMap<Place, Vec<Item>>,
    heard: BTreeSet<Item>,
}

impl World {
    fn call(&mut self, caller: Caller, call: Call) -> bool {
        let events = decide(&self.state, &Actor::Operator(None), Input::Call(caller, call));
        events.map(|events| self.append(&Party::operator("tools"), events)).is_ok()
    }

    fn new_id(&mut self) -> MessageId {
        MessageId::derived(Digest::of(self.random.u64(..).to_be_bytes()))
    }

    fn waiting_work(&self, place: Place) -> Vec<Key> {
        let key = |&it: &Place| (it, self.state.subtasks[it].number());
        self.state.contenders(place).iter().map(key).collect()
    }

    fn rule(&mut self, caller: Caller, shown: &[Key], call: impl FnOnce(Ruling) -> Call) -> bool {
        let Some(&chosen) = self.random.choice(shown) else { return false };
        let (accept, candidate) = (!self.fault(2), self.state.subtasks[chosen.0].step.candidate());
        let is_given = self.call(caller, call(Ruling { accept, reason: "so".into(), candidate }));
        self.team.accepted.extend((is_given && accept).then_some(chosen));
        is_given
    }

    /// An agent in its turn uses a tool, whether or not its role has it.
    pub(super) fn use_tool(&mut self, key: Key) {
        let subtask = &self.state.subtasks[key.0];
        let Some(session) = subtask.attempt.as_ref().and_then(|it| it.session()) else { return };
        let (caller, who) = (Caller::Agent(key.0, session), subtask.who());
        if subtask.number() != key.1 {
            return;
        }
        if subtask.step.is_judge() {
            let shown = self.team.shown[&key].clone();
            if !self.fault(2) {
                self.rule(caller, &shown, Call::Verdict);
            }
            return;
        }
        if subtask.step.job.terms.team.is_none() || !self.has_faults {
            return;
        }
        let (id, text) = (self.new_id(), format!("text {}", self.random.u8(..3)));
        let mut name = || format!("d{}-{}", key.0, self.random.u8(..4)).parse().unwrap();
        let (to, other) = (name(), name());
        let call = match self.random.usize(..10) {
            0 | 1 => Call::Ask(id, text),
            2 => Call::Message { id, to, text },
            3 => Call::Answer { id, to, text },
            4 => Call::Cancel(to),
            5 => Call::Hear(self.state.unheard(&who)),
            _ => Call::Delegate(Assignment {
                id: to,
                prompt: "work".into(),
                host: self.fault(6).then(|| "other".into()),
                after: Vec::from_iter(self.fault(3).then_some(other)),
                writes: self
                    .random
                    .choice([vec![], vec!["/file/a".into()], vec!["/etc".into()]])
                    .unwrap(),
                within: vec!["/file".into()],
            }),
        };
        self.call(caller, call);
    }

    /// A person deals with one verdict or question, and says whether there was any.
    pub(super) fn attend_team(&mut self) -> bool {
        self.state.places().any(|place| {
            let (to, id) = (self.state.subtasks[place].step.id.clone(), self.new_id());
            if self.state.mail.question_of(&to).is_some_and(|it| self.state.is_for_person(it)) {
                self.met.insert("a person answered");
                return self.call(Caller::Person, Call::Answer { id, to, text: "yes".into() });
            }
            self.state.awaits_person(place)
                && self.rule(Caller::Person, &self.waiting_work(place), |it| Call::Rule(place, it))
        })
    }

    /// Called before the event is applied.
    pub(super) fn check_team(&mut self, event: &Event) {
        let (key, change) = match event {
            Event::Subtask { place, number, change } => ((*place, *number), &**change),
            Event::TakenOver(_) => return,
            Event::Amended(amendment) => {
                for step in &amendment.set {
                    let Some(lead) = &step.job.teamwork.lead else { continue };
                    let own = &self.state.subtasks[self.state.place_of(lead).unwrap()].step.job;
                    let writes = step.job.terms.explicit_writes();
                    assert!(self.state.graph.place(&step.id).is_none(), "it is delegated twice");
                    assert!(self.state.delegates(lead).len() < 3, "there are too many delegates");
                    assert!(!writes.is_empty() && writes.iter().all(|it| it.starts_with("/file")));
                    assert!(
                        step.job.terms.host == own.terms.host
                            && step.job.teamwork.delegation.is_none()
                    );
                    assert_eq!(step.job.teamwork.judging, own.teamwork.judging);
                    self.met.insert("delegated");
                }
                return;
            }
        };
        let subtask = &self.state.subtasks[key.0];
        let goes_on =
            matches!(change, Change::Noted(Fact::AgentStopped | Fact::Passed | Fact::Queued))
                || matches!(change, Change::Closed(end, Some(_)) if end.is_completed());
        if goes_on
            && subtask.is_lead()
            && matches!(subtask.open().unwrap().phase, Phase::Reported(_))
        {
            for (place, _) in self.state.delegates(&subtask.who()) {
                let it = &self.state.subtasks[place];
                let is_reported =
                    self.team.heard.contains(&Item::End(it.step.id.clone(), it.number()));
                assert!(
                    is_reported || it.is_set_aside,
                    "a lead is done, and has not heard of a delegate"
                );
            }
        }
        match change {
            Change::Accepted(_) if subtask.step.is_judge() => {
                self.team.shown.insert(key, self.waiting_work(key.0));
            }
            Change::Noted(Fact::Heard { items, .. }) => {
                let hearing = self.team.hearing.entry(key.0).or_default();
                let is_old = |item| self.team.heard.contains(item) || hearing.contains(item);
                assert!(!items.iter().any(is_old), "something is told twice");
                hearing.extend(items.iter().cloned());
            }
            Change::Reported(report) if report.verdict.is_completed() => {
                self.team.heard.extend(self.team.hearing.remove(&key.0).unwrap_or_default());
            }
            Change::Closed(end, _) => {
                let missed = self.team.hearing.remove(&key.0).map(|_| "news told again");
                self.met.extend(missed.into_iter().chain(match end.code {
                    Some(ReasonCode::Asleep) => Some("asleep"),
                    Some(ReasonCode::Rejected) => Some("rejected"),
                    Some(ReasonCode::NoVerdict) => Some("no verdict"),
                    _ => None,
                }));
            }
            Change::Noted(Fact::SetAside) if subtask.step.candidate().is_some() => {
                self.met.insert("outdone");
            }
            _ => {}
        }
    }

    /// Called before the target moves to an attempt's work.
    pub(super) fn check_winner(&self, key: Key) {
        let is_judged = self.state.subtasks[key.0].step.job.teamwork.judging.is_some();
        assert!(
            !is_judged || self.team.accepted.contains(&key),
            "work lands that no judge accepted"
        );
        let has_landed = |it| self.repository.landed.contains(&it);
        assert!(!self.state.graph.family(key.0).any(has_landed), "two candidates land");
    }
}
