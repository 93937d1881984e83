//! What a team's agents have to tell each other, and who has heard what.
//!
//! A subtask has heard something for good only once the turn that was told it has completed. After
//! any other end, its next prompt says it again.

use std::collections::{BTreeMap, BTreeSet};

use collab_core::{
    Digest, MessageId,
    task::{Outcome, SubtaskId},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Fact, Place, Stage, State, Subtask, later};
use crate::{
    ReasonCode,
    definition::{Role, Who},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub id: MessageId,
    pub from: Who,
    pub to: Who,
    pub kind: Kind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Question,
    Answer(MessageId),
    Message,
}

/// Something that one reader is to hear once.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Letter(MessageId),
    /// The end of a delegate, after this many attempts.
    End(SubtaskId, u32),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Mail {
    /// Open questions, and all else until it is heard for good.
    letters: Vec<Letter>,
    /// With the subtask whose turn has still to complete, if there is one.
    heard: BTreeMap<Item, Option<SubtaskId>>,
}

impl Mail {
    /// Takes in a change of the subtask `id`, and says who has got a letter.
    pub(super) fn apply<'c>(&mut self, id: &SubtaskId, change: &'c Change) -> Option<&'c Who> {
        let is_own = |who: &Who| matches!(who, Who::Subtask(it) if it == id);
        match change {
            Change::Noted(Fact::Sent(letter)) => {
                self.letters.retain(|it| letter.kind != Kind::Answer(it.id));
                self.letters.push(letter.clone());
                return Some(&letter.to);
            }
            Change::Noted(Fact::Heard { reader, items }) => {
                let in_turn = is_own(reader).then_some(id);
                for item in items {
                    self.heard.entry(item.clone()).or_insert(in_turn.cloned());
                }
            }
            Change::Reported(report) if report.verdict.is_completed() => {
                self.heard.values_mut().for_each(|turn| _ = turn.take_if(|it| it == id));
            }
            Change::Closed(verdict, _) if verdict.outcome == Outcome::Deferred => self.forget(id),
            Change::Closed(..) | Change::CalledOff => {
                self.forget(id);
                self.letters.retain(|it| it.kind != Kind::Question || !is_own(&it.from));
            }
            _ => return None,
        }
        let heard = &self.heard;
        let is_done = |it: &Letter| heard.get(&Item::Letter(it.id)) == Some(&None);
        self.letters.retain(|it| it.kind == Kind::Question || !is_done(it));
        None
    }

    fn forget(&mut self, reader: &SubtaskId) {
        self.heard.retain(|_, turn| turn.as_ref() != Some(reader));
    }

    pub(crate) fn letter(&self, id: MessageId) -> Option<&Letter> {
        self.letters.iter().find(|letter| letter.id == id)
    }

    pub(crate) fn question_of(&self, asker: &SubtaskId) -> Option<&Letter> {
        let is_asker = |who: &Who| matches!(who, Who::Subtask(it) if it == asker);
        self.letters.iter().find(|it| it.kind == Kind::Question && is_asker(&it.from))
    }

    pub(crate) fn unheard_by(&self, reader: &Who) -> impl Iterator<Item = &Letter> {
        let is_heard = |letter: &Letter| self.heard.contains_key(&Item::Letter(letter.id));
        self.letters.iter().filter(move |it| it.to == *reader && !is_heard(it))
    }
}

impl Subtask {
    pub(crate) fn who(&self) -> Who {
        Who::Subtask(self.step.id.clone())
    }

    pub(crate) fn is_lead(&self) -> bool {
        self.step.job.terms.team == Some(Role::Lead)
    }

    /// Whether it has ended its turn to wait for its team. It holds nothing meanwhile.
    pub(crate) fn is_asleep(&self) -> bool {
        self.request.is_none()
            && self.closing().is_some_and(|(end, _)| end.code == Some(ReasonCode::Asleep))
    }

    /// When a question that it sleeps on is given up.
    pub(super) fn stops_waiting(&self) -> Option<Timestamp> {
        let limit = self.step.job.options.review_timeout.filter(|limit| !limit.0.is_zero())?;
        Some(later(self.closing()?.1, limit.0))
    }

    pub(super) fn hears(&self, items: Vec<Item>) -> Option<Change> {
        (!items.is_empty()).then(|| Fact::Heard { reader: self.who(), items }.into())
    }
}

impl State {
    pub(crate) fn place_of(&self, who: &Who) -> Option<Place> {
        match who {
            Who::Subtask(id) => self.graph.place(id),
            Who::Outside | Who::Person => None,
        }
    }

    /// A lead's delegates, each with whether it has ended. One that cannot run has.
    pub(crate) fn delegates(&self, lead: &Who) -> Vec<(Place, bool)> {
        let mut lost = BTreeSet::new();
        let has_ended = |&place: &Place| {
            let stage = self.subtasks[place].stage();
            let is_blocked = self.graph.needs[place].iter().any(|needed| lost.contains(needed));
            let is_lost = stage == Stage::GivenUp || stage == Stage::ToRun && is_blocked;
            lost.extend(is_lost.then_some(place));
            (place, is_lost || stage == Stage::Completed)
        };
        self.graph.delegates.get(lead).into_iter().flatten().map(has_ended).collect()
    }

    pub(crate) fn unheard(&self, reader: &Who) -> Vec<Item> {
        let end = |(place, has_ended): (Place, bool)| {
            let delegate = &self.subtasks[place];
            let item = Item::End(delegate.step.id.clone(), delegate.number());
            (has_ended && !delegate.is_set_aside && !self.mail.heard.contains_key(&item))
                .then_some(item)
        };
        let letters = self.mail.unheard_by(reader).map(|letter| Item::Letter(letter.id));
        self.delegates(reader).into_iter().filter_map(end).chain(letters).collect()
    }

    /// Whether a subtask whose turn has completed is not done yet.
    pub(super) fn is_to_sleep(&self, subtask: &Subtask) -> bool {
        self.expects_more(subtask) || !self.unheard(&subtask.who()).is_empty()
    }

    /// Each wake costs tokens, so a delegate that went well wakes its lead only if it was the last.
    pub(super) fn is_to_wake(&self, subtask: &Subtask) -> bool {
        let is_urgent = |item: &Item| match item {
            Item::Letter(_) => self.kind_of(item) != Some(Kind::Message),
            Item::End(id, _) => {
                self.graph.place(id).is_some_and(|it| !self.subtasks[it].is_completed())
            }
        };
        !self.expects_more(subtask) || self.unheard(&subtask.who()).iter().any(is_urgent)
    }

    fn expects_more(&self, subtask: &Subtask) -> bool {
        self.mail.question_of(&subtask.step.id).is_some()
            || self.delegates(&subtask.who()).iter().any(|(_, has_ended)| !has_ended)
    }

    pub(crate) fn kind_of(&self, item: &Item) -> Option<Kind> {
        let Item::Letter(id) = item else { return None };
        self.mail.letter(*id).map(|letter| letter.kind)
    }

    /// Closes a subtask's question with an answer that has no text.
    pub(super) fn time_out(&self, subtask: &Subtask) -> Option<Change> {
        let question = self.mail.question_of(&subtask.step.id)?.id;
        let id = MessageId::derived(Digest::of(question.to_string()));
        let (from, to, kind) = (Who::Person, subtask.who(), Kind::Answer(question));
        Some(Fact::Sent(Letter { id, from, to, kind, text: String::new() }).into())
    }

    /// Whether no agent of the plan is going to answer a question.
    pub(crate) fn is_for_person(&self, question: &Letter) -> bool {
        let Some(lead) = self.place_of(&question.to).map(|it| &self.subtasks[it]) else {
            return true;
        };
        let is_unknown = lead.open().is_some_and(|open| open.doubt.is_some());
        let was_passed_over = self.mail.heard.get(&Item::Letter(question.id)) == Some(&None);
        // An amendment can put a lead after a subtask that never completes.
        let is_held_up = lead.stuck.is_some() || lead.missing > 0 && lead.open().is_none();
        !lead.is_active() || is_held_up || is_unknown || was_passed_over
    }

    /// Whether the delegates need a slot that only the end of some turn can free.
    pub(crate) fn lack_a_slot(&self, delegates: &[Place]) -> bool {
        let mut members = delegates.iter().flat_map(|&it| self.graph.family(it));
        self.slots_in_use() >= self.parallel && members.all(|it| self.subtasks[it].load() == (0, 0))
    }
}
