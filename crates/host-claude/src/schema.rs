//! A JSON Schema in a form that Claude Code takes.
//!
//! It compiles a schema as strict draft 7. If that fails it says nothing, and the model never sees
//! the schema. So it gets one with only the keywords that it is sure to know, which accepts all that
//! the original does. The original goes into the description, and a session checks the answer by it.

use serde_json::{Map, Value, json};

pub(crate) fn for_host(original: &Value) -> Value {
    let mut schema = loosened(original).as_object().cloned().unwrap_or_default();
    // The schema becomes a tool's, which the model's service holds to this shape.
    schema.retain(|keyword, _| !matches!(keyword.as_str(), "anyOf" | "allOf"));
    schema.insert("type".to_owned(), "object".into());
    let mut meant = original.as_object().cloned().unwrap_or_default();
    meant.remove("$schema");
    if schema != meant {
        schema.insert(
            "description".to_owned(),
            format!("It must meet this JSON Schema: {original}").into(),
        );
    }
    schema.into()
}

fn loosened(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let has = |keyword| keywords.contains_key(keyword);
    let kept = keywords.iter().filter_map(|(keyword, value)| {
        let each = || Some(value.as_array()?.iter().map(loosened).collect());
        let kept = match keyword.as_str() {
            "properties" | "$defs" | "definitions" => {
                value.as_object()?.iter().map(|(name, it)| (name.clone(), loosened(it))).collect()
            }
            "anyOf" | "allOf" => each()?,
            // Once loosened, more than one of them may fit.
            "oneOf" if !has("anyOf") => return Some(("anyOf".to_owned(), each()?)),
            "items" if !value.is_array() && !has("prefixItems") => loosened(value),
            "additionalProperties" if !has("patternProperties") => loosened(value),
            "$ref" if is_definition(value.as_str()?) => value.clone(),
            "pattern" if is_portable(value.as_str()?) => value.clone(),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                json!(value.as_number()?)
            }
            "type" | "enum" | "const" | "required" | "title" | "description" | "default"
            | "multipleOf" | "minLength" | "maxLength" | "minItems" | "maxItems"
            | "uniqueItems" | "minProperties" | "maxProperties" => value.clone(),
            _ => return None,
        };
        Some((keyword.clone(), kept))
    });
    kept.collect::<Map<_, _>>().into()
}

fn is_definition(reference: &str) -> bool {
    matches!(
        reference.split('/').collect::<Vec<_>>()[..],
        ["#"] | ["#", "$defs" | "definitions", _]
    )
}

/// JavaScript's Unicode mode refuses a needless escape, and has fewer kinds of group.
fn is_portable(pattern: &str) -> bool {
    let mut escaped = pattern.split('\\').skip(1);
    escaped.all(|rest| rest.starts_with(|it| r"dDwWsSbnrt.*+?()[]{}|^$/".contains(it)))
        && !pattern.replace("(?:", "").contains("(?")
        && !pattern.contains("[[")
        && !["\\w-", "\\d-", "\\s-"].iter().any(|range| pattern.replace("-]", "]").contains(range))
}
