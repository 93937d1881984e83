//! What Claude Code writes.

use std::collections::BTreeMap;

use harness_session::host::parse_line;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use super::{
    message::{Message, Tokens},
    tolerant,
};

/// One line of stdout.
#[derive(Debug)]
pub(crate) enum Inbound {
    /// A piece of the main agent's answer.
    Text(String),
    /// A piece of its reasoning.
    Reasoning(String),
    /// Its message has ended, perhaps at the limit on output.
    MessageEnd {
        is_cut: bool,
        output_tokens: u64,
    },
    /// A sign of life.
    Progress,
    Assistant(Box<Said>),
    User(Box<Said>),
    Lifecycle(Lifecycle),
    System(Box<System>),
    RateLimit(RateLimitInfo),
    Result(Box<TurnResult>),
    Request(Box<ControlRequest>),
    RequestCancelled(Box<ControlRequest>),
    Reply(Reply),
    /// A known message that tells us nothing.
    Ignored,
}

impl Inbound {
    /// `None` for a line that is not JSON, or of a type that we do not know.
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        // Most lines are deltas. They are read in one pass, with one allocation.
        if let Ok(StreamLine { r#type: Kind::StreamEvent, event, parent_tool_use_id }) =
            parse_line(line)
        {
            return Some(match event.delta.filter(|_| parent_tool_use_id.is_none()) {
                Some(Delta { text: Some(text), .. }) => Self::Text(text),
                Some(Delta { thinking: Some(text), .. }) => Self::Reasoning(text),
                Some(Delta { stop_reason: Some(reason), .. }) => Self::MessageEnd {
                    is_cut: reason == "max_tokens",
                    output_tokens: event.usage.map_or(0, |usage| usage.output_tokens),
                },
                _ => Self::Progress,
            });
        }
        let parsed = match parse_line::<Head>(line).ok()?.r#type {
            Kind::Assistant => parse_line(line).map(Self::Assistant),
            Kind::User => parse_line(line).map(Self::User),
            Kind::CommandLifecycle => parse_line(line).map(Self::Lifecycle),
            Kind::System => parse_line(line).map(Self::System),
            Kind::RateLimitEvent => {
                parse_line(line).map(|line: RateLimitLine| Self::RateLimit(line.rate_limit_info))
            }
            Kind::Result => parse_line(line).map(Self::Result),
            Kind::ControlRequest => parse_line(line).map(Self::Request),
            Kind::ControlCancelRequest => parse_line(line).map(Self::RequestCancelled),
            Kind::ControlResponse => {
                parse_line(line).map(|line: ReplyLine| Self::Reply(line.response))
            }
            Kind::ToolProgress => Ok(Self::Progress),
            Kind::KeepAlive | Kind::ConversationReset => Ok(Self::Ignored),
            Kind::StreamEvent => return None,
        };
        parsed.ok()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    StreamEvent,
    Assistant,
    User,
    CommandLifecycle,
    System,
    RateLimitEvent,
    Result,
    ControlRequest,
    ControlCancelRequest,
    ControlResponse,
    ToolProgress,
    KeepAlive,
    ConversationReset,
}

#[derive(Deserialize)]
struct Head {
    r#type: Kind,
}

#[derive(Deserialize)]
struct StreamLine {
    r#type: Kind,
    #[serde(default)]
    event: StreamEvent,
    parent_tool_use_id: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct StreamEvent {
    delta: Option<Delta>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    stop_reason: Option<String>,
}

tolerant! {
    /// An `assistant` or `user` line.
    struct Said {
        uuid: String,
        message: Message,
        /// The call that started the sub-agent whose message this is.
        parent_tool_use_id: Option<String>,
        user_message_uuids: Vec<String>,
        /// Set when the message stands for a failed model request.
        error: Option<String>,
        aborted: bool,
    }

    struct Lifecycle {
        command_uuid: String,
        state: String,
    }

    struct System {
        subtype: String,
        session_id: String,
        mcp_servers: Vec<McpStatus>,
        attempt: u64,
        max_retries: u64,
        retry_delay_ms: i64,
        error_status: Option<u64>,
        error: String,
        tool_use_id: String,
        prevent_continuation: bool,
        hook_name: String,
        stdout: String,
        message: String,
    }

    /// What a hook prints to stop the turn.
    #[serde(rename_all = "camelCase")]
    struct HookOutput {
        r#continue: Option<bool>,
        stop_reason: String,
    }

    struct DeniedCall {
        tool_name: String,
        tool_use_id: String,
        tool_input: Option<Map<String, Value>>,
    }

    struct McpStatus {
        name: String,
        status: String,
    }

    struct RateLimitLine {
        rate_limit_info: RateLimitInfo,
    }

    #[serde(rename_all = "camelCase")]
    struct RateLimitInfo {
        status: String,
        resets_at: Option<i64>,
    }

    struct TurnResult {
        uuid: String,
        session_id: String,
        subtype: String,
        is_error: bool,
        terminal_reason: String,
        api_error_status: Option<u64>,
        startup_failure_reason: Option<String>,
        /// Zero when the prompt never reached the model.
        num_turns: u64,
        user_message_uuids: Vec<String>,
        result: String,
        errors: Vec<String>,
        structured_output: Option<Value>,
        permission_denials: Vec<DeniedCall>,
        /// Of the whole conversation.
        total_cost_usd: f64,
        usage: Tokens,
        model_usage_since_last_result: Option<BTreeMap<String, ModelUsage>>,
    }

    #[serde(rename_all = "camelCase")]
    struct ModelUsage {
        input_tokens: u64,
        cache_creation_input_tokens: u64,
        cache_read_input_tokens: u64,
        output_tokens: u64,
        thinking_tokens: u64,
        #[serde(rename = "costUSD")]
        cost_usd: f64,
    }

    struct ControlRequest {
        /// Echoed as it came, whatever its type.
        request_id: Value,
        request: Ask,
    }

    /// The reply to `get_usage`.
    struct UsageReport {
        session: SessionUsage,
    }

    struct SessionUsage {
        total_cost_usd: f64,
    }

    /// The fields of `can_use_tool`, `elicitation` and `hook_callback`.
    struct Ask {
        subtype: String,
        callback_id: String,
        tool_name: String,
        tool_use_id: Option<String>,
        input: Option<Map<String, Value>>,
        permission_suggestions: Vec<Map<String, Value>>,
        suppress_always_allow_rule: bool,
        decision_reason: Option<String>,
        mcp_server_name: String,
        message: String,
        url: Option<String>,
        requested_schema: Option<Value>,
    }

    struct ReplyLine {
        response: Reply,
    }

    struct Reply {
        subtype: String,
        request_id: String,
        response: Option<Box<RawValue>>,
        error: String,
    }

    /// The reply to `initialize`.
    struct Initialized {
        claude_code_version: String,
        current_permission_mode: String,
        session_state: Option<String>,
        resumes_deferred_tool: Value,
        models: Vec<ModelInfo>,
    }

    #[serde(rename_all = "camelCase")]
    struct ModelInfo {
        value: String,
        display_name: String,
        supported_effort_levels: Vec<String>,
    }
}
