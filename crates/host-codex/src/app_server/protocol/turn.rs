//! Turns: starting, steering and listing them.

use std::path::PathBuf;

use collab_core::task::{ResultSource, RunResult};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Item, Page};

/// A part of a prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Input {
    /// Text.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
    },
    /// An image file. Codex puts a note in the place of one that it cannot read.
    #[non_exhaustive]
    LocalImage {
        /// Its path.
        path: PathBuf,
    },
    /// An image in a URL.
    #[non_exhaustive]
    Image {
        /// A `data:` URL.
        url: String,
    },
}

impl Input {
    /// Makes a [`Text`](Self::Text).
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    /// Makes a [`LocalImage`](Self::LocalImage).
    pub fn local_image(path: impl Into<PathBuf>) -> Self {
        Self::LocalImage { path: path.into() }
    }

    /// Makes an [`Image`](Self::Image).
    pub fn image(url: impl Into<String>) -> Self {
        Self::Image { url: url.into() }
    }
}

request! {
    "turn/start" -> StartedTurn;
    /// Starts a turn. On a thread that is running one, it steers that turn instead.
    pub struct StartTurn {
        thread_id: String,
        pub(crate) input: Vec<Input>,
        /// An id that comes back as [`UserMessage::client_id`](super::UserMessage::client_id). The
        /// same id twice runs twice.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub client_user_message_id: Option<String>,
        /// The model, for this turn and later ones.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
        /// The reasoning effort, for this turn and later ones.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub effort: Option<String>,
        /// A JSON Schema for this turn's answer. Codex passes it on and checks nothing.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub output_schema: Option<Value>,
    }
}

impl StartTurn {
    /// A turn with this prompt.
    pub fn new(thread: impl Into<String>, input: Vec<Input>) -> Self {
        Self {
            thread_id: thread.into(),
            input,
            client_user_message_id: None,
            model: None,
            effort: None,
            output_schema: None,
        }
    }

    /// A turn whose prompt is only text.
    pub fn text(thread: impl Into<String>, text: impl Into<String>) -> Self {
        Self::new(thread, vec![Input::text(text)])
    }
}

received! {
    /// The result of a start. It does not survive a crash: only the turn's user message does.
    pub struct StartedTurn {
        /// The turn.
        pub turn: Turn,
    }
}

request! {
    "turn/steer" -> super::Acknowledged;
    /// Adds input to a running turn. An interrupt can still lose it: its user message is the receipt.
    pub struct SteerTurn {
        thread_id: String,
        expected_turn_id: String,
        input: Vec<Input>,
        /// As in [`StartTurn`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub client_user_message_id: Option<String>,
    }
}

impl SteerTurn {
    /// More input for exactly this turn.
    pub fn new(thread: impl Into<String>, turn: impl Into<String>, input: Vec<Input>) -> Self {
        let (thread_id, expected_turn_id) = (thread.into(), turn.into());
        Self { thread_id, expected_turn_id, input, client_user_message_id: None }
    }
}

request! {
    "thread/turns/list" -> Page<Turn>;
    /// Lists one page of turns, newest first. [`History`](crate::app_server::History) reads them all.
    pub struct ListTurns {
        thread_id: String,
        items_view: &'static str,
        sort_direction: &'static str,
        /// The most turns to give. The server caps it at 100.
        pub limit: u32,
        /// Where the page starts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
    }
}

impl ListTurns {
    /// The newest turns, with all their items.
    pub fn new(thread: impl Into<String>, limit: u32) -> Self {
        let thread_id = thread.into();
        Self { thread_id, items_view: "full", sort_direction: "desc", limit, cursor: None }
    }
}

received! {
    /// One prompt, and all that the agent did about it.
    pub struct Turn {
        /// Its id.
        pub id: String,
        /// Its status. In history, it means something only if the turn [has ended](Self::has_ended).
        pub status: TurnStatus,
        /// When it ended, in Unix seconds.
        pub completed_at: Option<i64>,
        /// Why it failed.
        pub error: Option<TurnError>,
        /// Its items; in a notification, at most the last message.
        #[serde(default)]
        pub items: Vec<Item>,
    }
}

impl Turn {
    /// Whether its end is on record.
    ///
    /// A turn that runs in another server, or whose server was killed, is listed as `interrupted` or
    /// `inProgress` with no time of completion.
    pub fn has_ended(&self) -> bool {
        match self.status {
            TurnStatus::Completed | TurnStatus::Failed => true,
            TurnStatus::InProgress => false,
            TurnStatus::Interrupted | TurnStatus::Other(_) => self.completed_at.is_some(),
        }
    }

    /// For a completed turn, the agent's last message, or else the output of its last command if
    /// that succeeded.
    pub fn result(self) -> Option<RunResult> {
        if self.status != TurnStatus::Completed {
            return None;
        }
        let mut last_command = None;
        for item in self.items.into_iter().rev() {
            match item {
                Item::AgentMessage(message) if !message.text.trim().is_empty() => {
                    return Some(RunResult::new(ResultSource::AgentMessage, message.text));
                }
                Item::Command(command) => last_command = last_command.or(Some(command)),
                _ => {}
            }
        }
        let output = last_command.filter(|command| command.succeeded())?.aggregated_output?;
        Some(RunResult::new(ResultSource::CommandOutput, output))
    }
}

/// The status of a turn.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum TurnStatus {
    /// It has not ended.
    InProgress,
    /// It ran to its end.
    Completed,
    /// It was interrupted.
    Interrupted,
    /// It ended with an error.
    Failed,
    /// A status from a later Codex.
    #[serde(untagged)]
    Other(String),
}

received! {
    /// What went wrong in a turn.
    pub struct TurnError {
        /// The cause, for people.
        pub message: String,
        /// More on the cause.
        pub additional_details: Option<String>,
        /// Its kind: a name, or an object with one name whose value may have an `httpStatusCode`.
        pub codex_error_info: Option<Value>,
    }
}
