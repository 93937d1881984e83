//! What an agent does during a turn.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::FailureKind;

/// A tool call that has begun.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// The host's id for the call.
    pub call: String,
    /// The tool, in the host's words.
    pub name: String,
    /// One line on what it does, such as the command or the file.
    pub summary: String,
    /// Its input.
    pub input: Value,
}

/// A tool call that has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolResult {
    /// The host's id for the call.
    pub call: String,
    /// The tool, in the host's words.
    pub name: String,
    /// Whether it ran and succeeded.
    pub ok: bool,
    /// Its output, as far as the host kept it.
    pub output: String,
}

/// Trouble that does not end the turn: a retry, or a rate limit that is near or reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Notice {
    /// The kind of trouble.
    #[serde(rename = "code")]
    pub kind: FailureKind,
    /// The host's words.
    pub message: String,
    /// Whether the host is trying again.
    pub retrying: bool,
    /// When the limit resets or the next try is due, where the host says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub resets_at: Option<Timestamp>,
}

/// What became of a steer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SteerFate {
    /// A running turn took it in.
    Absorbed,
    /// It runs as a turn of its own, under the steer's id.
    OwnTurn,
    /// It is not in the conversation.
    Dropped,
}

impl ToolCall {
    /// A call with all its parts.
    pub fn new(
        call: impl Into<String>,
        name: impl Into<String>,
        summary: impl Into<String>,
        input: Value,
    ) -> Self {
        Self { call: call.into(), name: name.into(), summary: summary.into(), input }
    }
}

impl ToolResult {
    /// A result with all its parts.
    pub fn new(
        call: impl Into<String>,
        name: impl Into<String>,
        ok: bool,
        output: impl Into<String>,
    ) -> Self {
        Self { call: call.into(), name: name.into(), ok, output: output.into() }
    }
}

impl Notice {
    /// A notice with no reset time.
    pub fn new(kind: FailureKind, message: impl Into<String>, retrying: bool) -> Self {
        Self { kind, message: message.into(), retrying, resets_at: None }
    }
}
