//! Errors as responses.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use collab_core::{Code, Error};

use crate::routes::{Line, json};

/// Every status that a refusal can have, with its meaning.
pub(crate) const STATUSES: [(u16, &str); 8] = [
    (400, "The request is malformed."),
    (401, "The token is missing or wrong."),
    (403, "The token can only read, or the Host or Origin is foreign."),
    (404, "There is no such session, task or subtask."),
    (409, "The request is well formed, and was refused or failed. The code says why."),
    (413, "The body or the prompt is over its limit."),
    (429, "Too many streams or changes are under way."),
    (503, "The store cannot be reached."),
];

#[derive(Debug)]
pub(crate) struct Refusal(StatusCode, Error);

impl Refusal {
    pub(crate) fn new(status: StatusCode, code: Code, message: impl Into<String>) -> Self {
        Self(status, Error::new(code, message))
    }

    pub(crate) fn malformed(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, Code::InvalidArgument, message)
    }

    pub(crate) fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, Code::NotAllowed, message)
    }

    pub(crate) fn too_many(what: &str, most: usize) -> Self {
        let message = format!("the server already has its limit of {most} {what}");
        Self::new(StatusCode::TOO_MANY_REQUESTS, Code::Busy, message)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            Code::UnknownSession | Code::UnknownTask | Code::UnknownSubtask | Code::Removed => {
                StatusCode::NOT_FOUND
            }
            Code::PromptTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::StoreUnavailable | Code::CommitUnknown => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, json(&Line::new("error", self.1))).into_response()
    }
}
