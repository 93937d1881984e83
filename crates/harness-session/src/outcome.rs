//! How a turn ended.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Denial;

/// The result of a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// How it ended.
    #[serde(rename = "outcome")]
    pub ending: Ending,
    /// The agent's final text. It may be empty.
    pub text: String,
    /// What this turn alone used.
    pub usage: Usage,
    /// Why it failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// The answer as data, if an output schema was set. It meets the schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The first hundred things that the agent tried and that were declined or denied.
    #[serde(default)]
    pub denied: Vec<Denial>,
}

/// The four ways in which a turn ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The host finished it.
    Completed,
    /// The host confirmed an interruption.
    Interrupted,
    /// See [`Outcome::error`].
    Failed,
    /// The host is proven stopped and recorded no end. The turn may have had effects.
    Lost,
}

/// Why a turn failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure.
    #[serde(rename = "code")]
    pub kind: FailureKind,
    /// The cause, for people.
    pub message: String,
    /// When a rate limit resets, where the host says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
}

/// The kinds of [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The host is not signed in, or its credentials were refused.
    Auth,
    /// A rate or usage limit was reached. Waiting lifts it.
    RateLimit,
    /// The account has no credit or quota left. Waiting does not help.
    Quota,
    /// The model's service is overloaded or down.
    Overload,
    /// A time or silence limit ended the turn.
    Timeout,
    /// A budget is spent.
    Budget,
    /// The answer does not meet the output schema.
    Schema,
    /// Anything else.
    Other,
}

/// Tokens and cost. A count that the host does not give is zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// All tokens sent to the model, cached ones included.
    pub input_tokens: u64,
    /// Those of them that were read from a cache.
    pub cached_input_tokens: u64,
    /// All tokens that the model produced, reasoning included.
    pub output_tokens: u64,
    /// Those of them that were reasoning.
    pub reasoning_tokens: u64,
    /// The host's estimate of the cost, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_input_tokens =
            self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(more.reasoning_tokens);
        self.cost_usd =
            self.cost_usd.into_iter().chain(more.cost_usd).reduce(|sum, cost| sum + cost);
    }
}

impl Outcome {
    fn new(ending: Ending, text: String) -> Self {
        Self {
            ending,
            text,
            usage: Usage::default(),
            error: None,
            output: None,
            denied: Vec::new(),
        }
    }

    /// A turn that the host finished.
    pub fn completed(text: impl Into<String>) -> Self {
        Self::new(Ending::Completed, text.into())
    }

    /// A turn whose interruption the host confirmed, with the text that it had by then.
    pub fn interrupted(text: impl Into<String>) -> Self {
        Self::new(Ending::Interrupted, text.into())
    }

    /// A turn that failed.
    pub fn failed(failure: Failure) -> Self {
        Self { error: Some(failure), ..Self::new(Ending::Failed, String::new()) }
    }

    pub(crate) fn lost() -> Self {
        Self::new(Ending::Lost, String::new())
    }

    pub(crate) fn fail(&mut self, failure: Failure) {
        (self.ending, self.error) = (Ending::Failed, Some(failure));
    }

    /// The agent's final text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the host finished the turn.
    pub fn is_completed(&self) -> bool {
        self.ending == Ending::Completed
    }
}

impl Failure {
    /// A failure with no reset time.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), resets_at: None }
    }
}

impl FailureKind {
    /// This kind, unless the service's words say that the quota is spent. Services give that the
    /// status of a rate limit or of a bad request.
    #[must_use]
    pub fn unless_quota(self, message: &str) -> Self {
        const SPENT: [&str; 5] = [
            "insufficient_quota",
            "quota exceeded",
            "exceeded your current quota",
            "credit balance is too low",
            "upgrade to plus",
        ];
        let message = message.to_lowercase();
        if SPENT.iter().any(|words| message.contains(words)) { Self::Quota } else { self }
    }

    /// The kind that an HTTP status from a model's service stands for.
    pub fn of_http_status(status: u64) -> Self {
        match status {
            401 | 403 => Self::Auth,
            402 => Self::Quota,
            429 => Self::RateLimit,
            500..=599 => Self::Overload,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
