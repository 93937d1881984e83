//! Settling open turns from the host's history, and what happens when that cannot be done.

use collab_core::{Code, Error, TurnId};

use super::{Effect, Machine, connection::Link};
use crate::{
    Doubt, Event, Occasion, Origin, Outcome, SteerFate, Unproven,
    host::{Recorded, Start},
};

impl Machine {
    /// The ids to look for.
    fn unsettled(&self) -> Vec<TurnId> {
        let turns = self.state.turns.iter().map(|open| open.mark.turn);
        turns.chain(self.state.steers.iter().copied()).collect()
    }

    pub(super) fn read_history(&mut self) {
        self.met_trouble = true;
        self.perform(Effect::ReadHistory(self.unsettled()));
    }

    pub(super) fn on_history(&mut self, result: Result<Vec<Recorded>, Error>) {
        if !matches!(self.link, Link::Connecting { .. }) {
            return;
        }
        let ids = self.unsettled();
        match result.and_then(|found| self.check_history(&ids, found)) {
            Ok(found) => {
                for (id, recorded) in ids.into_iter().zip(found) {
                    self.settle(id, recorded);
                }
                self.lose_open_work();
                self.come_up();
            }
            Err(error) => self.connect_failed(error),
        }
    }

    fn check_history(&self, ids: &[TurnId], found: Vec<Recorded>) -> Result<Vec<Recorded>, Error> {
        let contradiction = |message| Err(Error::new(Code::HostProtocol, message));
        if found.len() != ids.len() {
            return contradiction(format!(
                "the history answers for {} of {} prompts",
                found.len(),
                ids.len()
            ));
        }
        for (id, recorded) in ids.iter().zip(&found) {
            let answered = self
                .state
                .turn(*id)
                .is_some_and(|open| open.origin == Origin::Prompt && open.has_output);
            if answered && *recorded == Recorded::Absent {
                return contradiction(format!(
                    "the model worked on turn {id}, yet the host's history lacks it"
                ));
            }
        }
        Ok(found)
    }

    fn settle(&mut self, id: TurnId, recorded: Recorded) {
        match recorded {
            Recorded::Absent => self.settle_steer(id, SteerFate::Dropped),
            Recorded::Absorbed => self.settle_steer(id, SteerFate::Absorbed),
            Recorded::Unfinished => self.settle_steer(id, SteerFate::OwnTurn),
            Recorded::Ended(outcome) => {
                self.settle_steer(id, SteerFate::OwnTurn);
                self.end_turn(id, *outcome, true);
            }
        }
    }

    /// Only for when the old tree is known to be gone.
    fn lose_open_work(&mut self) {
        for steer in self.state.steers.clone() {
            self.settle_steer(steer, SteerFate::Dropped);
        }
        for open in self.state.turns.clone() {
            self.end_turn(open.mark.turn, Outcome::lost(), true);
        }
    }

    /// Decides what a failure to connect means. It gives the error back if it is only the caller's.
    pub(super) fn judge_connect_failure(&mut self, error: Error) -> Option<Error> {
        let missing =
            self.state.native_id.clone().filter(|_| error.code() == Code::UnknownConversation);
        match (missing, self.state.unproven.clone()) {
            (Some(id), _) if !self.state.saved => {
                self.lose_open_work();
                let reason = format!("the host never saved conversation {id}");
                self.emit(Event::ConversationRestarted { reason, start: self.state.start.clone() });
            }
            (Some(id), _) => {
                self.block(
                    Doubt::Conversation,
                    format!("the host had saved conversation {id}, and its history is missing"),
                );
            }
            (None, None) if !self.state.has_open_work() => return Some(error),
            (None, unproven) => {
                match unproven.filter(|_| !self.state.has_open_work()) {
                    Some(Unproven { doubt, reason }) => self.block(doubt, reason),
                    None => self.block(
                        Doubt::Outcome,
                        format!("the end of the open turn is unknown: {error}"),
                    ),
                }
                // These are the caller's to mend, and need nobody's word.
                if matches!(
                    error.code(),
                    Code::ProfileMismatch | Code::HostMissing | Code::NotAdmitted
                ) {
                    self.blocked = Some(error);
                }
            }
        }
        None
    }

    pub(super) fn block(&mut self, doubt: Doubt, reason: String) {
        let unproven = Unproven { doubt, reason };
        (self.blocked, self.met_trouble) = (Some(unproven.error()), true);
        if self.state.doubt() != Some(doubt) {
            self.announce(
                Occasion::NeedsInput,
                &unproven.reason,
                format!("collab status {}", self.state.session),
                None,
            );
        }
        self.emit(Event::ReconciliationRequired(unproven));
    }

    /// A word that was given for one doubt settles no other. With none on record it can only mean
    /// that nothing runs: no answer is given up over trouble that its caller has not been told of.
    pub(super) fn takes_word(&self, meant: Option<Doubt>) -> bool {
        self.state.doubt() == meant.or(Some(Doubt::Stop))
    }

    /// A person's word stands in for the one proof that is lacking, and recovery goes on from there.
    pub(super) fn resolve(&mut self, reason: String) {
        self.blocked = None;
        let Some(Unproven { doubt, .. }) = self.state.unproven else { return };
        self.step.effects.extend(self.state.tree.clone().map(Effect::Forget));
        self.emit(Event::Resolved { reason: reason.clone() });
        if doubt != Doubt::Stop {
            self.lose_open_work();
        }
        if doubt == Doubt::Conversation {
            self.emit(Event::ConversationRestarted { reason, start: Start::New });
        }
    }
}

impl Unproven {
    /// The error that a call gets while this stands.
    pub fn error(&self) -> Error {
        let remedy = match self.doubt {
            Doubt::Stop => "make sure that none runs, then resolve the session",
            Doubt::Outcome => {
                "mend that and recover the session, or resolve it to count the turn as lost"
            }
            Doubt::Conversation => {
                "restore it and recover the session, or resolve it to start afresh"
            }
        };
        Error::new(Code::ReconciliationRequired, format!("{}; {remedy}", self.reason))
    }
}
