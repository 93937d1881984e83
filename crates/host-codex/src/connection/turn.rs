//! What is gathered about one turn while it runs.

use std::mem;

use collab_core::{Digest, TurnId};
use harness_session::{Denial, Failure, FailureKind, Outcome, Usage, host::Activity};

use super::{
    failure::{self, Limit},
    tools,
};
use crate::app_server::protocol::{self, HookRun, Item, TokenUsage, Tokens, TurnStatus};

const PARAGRAPH: &str = "\n\n";

pub(super) struct Turn {
    pub(super) id: TurnId,
    /// The server's id for it.
    pub(super) native: String,
    /// Whether we sent it.
    pub(super) sent: bool,
    /// Whether its first user message has come.
    pub(super) prompted: bool,
    pub(super) ended: bool,
    /// Steers whose fate is open.
    pub(super) steers: Vec<TurnId>,
    /// The latest message, or as much of it as has come.
    text: String,
    text_is_whole: bool,
    /// The messages before it that are part of the same answer.
    earlier: String,
    /// Whether a message that comes next would be more of the same answer.
    pub(super) goes_on: bool,
    /// How a hook has stopped the turn, unless the model has gone on since.
    halted: Option<String>,
    model_answered: bool,
    usage: Usage,
}

impl Turn {
    pub(super) fn sent(id: TurnId, native: &str) -> Self {
        Self {
            id,
            native: native.to_owned(),
            sent: true,
            prompted: false,
            ended: false,
            steers: Vec::new(),
            text: String::new(),
            text_is_whole: false,
            earlier: String::new(),
            goes_on: false,
            halted: None,
            model_answered: false,
            usage: Usage::default(),
        }
    }

    pub(super) fn unasked(thread: &str, native: &str) -> Self {
        Self { sent: false, ..Self::sent(unasked_id(thread, native), native) }
    }

    pub(super) fn take_steer(&mut self, steer: TurnId) -> bool {
        self.steers.extract_if(.., |open| *open == steer).count() > 0
    }

    pub(super) fn text(&mut self, delta: String) -> Option<Activity> {
        if self.ended {
            return None;
        }
        if mem::take(&mut self.text_is_whole) {
            self.text.clear();
        }
        self.text.push_str(&delta);
        Some(Activity::Text(delta))
    }

    /// Codex calls a turn completed whatever its hooks have done to it.
    pub(super) fn hook(&mut self, HookRun { event_name, status, entries }: HookRun) -> Activity {
        let is_ours = !event_name.starts_with("subagent") && event_name != "interrupt";
        if !is_ours || !matches!(status.as_str(), "blocked" | "stopped") {
            return Activity::Working;
        }
        let said = entries.iter().filter(|entry| entry["kind"] != "context");
        let reason = said.filter_map(|entry| entry["text"].as_str()).collect::<Vec<_>>().join("; ");
        let (first, rest) = event_name.split_at(event_name.ceil_char_boundary(1));
        let hook = format!("a {}{rest} hook", first.to_uppercase());
        self.halted = Some(format!("{hook} {status} the turn: {reason}"));
        match event_name.as_str() {
            "preToolUse" | "permissionRequest" => Activity::Denied(Box::new(Denial::new(
                None,
                format!("a tool call that {hook} {status}"),
                reason,
            ))),
            _ => Activity::Working,
        }
    }

    pub(super) fn item(&mut self, item: Item, completed: bool) -> Option<Activity> {
        self.model_answered = true;
        let kind = if let Item::Other(other) = &item { other.kind.as_str() } else { "" };
        if !completed && kind != "reasoning" {
            self.halted.take_if(|_| kind != "hookPrompt");
            match (mem::take(&mut self.goes_on), &item) {
                (true, Item::AgentMessage(_)) => self.earlier.extend([&self.text, PARAGRAPH]),
                (false, Item::AgentMessage(_)) => self.earlier.clear(),
                _ => {}
            }
        }
        match item {
            Item::AgentMessage(_) if self.ended => None,
            Item::AgentMessage(message) if completed => {
                self.text.clone_from(&message.text);
                self.goes_on = message.is_answer();
                self.text_is_whole = true;
                // The model's service chooses item ids, and may use one again in another turn.
                let id = format!("{}/{}", self.native, message.id);
                Some(Activity::Message { id, text: message.text })
            }
            // A steer cuts a message off, and the next one starts afresh.
            Item::AgentMessage(_) => {
                self.text_is_whole = true;
                Some(Activity::Working)
            }
            item if completed => Some(tools::ended(item)),
            item => Some(tools::started(item)),
        }
    }

    /// Adds what the thread's total has grown by since `before`, and gives that.
    pub(super) fn count(&mut self, before: Option<Tokens>, now: &TokenUsage) -> Usage {
        let grown = match before {
            Some(before) => growth(before, now.total),
            // A fork starts from its parent's total without saying so, and a failed request repeats
            // the counts of the one before it.
            None if self.model_answered => growth(Tokens::default(), now.last),
            None => Usage::default(),
        };
        self.usage += grown;
        grown
    }

    pub(super) fn end(&mut self, ended: protocol::Turn, limit: Option<Limit>) -> Outcome {
        self.ended = true;
        let mut outcome = outcome(ended, limit);
        let streamed = mem::take(&mut self.text);
        if outcome.text.is_empty() || !(outcome.is_completed() || streamed.is_empty()) {
            outcome.text = streamed;
        }
        outcome.text.insert_str(0, &mem::take(&mut self.earlier));
        if let Some(halted) = self.halted.take().filter(|_| outcome.is_completed()) {
            outcome = failed(halted, outcome.text);
        }
        outcome.usage = self.usage;
        outcome
    }
}

pub(super) fn growth(before: Tokens, now: Tokens) -> Usage {
    let mut usage = Usage::default();
    usage.input_tokens = now.input_tokens.saturating_sub(before.input_tokens);
    usage.cached_input_tokens = now.cached_input_tokens.saturating_sub(before.cached_input_tokens);
    usage.output_tokens = now.output_tokens.saturating_sub(before.output_tokens);
    usage.reasoning_tokens =
        now.reasoning_output_tokens.saturating_sub(before.reasoning_output_tokens);
    usage
}

/// The id of a turn that Codex began by itself. It is derived, so that history can find it again.
pub(super) fn unasked_id(thread: &str, native: &str) -> TurnId {
    TurnId::derived(Digest::of_parts([thread.as_bytes(), native.as_bytes()]))
}

/// The outcome of a turn that has ended, without its usage.
pub(super) fn outcome(turn: protocol::Turn, limit: Option<Limit>) -> Outcome {
    let mut outcome = match (turn.status, turn.error) {
        (TurnStatus::Completed, _) => Outcome::completed(""),
        (TurnStatus::Interrupted, _) => Outcome::interrupted(""),
        (_, Some(error)) => Outcome::failed(failure::failure(&error, limit)),
        (status, None) => {
            let message = format!("codex ended the turn with the status {status:?} and no cause");
            Outcome::failed(Failure::new(FailureKind::Other, message))
        }
    };
    let is_reasoning =
        |item: &Item| matches!(item, Item::Other(other) if other.kind == "reasoning");
    let newest_first = turn.items.into_iter().rev().filter(|item| !is_reasoning(item));
    let messages =
        newest_first.map(|item| if let Item::AgentMessage(it) = item { Some(it) } else { None });
    let mut messages = messages.skip_while(Option::is_none).map_while(|message| message);
    outcome.text = messages.next().map(|last| last.text).unwrap_or_default();
    for earlier in messages.take_while(|message| message.is_answer()) {
        outcome.text.insert_str(0, &(earlier.text + PARAGRAPH));
    }
    outcome
}

pub(super) fn failed(why: String, text: String) -> Outcome {
    let mut outcome = Outcome::failed(Failure::new(FailureKind::Other, why));
    outcome.text = text;
    outcome
}
