//! Error replies, as each vendor words them.

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::{ModelApi, ScriptedModel};

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) status: StatusCode,
    message: String,
    limit: Option<Limit>,
}

#[derive(Debug, PartialEq)]
enum Limit {
    Rate,
    Usage,
    Quota,
}

impl Failure {
    pub(super) fn bad_request(message: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message, limit: None }
    }

    /// A failure worth retrying at once, so it names no reset time.
    pub(super) fn passing(status: StatusCode) -> Self {
        Self { status, message: "scripted failure".to_owned(), limit: None }
    }

    pub(super) fn lasting(status: StatusCode) -> Self {
        Self {
            limit: (status == StatusCode::TOO_MANY_REQUESTS).then_some(Limit::Rate),
            ..Self::passing(status)
        }
    }

    pub(super) fn usage_limit() -> Self {
        Self { limit: Some(Limit::Usage), ..Self::passing(StatusCode::TOO_MANY_REQUESTS) }
    }

    pub(super) fn quota() -> Self {
        let message =
            "You exceeded your current quota, please check your plan and billing details.";
        Self {
            status: StatusCode::TOO_MANY_REQUESTS,
            message: message.to_owned(),
            limit: Some(Limit::Quota),
        }
    }

    pub(super) fn body(&self, api: ModelApi) -> Value {
        if self.limit == Some(Limit::Quota) {
            let kind = "insufficient_quota";
            return json!({"type": "error", "error": {"type": kind, "code": kind, "message": self.message}});
        }
        if api == ModelApi::Responses && self.limit == Some(Limit::Usage) {
            let reset = ScriptedModel::RATE_LIMIT_RESET;
            return json!({"error": {"type": "usage_limit_reached", "message": self.message, "resets_at": reset}});
        }
        let kind = match self.status.as_u16() {
            400 => "invalid_request_error",
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            _ => "api_error",
        };
        let mut body = json!({"type": "error", "error": {"type": kind, "message": self.message}});
        if api == ModelApi::Gemini {
            body["error"]["code"] = self.status.as_u16().into();
        }
        body
    }

    pub(super) fn add_headers(&self, api: ModelApi, headers: &mut HeaderMap) {
        if matches!(self.limit, None | Some(Limit::Quota)) {
            return;
        }
        let reset = HeaderValue::from(ScriptedModel::RATE_LIMIT_RESET);
        let text = HeaderValue::from_static;
        match api {
            ModelApi::Messages => {
                headers.insert("anthropic-ratelimit-unified-status", text("rejected"));
                headers
                    .insert("anthropic-ratelimit-unified-representative-claim", text("five_hour"));
                headers.insert("anthropic-ratelimit-unified-reset", reset);
            }
            ModelApi::Chat | ModelApi::Gemini => {}
            ModelApi::Responses => {
                headers.insert("x-codex-primary-used-percent", text("100"));
                headers.insert("x-codex-primary-window-minutes", text("300"));
                headers.insert("x-codex-primary-reset-at", reset);
            }
        }
    }
}
