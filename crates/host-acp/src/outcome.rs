//! How a turn ended, by the reply to its prompt.

use harness_session::{Failure, FailureKind, Outcome, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::wire::{Fault, NOT_SIGNED_IN, Tokens};

pub(crate) fn outcome(reply: &Result<Value, Fault>, text: String, is_cancelled: bool) -> Outcome {
    let failure = match reply.as_ref().map(|result| result["stopReason"].as_str()) {
        // Agents also say `end_turn`, or report an error, when they are cut short.
        _ if is_cancelled => return Outcome::interrupted(text),
        Ok(Some("end_turn")) => return Outcome::completed(text),
        Ok(Some("cancelled")) => return Outcome::interrupted(text),
        Ok(reason) => {
            let why = match reason {
                Some("max_tokens") => "the answer reached the limit on output".to_owned(),
                Some("max_turn_requests") => {
                    "the turn reached its limit of model requests".to_owned()
                }
                Some("refusal") => "the model refused to go on".to_owned(),
                other => {
                    format!("the agent stopped for an unknown reason: {}", other.unwrap_or("none"))
                }
            };
            Failure::new(FailureKind::Other, why)
        }
        Err(fault) => Failure::new(kind(fault).unless_quota(&fault.words()), fault.words()),
    };
    let mut outcome = Outcome::failed(failure);
    outcome.text = text;
    outcome
}

/// The model's HTTP status is the error's code, the start of its details, or not told.
fn kind(fault: &Fault) -> FailureKind {
    let in_details = || fault.details()?.split_whitespace().next()?.parse().ok();
    match u64::try_from(fault.code).ok().or_else(in_details) {
        Some(status) => FailureKind::of_http_status(status),
        None if fault.code == NOT_SIGNED_IN => FailureKind::Auth,
        None => FailureKind::Other,
    }
}

/// Agents differ on whether the input includes the cache, and the output the thoughts. Their total tells.
pub(crate) fn usage(tokens: &Value) -> Option<Usage> {
    let tokens = Tokens::deserialize(tokens).ok()?;
    let (input, output) = (tokens.input_tokens?, tokens.output_tokens?);
    let [read, written, thought] =
        [tokens.cached_read_tokens, tokens.cached_write_tokens, tokens.thought_tokens]
            .map(Option::unwrap_or_default);
    let beyond = tokens.total_tokens.unwrap_or(0).saturating_sub(input.saturating_add(output));
    let cache = Some(read.saturating_add(written)).filter(|cache| *cache <= beyond).unwrap_or(0);
    let mut usage = Usage::default();
    usage.input_tokens = input.saturating_add(cache);
    usage.output_tokens = output.saturating_add(thought.min(beyond - cache));
    (usage.cached_input_tokens, usage.reasoning_tokens) = (read, thought);
    Some(usage)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn cache_and_thoughts_count_once_however_they_are_reported() {
        for (input, output) in [(100, 30), (40, 30), (40, 10), (100, 10)] {
            let tokens = json!({
                "inputTokens": input, "outputTokens": output, "cachedReadTokens": 60, "thoughtTokens": 20, "totalTokens": 130,
            });
            let usage = super::usage(&tokens).unwrap();
            assert_eq!(
                (usage.input_tokens, usage.output_tokens, usage.cached_input_tokens),
                (100, 30, 60)
            );
        }
    }
}
