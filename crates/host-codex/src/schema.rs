//! Asking Codex for an answer that meets a JSON Schema.
//!
//! Codex has the model's service enforce a schema in strict mode, which refuses most schemas that
//! people write. Any other is put to the model in words. A session checks the answer either way.

use serde_json::Value;

use crate::app_server::protocol::{Input, StartTurn};

pub(crate) fn ask_for(schema: Option<&Value>, turn: &mut StartTurn) {
    match schema {
        Some(schema)
            if schema["type"] == "object" && schema.get("anyOf").is_none() && is_strict(schema) =>
        {
            turn.output_schema = Some(schema.clone());
        }
        Some(schema) => {
            let words = "End your work on the next prompt with one JSON value and no other text. \
                         It must meet this JSON Schema:";
            turn.input.insert(
                0,
                Input::text(format!("<output_schema>\n{words}\n{schema}\n</output_schema>")),
            );
        }
        None => {}
    }
}

fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let has = |keyword| keywords.contains_key(keyword);
    let is = |kind: &str| {
        schema["type"] == kind
            || schema["type"].as_array().is_some_and(|all| all.contains(&kind.into()))
    };
    let requires = |name: &String| {
        schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()))
    };
    let is_closed = schema["additionalProperties"] == false
        && schema["properties"].as_object().is_some_and(|all| all.keys().all(requires));
    let is_taken = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "properties" | "$defs" | "definitions" => {
            value.as_object().is_some_and(|all| all.values().all(is_strict))
        }
        "anyOf" => value.as_array().is_some_and(|all| all.iter().all(is_strict)),
        "items" => is_strict(value),
        "$ref" => keywords.len() == 1,
        "$schema"
        | "type"
        | "title"
        | "description"
        | "required"
        | "additionalProperties"
        | "enum"
        | "const"
        | "minimum"
        | "maximum"
        | "minItems"
        | "maxItems" => true,
        _ => false,
    };
    (has("type") || has("anyOf") || has("$ref"))
        && (!is("object") || is_closed)
        && (!is("array") || has("items"))
        && keywords.iter().all(is_taken)
}
