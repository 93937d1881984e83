//! A reply in Anthropic's Messages API.

use serde_json::{Value, json};

use super::script::{Reply, Text};
use super::sse::{DELTA, Events, id};
use super::state::State;

/// Streams the reply, and returns it as one message.
pub(super) async fn stream(reply: Reply, model: &str, events: &mut Events, state: &State) -> Value {
    let mut message = json!({
        "id": id("msg"), "type": "message", "role": "assistant", "model": model, "content": [],
        "stop_reason": null, "usage": {"input_tokens": 10, "output_tokens": 1},
    });
    events.push(&json!({"type": "message_start", "message": message}));
    let mut content = Vec::new();
    let stop_reason = match reply {
        Reply::Call(call) => {
            let input = call.input.into_json();
            let mut block =
                json!({"type": "tool_use", "id": id("toolu"), "name": call.name, "input": {}});
            events.push(&start(0, &block));
            events.push(&delta(
                0,
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            ));
            events.push(&stop(0));
            block["input"] = input;
            content.push(block);
            "tool_use"
        }
        Reply::Answer { reasoning, text } => {
            if let Some(reasoning) = reasoning {
                events
                    .push(&start(0, &json!({"type": "thinking", "thinking": "", "signature": ""})));
                for word in reasoning.split_inclusive(' ') {
                    events.push(&delta(0, json!({"type": "thinking_delta", "thinking": word})));
                }
                events.push(&delta(
                    0,
                    json!({"type": "signature_delta", "signature": "c2NyaXB0ZWQ="}),
                ));
                events.push(&stop(0));
                content.push(
                    json!({"type": "thinking", "thinking": reasoning, "signature": "c2NyaXB0ZWQ="}),
                );
            }
            let index = content.len();
            let stop_reason = if let Text::Cut(_) = text { "max_tokens" } else { "end_turn" };
            events.push(&start(index, &json!({"type": "text", "text": ""})));
            let text = events
                .deltas(&delta(index, json!({"type": "text_delta", "text": DELTA})), text, state)
                .await;
            events.push(&stop(index));
            content.push(json!({"type": "text", "text": text}));
            stop_reason
        }
    };
    events.push(&json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 5}}));
    events.push(&json!({"type": "message_stop"}));
    message["content"] = content.into();
    message["stop_reason"] = stop_reason.into();
    message["usage"]["output_tokens"] = 5.into();
    message
}

fn start(index: usize, block: &Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn delta(index: usize, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

fn stop(index: usize) -> Value {
    json!({"type": "content_block_stop", "index": index})
}
