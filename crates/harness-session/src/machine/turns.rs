//! Starting, steering, interrupting and ending turns.

use collab_core::{Class, Code, Error, TurnId};

use super::{Effect, Machine, activity::FIRST_BATCH_TIME};
use crate::{
    Ending, Event, Failure, FailureKind, InterruptReason, Notice, Origin, Outcome, Prompt,
    SteerFate,
    command::{Mark, Reply, Response, Ticket},
    journal::Record,
    notify::one_line,
    schema,
};

const MAX_OPEN_STEERS: usize = 64;

impl Machine {
    pub(super) fn dispatch(&mut self, turn: TurnId, prompt: Prompt) -> Mark {
        let mark = self.open_prompted_turn(turn, prompt.clone());
        for message in std::mem::take(&mut self.notices) {
            let notice = Box::new(Notice::new(FailureKind::Other, message, false));
            self.emit(Event::Notice { turn, notice });
        }
        self.writing = Some(turn);
        self.perform(Effect::Send(turn, prompt));
        mark
    }

    pub(super) fn open_prompted_turn(&mut self, turn: TurnId, prompt: Prompt) -> Mark {
        let (key, repeats) = (prompt.get_key().map(str::to_owned), self.take_repeats(&prompt));
        let gist = Record::Gist(one_line(prompt.text()));
        let mark = self.open_turn(turn, Origin::Prompt, Some(prompt));
        self.record(gist);
        self.step.spent_keys.extend(key.map(|key| (key, mark)));
        for repeat in repeats {
            self.reply(repeat.ticket, Ok(Reply::Turn(mark)));
        }
        mark
    }

    pub(super) fn open_turn(
        &mut self,
        turn: TurnId,
        origin: Origin,
        prompt: Option<Prompt>,
    ) -> Mark {
        if self.state.turns.is_empty() {
            (self.turn_began, self.last_heard, self.diagnostics) = (self.now, self.now, 0);
            (self.batch_time, self.retrying) = (FIRST_BATCH_TIME, None);
            self.streamed.clear();
        }
        let digest = prompt.as_ref().map(Prompt::digest);
        self.emit(Event::TurnStarted { turn, origin, prompt: prompt.map(Box::new), digest });
        Mark { turn, seq: self.state.seq }
    }

    pub(super) fn steer(&mut self, turn: TurnId, steer: TurnId, prompt: Prompt) -> Response {
        if !self.is_up() || self.state.turn(turn).is_none_or(|open| open.interrupt.is_some()) {
            return Err(crate::refusal::not_running());
        }
        if self.state.steers.len() >= MAX_OPEN_STEERS {
            return Err(Error::new(
                Code::Busy,
                format!("{MAX_OPEN_STEERS} steers are already waiting for the host"),
            ));
        }
        self.emit(Event::SteerSent { turn, steer, prompt: Box::new(prompt.clone()) });
        self.writing = Some(steer);
        self.perform(Effect::Steer { turn, steer, prompt });
        Ok(Reply::Turn(Mark { turn: steer, seq: self.state.seq }))
    }

    /// Does nothing for an id that is not an open steer.
    pub(super) fn settle_steer(&mut self, steer: TurnId, fate: SteerFate) {
        if !self.state.steers.contains(&steer) {
            return;
        }
        self.emit(Event::SteerSettled { steer, fate });
        (self.idle_since, self.kept_since) = (self.now, self.now);
        if fate == SteerFate::OwnTurn {
            self.open_turn(steer, Origin::Steer, None);
        }
    }

    pub(super) fn on_sent(&mut self, id: TurnId, result: Result<(), Error>) {
        if self.writing.take_if(|writing| *writing == id).is_none() {
            return;
        }
        match result {
            Ok(()) => {}
            Err(refusal) if refusal.class() == Class::Invalid => {
                self.settle_steer(id, SteerFate::Dropped);
                self.end_turn(
                    id,
                    Outcome::failed(Failure::new(FailureKind::Other, refusal.message())),
                    false,
                );
            }
            Err(doubt) => return self.lose_connection(doubt.to_string()),
        }
        let held = self.state.turns.iter().filter(|open| open.interrupt.is_some());
        self.step.effects.extend(held.map(|open| Effect::Interrupt(open.mark.turn)));
    }

    pub(super) fn on_interrupt(&mut self, ticket: Ticket, turn: TurnId) {
        let mark = self.state.turn(turn).map(|open| open.mark);
        self.interrupt(turn, InterruptReason::Caller);
        self.reply(ticket, mark.map(Reply::Turn).ok_or_else(crate::refusal::not_running));
    }

    pub(super) fn interrupt_all(&mut self, reason: InterruptReason) {
        for open in self.state.turns.clone() {
            self.interrupt(open.mark.turn, reason);
        }
    }

    fn interrupt(&mut self, turn: TurnId, reason: InterruptReason) {
        if self.is_up() && self.state.turn(turn).is_some_and(|open| open.interrupt.is_none()) {
            self.emit(Event::InterruptRequested { turn, reason });
            self.interrupted_at.get_or_insert(self.now);
            self.send_interrupt(turn);
        }
    }

    /// An interrupt must not overtake the text that it is meant to stop; `on_sent` catches up.
    pub(super) fn send_interrupt(&mut self, turn: TurnId) {
        let wanted = self.state.turn(turn).is_some_and(|open| open.interrupt.is_some());
        if wanted && self.is_up() && self.writing.is_none() {
            self.perform(Effect::Interrupt(turn));
        }
    }

    /// Does nothing for a turn that is not open.
    pub(super) fn end_turn(&mut self, turn: TurnId, mut outcome: Outcome, recovered: bool) {
        if self.state.turn(turn).is_some() {
            self.count_rest(turn, &mut outcome);
        }
        let Some(open) = self.state.turn(turn) else { return };
        let timeout = |message| Failure::new(FailureKind::Timeout, message);
        let limit = match (open.interrupt, &self.retrying) {
            (Some(InterruptReason::TimeLimit), _) => {
                Some(timeout("the turn reached its time limit"))
            }
            (Some(InterruptReason::SilenceLimit), None) => {
                Some(timeout("the host was silent for longer than the limit"))
            }
            (Some(InterruptReason::SilenceLimit), Some(Failure { kind, message, .. })) => {
                let message =
                    format!("the host only retried for longer than the silence limit: {message}");
                Some(Failure::new(*kind, message))
            }
            (Some(InterruptReason::Budget), _) => {
                let raised = || Failure::new(FailureKind::Budget, "a budget was spent");
                Some(self.budget_failure(&self.state.settings).unwrap_or_else(raised))
            }
            _ => None,
        };
        if let Some(limit) =
            limit.filter(|_| matches!(outcome.ending, Ending::Interrupted | Ending::Lost))
        {
            outcome.fail(limit);
        }
        outcome.denied.clone_from(&open.denied);
        schema::enforce(open.schema.as_ref(), &mut outcome);
        if open.origin != Origin::Host {
            self.kept_since = self.now;
        }
        // Background work outlives its turn, however that ends, and so may the reviews that it raised.
        // The adapter withdraws those that the host no longer waits for.
        if !self.allows_background_work() {
            self.withdraw_reviews(|review| review.turn == turn);
        }
        let (ending, error) = (outcome.ending, outcome.error.clone());
        let start = one_line(&outcome.text);
        self.emit(Event::TurnEnded { turn, outcome: Box::new(outcome), recovered });
        self.announce_end(ending, error, &start);
        (self.idle_since, self.turn_began) = (self.now, self.now);
        if self.state.turns.iter().all(|open| open.interrupt.is_none()) {
            self.interrupted_at = None;
        }
    }

    pub(super) fn allows_background_work(&self) -> bool {
        self.state.settings.for_host().background_work == Some(true)
    }
}
