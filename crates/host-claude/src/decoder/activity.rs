//! Messages, tool calls and notices.

use collab_core::TurnId;
use harness_session::{
    Denial, FailureKind, Notice, ToolCall, ToolResult,
    host::{Activity, HostEvent, parse_line},
};
use jiff::{SignedDuration, Timestamp};

use super::{Call, Decoder, Step, diagnose, outcome::failure_kind};
use crate::{
    review::summary,
    wire::inbound::{DeniedCall, HookOutput, RateLimitInfo, Said, System},
};

/// A message is kept in case its turn is cut short. A longer one is not worth the copy.
const KEPT_BYTES: usize = 1024 * 1024;

impl Decoder {
    pub(super) fn assistant(&mut self, said: Said, line: &[u8], steps: &mut Vec<Step>) {
        let main = said.parent_tool_use_id.is_none();
        if main {
            self.turns.take_up(&said.user_message_uuids, steps);
        }
        let Some(turn) = self.turn_of(&said) else { return diagnose(line, steps) };
        if let Some(error) = said.error {
            if main {
                self.turns.clues.error = error;
            }
            return;
        }
        self.turns.clues.halted.take_if(|_| main);
        if let Some(usage) = self.meter.begin(&said.message, main) {
            self.count(usage, steps);
        }
        for (index, block) in said.message.content.0.into_iter().enumerate() {
            let activity = match block.r#type.as_str() {
                "text" if main => {
                    let kept = said.aborted || block.text.len() <= KEPT_BYTES;
                    let text = if kept { block.text.clone() } else { String::new() };
                    self.turns.clues.answer.add(&said.message.id, text);
                    let id = match said.uuid.as_str() {
                        "" => self.next_serial(),
                        uuid => format!("{uuid}/{index}"),
                    };
                    Activity::Message { id, text: block.text }
                }
                "tool_use" => {
                    if main {
                        self.turns.clues.answer.call_tool();
                    }
                    let summary = summary(&block.name, block.input.as_object());
                    self.calls.insert(
                        block.id.clone(),
                        Call { turn, name: block.name.clone(), summary: summary.clone() },
                    );
                    let call = ToolCall::new(block.id, block.name, summary, block.input);
                    Activity::ToolStarted(Box::new(call))
                }
                "text" | "thinking" | "redacted_thinking" => Activity::Working,
                _ => {
                    diagnose(line, steps);
                    continue;
                }
            };
            steps.push(Step::Emit(HostEvent::Activity(turn, activity)));
        }
    }

    pub(super) fn tool_results(&mut self, said: Said, steps: &mut Vec<Step>) {
        for block in said.message.content.0 {
            let Some(Call { turn, name, .. }) = self.calls.remove(&block.tool_use_id) else {
                continue;
            };
            let output = block.content.into_text();
            let result = ToolResult::new(block.tool_use_id, name, !block.is_error, output);
            steps.push(Step::Emit(HostEvent::Activity(turn, Activity::ToolEnded(result.into()))));
        }
    }

    pub(super) fn system(&mut self, system: System, line: &[u8], steps: &mut Vec<Step>) {
        match system.subtype.as_str() {
            "init" => {
                self.follow(&system.session_id, steps);
                self.turns.announce(steps);
                for server in system.mcp_servers {
                    if server.status == "failed"
                        && self.turns.running().is_some()
                        && self.failed_servers.insert(server.name.clone())
                    {
                        let message = format!("the MCP server {:?} did not start", server.name);
                        self.notify(Notice::new(FailureKind::Other, message, false), steps);
                    }
                }
            }
            "api_retry" => {
                let System { error, attempt, max_retries, .. } = &system;
                let message =
                    format!("the model request failed ({error}); retry {attempt} of {max_retries}");
                let mut notice =
                    Notice::new(failure_kind(error, system.error_status), message, true);
                let delay = SignedDuration::from_millis(system.retry_delay_ms);
                notice.resets_at = Timestamp::now().checked_add(delay).ok();
                self.notify(notice, steps);
            }
            "informational" if system.prevent_continuation => self.turns.clues.blocked = true,
            "task_started" => {
                if let Some(&Call { turn, .. }) = self.calls.get(&system.tool_use_id) {
                    self.tasks.insert(system.tool_use_id, turn);
                }
            }
            "task_notification" => {
                self.tasks.remove(&system.tool_use_id);
            }
            "permission_denied" => {
                if let Some(Call { turn, summary, .. }) = self.calls.get(&system.tool_use_id) {
                    let denial = Denial::new(Some(system.tool_use_id), summary, system.message);
                    steps.push(Step::Emit(HostEvent::Activity(
                        *turn,
                        Activity::Denied(denial.into()),
                    )));
                }
            }
            "hook_response" => {
                let HookOutput { r#continue, stop_reason } =
                    parse_line(system.stdout.as_bytes()).unwrap_or_default();
                if r#continue == Some(false) && self.turns.running().is_some() {
                    let hook = system.hook_name;
                    self.turns.clues.halted =
                        Some(format!("the {hook} hook stopped the turn: {stop_reason}"));
                }
                self.act(Activity::Working, steps);
            }
            "status"
            | "thinking_tokens"
            | "task_progress"
            | "task_updated"
            | "compact_boundary"
            | "hook_started"
            | "hook_progress"
            | "elicitation_complete" => self.act(Activity::Working, steps),
            "background_tasks_changed" | "commands_changed" | "session_state_changed" => {}
            _ => diagnose(line, steps),
        }
    }

    /// A result lists every denial, also those of hooks, which have no message of their own.
    pub(super) fn denials(&self, denied: Vec<DeniedCall>, steps: &mut Vec<Step>) {
        for DeniedCall { tool_name, tool_use_id, tool_input } in denied {
            let denial =
                Denial::new(Some(tool_use_id), summary(&tool_name, tool_input.as_ref()), "");
            self.act(Activity::Denied(denial.into()), steps);
        }
    }

    pub(super) fn rate_limit(&mut self, limit: &RateLimitInfo, steps: &mut Vec<Step>) {
        let resets_at = limit.resets_at.and_then(|second| Timestamp::from_second(second).ok());
        let message = match limit.status.as_str() {
            "allowed_warning" => "the usage limit is near",
            "rejected" => {
                self.turns.clues.resets_at = resets_at;
                "the usage limit is reached"
            }
            _ => return,
        };
        let mut notice = Notice::new(FailureKind::RateLimit, message, false);
        notice.resets_at = resets_at;
        self.notify(notice, steps);
    }

    fn notify(&self, notice: Notice, steps: &mut Vec<Step>) {
        self.act(Activity::Notice(Box::new(notice)), steps);
    }

    /// A sub-agent belongs to the turn that started it, however long it runs.
    fn turn_of(&self, said: &Said) -> Option<TurnId> {
        let spawner = said.parent_tool_use_id.as_ref().and_then(|call| self.tasks.get(call));
        spawner.copied().or(self.turns.running())
    }
}
