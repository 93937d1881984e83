//! What is gathered about one turn while it runs.

use std::mem;

use collab_core::{Digest, TurnId};
use harness_session::{Failure, FailureKind, Outcome, Usage, host::Activity};

use super::{
    failure::{self, Limit},
    tools,
};
use crate::app_server::protocol::{self, Item, TokenUsage, Tokens, TurnStatus};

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

    pub(super) fn item(&mut self, item: Item, completed: bool) -> Option<Activity> {
        self.model_answered = true;
        match item {
            Item::AgentMessage(_) if self.ended => None,
            Item::AgentMessage(message) if completed => {
                self.text.clone_from(&message.text);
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

    /// Adds what the thread's total has grown by since `before`.
    pub(super) fn count(&mut self, before: Option<Tokens>, now: &TokenUsage) {
        let grown = |count: fn(&Tokens) -> u64| match &before {
            Some(before) => count(&now.total).saturating_sub(count(before)),
            // A fork starts from its parent's total without saying so, and a failed request repeats
            // the counts of the one before it.
            None if self.model_answered => count(&now.last),
            None => 0,
        };
        let add = |sum: &mut u64, count| *sum = sum.saturating_add(grown(count));
        add(&mut self.usage.input_tokens, |tokens| tokens.input_tokens);
        add(&mut self.usage.cached_input_tokens, |tokens| tokens.cached_input_tokens);
        add(&mut self.usage.output_tokens, |tokens| tokens.output_tokens);
        add(&mut self.usage.reasoning_tokens, |tokens| tokens.reasoning_output_tokens);
    }

    pub(super) fn end(&mut self, ended: protocol::Turn, limit: Option<Limit>) -> Outcome {
        self.ended = true;
        let mut outcome = outcome(ended, limit);
        let streamed = mem::take(&mut self.text);
        if outcome.text.is_empty() || !(outcome.is_completed() || streamed.is_empty()) {
            outcome.text = streamed;
        }
        outcome.usage = self.usage;
        outcome
    }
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
    let last_message = turn.items.into_iter().rev().find_map(|item| match item {
        Item::AgentMessage(message) => Some(message.text),
        _ => None,
    });
    outcome.text = last_message.unwrap_or_default();
    outcome
}
