//! What the server announces.

use super::{Item, RateLimits, RequestId, TokenUsage, Turn, TurnError, parse};

/// A notification. It may come before the reply to the request that caused it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Notification {
    /// `turn/started`.
    TurnStarted(Box<TurnEvent>),
    /// `turn/completed`, however the turn ended. A server that exits sends none.
    TurnCompleted(Box<TurnEvent>),
    /// `item/started`.
    ItemStarted(Box<ItemEvent>),
    /// `item/completed`.
    ItemCompleted(Box<ItemEvent>),
    /// `item/agentMessage/delta`. Those of one message that arrive together may be joined.
    MessageDelta(Delta),
    /// `item/reasoning/summaryTextDelta` or `item/reasoning/textDelta`.
    ReasoningDelta(Delta),
    /// `item/commandExecution/outputDelta`.
    OutputDelta(Delta),
    /// `thread/tokenUsage/updated`. A resume repeats the last one.
    TokenUsage(Box<TokenUsageEvent>),
    /// `error`. It does not end the turn.
    Error(Box<ErrorEvent>),
    /// `hook/completed`.
    HookCompleted(Box<HookEvent>),
    /// `account/rateLimits/updated`.
    RateLimits(RateLimitsEvent),
    /// `serverRequest/resolved`: the server no longer waits for a reply.
    RequestResolved(ResolvedEvent),
    /// `thread/closed` or `thread/archived`: the server no longer holds the thread.
    ThreadUnloaded(ThreadEvent),
    /// Any other method, or one of these in a shape that cannot be read.
    Other(RawMessage),
}

impl Notification {
    pub(crate) fn decode(method: String, params: &str) -> Self {
        let known = match method.as_str() {
            "turn/started" => parse(params).map(Self::TurnStarted),
            "turn/completed" => parse(params).map(Self::TurnCompleted),
            "item/started" => parse(params).map(Self::ItemStarted),
            "item/completed" => parse(params).map(Self::ItemCompleted),
            "item/agentMessage/delta" => parse(params).map(Self::MessageDelta),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                parse(params).map(Self::ReasoningDelta)
            }
            "item/commandExecution/outputDelta" => parse(params).map(Self::OutputDelta),
            "thread/tokenUsage/updated" => parse(params).map(Self::TokenUsage),
            "hook/completed" => parse(params).map(Self::HookCompleted),
            "error" => parse(params).map(Self::Error),
            "account/rateLimits/updated" => parse(params).map(Self::RateLimits),
            "serverRequest/resolved" => parse(params).map(Self::RequestResolved),
            "thread/closed" | "thread/archived" => parse(params).map(Self::ThreadUnloaded),
            _ => None,
        };
        known.unwrap_or_else(|| Self::Other(RawMessage { method, params: params.to_owned() }))
    }
}

/// A notification or a request that has no type of its own here.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawMessage {
    /// Its method.
    pub method: String,
    /// Its parameters, as JSON text.
    pub params: String,
}

received! {
    /// News of a thread.
    pub struct ThreadEvent {
        /// The thread.
        pub thread_id: String,
    }
}

received! {
    /// The start or the end of a turn.
    pub struct TurnEvent {
        /// The thread, which may be a sub-agent's.
        pub thread_id: String,
        /// The turn.
        pub turn: Turn,
    }
}

received! {
    /// The start or the end of an item.
    pub struct ItemEvent {
        /// The thread.
        pub thread_id: String,
        /// The turn.
        pub turn_id: String,
        /// The item.
        pub item: Item,
    }
}

received! {
    /// More of an item's text.
    pub struct Delta {
        /// The thread.
        pub thread_id: String,
        /// The turn.
        pub turn_id: String,
        /// The item.
        pub item_id: String,
        /// The text.
        pub delta: String,
    }
}

received! {
    /// New counts of tokens.
    pub struct TokenUsageEvent {
        /// The thread.
        pub thread_id: String,
        /// The turn.
        pub turn_id: String,
        /// The counts.
        pub token_usage: TokenUsage,
    }
}

received! {
    /// An error in a turn.
    pub struct ErrorEvent {
        /// The thread.
        pub thread_id: String,
        /// The turn.
        pub turn_id: String,
        /// The error.
        pub error: TurnError,
        /// Whether Codex tries again.
        pub will_retry: bool,
    }
}

received! {
    /// New rate limits.
    pub struct RateLimitsEvent {
        /// The limits.
        pub rate_limits: RateLimits,
    }
}

received! {
    /// The end of a server's request, answered or not.
    pub struct ResolvedEvent {
        /// The request.
        pub request_id: RequestId,
    }
}

received! {
    /// The end of one of the user's hooks.
    pub struct HookEvent {
        /// The thread.
        pub thread_id: String,
        /// What came of it.
        pub run: HookRun,
    }
}

received! {
    /// One run of a hook.
    pub struct HookRun {
        /// When it ran, such as `userPromptSubmit` or `preToolUse`.
        pub event_name: String,
        /// `completed`, `failed`, `blocked` or `stopped`.
        pub status: String,
        /// What it said, each an object with a `kind` and a `text`.
        pub entries: Vec<serde_json::Value>,
    }
}
