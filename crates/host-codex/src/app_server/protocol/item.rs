//! The things that a turn is made of.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::parse;

/// A message, a tool call or another step of a turn. One that has started may never complete.
///
/// It can be deserialised only from JSON text in memory.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Item {
    /// A prompt or a steer.
    UserMessage(UserMessage),
    /// Text from the agent.
    AgentMessage(AgentMessage),
    /// A shell command.
    Command(CommandExecution),
    /// A change to files.
    FileChange(FileChange),
    /// A call of an MCP tool.
    McpToolCall(McpToolCall),
    /// Any other item.
    Other(OtherItem),
}

impl<'de> Deserialize<'de> for Item {
    // A derived tagged enum would buffer each text once more, and could not keep an unknown item.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            r#type: String,
            id: String,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let Head { r#type: kind, id } = parse(json).unwrap_or_default();
        let known = match kind.as_str() {
            "userMessage" => parse(json).map(Self::UserMessage),
            "agentMessage" => parse(json).map(Self::AgentMessage),
            "commandExecution" => parse(json).map(Self::Command),
            "fileChange" => parse(json).map(Self::FileChange),
            "mcpToolCall" => parse(json).map(Self::McpToolCall),
            _ => None,
        };
        Ok(known.unwrap_or_else(|| Self::Other(OtherItem { kind, id, json: json.to_owned() })))
    }
}

/// An item that has no type of its own here.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherItem {
    /// Its `type`.
    pub kind: String,
    /// Its id.
    pub id: String,
    /// All of it.
    pub json: String,
}

received! {
    /// A prompt or a steer, as Codex recorded it.
    pub struct UserMessage {
        /// The id that it was sent with.
        pub client_id: Option<String>,
    }
}

received! {
    /// Text from the agent.
    pub struct AgentMessage {
        /// The item's id.
        pub id: String,
        /// The text.
        pub text: String,
        /// `commentary` for a remark along the way, if the model says.
        pub phase: Option<String>,
        /// What the agent asks without waiting for the answer, which is to come as a steer.
        pub questions: Option<Vec<OpenQuestion>>,
    }
}

impl AgentMessage {
    pub(crate) fn is_answer(&self) -> bool {
        self.phase.as_deref() != Some("commentary") && self.questions.is_none()
    }
}

received! {
    /// A question in a message.
    pub struct OpenQuestion {
        /// The question.
        pub title: String,
        /// The suggested answers.
        pub options: Option<Vec<String>>,
    }
}

/// The status of a tool call.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ItemStatus {
    /// It has not ended.
    InProgress,
    /// It ran to its end.
    Completed,
    /// It failed.
    Failed,
    /// Its approval was declined.
    Declined,
    /// A status from a later Codex.
    #[serde(untagged)]
    Other(String),
}

received! {
    /// A shell command. It can complete after its turn has.
    pub struct CommandExecution {
        /// The item's id.
        pub id: String,
        /// The command line.
        pub command: String,
        /// Where it runs.
        pub cwd: PathBuf,
        /// Its status.
        pub status: ItemStatus,
        /// Its exit code.
        pub exit_code: Option<i32>,
        /// Its stdout and stderr, cut to 1 MiB live and to 64 KiB in history.
        pub aggregated_output: Option<String>,
    }
}

impl CommandExecution {
    /// Whether it ran and exited with 0.
    pub fn succeeded(&self) -> bool {
        self.status == ItemStatus::Completed && self.exit_code == Some(0)
    }
}

received! {
    /// A change to files.
    pub struct FileChange {
        /// The item's id.
        pub id: String,
        /// Its status.
        pub status: ItemStatus,
        /// The change to each file.
        pub changes: Vec<FileUpdate>,
    }
}

received! {
    /// The change to one file.
    pub struct FileUpdate {
        /// The file.
        pub path: String,
        /// What happens to it.
        pub kind: UpdateKind,
        /// The hunks of an update; the whole content of a file that is added or deleted.
        pub diff: String,
    }
}

/// What happens to a file.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum UpdateKind {
    /// It is created.
    Add,
    /// It is removed.
    Delete,
    /// It is edited.
    #[non_exhaustive]
    Update {
        /// Its new path, if it is also moved.
        move_path: Option<String>,
    },
    /// A kind from a later Codex.
    #[serde(other)]
    Unknown,
}

received! {
    /// A call of an MCP tool.
    pub struct McpToolCall {
        /// The item's id.
        pub id: String,
        /// The server's name.
        pub server: String,
        /// The tool's name.
        pub tool: String,
        /// The tool's input.
        pub arguments: Value,
        /// Its status.
        pub status: ItemStatus,
        /// The tool's result, as MCP shapes it.
        pub result: Option<Value>,
        /// An object with a `message`, if the call failed.
        pub error: Option<Value>,
    }
}
