//! Codex's errors and rate limits, typed.

use harness_session::{Failure, FailureKind, Notice};
use jiff::Timestamp;
use serde_json::Value;

use crate::app_server::protocol::{RateLimits, TurnError};

const NEAR_PERCENT: f64 = 90.0;

/// A rate limit that is near or reached.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Limit {
    reached: bool,
    resets_at: Option<Timestamp>,
}

impl Limit {
    /// The window that holds work up for longest.
    pub(super) fn of(limits: &RateLimits) -> Option<Self> {
        let windows = limits.primary.iter().chain(&limits.secondary);
        let limits =
            windows.filter(|window| window.used_percent >= NEAR_PERCENT).map(|window| Self {
                reached: window.used_percent >= 100.0,
                resets_at: window
                    .resets_at
                    .and_then(|seconds| Timestamp::from_second(seconds).ok()),
            });
        limits.max_by_key(|limit| (limit.reached, limit.resets_at))
    }

    /// None if it is no news.
    pub(super) fn notice(self, before: Option<Self>) -> Option<Notice> {
        let state = if self.reached { "reached" } else { "nearly reached" };
        let mut notice =
            Notice::new(FailureKind::RateLimit, format!("a usage limit is {state}"), false);
        notice.resets_at = self.resets_at;
        (before.map(|before| before.reached) != Some(self.reached)).then_some(notice)
    }
}

pub(super) fn failure(error: &TurnError, limit: Option<Limit>) -> Failure {
    let mut failure = Failure::new(kind(error.codex_error_info.as_ref()), &error.message);
    if let Some(details) = &error.additional_details {
        failure.message = format!("{}: {details}", failure.message);
    }
    failure.kind = failure.kind.unless_quota(&failure.message);
    match failure.kind {
        FailureKind::Auth => failure.message.push_str("; sign in with `codex login`"),
        FailureKind::RateLimit => {
            failure.resets_at =
                limit.filter(|limit| limit.reached).and_then(|limit| limit.resets_at);
        }
        _ => {}
    }
    failure
}

pub(super) fn retry(error: &TurnError, limit: Option<Limit>) -> Notice {
    let Failure { kind, message, resets_at, .. } = failure(error, limit);
    let mut notice = Notice::new(kind, message, true);
    notice.resets_at = resets_at;
    notice
}

fn kind(info: Option<&Value>) -> FailureKind {
    match info {
        Some(Value::String(name)) => match name.as_str() {
            "unauthorized" => FailureKind::Auth,
            "usageLimitExceeded" | "rateLimitExceeded" => FailureKind::RateLimit,
            "apiKeySpendLimitExceeded"
            | "projectSpendLimitExceeded"
            | "organizationSpendLimitExceeded" => FailureKind::Quota,
            "serverOverloaded"
            | "internalServerError"
            | "flexUnavailable"
            | "policyCapacityUnavailable" => FailureKind::Overload,
            _ => FailureKind::Other,
        },
        Some(Value::Object(named)) => {
            let status = named.values().find_map(|details| details["httpStatusCode"].as_u64());
            // A connection that failed has no status.
            let is_connection =
                named.keys().any(|name| name.starts_with("http") || name.starts_with("response"));
            let unanswered = if is_connection { FailureKind::Overload } else { FailureKind::Other };
            status.map_or(unanswered, FailureKind::of_http_status)
        }
        _ => FailureKind::Other,
    }
}
