//! Reading a `result`. Its `subtype` misleads: a failed model request or a blocked prompt is a
//! `success`, and an interruption is an `error_during_execution`.

use harness_session::{Failure, FailureKind, Outcome, Usage};
use jiff::Timestamp;

use crate::{
    answer::Answer,
    wire::{inbound::TurnResult, message::Tokens},
};

pub(crate) const SIGN_IN: &str = "run `claude auth login`, or set ANTHROPIC_API_KEY";

/// What the messages before a result tell of it.
#[derive(Debug, Default)]
pub(super) struct Clues {
    /// A result has only its last block, and not even that unless it is a success.
    pub(super) answer: Answer,
    /// The host's word for a failed model request.
    pub(super) error: String,
    pub(super) resets_at: Option<Timestamp>,
    /// A hook told the host not to go on.
    pub(super) blocked: bool,
    /// Which hook said to stop, and why, unless the model has gone on since.
    pub(super) halted: Option<String>,
}

impl Clues {
    pub(super) fn outcome(self, result: TurnResult) -> Outcome {
        let usage = usage(&result);
        let mut outcome = if result.terminal_reason.starts_with("aborted") {
            Outcome::interrupted(self.answer.into_text())
        } else if let Some(failure) = self.failure(&result) {
            let mut outcome = Outcome::failed(failure);
            outcome.text = self.answer.into_text();
            outcome
        } else {
            let is_text = result.structured_output.is_none();
            let text = if is_text { self.answer.ending_in(result.result) } else { result.result };
            let mut outcome = Outcome::completed(text);
            outcome.output = result.structured_output;
            outcome
        };
        outcome.usage = usage;
        outcome
    }

    fn failure(&self, result: &TurnResult) -> Option<Failure> {
        let TurnResult { subtype, terminal_reason: reason, .. } = result;
        let other = |message| Some(Failure::new(FailureKind::Other, message));
        if let Some(halted) = &self.halted {
            return other(halted.clone());
        }
        if result.is_error
            || subtype.starts_with("error")
            || (self.blocked && result.num_turns == 0)
        {
            let kind = match subtype.as_str() {
                "error_max_structured_output_retries" => FailureKind::Schema,
                _ => failure_kind(&self.error, result.api_error_status),
            };
            let words = [&result.result, &result.errors.join("; "), subtype];
            let mut failure = failure(
                kind,
                words.into_iter().find(|it| !it.is_empty()).cloned().unwrap_or_default(),
            );
            failure.resets_at = self.resets_at.filter(|_| failure.kind == FailureKind::RateLimit);
            return Some(failure);
        }
        match reason.as_str() {
            // A command that the host runs itself has no reason.
            "completed" | "" => None,
            "tool_deferred" => other("a PreToolUse hook deferred a tool call".to_owned()),
            reason => other(format!("Claude Code ended the turn before the model did: {reason}")),
        }
    }
}

/// The kind of a failed model request, by the host's word for it or else its HTTP status.
pub(crate) fn failure_kind(error: &str, status: Option<u64>) -> FailureKind {
    match error {
        "authentication_failed" | "oauth_org_not_allowed" | "cloud_credential_error" => {
            FailureKind::Auth
        }
        "rate_limit" if status.is_none_or(|status| status == 429) => FailureKind::RateLimit,
        "billing_error" => FailureKind::Quota,
        "overloaded" | "server_error" => FailureKind::Overload,
        _ => status.map_or(FailureKind::Other, FailureKind::of_http_status),
    }
}

pub(crate) fn failure(kind: FailureKind, message: String) -> Failure {
    match kind {
        FailureKind::Auth => Failure::new(kind, format!("{message}; {SIGN_IN}")),
        _ => Failure::new(kind.unless_quota(&message), message),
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
