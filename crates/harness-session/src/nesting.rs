//! The limit on how deep stored JSON may nest.
//!
//! serde_json refuses to read past 128 levels. A record wraps a few levels around what a host or a
//! caller supplies, so a value that was just readable would make the journal unreadable.

use collab_core::{Code, Error};
use serde_json::Value;

pub(crate) const MAX_DEPTH: usize = 100;

pub(crate) fn is_too_deep(value: &Value) -> bool {
    exceeds(value, MAX_DEPTH)
}

fn exceeds(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| exceeds(item, levels - 1)),
        Value::Object(fields) => {
            levels == 0 || fields.values().any(|field| exceeds(field, levels - 1))
        }
        _ => false,
    }
}

/// Refuses a caller's value.
pub(crate) fn check(role: &str, value: &Value) -> Result<(), Error> {
    if is_too_deep(value) {
        return Err(Error::new(
            Code::InvalidArgument,
            format!("{role} nests deeper than {MAX_DEPTH} levels"),
        ));
    }
    Ok(())
}

/// Keeps a host's value as its JSON text.
pub(crate) fn flatten(value: &mut Value) {
    if is_too_deep(value) {
        *value = Value::String(value.to_string());
    }
}
