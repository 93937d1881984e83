//! What we write to Claude Code.

use std::{collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use collab_core::{Code, Error, TurnId};
use harness_session::{
    HostSettings, Prompt,
    host::{McpServer, image_media_type},
};
use serde_json::{Value, json};

/// The id of our hook, which is called before each tool.
pub(crate) const GATE: &str = "declines";

/// A prompt or a steer. The host echoes `id`, and keeps it in the transcript.
pub(crate) async fn user(id: TurnId, prompt: &Prompt) -> Result<Value, Error> {
    let mut content = Value::from(prompt.text());
    if !prompt.images().is_empty() {
        let mut blocks = Vec::new();
        for path in prompt.images() {
            blocks.push(image(path).await?);
        }
        // The host looks for a command in the last block.
        blocks.push(json!({"type": "text", "text": content}));
        content = blocks.into();
    }
    let mut line = json!({"type": "user", "uuid": id, "message": {"role": "user"}});
    line["message"]["content"] = content;
    if !prompt.is_interpreted() {
        line["client_composed"] = true.into();
    }
    Ok(line)
}

async fn image(path: &Path) -> Result<Value, Error> {
    let media_type = image_media_type(path).await?;
    let bytes = tokio::fs::read(path).await.map_err(|error| {
        Error::new(Code::InvalidArgument, format!("cannot attach {}: {error}", path.display()))
    })?;
    let data = BASE64_STANDARD.encode(bytes);
    Ok(
        json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}),
    )
}

pub(crate) fn initialize(settings: &HostSettings) -> Value {
    let mut request = json!({"subtype": "initialize"});
    if let Some(instructions) = &settings.instructions {
        request["appendSystemPrompt"] = instructions.as_str().into();
        // Otherwise a resumed conversation keeps the instructions of its first turn.
        request["systemPromptSnapshot"] = false.into();
    }
    if settings.all_declines().is_some() {
        request["hooks"] =
            json!({"PreToolUse": [{"hookCallbackIds": [GATE], "onFailure": "block"}]});
    }
    if let Some(schema) = &settings.output_schema {
        request["jsonSchema"] = crate::schema::for_host(schema);
    }
    request
}

pub(crate) fn set_mcp_servers(servers: &BTreeMap<String, McpServer>) -> Value {
    json!({"subtype": "mcp_set_servers", "servers": servers})
}

pub(crate) fn get_usage() -> Value {
    json!({"subtype": "get_usage", "skip_behaviors": true})
}

/// Without `cancel_queued`, an interrupt right behind its prompt can miss it.
pub(crate) fn interrupt() -> Value {
    json!({"subtype": "interrupt", "cancel_queued": true})
}

pub(crate) fn request(id: &str, request: Value) -> Value {
    json!({"type": "control_request", "request_id": id, "request": request})
}

pub(crate) fn reply(id: &Value, response: Value) -> Value {
    let response = json!({"subtype": "success", "request_id": id, "response": response});
    json!({"type": "control_response", "response": response})
}

pub(crate) fn refusal(id: &Value, error: &str) -> Value {
    let response = json!({"subtype": "error", "request_id": id, "error": error});
    json!({"type": "control_response", "response": response})
}
