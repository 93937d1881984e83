//! The fold of a journal. Live records and loaded ones go through the same [`State::apply`].

use std::{
    collections::{BTreeSet, VecDeque},
    path::PathBuf,
};

use collab_core::{Code, Digest, Error, ReviewId, SessionId, TurnId};
use proc_group::{MachineId, Scope, StopReport};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Record;
use crate::{
    Decision, Denial, Doubt, Event, Gist, InterruptReason, Notification, Origin, Prompt, Review,
    Settings, Spent, Unproven, Usage,
    command::Mark,
    host::{Profile, Start, TreeRecord},
};

/// How many settled decisions are remembered, so that a repeated answer is told from a stale one.
const REMEMBERED_DECISIONS: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub session: SessionId,
    /// The position of the last record applied.
    pub seq: u64,
    pub profile: Profile,
    pub cwd: PathBuf,
    pub machine: MachineId,
    pub settings: Settings,
    /// What to open while there is no `native_id`.
    pub start: Start,
    pub native_id: Option<String>,
    /// The `native_id` that it had until it was restarted, if no prompt was ever sent under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_id: Option<String>,
    /// Whether there is evidence that the host wrote the conversation down.
    pub saved: bool,
    /// Whether the model's output is no such evidence.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forgets_cut_turns: bool,
    pub held_by_worker: bool,
    /// A tree that was started and is not yet proven stopped.
    pub tree: Option<TreeRecord>,
    pub connected: bool,
    /// The latest report on the latest tree.
    pub last_stop: Option<StopReport>,
    /// The first report since the last prompt that a tree was given up on, and that is not a
    /// contained proof. The proof for a later host, such as recovery's own, does not make up for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weak_stop: Option<StopReport>,
    /// Open turns. There are two only when the host starts one of its own beside ours.
    pub turns: Vec<OpenTurn>,
    /// The last `turn_ended` record.
    pub last_turn: Option<Mark>,
    /// Steers whose fate is not known yet.
    pub steers: Vec<TurnId>,
    /// Reviews with no decision yet.
    pub reviews: Vec<Review>,
    pub decided: VecDeque<Decided>,
    pub unproven: Option<Unproven>,
    /// Why a worker has failed since the last prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default)]
    pub gist: Option<Gist>,
    #[serde(default)]
    pub spent: Spent,
    /// What its turns have used since it has had a gist. Format 1 kept neither.
    #[serde(default)]
    pub usage: Usage,
    /// The notifications whose command has yet to succeed, oldest first.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub unsent: VecDeque<Notification>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notify_failure: Option<Error>,
    pub inbox: Handled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenTurn {
    pub mark: Mark,
    pub origin: Origin,
    pub has_output: bool,
    pub interrupt: Option<InterruptReason>,
    /// The output schema that it began under. The settings may change before it is settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Denial>,
    #[serde(default)]
    pub spent: Spent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decided {
    pub review: ReviewId,
    decision: Digest,
    pub delivery: Delivery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Delivery {
    Pending,
    Delivered,
    Withdrawn,
}

/// The positions of the inbox that have their reply. A slow command can be overtaken.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Handled {
    pub through: u64,
    beyond: BTreeSet<u64>,
}

/// What an answer would be.
pub(crate) enum Verdict {
    First,
    Duplicate(Delivery),
}

/// Why a record cannot follow the ones before it.
pub(crate) type Contradiction = &'static str;

fn require(holds: bool, otherwise: Contradiction) -> Result<(), Contradiction> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn take<T>(items: &mut Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
    items.iter().position(wanted).map(|index| items.remove(index))
}

impl State {
    /// The state after the record that loading starts from.
    pub(crate) fn first(
        session: SessionId,
        seq: u64,
        record: Record,
    ) -> Result<Self, Contradiction> {
        match record {
            Record::Checkpoint(state) if state.session == session && state.seq == seq => Ok(*state),
            Record::Event(Event::SessionCreated {
                profile,
                cwd,
                machine,
                start,
                settings,
                name,
            }) if seq == 1 => Ok(Self {
                session,
                seq,
                profile: *profile,
                cwd,
                machine,
                settings: *settings,
                start,
                native_id: None,
                unused_id: None,
                saved: false,
                forgets_cut_turns: false,
                held_by_worker: false,
                tree: None,
                connected: false,
                last_stop: None,
                weak_stop: None,
                turns: Vec::new(),
                last_turn: None,
                steers: Vec::new(),
                reviews: Vec::new(),
                decided: VecDeque::new(),
                unproven: None,
                failure: None,
                name,
                gist: None,
                spent: Spent::default(),
                usage: Usage::default(),
                unsent: VecDeque::new(),
                notify_failure: None,
                inbox: Handled::default(),
            }),
            _ => Err("a session cannot start with this record"),
        }
    }

    pub(crate) fn apply(&mut self, record: &Record) -> Result<(), Contradiction> {
        self.seq += 1;
        match record {
            Record::Event(event) => self.apply_event(event),
            Record::Handled { position, .. } => self.inbox.insert(*position),
            Record::Denied { turn, denial } => {
                self.turn_mut(*turn).ok_or("no such turn is open")?.denied.push(denial.clone());
                Ok(())
            }
            Record::Spent { turn, spent } => {
                self.turn_mut(*turn).ok_or("no such turn is open")?.spent.add(*spent);
                self.spent.add(*spent);
                Ok(())
            }
            Record::Gist(prompt) => {
                self.gist = Some(Gist { prompt: prompt.clone(), outcome: None });
                Ok(())
            }
            Record::ToNotify(notification) => {
                self.unsent.push_back((**notification).clone());
                Ok(())
            }
            Record::Notified(result) => {
                self.notify_failure = result.clone().err();
                require(
                    result.is_err() || self.unsent.pop_front().is_some(),
                    "no notification is unsent",
                )
            }
            Record::Checkpoint(state) => {
                require(**state == *self, "the checkpoint differs from the records before it")
            }
        }
    }

    fn apply_event(&mut self, event: &Event) -> Result<(), Contradiction> {
        match event {
            Event::SessionCreated { .. } => return Err("the session is created twice"),
            Event::ProfileChanged { profile } => self.profile.clone_from(profile),
            Event::SettingsChanged { settings } => self.settings.clone_from(settings),
            Event::Acquired { worker, .. } => {
                (self.held_by_worker, self.connected) = (*worker, false)
            }
            Event::WorkerFailed { cause } => self.failure = Some(cause.clone()),
            Event::HostStarted { tree } => {
                require(
                    self.tree.replace(tree.clone()).is_none(),
                    "a host starts before the last one is stopped",
                )?;
                self.last_stop = None;
            }
            Event::Connected(opened) => {
                let bound = self.native_id.replace(opened.native_id.clone());
                require(
                    bound.as_ref().is_none_or(|id| *id == opened.native_id),
                    "the binding changes",
                )?;
                self.forgets_cut_turns = opened.forgets_cut_turns;
                self.saved |= (bound.is_some() && !self.forgets_cut_turns)
                    || matches!(self.start, Start::Resume(_));
                if let Start::Fork { point: point @ None, .. } = &mut self.start {
                    point.clone_from(&opened.fork_point);
                }
                (self.connected, self.unused_id) = (true, None);
                self.proven(Doubt::Conversation);
            }
            Event::ConversationRestarted { start, .. } => {
                self.unused_id =
                    self.native_id.take().filter(|_| !self.saved && self.last_turn.is_none());
                (self.start, self.saved) = (start.clone(), false);
            }
            Event::ConversationChanged { native_id } => {
                (self.start, self.native_id, self.saved) =
                    (Start::New, Some(native_id.clone()), false);
            }
            Event::ConnectionLost { .. } => self.connected = false,
            Event::Stopped(report) => {
                (self.connected, self.last_stop) = (false, Some((**report).clone()));
                if self.is_proof(report) {
                    self.give_up_tree();
                    self.proven(Doubt::Stop);
                }
            }
            Event::ReconciliationRequired(unproven) => self.unproven = Some(unproven.clone()),
            Event::Resolved { .. } => {
                require(self.unproven.take().is_some(), "nothing was unproven")?;
                self.give_up_tree();
            }
            _ => self.apply_work(event)?,
        }
        if !self.has_open_work() {
            self.proven(Doubt::Outcome);
        }
        Ok(())
    }

    fn apply_work(&mut self, event: &Event) -> Result<(), Contradiction> {
        match event {
            Event::TurnStarted { turn, origin, prompt, digest } => {
                require(self.turn(*turn).is_none(), "the turn starts twice")?;
                require(
                    *origin != Origin::Prompt || !self.has_open_work(),
                    "a prompt is sent during a turn",
                )?;
                require(
                    prompt.as_deref().map(Prompt::digest) == *digest,
                    "the prompt does not match its digest",
                )?;
                self.weak_stop.take_if(|_| *origin == Origin::Prompt);
                self.failure.take_if(|_| *origin == Origin::Prompt);
                self.turns.push(OpenTurn {
                    mark: Mark { turn: *turn, seq: self.seq },
                    origin: *origin,
                    has_output: false,
                    interrupt: None,
                    denied: Vec::new(),
                    spent: Spent::default(),
                    schema: self
                        .settings
                        .for_host()
                        .output_schema
                        .clone()
                        .filter(|_| *origin != Origin::Host),
                });
            }
            Event::InterruptRequested { turn, reason } => {
                self.turn_mut(*turn).ok_or("no such turn is open")?.interrupt = Some(*reason);
            }
            Event::TurnEnded { turn, outcome, .. } => {
                take(&mut self.turns, |open| open.mark.turn == *turn)
                    .ok_or("no such turn is open")?;
                self.last_turn = Some(Mark { turn: *turn, seq: self.seq });
                self.saved |= outcome.is_completed();
                if let Some(gist) = &mut self.gist {
                    gist.outcome = Some(outcome.ending);
                    self.usage += outcome.usage;
                }
            }
            Event::SteerSent { turn, steer, .. } => {
                require(self.turn(*turn).is_some(), "no such turn is open")?;
                self.steers.push(*steer);
            }
            Event::SteerSettled { steer, .. } => {
                take(&mut self.steers, |open| open == steer).ok_or("no such steer is open")?;
            }
            Event::ReviewRequested(review) => self.reviews.push((**review).clone()),
            Event::ReviewDecided { review, decision, .. } => {
                take(&mut self.reviews, |open| open.id == *review)
                    .ok_or("the decision matches no request")?;
                while self.decided.len() >= REMEMBERED_DECISIONS
                    && self.decided[0].delivery != Delivery::Pending
                {
                    self.decided.pop_front();
                }
                let decided = Decided {
                    review: *review,
                    decision: digest_of(decision),
                    delivery: Delivery::Pending,
                };
                self.decided.push_back(decided);
            }
            Event::DecisionDelivered { review } => {
                self.settle_delivery(*review, Delivery::Delivered)?
            }
            Event::ReviewWithdrawn { review } => {
                match take(&mut self.reviews, |open| open.id == *review) {
                    Some(_) => {}
                    None => self.settle_delivery(*review, Delivery::Withdrawn)?,
                }
            }
            output if output.is_model_output() => {
                self.saved |= !self.forgets_cut_turns;
                if let Some(open) = output.turn().and_then(|turn| self.turn_mut(turn)) {
                    open.has_output = true;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn settle_delivery(
        &mut self,
        review: ReviewId,
        delivery: Delivery,
    ) -> Result<(), Contradiction> {
        let pending = |decided: &&mut Decided| {
            decided.review == review && decided.delivery == Delivery::Pending
        };
        self.decided.iter_mut().find(pending).ok_or("no such review is open")?.delivery = delivery;
        Ok(())
    }

    fn give_up_tree(&mut self) {
        if self.tree.take().is_some() {
            // With no report, a person's word must not pass for a tree that never ran.
            let report = self.last_stop.get_or_insert_with(StopReport::unknown);
            if !(report.stopped() && report.scope() == Scope::Contained) {
                self.weak_stop.get_or_insert_with(|| report.clone());
            }
        }
    }

    fn proven(&mut self, doubt: Doubt) {
        self.unproven.take_if(|unproven| unproven.doubt == doubt);
    }

    fn turn_mut(&mut self, turn: TurnId) -> Option<&mut OpenTurn> {
        self.turns.iter_mut().find(|open| open.mark.turn == turn)
    }

    pub(crate) fn turn(&self, turn: TurnId) -> Option<&OpenTurn> {
        self.turns.iter().find(|open| open.mark.turn == turn)
    }

    pub(crate) fn doubt(&self) -> Option<Doubt> {
        self.unproven.as_ref().map(|unproven| unproven.doubt)
    }

    pub(crate) fn has_open_work(&self) -> bool {
        !self.turns.is_empty() || !self.steers.is_empty()
    }

    /// Whether any of the open work is a caller's, and not the host's own idea.
    pub(crate) fn has_asked_work(&self) -> bool {
        self.turns.iter().any(|open| open.origin != Origin::Host) || !self.steers.is_empty()
    }

    /// The limit of its own budget that has kept its last turn from completing, in words.
    pub(crate) fn spent_budget(&self) -> Option<String> {
        let has_failed =
            self.gist.as_ref().is_some_and(|gist| gist.outcome == Some(crate::Ending::Failed));
        self.settings.get_budget().reached(self.spent).filter(|_| has_failed)
    }

    /// Whether a person has something to do, even when no process holds it.
    pub(crate) fn needs_person(&self) -> bool {
        self.unproven.is_some() || !self.unsent.is_empty() || self.spent_budget().is_some()
    }

    /// Whether nothing runs and nothing is in doubt.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.tree.is_none() && !self.has_open_work() && self.unproven.is_none()
    }

    /// Whether a report is strong enough for this session.
    pub(crate) fn is_proof(&self, report: &StopReport) -> bool {
        report.stopped()
            && (report.scope() == Scope::Contained || self.settings.get_proof() == Scope::Observed)
    }

    /// What is known of the session's processes, for when none of them is ours to stop.
    pub(crate) fn stop_report(&self) -> StopReport {
        self.known_stop().cloned().unwrap_or_else(StopReport::nothing_running)
    }

    /// The report on its processes, once the latest tree has one.
    pub(crate) fn known_stop(&self) -> Option<&StopReport> {
        self.weak_stop.as_ref().filter(|_| self.tree.is_none()).or(self.last_stop.as_ref())
    }

    pub(crate) fn judge(
        &self,
        review: ReviewId,
        digest: Option<Digest>,
        decision: &Decision,
    ) -> Result<Verdict, Error> {
        if let Some(decided) = self.decided.iter().find(|decided| decided.review == review) {
            if decided.decision == digest_of(decision) {
                return Ok(Verdict::Duplicate(decided.delivery));
            }
            return Err(Error::new(
                Code::AlreadyDecided,
                format!("review {review} already has another decision"),
            ));
        }
        let current =
            |open: &&Review| open.id == review && digest.is_none_or(|digest| digest == open.digest);
        self.reviews
            .iter()
            .find(current)
            .ok_or_else(|| Review::stale(review))?
            .subject
            .check(decision)?;
        Ok(Verdict::First)
    }
}

impl Delivery {
    /// Whether the decision reached the host, once that is known.
    pub(crate) fn reached_host(self) -> Option<bool> {
        (self != Self::Pending).then_some(self == Self::Delivered)
    }
}

impl Handled {
    pub(crate) fn contains(&self, position: u64) -> bool {
        position <= self.through || self.beyond.contains(&position)
    }

    fn insert(&mut self, position: u64) -> Result<(), Contradiction> {
        require(!self.contains(position), "a command is handled twice")?;
        self.beyond.insert(position);
        while self.beyond.remove(&(self.through + 1)) {
            self.through += 1;
        }
        Ok(())
    }
}

fn digest_of(decision: &Decision) -> Digest {
    // Only a map with keys other than strings can fail to serialise, and a decision has none.
    Digest::of_json(decision).unwrap_or_else(|_| Digest::of(""))
}
