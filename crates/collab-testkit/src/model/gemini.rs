//! A reply in Google's Gemini API.

use serde_json::{Value, json};

use super::script::{Reply, Text};
use super::sse::{DELTA, Events};
use super::state::State;

/// Streams the reply, and returns it as one response.
pub(super) async fn stream(reply: Reply, events: &mut Events, state: &State) -> Value {
    let chunk = |part: Value| json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]});
    let last = |part: Value, finish: &str| {
        let mut last = chunk(part);
        last["candidates"][0]["finishReason"] = finish.into();
        last["usageMetadata"] =
            json!({"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15});
        last
    };
    match reply {
        Reply::Call(call) => {
            let whole = last(
                json!({"functionCall": {"name": call.name, "args": call.input.into_json()}}),
                "STOP",
            );
            events.push(&whole);
            whole
        }
        Reply::Answer { reasoning, text } => {
            reasoning.inspect(|text| events.push(&chunk(json!({"text": text, "thought": true}))));
            let finish = if let Text::Cut(_) = text { "MAX_TOKENS" } else { "STOP" };
            let text = events.deltas(&chunk(json!({"text": DELTA})), text, state).await;
            events.push(&last(json!({"text": ""}), finish));
            last(json!({"text": text}), finish)
        }
    }
}
