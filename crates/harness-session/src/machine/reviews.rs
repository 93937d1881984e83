//! Reviews, from the host's request to the delivery of a decision.

use std::time::Instant;

use collab_core::{Code, Digest, Error, ReviewId, TurnId};
use serde_json::json;

use super::{Effect, Machine, seen::Sighting};
use crate::{
    Approvals, Choice, Decider, Decision, Declines, Denial, Event, FailureKind, Notice, Occasion,
    Review, Subject,
    command::{Reply, Ticket},
    host::McpServer,
    journal::{Delivery, Verdict},
    nesting,
};

const MAX_PENDING: usize = 64;
const STAYS_IN_SANDBOX: &str = "This session accepts only what stays inside the sandbox.";

#[derive(Debug)]
pub(super) struct Asked {
    review: ReviewId,
    /// The adapter's name for it.
    request: String,
    at: Instant,
}

struct Ruling {
    decision: Decision,
    by: Decider,
    rule: Option<String>,
}

impl Ruling {
    fn decline(subject: &Subject, by: Decider, reason: impl Into<String>) -> Self {
        let can_decline = subject.choices.contains(&Choice::Decline);
        let decision =
            if can_decline { Decision::Decline(Some(reason.into())) } else { Decision::Cancel };
        Self { decision, by, rule: None }
    }
}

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
        let ruling = self.ruling(turn, &subject);
        let is_unsandboxed = subject.unsandboxed;
        let review = Review { id, turn, digest, subject };
        let (summary, command) = (review.headline(), review.command(self.state.session));
        self.requests.push(Asked { review: id, request, at: self.now });
        self.emit(Event::ReviewRequested(Box::new(review)));
        let Some(ruling) = ruling else {
            return self.announce(Occasion::NeedsInput, &summary, command, Some(id));
        };
        let accepts_all = self.state.settings.get_approvals() == Approvals::All;
        let is_kept_inside = accepts_all && is_unsandboxed && ruling.by == Decider::Approve;
        self.decide(id, ruling);
        if is_kept_inside {
            let message = format!(
                "declined to leave the sandbox, which only a person or a rule can allow: {summary}"
            );
            self.emit(Event::Notice {
                turn,
                notice: Box::new(Notice::new(FailureKind::Other, message, false)),
            });
        }
    }

    /// None if it is left to a person.
    fn ruling(&self, turn: TurnId, subject: &Subject) -> Option<Ruling> {
        let decline = |by, reason: &str| Some(Ruling::decline(subject, by, reason));
        if self.state.turn(turn).is_none() && !self.allows_background_work() {
            return decline(Decider::Session, "The turn is over.");
        }
        if self.state.reviews.len() >= MAX_PENDING {
            return decline(Decider::Session, "Too many requests are waiting.");
        }
        let (settings, cwd) = (&self.state.settings, &self.state.cwd);
        let (approvals, declines) = (settings.get_approvals(), settings.for_host().all_declines());
        if let Some(rule) = declines.and_then(|declines| declines.against(subject, cwd, approvals))
        {
            let reason = Declines::reason(&rule);
            return Some(Ruling {
                rule: Some(rule),
                ..Ruling::decline(subject, Decider::Rule, reason)
            });
        }
        let can_accept = !subject.is_question() && subject.choices.contains(&Choice::Accept);
        let accept = |by, rule| Some(Ruling { decision: Decision::Accept, by, rule });
        // Some modes of a host ask before any tool, even one that was allowed.
        let server =
            subject.tool.as_deref().and_then(|it| it.strip_prefix("mcp__")?.rsplit_once("__"));
        let is_own = settings.for_host().tools.is_some()
            && server.is_some_and(|(server, _)| server == McpServer::OWN);
        match (settings.get_rules().accepting(subject, cwd), approvals) {
            _ if is_own && can_accept => accept(Decider::Session, None),
            (rule @ Some(_), _) if can_accept => accept(Decider::Rule, rule),
            (_, Approvals::None) => {
                decline(Decider::Approve, "This session declines every request.")
            }
            (_, Approvals::All) if subject.unsandboxed => {
                decline(Decider::Approve, STAYS_IN_SANDBOX)
            }
            (_, Approvals::All) if can_accept => accept(Decider::Approve, None),
            _ => None,
        }
    }

    pub(super) fn review_deadline(&self) -> Option<Instant> {
        self.requests.first()?.at.checked_add(self.state.settings.get_review_limit()?)
    }

    pub(super) fn time_out_reviews(&mut self) {
        while self.review_deadline().is_some_and(|deadline| deadline <= self.now)
            && let Some(Review { id, subject, .. }) =
                self.state.reviews.iter().find(|it| it.id == self.requests[0].review)
        {
            let reason = "Nobody answered in time. Go on without it if you can.";
            self.decide(*id, Ruling::decline(subject, Decider::Timeout, reason));
        }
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
                    self.decide(review, Ruling { decision, by: Decider::Person, rule: None });
                    (false, None)
                }
            };
            Reply::Decided { duplicate, delivered, seq: self.state.seq }
        });
        self.reply(ticket, response);
    }

    fn decide(&mut self, review: ReviewId, Ruling { decision, by, rule }: Ruling) {
        let Some(index) = self.requests.iter().position(|asked| asked.review == review) else {
            return;
        };
        let request = self.requests.remove(index).request;
        let asked = self.state.reviews.iter().find(|open| open.id == review);
        if let (Some(Review { turn, subject, .. }), Some(reason)) = (asked, decision.refusal()) {
            self.note_denial(*turn, Denial::new(subject.call.clone(), &subject.summary, reason));
        }
        self.emit(Event::ReviewDecided { review, decision: decision.clone(), by: Some(by), rule });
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
        let withdrawn =
            self.requests.iter().find(|asked| asked.request == request).map(|asked| asked.review);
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
        self.requests.retain(|asked| !withdrawn.contains(&asked.review));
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
