//! Answering reviews.

use collab_core::{Digest, Error, ReviewId};
use schemars::JsonSchema;
use serde::Serialize;

use super::Session;
use crate::{
    Decision, Event, Review,
    command::{Command, Reply, Request},
    journal::Verdict,
};

/// What came of an answer that was not refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Answered {
    /// Whether the review already had this very decision. Nothing was sent again.
    pub duplicate: bool,
    /// Whether the decision is known to have been written to the host.
    pub delivered: bool,
}

impl Session {
    /// Decides a review. Of racing answers one wins; the decision is sent at most once.
    pub async fn answer(&self, review: &Review, decision: Decision) -> Result<Answered, Error> {
        self.decide(review.id, Some(review.digest), decision).await
    }

    /// Decides the review with this id.
    pub async fn answer_id(&self, review: ReviewId, decision: Decision) -> Result<Answered, Error> {
        self.decide(review, None, decision).await
    }

    async fn decide(
        &self,
        review: ReviewId,
        digest: Option<Digest>,
        decision: Decision,
    ) -> Result<Answered, Error> {
        decision.check_depth()?;

        if self.is_vacant().await? {
            // A review dies with its connection, so the journal alone has the answer.
            return match self.state().await?.judge(review, digest, &decision)? {
                Verdict::First => Err(Review::stale(review)),
                Verdict::Duplicate(delivery) => Ok(Answered {
                    duplicate: true,
                    delivered: delivery.reached_host() == Some(true),
                }),
            };
        }
        match self.submit(Request::new(Command::Answer { review, digest, decision })).await? {
            Reply::Decided { duplicate, delivered: Some(delivered), .. } => {
                Ok(Answered { duplicate, delivered })
            }
            Reply::Decided { duplicate, seq, .. } => {
                Ok(Answered { duplicate, delivered: self.await_delivery(review, seq).await? })
            }
            other => Err(other.unexpected()),
        }
    }

    async fn await_delivery(&self, awaited: ReviewId, seq: u64) -> Result<bool, Error> {
        let mut events = self.events(seq);
        loop {
            match events.already_seen().await?.map(|entry| entry.event) {
                Some(Event::DecisionDelivered { review }) if review == awaited => return Ok(true),
                Some(Event::ReviewWithdrawn { review }) if review == awaited => return Ok(false),
                None if !self.attend(&mut events.reader).await? => return Ok(false),
                _ => {}
            }
        }
    }
}
