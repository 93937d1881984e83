//! How a turn ended, by its rows. A transcript has no row for the result.

use harness_session::{Failure, FailureKind, Outcome, Usage};
use serde_json::Value;

use super::rows::{Attachment, Body};
use crate::{
    answer::Answer,
    decoder::outcome::{failure, failure_kind},
    wire::message::{SYNTHETIC, Tokens},
};

#[derive(Default)]
pub(super) struct Verdict {
    /// How the turn ended, if the last row that counts was its last.
    end: Option<End>,
    answer: Answer,
    output: Option<Value>,
    /// What the messages before the latest used.
    usage: Usage,
    /// A message has a row for each block, and each row repeats its tokens.
    latest: (String, Tokens),
}

enum End {
    Completed,
    Interrupted,
    Failed(Failure),
}

impl Verdict {
    pub(super) fn note(&mut self, row: Body) {
        match row.r#type.as_str() {
            "assistant" => self.assistant(row),
            "user" if !row.is_compact_summary => self.user(row),
            "system" if row.subtype == "local_command" && self.end.is_none() => {
                self.command_output(&row.content);
            }
            "system" if row.prevent_continuation => self.halt(row.content),
            "attachment" => {
                let Attachment { r#type, data, hook_name, message } = row.attachment;
                match r#type.as_str() {
                    "structured_output" => self.output = data,
                    "hook_stopped_continuation" => {
                        self.halt(format!("the {hook_name} hook stopped the turn: {message}"))
                    }
                    "hook_deferred_tool" => {
                        self.halt(format!("the {hook_name} hook deferred a tool call"))
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn halt(&mut self, why: String) {
        self.end = Some(End::Failed(Failure::new(FailureKind::Other, why)));
    }

    fn assistant(&mut self, row: Body) {
        let message = row.message;
        if row.is_api_error_message {
            let kind = failure_kind(&row.error, row.api_error_status);
            self.end = Some(End::Failed(failure(kind, message.content.into_text())));
            return;
        }
        // A resume closes an unfinished turn with "No response requested.", which no model said.
        if message.model == SYNTHETIC {
            return;
        }
        if message.id != self.latest.0 {
            self.latest.1.add_to(&mut self.usage);
        }
        self.latest = (message.id.clone(), message.usage);
        let answers = message.content.0.iter().any(|block| block.r#type == "text");
        let last = matches!(message.stop_reason.as_str(), "end_turn" | "stop_sequence");
        self.end = (answers && last).then_some(End::Completed);
        for block in message.content.0 {
            match block.r#type.as_str() {
                "text" => self.answer.add(&message.id, block.text),
                "tool_use" => self.answer.call_tool(),
                _ => {}
            }
        }
        if message.stop_reason == "max_tokens" {
            self.answer.cut();
        }
    }

    fn user(&mut self, row: Body) {
        self.end = None;
        let text = row.message.content.into_text();
        // After a cancelled review, the marker has no flag.
        let is_marker =
            row.row_source == "harness" && text.starts_with("[Request interrupted by user");
        if row.tool_ends_turn {
            self.end = Some(End::Completed);
        } else if row.interrupted_by_cancel || is_marker {
            self.end = Some(End::Interrupted);
        } else {
            self.command_output(&text);
        }
    }

    /// A slash command that the host runs itself ends with its output.
    fn command_output(&mut self, text: &str) {
        let output = text.strip_prefix("<local-command-stdout>");
        if let Some(output) = output.and_then(|text| text.strip_suffix("</local-command-stdout>")) {
            self.end = Some(End::Completed);
            self.answer.add("", output.to_owned());
        }
    }

    pub(super) fn outcome(mut self) -> Option<Outcome> {
        let mut outcome = match self.end? {
            End::Completed => Outcome::completed(""),
            End::Interrupted => Outcome::interrupted(""),
            End::Failed(failure) => Outcome::failed(failure),
        };
        outcome.output = self.output.filter(|_| outcome.is_completed());
        outcome.text = outcome.output.as_ref().map_or(self.answer.into_text(), Value::to_string);
        self.latest.1.add_to(&mut self.usage);
        outcome.usage = self.usage;
        Some(outcome)
    }
}
