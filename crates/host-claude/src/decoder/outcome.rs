//! Reading a `result`. Its `subtype` misleads: a failed model request or a blocked prompt is a
//! `success`, and an interruption is an `error_during_execution`.

use harness_session::{Failure, FailureKind, Outcome, Usage};
use jiff::Timestamp;

use crate::wire::{inbound::TurnResult, message::Tokens};

pub(crate) const SIGN_IN: &str = "run `claude auth login`, or set ANTHROPIC_API_KEY";

/// What the messages before a result tell of it.
#[derive(Debug, Default)]
pub(super) struct Clues {
    /// The last message, which a result that is not a success leaves out.
    pub(super) text: String,
    /// The host's word for a failed model request.
    pub(super) error: String,
    pub(super) resets_at: Option<Timestamp>,
    /// A hook told the host not to go on.
    pub(super) blocked: bool,
}

impl Clues {
    pub(super) fn outcome(self, result: TurnResult) -> Outcome {
        let usage = usage(&result);
        let mut outcome = if result.terminal_reason.starts_with("aborted") {
            Outcome::interrupted(self.text)
        } else if result.is_error
            || result.subtype.starts_with("error")
            || (self.blocked && result.num_turns == 0)
        {
            let kind = if result.subtype == "error_max_structured_output_retries" {
                FailureKind::Schema
            } else {
                failure_kind(&self.error, result.api_error_status)
            };
            let words = [result.result, result.errors.join("; "), result.subtype];
            let message = words.into_iter().find(|words| !words.is_empty()).unwrap_or_default();
            let mut failure = failure(kind, message);
            failure.resets_at = self.resets_at.filter(|_| kind == FailureKind::RateLimit);
            let mut outcome = Outcome::failed(failure);
            outcome.text = self.text;
            outcome
        } else {
            let mut outcome = Outcome::completed(result.result);
            outcome.output = result.structured_output;
            outcome
        };
        outcome.usage = usage;
        outcome
    }
}

/// The kind of a failed model request, by the host's word for it or else its HTTP status.
pub(crate) fn failure_kind(error: &str, status: Option<u64>) -> FailureKind {
    match error {
        "authentication_failed" | "oauth_org_not_allowed" | "cloud_credential_error" => {
            FailureKind::Auth
        }
        "rate_limit" if status.is_none_or(|status| status == 429) => FailureKind::RateLimit,
        "overloaded" | "server_error" => FailureKind::Overload,
        _ => status.map_or(FailureKind::Other, FailureKind::of_http_status),
    }
}

pub(crate) fn failure(kind: FailureKind, message: String) -> Failure {
    match kind {
        FailureKind::Auth => Failure::new(kind, format!("{message}; {SIGN_IN}")),
        _ => Failure::new(kind, message),
    }
}

/// `total_cost_usd` is no use here: it adds up over turns, resumes and forks.
fn usage(result: &TurnResult) -> Usage {
    let mut usage = Usage::default();
    let Some(models) = &result.model_usage_since_last_result else {
        result.usage.add_to(&mut usage);
        return usage;
    };
    for model in models.values() {
        let tokens = Tokens {
            input_tokens: model.input_tokens,
            cache_creation_input_tokens: model.cache_creation_input_tokens,
            cache_read_input_tokens: model.cache_read_input_tokens,
            output_tokens: model.output_tokens,
        };
        tokens.add_to(&mut usage);
        usage.reasoning_tokens = usage.reasoning_tokens.saturating_add(model.thinking_tokens);
    }
    usage.cost_usd = Some(models.values().fold(0.0, |sum, model| sum + model.cost_usd));
    usage
}
