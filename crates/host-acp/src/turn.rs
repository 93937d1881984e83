//! An agent's updates as a turn's events. It has no I/O.
//!
//! Updates name no turn, which is safe because prompts never overlap.

use std::{collections::HashMap, mem};

use collab_core::TurnId;
use harness_session::{
    ToolCall, ToolResult, Usage,
    host::{Activity, HostEvent},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    agents::Agent,
    outcome::{outcome, usage},
    review::{summary, tool_name},
    wire::{Call, Fault},
};

/// A call beyond these is still reported, but its updates do not add up.
const MOST_OPEN_CALLS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Turn {
    pub id: TurnId,
    pub is_cancelled: bool,
    /// What is to be told to the session.
    pub events: Vec<HostEvent>,
    agent: &'static Agent,
    has_begun: bool,
    /// The message that streams, and the agent's id for it.
    draft: (String, Value),
    /// The last whole message, and how many there have been.
    answer: (String, u32),
    calls: HashMap<String, OpenCall>,
    used: Option<Usage>,
}

#[derive(Debug, Default)]
struct OpenCall {
    call: Call,
    is_announced: bool,
    is_refused: bool,
}

impl Turn {
    pub(crate) fn new(id: TurnId, agent: &'static Agent) -> Self {
        Self {
            id,
            is_cancelled: false,
            events: Vec::new(),
            agent,
            has_begun: false,
            draft: Default::default(),
            answer: Default::default(),
            calls: HashMap::new(),
            used: None,
        }
    }

    fn tell(&mut self, activity: Activity) {
        self.events.push(HostEvent::Activity(self.id, activity));
    }

    pub(crate) fn update(&mut self, update: &Value) {
        if !mem::replace(&mut self.has_begun, true) {
            self.events.push(HostEvent::TurnBegan(self.id));
        }
        let meta =
            |pointer: Option<&str>| update["_meta"].pointer(pointer?).filter(|it| !it.is_null());
        if let Some(used) = meta(self.agent.request_usage).and_then(usage) {
            *self.used.get_or_insert_default() += used;
            self.tell(Activity::Used(used));
        }
        let is_own = meta(self.agent.subagent_mark).is_none();
        let text = update["content"]["text"].as_str().filter(|text| is_own && !text.is_empty());
        match (update["sessionUpdate"].as_str(), text) {
            (Some("agent_message_chunk"), Some(text)) => {
                if self.draft.1 != update["messageId"] {
                    self.end_message();
                    self.draft.1 = update["messageId"].clone();
                }
                self.draft.0.push_str(text);
                self.tell(Activity::Text(text.to_owned()));
            }
            (Some("agent_thought_chunk"), Some(text)) => {
                // A thought may start with its heading in bold, even if it has none.
                let text = text.strip_prefix("****\n").unwrap_or(text);
                self.tell(Activity::Reasoning(text.to_owned()))
            }
            (Some("tool_call" | "tool_call_update"), _) => match Call::deserialize(update) {
                Ok(call) => _ = self.note_call(call, false),
                Err(_) => self.events.push(HostEvent::Diagnostic(update.to_string())),
            },
            _ => self.tell(Activity::Working),
        }
    }

    fn end_message(&mut self) {
        if !self.draft.0.is_empty() {
            self.answer = (mem::take(&mut self.draft.0), self.answer.1 + 1);
            let id = format!("{}/{}", self.id, self.answer.1);
            self.tell(Activity::Message { id, text: self.answer.0.clone() });
        }
    }

    /// Takes in news of a call, and gives all that is known of it.
    pub(crate) fn note_call(&mut self, news: Call, is_asked: bool) -> Call {
        let known = self.calls.remove(&news.tool_call_id);
        if known.is_none() {
            self.end_message();
        }
        let mut open = known.unwrap_or_default();
        open.call = news.over(open.call);
        let (call, status) = (open.call.clone(), open.call.status.as_deref().unwrap_or("pending"));
        let (id, name) = (&call.tool_call_id, tool_name(self.agent, &call));
        // While it is pending, its input may not be there yet.
        if (is_asked || status != "pending") && !mem::replace(&mut open.is_announced, true) {
            let input = call.raw_input.clone().unwrap_or_default();
            self.tell(Activity::ToolStarted(
                ToolCall::new(id, &name, summary(self.agent, &call), input).into(),
            ));
        }
        if let "completed" | "failed" = status {
            // A call that was cut short may be marked as completed.
            let ok = status == "completed" && !open.is_refused && !self.is_cancelled;
            self.tell(Activity::ToolEnded(ToolResult::new(id, name, ok, call.text()).into()));
        } else if self.calls.len() < MOST_OPEN_CALLS {
            self.calls.insert(id.clone(), open);
            self.tell(Activity::Working);
        }
        call
    }

    pub(crate) fn note_refusal(&mut self, call: &str) {
        if let Some(open) = self.calls.get_mut(call) {
            open.is_refused = true;
        }
    }

    /// `cost` is what the conversation's cost has grown by, if that is known.
    pub(crate) fn end(mut self, reply: &Result<Value, Fault>, cost: Option<f64>) -> Vec<HostEvent> {
        self.end_message();
        let mut outcome = outcome(reply, self.answer.0, self.is_cancelled);
        let of_turn = || usage(&reply.as_ref().ok()?["usage"]);
        outcome.usage = self.used.or_else(of_turn).unwrap_or_default();
        outcome.usage.cost_usd = cost;
        self.events.push(HostEvent::TurnEnded(self.id, outcome.into()));
        self.events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::BUILT_IN;

    /// Updates, and last the reply to the prompt.
    const TURN: &str = r#"{"sessionUpdate":"agent_thought_chunk","content":{"type":"text","text":"hm"}}
{"sessionUpdate":"tool_call","toolCallId":"c","title":"ls","kind":"execute","status":"in_progress","rawInput":{"command":"ls"},"locations":[{"path":"/a"}],"_meta":{"toolName":"run"}}
{"sessionUpdate":"tool_call_update","toolCallId":"c","status":"completed","content":[{"type":"diff","path":"/a","oldText":"a","newText":"b"},{"type":"content","content":{"type":"text","text":"out"}}]}
{"sessionUpdate":"agent_message_chunk","messageId":"m","content":{"type":"text","text":"done"},"_meta":{"usage":{"inputTokens":9,"cachedReadTokens":2,"outputTokens":5,"thoughtTokens":1,"totalTokens":15}}}
{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":""},"_meta":{"usage":{"inputTokens":9,"outputTokens":5,"totalTokens":14}}}
{"stopReason":"end_turn","usage":{"inputTokens":9,"cachedReadTokens":2,"cachedWriteTokens":1,"outputTokens":5,"totalTokens":17}}"#;

    #[test]
    fn fuzzed_output_is_read_without_a_panic() {
        collab_testkit::fuzz(&[TURN], |output| {
            let lines = output.split(|&byte| byte == b'\n');
            let lines: Vec<Value> = lines.flat_map(serde_json::from_slice).collect();
            for agent in BUILT_IN {
                let mut turn = Turn::new(TurnId::random(), agent);
                lines.iter().for_each(|update| turn.update(update));
                let told = turn.end(&Ok(lines.last().cloned().unwrap_or_default()), None);
                assert!(matches!(told.last(), Some(HostEvent::TurnEnded(..))));
            }
        });
    }
}
