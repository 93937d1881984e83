//! One actor's memory of what it is doing about what is [`due`].
//!
//! It looks only at subtasks that something has touched, so a step costs the same in a plan of any
//! size.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use collab_core::task::{AttemptId, Claim};
use jiff::Timestamp;

use super::{
    Action, Actor, Batch, DoubtKind, Due, Place, START_PATIENCE, State, doubling, due, later,
    queue::{Holder, Queue},
};
use crate::{Reason, ReasonCode};

/// Busy nodes can end attempts faster than a coordinator gets to close them, and each closing takes
/// memory. The simulator's plans are small, so it meets a lower limit.
const MOST_CLOSINGS: usize = if cfg!(test) { 1 } else { 128 };

#[derive(Debug)]
pub(crate) struct Agenda {
    pub actor: Actor,
    lease_time: Duration,
    entries: Vec<Entry>,
    touched: BTreeSet<Place>,
    timers: BTreeSet<(Timestamp, Place)>,
    /// Subtasks that run an action, or whose next move is a node's.
    active: BTreeSet<Place>,
    /// Attempts that this actor has work in, by their numbers.
    attended: BTreeMap<Place, u32>,
    to_start: Queue,
    /// An offer needs no slot until it is taken, and a prepared attempt has one.
    to_offer: Queue,
    to_take: BTreeSet<(Timestamp, Place)>,
    /// Attempts that nodes are done with: those that are being closed, and those that wait for it.
    closing: BTreeSet<Place>,
    to_close: BTreeSet<Place>,
    /// Why a node cannot take these offers.
    pub refusals: BTreeMap<Place, String>,
}

#[derive(Debug, Default)]
struct Entry {
    /// What was last found due, with the number of the latest attempt.
    due: Option<(u32, Due)>,
    /// The action that runs, and since when.
    running: Option<(Action, Timestamp)>,
    /// Whether an unknown attempt has had its one look.
    has_looked: bool,
    trouble: Option<Box<Trouble>>,
    timer: Option<Timestamp>,
}

/// The failures, so far, of what is due.
#[derive(Debug)]
struct Trouble {
    count: u32,
    next_try: Timestamp,
    give_up: Timestamp,
    reason: Reason,
}

/// What the driver is to do.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Order {
    /// Drop the subtask's action, and run this one if there is one.
    Run(Place, Option<Action>),
    /// This actor's work in the attempt with this number begins.
    Attending(Place, u32),
    Done(Place, u32),
}

impl Agenda {
    pub(crate) fn new(actor: Actor, lease_time: Duration, state: &State) -> Self {
        Self {
            actor,
            lease_time,
            entries: Vec::new(),
            touched: state.places().collect(),
            timers: BTreeSet::new(),
            active: BTreeSet::new(),
            attended: BTreeMap::new(),
            to_start: Queue::default(),
            to_offer: Queue::default(),
            to_take: BTreeSet::new(),
            closing: BTreeSet::new(),
            to_close: BTreeSet::new(),
            refusals: BTreeMap::new(),
        }
    }

    pub(crate) fn touch(&mut self, place: Place) {
        self.touched.insert(place);
    }

    /// Compares what runs with what is due.
    pub(crate) fn review(&mut self, state: &State, now: Timestamp) -> Vec<Order> {
        self.entries.resize_with(state.subtasks.len(), Entry::default);
        self.touched.extend(self.timers.range(..=(now, Place::MAX)).map(|&(_, place)| place));
        let mut orders = Vec::new();
        for place in std::mem::take(&mut self.touched) {
            self.review_one(state, place, now, &mut orders);
        }
        while self.closing.len() < MOST_CLOSINGS
            && let Some(place) = self.to_close.pop_first()
        {
            self.review_one(state, place, now, &mut orders);
        }
        // An attempt leaves its slot before the next one is seen in it.
        orders.sort_by_key(|order| matches!(order, Order::Attending(..)));
        orders
    }

    fn review_one(&mut self, state: &State, place: Place, now: Timestamp, orders: &mut Vec<Order>) {
        let (subtask, entry) = (&state.subtasks[place], &mut self.entries[place]);
        let (number, due) = (subtask.number(), due(state, place, &self.actor, now));
        if subtask.open().is_none() {
            self.to_start.wake(Holder::Own(place));
            self.to_offer.wake(Holder::Own(place));
        }
        if let Some(time) = entry.timer.take() {
            self.timers.remove(&(time, place));
        }
        let before = entry.due.replace((number, due.clone()));
        if let Some((_, Due::Take(offered))) = before {
            self.to_take.remove(&(offered, place));
        }
        if before != entry.due {
            (entry.trouble, entry.has_looked) = (None, false);
            self.refusals.remove(&place);
        }

        let running = entry.running.as_ref().map(|(action, _)| action);
        let is_same_attempt = before.is_some_and(|(earlier, _)| earlier == number);
        let is_resolved =
            subtask.closing().is_some_and(|(end, _)| end.code == Some(ReasonCode::Resolved));
        let is_node = matches!(self.actor, Actor::Node { .. });
        let may_be_mended = subtask
            .open()
            .and_then(|open| open.doubt.as_ref())
            .is_some_and(|it| it.kind == DoubtKind::Unproven);
        let mut next = match (due, &entry.trouble) {
            // Its claims are gone, so its agent must not go on.
            _ if running == Some(&Action::Abandon)
                || is_resolved
                    && running != Some(&Action::Release)
                    && is_same_attempt
                    && self.attended.contains_key(&place)
                    && running.is_some() =>
            {
                Due::Run(Action::Abandon)
            }
            (_, Some(trouble)) if trouble.next_try > now => Due::At(trouble.next_try),
            (_, Some(trouble)) if trouble.next_try >= trouble.give_up => {
                Due::Run(Action::MarkStuck(trouble.reason.clone()))
            }
            (Due::Once(action), _) if !entry.has_looked => Due::Run(action),
            (Due::Once(_), _) if is_node && may_be_mended => Due::Run(Action::AwaitRecovery),
            (due, _) => due,
        };

        let is_to_close = next == Due::Run(Action::Stop)
            && matches!(self.actor, Actor::Coordinator(_))
            && subtask.open().is_some_and(|open| open.is_done_on_node());
        self.closing.remove(&place);
        self.to_close.remove(&place);
        if is_to_close && self.closing.len() >= MOST_CLOSINGS {
            self.to_close.insert(place);
            next = Due::Others;
        } else if is_to_close {
            self.closing.insert(place);
        }

        let wanted = match &next {
            Due::Run(action) => Some(action),
            _ => None,
        };
        if wanted != running || !is_same_attempt && wanted.is_some_and(|it| *it != Action::Abandon)
        {
            entry.running = wanted.map(|action| (action.clone(), now));
            orders.push(Order::Run(place, wanted.cloned()));
        }
        let is_attended = match &next {
            Due::Run(
                Action::Watch | Action::WatchNode(_) | Action::AwaitRecovery | Action::Vacate,
            ) => false,
            Due::Run(_) | Due::Staff => true,
            Due::At(_) => matches!(entry.due, Some((_, Due::Run(_) | Due::Once(_) | Due::Staff))),
            _ => false,
        };
        let was = if is_attended {
            self.attended.insert(place, number)
        } else {
            self.attended.remove(&place)
        };
        if was != is_attended.then_some(number) {
            orders.extend(was.map(|number| Order::Done(place, number)));
            orders.extend(is_attended.then_some(Order::Attending(place, number)));
        }

        let is_offer =
            next == Due::Staff || next == Due::Start && subtask.step.job.terms.on.is_some();
        let needs_slot = matches!(next, Due::Start | Due::Resume) && !is_offer;
        for (queue, belongs) in [(&mut self.to_start, needs_slot), (&mut self.to_offer, is_offer)] {
            if belongs {
                queue.push(place, number > 0 && subtask.request.is_none())
            } else {
                queue.remove(place)
            }
        }
        self.active.remove(&place);
        match next {
            Due::Run(_) | Due::Others => _ = self.active.insert(place),
            Due::At(time) => _ = self.timers.insert((*entry.timer.insert(time), place)),
            Due::Take(offered) => _ = self.to_take.insert((offered, place)),
            Due::Nothing | Due::Once(_) | Due::Start | Due::Staff | Due::Resume => {}
        }
    }

    /// Takes the next subtask to start, offer, resume or take off the agenda. If it is still due
    /// after the batch, it comes back. `may_take` says whether a node has a slot for an offer.
    pub(crate) fn next_start(
        &mut self,
        state: &State,
        batch: &Batch,
        may_take: bool,
    ) -> Option<(Place, Due)> {
        let has_slot = batch.has_slot(state);
        let place = match self.to_take.first() {
            Some(_) if has_slot && may_take => self.to_take.pop_first()?.1,
            _ => self
                .to_start
                .first()
                .filter(|_| has_slot)
                .into_iter()
                .chain(self.to_offer.first())
                .min()?,
        };
        self.to_start.remove(place);
        self.to_offer.remove(place);
        self.touched.insert(place);
        Some((place, self.entries[place].due.clone()?.1))
    }

    /// Has a subtask wait until the holder of a claim is closed.
    pub(crate) fn park(&mut self, state: &State, place: Place, claim: Claim, holder: AttemptId) {
        let own = state.graph.place(&holder.subtask).filter(|_| holder.task == state.task);
        let is_offer = state.subtasks[place].step.job.terms.on.is_some();
        let queue = if is_offer { &mut self.to_offer } else { &mut self.to_start };
        queue.park(place, claim, own.map_or(Holder::Other(holder), Holder::Own));
    }

    /// The attempts of other tasks whose claims something waits for.
    pub(crate) fn other_holders(&self) -> impl Iterator<Item = &AttemptId> {
        self.to_start.other_holders().chain(self.to_offer.other_holders())
    }

    pub(crate) fn released(&mut self, holder: &AttemptId) {
        self.to_start.wake(Holder::Other(holder.clone()));
        self.to_offer.wake(Holder::Other(holder.clone()));
    }

    /// The subtask's action has come to its end.
    pub(crate) fn finished(&mut self, place: Place) {
        let entry = &mut self.entries[place];
        entry.has_looked = !matches!(entry.running.take(), Some((Action::AwaitRecovery, _)));
        entry.trouble = None;
        self.touched.insert(place);
    }

    /// What was due has failed. It is tried again with back-off, unless that cannot help.
    pub(crate) fn failed(&mut self, place: Place, why: &str, may_pass: bool, now: Timestamp) {
        let entry = &mut self.entries[place];
        let (code, may_pass) = match entry.running.as_ref().map(|(action, _)| action) {
            Some(Action::Prepare) => (ReasonCode::SetupFailed, may_pass),
            // Whether it has landed is only not known yet.
            Some(Action::Land | Action::Unland) => (ReasonCode::CannotLand, true),
            _ => (ReasonCode::CannotStart, may_pass),
        };
        let reason = Reason::new(code, why);
        let patience = START_PATIENCE.min(self.lease_time * 2);
        // A failure after a long run starts a new series.
        let is_recent = entry.running.take().is_none_or(|(_, since)| later(since, patience) > now);
        let earlier = entry.trouble.take().filter(|_| is_recent);
        let (count, give_up) =
            earlier.map_or((1, later(now, patience)), |it| (it.count + 1, it.give_up));
        let soon = later(now, doubling(250, count, 5_000));
        let (next_try, give_up) = match (&self.actor, &entry.due) {
            (_, Some((_, Due::Take(_)))) => {
                self.refusals.insert(place, reason.message.clone());
                (later(now, self.lease_time / 3), Timestamp::MAX)
            }
            (Actor::Operator(_), _) => (later(now, Duration::from_millis(250)), Timestamp::MAX),
            _ if may_pass || count > 1 => (soon, give_up),
            _ => (now, now),
        };
        entry.trouble = Some(Box::new(Trouble { count, next_try, give_up, reason }));
        self.touched.insert(place);
    }

    /// When the oldest offer was made that a node could take now.
    pub(crate) fn oldest_offer(&self, state: &State, batch: &Batch) -> Option<Timestamp> {
        self.to_take.first().filter(|_| batch.has_slot(state)).map(|&(offered, _)| offered)
    }

    pub(crate) fn attended(&self) -> usize {
        self.attended.len()
    }

    pub(crate) fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Whether a review or a start would do something now.
    pub(crate) fn has_news(&self, state: &State) -> bool {
        let can_start = state.slots_in_use() < state.parallel && self.to_start.first().is_some();
        can_start || !self.touched.is_empty() || self.to_offer.first().is_some()
    }

    /// Whether nothing more can happen without a person.
    pub(crate) fn is_idle(&self, state: &State) -> bool {
        !self.has_news(state)
            && self.active.is_empty()
            && self.timers.is_empty()
            && self.other_holders().next().is_none()
    }
}
