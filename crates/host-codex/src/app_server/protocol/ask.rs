//! What the server asks of its client.

use serde_json::Value;

use super::{RawMessage, parse};

/// The content of a [`ServerRequest`](crate::app_server::ServerRequest).
///
/// A `DECISION` is `"accept"`, `"acceptForSession"`, `"decline"`, or `"cancel"`, which ends the turn.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Ask {
    /// May a command run? The reply is `{"decision": DECISION}`.
    Command(CommandApproval),
    /// May files change? The reply is `{"decision": DECISION}`.
    FileChange(FileChangeApproval),
    /// May the agent have more permissions? The reply is `{"permissions": GRANTED}`.
    Permissions(PermissionsApproval),
    /// The agent's questions. The reply is `{"answers": {ID: {"answers": [TEXT]}}}`.
    Questions(UserInputRequest),
    /// An MCP server's request for input, or the approval of an MCP tool. The reply is
    /// `{"action": "accept", "content": FIELDS}`, or the action `"decline"` or `"cancel"`.
    Elicitation(Elicitation),
    /// Any other method, or one of these in a shape that cannot be read.
    Other(RawMessage),
}

impl Ask {
    pub(crate) fn decode(method: String, params: &str) -> Self {
        let known = match method.as_str() {
            "item/commandExecution/requestApproval" => parse(params).map(Self::Command),
            "item/fileChange/requestApproval" => parse(params).map(Self::FileChange),
            "item/permissions/requestApproval" => parse(params).map(Self::Permissions),
            "item/tool/requestUserInput" => parse(params).map(Self::Questions),
            "mcpServer/elicitation/request" => parse(params).map(Self::Elicitation),
            _ => None,
        };
        known.unwrap_or_else(|| Self::Other(RawMessage { method, params: params.to_owned() }))
    }

    /// The thread that asks.
    pub fn thread_id(&self) -> Option<&str> {
        match self {
            Self::Command(CommandApproval { thread_id, .. })
            | Self::FileChange(FileChangeApproval { thread_id, .. })
            | Self::Permissions(PermissionsApproval { thread_id, .. })
            | Self::Questions(UserInputRequest { thread_id, .. })
            | Self::Elicitation(Elicitation { thread_id, .. }) => Some(thread_id),
            Self::Other(_) => None,
        }
    }

    /// The turn that asks.
    pub fn turn_id(&self) -> Option<&str> {
        match self {
            Self::Command(CommandApproval { turn_id, .. })
            | Self::FileChange(FileChangeApproval { turn_id, .. })
            | Self::Permissions(PermissionsApproval { turn_id, .. })
            | Self::Questions(UserInputRequest { turn_id, .. }) => Some(turn_id),
            Self::Elicitation(elicitation) => elicitation.turn_id.as_deref(),
            Self::Other(_) => None,
        }
    }
}

received! {
    /// A command that waits for approval.
    pub struct CommandApproval {
        thread_id: String,
        turn_id: String,
        /// The command's item.
        pub item_id: String,
        /// The command line.
        pub command: Option<String>,
        /// Where it would run.
        pub cwd: Option<String>,
        /// Why approval is needed.
        pub reason: Option<String>,
        /// The `host` and `protocol`, if it is a connection that needs approval.
        pub network_approval_context: Option<Value>,
        /// The permissions that it would get beyond the sandbox's.
        pub additional_permissions: Option<Value>,
    }
}

received! {
    /// A change to files that waits for approval.
    pub struct FileChangeApproval {
        thread_id: String,
        turn_id: String,
        /// The change's item, which has the diff and started earlier.
        pub item_id: String,
        /// Why approval is needed.
        pub reason: Option<String>,
        /// A folder that the agent wants to write to for the rest of the session.
        pub grant_root: Option<String>,
    }
}

received! {
    /// A request for more permissions.
    pub struct PermissionsApproval {
        thread_id: String,
        turn_id: String,
        /// The tool call that asks.
        pub item_id: String,
        /// What is wanted, in the shape in which it is granted.
        pub permissions: Value,
        /// Why.
        pub reason: Option<String>,
    }
}

received! {
    /// The agent's questions.
    pub struct UserInputRequest {
        thread_id: String,
        turn_id: String,
        /// The tool call that asks.
        pub item_id: String,
        /// The questions.
        pub questions: Vec<UserQuestion>,
    }
}

received! {
    /// One question.
    pub struct UserQuestion {
        /// Its key in the reply.
        pub id: String,
        /// The question.
        pub question: String,
        /// The suggested answers.
        pub options: Option<Vec<UserOption>>,
    }
}

received! {
    /// A suggested answer.
    pub struct UserOption {
        /// What to answer with.
        pub label: String,
        /// What it means.
        #[serde(default)]
        pub description: String,
    }
}

received! {
    /// An MCP server's request for input, or the approval of an MCP tool.
    pub struct Elicitation {
        thread_id: String,
        turn_id: Option<String>,
        /// The server's name.
        pub server_name: String,
        /// What is asked.
        pub message: String,
        /// The JSON Schema of the fields to fill in.
        pub requested_schema: Option<Value>,
        /// A page for the user to visit, in place of fields.
        pub url: Option<String>,
        /// For the approval of a tool, `codex_approval_kind` and `tool_params`.
        #[serde(rename = "_meta", default)]
        pub meta: Value,
    }
}
