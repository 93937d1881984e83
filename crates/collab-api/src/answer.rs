//! A person's answer to a review, or to the question of a team's agent.

use collab_core::{Code, Error, ReviewId, SessionId};
use harness_session::{Answered, Decision, Event, Review, Session, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Api;

/// Searched first, so that the usual repeat of an answer does not read the whole journal.
const RECENT_RECORDS: u64 = 1024;

/// What a person says to a review.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewAnswer {
    /// The decision.
    pub decision: AnswerDecision,
    /// With `accept`: the tool's edited input, or the answers by question id.
    pub input: Option<Map<String, Value>>,
    /// With `accept`, the answer to a single question; with `decline`, the reason.
    pub text: Option<String>,
}

/// The kinds of [`ReviewAnswer`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerDecision {
    /// Go ahead.
    Accept,
    /// Go ahead, and do not ask the like again while this host process runs.
    #[serde(alias = "accept_for_session")]
    AcceptSession,
    /// Do not, and carry on with the turn.
    Decline,
    /// Do not, and end the turn.
    Cancel,
}

/// What came of a [`ReviewAnswer`].
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields name what was answered")]
pub enum Reply {
    /// The review has its decision.
    Answered {
        session: SessionId,
        review: ReviewId,
        #[serde(flatten)]
        answered: Answered,
    },
    /// The answer to a team's question is on record, and its agent gets it at its next chance.
    Replied { session: SessionId, review: ReviewId },
}

impl Api {
    /// Answers the review or question whose id starts with `review`. The agents and checks of the
    /// session's own task are refused with `inside_session`.
    pub async fn answer(
        &self,
        id: SessionId,
        review: &str,
        answer: ReviewAnswer,
    ) -> Result<Reply, Error> {
        let session = self.session(id).await?;
        self.plans.require_outsider_of(id).await?;
        if let Some(question) = self.plans.question_of(id).await?.filter(|it| fits(it.id, review)) {
            self.plans.answer(id, answer.words()?).await?;
            return Ok(Reply::Replied { session: id, review: question.id });
        }
        let review = find(&session, review).await?;
        let answered = session.answer(&review, answer.decision(&review.subject)?).await?;
        Ok(Reply::Answered { session: id, review: review.id, answered })
    }
}

impl ReviewAnswer {
    fn words(&self) -> Result<&str, Error> {
        match (self.decision, self.text.as_deref()) {
            (AnswerDecision::Accept, Some(text)) => Ok(text),
            (AnswerDecision::Decline, why) => {
                Ok(why.unwrap_or("I will not answer this. Decide for yourself."))
            }
            _ => Err(invalid("answer a question with accept and a text, or decline")),
        }
    }

    fn decision(self, subject: &Subject) -> Result<Decision, Error> {
        Ok(match (self.decision, self.input, self.text) {
            (AnswerDecision::Accept, None, None) => Decision::Accept,
            (AnswerDecision::Accept, Some(all), None) if subject.is_question() => {
                Decision::Answers(all)
            }
            (AnswerDecision::Accept, Some(input), None) => Decision::AcceptEdited(input),
            (AnswerDecision::Accept, None, Some(text)) => match &subject.questions[..] {
                [only] => Decision::Answers(Map::from_iter([(only.id.clone(), text.into())])),
                _ => {
                    return Err(invalid(
                        "a text answers exactly one question; for others give an input",
                    ));
                }
            },
            (AnswerDecision::AcceptSession, None, None) => Decision::AcceptForSession,
            (AnswerDecision::Decline, None, reason) => Decision::Decline(reason),
            (AnswerDecision::Cancel, None, None) => Decision::Cancel,
            _ => return Err(invalid("accept takes an input or a text, and decline a text")),
        })
    }
}

fn invalid(message: &str) -> Error {
    Error::new(Code::InvalidArgument, message)
}

fn fits(id: ReviewId, prefix: &str) -> bool {
    let wanted = prefix.trim().to_lowercase();
    !wanted.is_empty() && id.to_string().starts_with(&wanted)
}

/// A waiting review, or else a settled one, so that a repeated answer is read as the first was.
async fn find(session: &Session, prefix: &str) -> Result<Review, Error> {
    let status = session.status().await?;
    let mut found: Vec<_> =
        status.reviews.into_iter().filter(|review| fits(review.id, prefix)).collect();
    for after in [status.last_seq.saturating_sub(RECENT_RECORDS), 0] {
        if !found.is_empty() {
            break;
        }
        let mut events = session.events(after);
        while let Some(entry) = events.next().await? {
            if let Event::ReviewRequested(review) = entry.event
                && fits(review.id, prefix)
            {
                found.push(*review);
            }
        }
    }
    match found.pop() {
        Some(review) if found.is_empty() => Ok(review),
        Some(_) => Err(Error::new(
            Code::AmbiguousId,
            format!("{prefix:?} fits several reviews; give more of the id"),
        )),
        None => Err(Error::new(
            Code::StaleReview,
            format!("no review {prefix:?} is waiting in this session"),
        )),
    }
}
