//! A reply in OpenAI's Responses API.

use serde_json::{Value, json};

use super::script::{Reply, Text};
use super::sse::{DELTA, Events, id};
use super::state::State;
use super::tools::{Call, Input};

/// Streams the reply, and returns it as one response.
pub(super) async fn stream(reply: Reply, model: &str, events: &mut Events, state: &State) -> Value {
    let mut response =
        json!({"id": id("resp"), "object": "response", "model": model, "status": "in_progress"});
    events.push(&json!({"type": "response.created", "response": response}));
    let mut output = Vec::new();
    let mut finish = |events: &mut Events, item: Value| {
        events.push(&json!({"type": "response.output_item.done", "output_index": output.len(), "item": item}));
        output.push(item);
    };
    let is_cut = matches!(reply, Reply::Answer { text: Text::Cut(_), .. });
    match reply {
        Reply::Call(call) => finish(events, call_item(call)),
        Reply::Answer { reasoning, text } => {
            if let Some(reasoning) = reasoning {
                let item = think(&reasoning, events);
                finish(events, item);
            }
            let mut item =
                json!({"type": "message", "role": "assistant", "id": id("msg"), "content": []});
            events.push(&json!({"type": "response.output_item.added", "item": item}));
            let pattern = json!({"type": "response.output_text.delta", "item_id": item["id"], "delta": DELTA});
            let text = events.deltas(&pattern, text, state).await;
            item["content"] = json!([{"type": "output_text", "text": text}]);
            finish(events, item);
        }
    }
    let status = if is_cut { "incomplete" } else { "completed" };
    response["status"] = status.into();
    if is_cut {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    response["usage"] = json!({"input_tokens": 10, "output_tokens": 5, "total_tokens": 15});
    events.push(&json!({"type": format!("response.{status}"), "response": response}));
    response["output"] = output.into();
    response
}

fn call_item(call: Call) -> Value {
    let mut item = match call.input {
        Input::Json(arguments) => {
            json!({"type": "function_call", "arguments": arguments.to_string()})
        }
        Input::Text(input) => json!({"type": "custom_tool_call", "input": input}),
    };
    item["call_id"] = id("call").into();
    item["name"] = call.name.into();
    if let Some(namespace) = call.namespace {
        item["namespace"] = namespace.into();
    }
    item
}

fn think(reasoning: &str, events: &mut Events) -> Value {
    let mut item = json!({"type": "reasoning", "id": id("rs"), "summary": []});
    events.push(&json!({"type": "response.output_item.added", "item": item}));
    events.push(&json!({"type": "response.reasoning_summary_part.added", "item_id": item["id"], "summary_index": 0}));
    for word in reasoning.split_inclusive(' ') {
        events.push(&json!({
            "type": "response.reasoning_summary_text.delta", "item_id": item["id"], "summary_index": 0, "delta": word,
        }));
    }
    events.push(&json!({
        "type": "response.reasoning_summary_text.done", "item_id": item["id"], "summary_index": 0, "text": reasoning,
    }));
    item["summary"] = json!([{"type": "summary_text", "text": reasoning}]);
    item
}
