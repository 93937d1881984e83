//! Reviews, from the host's request to the delivery of a decision.

use collab_core::{Code, Digest, Error, ReviewId, TurnId};
use serde_json::json;

use super::{Effect, Machine, seen::Sighting};
use crate::{
    Approvals, Choice, Decision, Denial, Event, FailureKind, Notice, Review, Subject,
    command::{Reply, Ticket},
    journal::{Delivery, Verdict},
    nesting,
};

const MAX_PENDING: usize = 64;
const STAYS_IN_SANDBOX: &str = "This session accepts only what stays inside the sandbox.";

impl Machine {
    pub(super) fn on_review(&mut self, turn: TurnId, request: String, mut subject: Subject) {
        if !self.is_up() {
            return;
        }
        subject.input.iter_mut().for_each(nesting::flatten);
        subject.cwd.take_if(|cwd| *cwd == self.state.cwd);
        let content =
            json!([self.state.session, self.state.tree, turn, request, subject]).to_string();
        let digest = Digest::of(content);
        match self.seen.sight(("review", &request), digest) {
            Sighting::First => {}
            Sighting::Repeat => return,
            Sighting::Altered => self.on_review_withdrawn(&request),
        }
        let id = ReviewId::derived(Digest::of_parts([
            digest.as_bytes(),
            &self.state.seq.to_be_bytes()[..],
        ]));
        let decision = self.automatic_decision(turn, &subject);
        let kept_inside = decision == Some(Decision::Decline(Some(STAYS_IN_SANDBOX.to_owned())));
        let notice = kept_inside.then(|| {
            let message = format!(
                "declined to leave the sandbox, which only a person can allow: {}",
                subject.summary
            );
            Box::new(Notice::new(FailureKind::Other, message, false))
        });
        self.requests.push((id, request));
        self.emit(Event::ReviewRequested(Box::new(Review { id, turn, digest, subject })));
        if let Some(decision) = decision {
            self.decide(id, decision);
        }
        if let Some(notice) = notice {
            self.emit(Event::Notice { turn, notice });
        }
    }

    fn automatic_decision(&self, turn: TurnId, subject: &Subject) -> Option<Decision> {
        let offers = |choice| subject.choices.contains(&choice);
        let reason = match self.state.settings.get_approvals() {
            _ if self.state.turn(turn).is_none() && !self.allows_background_work() => {
                "The turn is over."
            }
            _ if self.state.reviews.len() >= MAX_PENDING => "Too many requests are waiting.",
            Approvals::None => "This session declines every request.",
            Approvals::All if subject.unsandboxed => STAYS_IN_SANDBOX,
            Approvals::All if !subject.is_question() && offers(Choice::Accept) => {
                return Some(Decision::Accept);
            }
            Approvals::All | Approvals::Ask => return None,
        };
        Some(if offers(Choice::Decline) {
            Decision::Decline(Some(reason.to_owned()))
        } else {
            Decision::Cancel
        })
    }

    pub(super) fn on_answer(
        &mut self,
        ticket: Ticket,
        review: ReviewId,
        digest: Option<Digest>,
        decision: Decision,
    ) {
        let response = self.state.judge(review, digest, &decision).map(|verdict| {
            let (duplicate, delivered) = match verdict {
                Verdict::Duplicate(delivery) => (true, delivery.reached_host()),
                Verdict::First => {
                    self.decide(review, decision);
                    (false, None)
                }
            };
            Reply::Decided { duplicate, delivered, seq: self.state.seq }
        });
        self.reply(ticket, response);
    }

    fn decide(&mut self, review: ReviewId, decision: Decision) {
        let Some(index) = self.requests.iter().position(|(id, _)| *id == review) else { return };
        let (_, request) = self.requests.remove(index);
        let asked = self.state.reviews.iter().find(|open| open.id == review);
        if let (Some(Review { turn, subject, .. }), Some(reason)) = (asked, decision.refusal()) {
            self.note_denial(*turn, Denial::new(subject.call.clone(), &subject.summary, reason));
        }
        self.emit(Event::ReviewDecided { review, decision: decision.clone() });
        self.perform(Effect::Answer { review, request, decision });
        // The time that the review waited was not the host's silence.
        self.last_heard = self.now;
    }

    pub(super) fn on_answered(&mut self, review: ReviewId, result: Result<(), Error>) {
        if !self.undelivered().contains(&review) {
            return;
        }
        self.idle_since = self.now;
        let Err(error) = result else { return self.emit(Event::DecisionDelivered { review }) };
        self.emit(Event::ReviewWithdrawn { review });
        // The host still waits, and the decision may never be sent again.
        if error.code() != Code::StaleReview {
            self.lose_connection(format!("a decision could not be delivered: {error}"));
        }
    }

    pub(super) fn on_review_withdrawn(&mut self, request: &str) {
        let withdrawn = self.requests.iter().find(|(_, name)| name == request).map(|(id, _)| *id);
        self.withdraw_reviews(|review| Some(review.id) == withdrawn);
    }

    pub(super) fn withdraw_reviews(&mut self, which: impl Fn(&Review) -> bool) {
        let withdrawn: Vec<_> = self
            .state
            .reviews
            .iter()
            .filter(|review| which(review))
            .map(|review| review.id)
            .collect();
        self.requests.retain(|(id, _)| !withdrawn.contains(id));
        for review in withdrawn {
            self.emit(Event::ReviewWithdrawn { review });
        }
    }

    /// Settles the decisions whose write will never be heard of.
    pub(super) fn withdraw_undelivered(&mut self) {
        for review in self.undelivered() {
            self.emit(Event::ReviewWithdrawn { review });
        }
    }

    pub(super) fn undelivered(&self) -> Vec<ReviewId> {
        let pending =
            self.state.decided.iter().filter(|decided| decided.delivery == Delivery::Pending);
        pending.map(|decided| decided.review).collect()
    }
}
