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
    /// Its output. Of one over [`MAX_OUTPUT_BYTES`](Self::MAX_OUTPUT_BYTES), a session keeps the
    /// start and the end, with a line between them that says how much is missing.
    pub output: String,
    /// How many bytes of the output are missing.
    #[serde(default)]
    pub cut: u64,
}

/// Something that the agent tried and was not allowed to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// The host's id for the tool call, if it named one.
    pub call: Option<String>,
    /// One line on what was tried, such as the command or the file.
    pub summary: String,
    /// Why it was not allowed. It is empty if nobody said.
    pub reason: String,
}

impl Denial {
    /// A denial with all its parts.
    pub fn new(
        call: Option<String>,
        summary: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        Self { call, summary: summary.into(), reason: reason.into() }
    }
}

/// Something to know that does not end the turn, such as a retry or a rate limit that is near.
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
    /// The most of one call's output that a session keeps. Half of it is also shown as it comes.
    pub const MAX_OUTPUT_BYTES: usize = 128 * 1024;

    /// A result with all its parts.
    pub fn new(
        call: impl Into<String>,
        name: impl Into<String>,
        ok: bool,
        output: impl Into<String>,
    ) -> Self {
        Self { call: call.into(), name: name.into(), ok, output: output.into(), cut: 0 }
    }

    /// Takes the middle out of an output that is too long to keep.
    pub(crate) fn shorten(&mut self) {
        let (output, half) = (&self.output, Self::MAX_OUTPUT_BYTES / 2);
        if output.len() > Self::MAX_OUTPUT_BYTES {
            let start = &output[..output.floor_char_boundary(half)];
            let end = &output[output.ceil_char_boundary(output.len() - half)..];
            self.cut = self.cut.saturating_add((output.len() - start.len() - end.len()) as u64);
            self.output = format!("{start}\n[… {} bytes cut …]\n{end}", self.cut);
        }
    }
}

impl Notice {
    /// A notice with no reset time.
    pub fn new(kind: FailureKind, message: impl Into<String>, retrying: bool) -> Self {
        Self { kind, message: message.into(), retrying, resets_at: None }
    }
}
