//! A reply in OpenAI's Chat Completions API.

use serde_json::{Value, json};

use super::script::{Reply, Text};
use super::sse::{DELTA, Events, id};
use super::state::State;

/// Streams the reply, and returns it as one completion.
pub(super) async fn stream(reply: Reply, model: &str, events: &mut Events, state: &State) -> Value {
    let head =
        json!({"id": id("chat"), "object": "chat.completion.chunk", "created": 0, "model": model});
    let chunk = |delta: Value| {
        let mut chunk = head.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": null}]);
        chunk
    };
    let mut message = json!({"role": "assistant"});
    events.push(&chunk(message.clone()));
    let finish = match reply {
        Reply::Call(call) => {
            let function =
                json!({"name": call.name, "arguments": call.input.into_json().to_string()});
            message["tool_calls"] =
                json!([{"index": 0, "id": id("call"), "type": "function", "function": function}]);
            events.push(&chunk(message.clone()));
            "tool_calls"
        }
        Reply::Answer { reasoning, text } => {
            for word in reasoning.iter().flat_map(|all| all.split_inclusive(' ')) {
                events.push(&chunk(json!({"reasoning_content": word})));
            }
            let finish = if let Text::Cut(_) = text { "length" } else { "stop" };
            message["content"] =
                events.deltas(&chunk(json!({"content": DELTA})), text, state).await.into();
            finish
        }
    };
    let mut last = chunk(json!({}));
    last["choices"][0]["finish_reason"] = finish.into();
    last["usage"] = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15});
    events.push(&last);
    events.push_data("[DONE]");
    (last["object"], last["choices"][0]["message"]) = ("chat.completion".into(), message);
    last
}
