//! The promises, each checked at the moment when it could be broken.

use collab_core::{
    TurnId,
    store::{Store, StreamName, StreamState},
};
use harness_session::{
    Decider, Decision, Ending, Entry, Event, FailureKind, InterruptReason, Origin, Outcome, Prompt,
    Review, SteerFate,
    host::{Recorded, Start, TreeRecord},
};

use crate::{
    disk::at_once,
    finale::LAST_PROMPT,
    tally::Reached,
    world::{Pid, World},
};

impl World {
    /// A holder is about to write a prompt or a steer.
    pub fn check_prompt(&mut self, pid: Pid, id: TurnId, prompt: &Prompt) {
        let is_recorded = self.ledger.id_of(prompt.text()) == Some(id);
        self.check_send(pid, prompt.text(), is_recorded);
        let start =
            |event: &&Event| matches!(event, Event::TurnStarted { turn, .. } if *turn == id);
        let was_spent = self.ledger.events().rev().skip_while(|event| !start(event)).any(|event| {
            matches!(event, Event::InterruptRequested { reason: InterruptReason::Budget, .. })
        });
        let may_start = !was_spent || prompt.text() == LAST_PROMPT;
        self.require(may_start, "a prompt was sent under a spent budget");
    }

    /// A holder is about to write a decision.
    pub fn check_decision(&mut self, pid: Pid, summary: &str, decision: &Decision) {
        let review = self.ledger.reviews().find(|review| review.subject.summary == summary);
        let recorded = review.and_then(|review| self.ledger.decision_on(review.id));
        self.check_send(pid, summary, recorded == Some(decision));
    }

    fn check_send(&mut self, pid: Pid, what: &str, is_recorded: bool) {
        if self.is_dead(pid) {
            return;
        }
        let is_first = self.ledger.sent.iter().all(|sent| sent != what);
        self.require(is_first, format_args!("{what:?} was sent twice"));
        self.require(is_recorded, format_args!("{what:?} was sent before its record was on disk"));
        self.ledger.sent.push(what.to_owned());
    }

    /// A host is about to open a conversation.
    pub fn check_open(&mut self, tree: &TreeRecord, start: &Start) {
        let names_it = |event: &Event| matches!(event, Event::HostStarted { tree: named, .. } if named == tree);
        let is_recorded = self.ledger.synced().any(names_it);
        self.require(is_recorded, "a host was spoken to before its tree was on disk");
        self.require(self.live_host().is_none(), "two hosts are live at once");
        let has_context = self.agent.conversations.iter().any(|rows| !rows.is_empty());
        self.require(*start != Start::New || !has_context, "a saved conversation was given up");
    }

    /// The tree that has a conversation open.
    pub fn live_host(&self) -> Option<usize> {
        self.agent.trees.iter().position(|tree| tree.is_alive() && tree.conversation.is_some())
    }

    /// An event is being committed, perhaps on a person's word.
    pub fn check_event(&mut self, event: &Event, is_resolution: bool) {
        match event {
            Event::TurnStarted { turn, origin, .. } => {
                let is_new = self.ledger.events().all(|earlier| earlier.turn() != Some(*turn));
                self.require(is_new || *origin == Origin::Host, "a turn started twice");
                self.require(self.ledger.end_of(*turn).is_none(), "a turn was revived");
                self.tally.count(Reached::Turn(*origin));
            }
            Event::TurnEnded { turn, outcome, recovered, .. } => {
                self.require(self.ledger.open_turns.contains(turn), "a turn ended twice");
                let is_right = self.is_right_end(*turn, outcome, *recovered);
                let ending = outcome.ending;
                self.require(
                    is_right || (is_resolution && outcome.text().is_empty()),
                    format_args!(
                        "a turn ended as {ending} with {:?}, which is not what the host did",
                        outcome.text()
                    ),
                );
                self.tally.count(if *recovered {
                    Reached::Recovered(ending)
                } else {
                    Reached::Ended(ending)
                });
            }
            Event::SteerSettled { steer, fate, .. } => {
                let is_right = match self.agent.saved(*steer) {
                    Recorded::Absent => *fate == SteerFate::Dropped || self.setup.history_lags,
                    Recorded::Absorbed => *fate == SteerFate::Absorbed,
                    _ => *fate == SteerFate::OwnTurn,
                };
                self.require(
                    is_right || is_resolution,
                    format_args!("a steer was wrongly settled as {fate:?}"),
                );
                self.tally.count(Reached::Steer(*fate));
            }
            Event::ReviewRequested(review) => {
                let is_new = self.ledger.reviews().all(|earlier| earlier.subject != review.subject);
                self.require(is_new, "a request was shown twice");
            }
            Event::ReviewDecided { review, decision, by, .. } if self.setup.is_unattended => {
                let review = self.ledger.reviews().find(|known| known.id == *review);
                let command = review.and_then(|review| review.subject.command.as_deref());
                let accepted = *decision == Decision::Accept;
                let is_right = match by {
                    Some(Decider::Rule) => {
                        command == Some(if accepted { "good" } else { "good; bad" })
                    }
                    Some(Decider::Person) => command == Some("good; other"),
                    _ => !accepted,
                };
                self.require(is_right, "a review was decided against the rules");
                if *by == Some(Decider::Rule) {
                    self.tally.count(Reached::RuleDecided { accepted });
                }
            }
            Event::InterruptRequested { reason: InterruptReason::Budget, .. } => {
                self.tally.count(Reached::BudgetSpent)
            }
            Event::DecisionDelivered { review, .. } => {
                let review = self.ledger.reviews().find(|known| known.id == *review);
                let taken = review
                    .is_some_and(|review| self.ledger.delivered.contains(&review.subject.summary));
                self.require(taken, "a decision counts as delivered, and the host never took it");
            }
            Event::Message { .. } => {
                let is_new = self.ledger.events().all(|earlier| earlier != event);
                self.require(is_new, "a repeated message was journaled again");
            }
            Event::ConversationRestarted { .. } => self.tally.count(Reached::ConversationRestarted),
            Event::ReconciliationRequired(unproven) => {
                self.tally.count(Reached::Doubt(unproven.doubt))
            }
            Event::Resolved { .. } => {
                // The person is as good as their word.
                if let Some(survivor) = self.live_host() {
                    self.kill_tree(survivor);
                }
                self.tally.count(Reached::Resolved);
            }
            _ => {}
        }
    }

    fn is_right_end(&self, turn: TurnId, outcome: &Outcome, recovered: bool) -> bool {
        let is_declined = |review: &&Review| {
            review.turn == turn
                && matches!(self.ledger.decision_on(review.id), Some(Decision::Decline(_)))
        };
        let mut declined = self.ledger.reviews().filter(is_declined);
        if !declined
            .all(|review| outcome.denied.iter().any(|it| it.summary == review.subject.summary))
        {
            return false;
        }
        let mut real = if recovered {
            let Recorded::Ended(saved) = self.agent.saved(turn) else {
                return outcome.text().is_empty()
                    && (outcome.ending == Ending::Lost || self.met_a_limit(turn, outcome));
            };
            *saved
        } else if let Some((_, real)) = self.agent.ended.iter().find(|(id, _)| *id == turn) {
            real.clone()
        } else {
            let never_arrived = self.agent.saved(turn) == Recorded::Absent
                && self.agent.trees.iter().all(|tree| !tree.prompts.contains(&turn));
            return outcome.ending == Ending::Failed && never_arrived;
        };
        real.denied.clone_from(&outcome.denied);
        let was_cut_short = real.ending == Ending::Interrupted && self.met_a_limit(turn, outcome);
        *outcome == real || (was_cut_short && outcome.text() == real.text())
    }

    fn met_a_limit(&self, wanted: TurnId, outcome: &Outcome) -> bool {
        let limit = match outcome.error.as_ref().map(|failure| failure.kind) {
            Some(FailureKind::Timeout) => InterruptReason::TimeLimit,
            Some(FailureKind::Budget) => InterruptReason::Budget,
            _ => return false,
        };
        self.ledger.events().any(|event| {
            matches!(event, Event::InterruptRequested { turn, reason, .. } if *turn == wanted && *reason == limit)
        })
    }

    /// A follower that has seen up to `seen` is given `entry`. It skips what `is_for_it` denies.
    pub fn check_published(
        &mut self,
        entry: &Entry,
        seen: u64,
        is_for_it: impl Fn(&Event) -> bool,
    ) {
        let due = self.ledger.entries.iter().find(|due| due.seq > seen && is_for_it(&due.event));
        self.require(
            due == Some(entry),
            "a follower got another event than the next committed one",
        );
    }

    /// Each checkpoint is a holder's live state, and `verify` compares it with the replay.
    pub fn check_replay(&mut self) {
        let session = self.ledger.session();
        if let Err(error) = at_once(self.catalog().verify(session)) {
            self.require(false, format_args!("replay differs from the live state: {error}"));
        }
        let state = at_once(self.disk.memory.state(&StreamName::new("session", session)));
        if matches!(state, Ok(StreamState::Live { checkpoint: 1.., .. })) {
            self.tally.count(Reached::CheckpointCompared);
        }
    }

    /// Every process has left.
    pub fn check_end(&mut self) {
        self.check_replay();
        self.require(self.ledger.is_idle(), "a turn or a steer never ended");
        self.require(self.ledger.open_reviews.is_empty(), "a review was never settled");
        self.require(self.agent.trees.iter().all(|tree| !tree.is_alive()), "a host survived");
        for text in std::mem::take(&mut self.ledger.refused) {
            let had_no_effect = self.ledger.id_of(&text).is_none();
            self.require(had_no_effect, format_args!("{text:?} was refused, and ran all the same"));
        }
    }
}
