//! A request, as an operation gets it.

use std::{collections::HashMap, sync::Arc};

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::HeaderMap,
};
use collab_api::Api;
use collab_core::{
    Code, Error, SessionId,
    task::{SubtaskId, TaskId},
};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use crate::{Server, gate::Access, refusal::Refusal};

#[derive(Debug, Clone)]
pub(crate) struct Shared {
    pub api: Api,
    pub streams: Arc<Semaphore>,
    pub changes: Arc<Semaphore>,
}

/// All of a request but its input, which is the query of a `GET` and the body of a `POST`.
pub(crate) struct Call {
    pub api: Api,
    pub access: Access,
    pub streams: Arc<Semaphore>,
    path: HashMap<String, String>,
    headers: HeaderMap,
}

/// The input of an operation that has none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

/// Which page of a list is wanted.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Paging {
    /// The `next` of the page before.
    #[schemars(range(max = MAX_POSITION))]
    pub next: Option<u64>,
    /// How many to list, 50 by default.
    #[schemars(range(min = 1, max = MAX_ITEMS))]
    limit: Option<usize>,
}

/// The largest whole number that every JSON reader holds.
pub(crate) const MAX_POSITION: u64 = (1 << 53) - 1;
const MAX_ITEMS: usize = 1000;

impl Paging {
    pub(crate) fn limit(&self) -> Result<usize, Refusal> {
        position(self.next)?;
        let limit = Some(self.limit.unwrap_or(50)).filter(|limit| (1..=MAX_ITEMS).contains(limit));
        limit.ok_or_else(|| Refusal::malformed(format!("limit takes 1 to {MAX_ITEMS}")))
    }
}

pub(crate) fn position(given: Option<u64>) -> Result<u64, Refusal> {
    let position = Some(given.unwrap_or(0)).filter(|position| *position <= MAX_POSITION);
    position.ok_or_else(|| Refusal::malformed("no position is that large"))
}

impl Call {
    pub(crate) async fn read<I: DeserializeOwned>(
        shared: Shared,
        request: Request,
    ) -> Result<(Self, I), Refusal> {
        let (mut parts, body) = request.into_parts();
        let path = Path::from_request_parts(&mut parts, &()).await;
        let call = Self {
            api: shared.api,
            access: parts.extensions.get().copied().unwrap_or(Access::Read),
            streams: shared.streams,
            path: path.map_err(|rejection| Refusal::malformed(rejection.body_text()))?.0,
            headers: parts.headers.clone(),
        };
        if parts.method.is_safe() {
            let query = Query::try_from_uri(&parts.uri);
            return Ok((call, query.map_err(|it| Refusal::malformed(it.body_text()))?.0));
        }
        let body = Bytes::from_request(Request::from_parts(parts, body), &()).await;
        let body = body.map_err(|rejection| {
            let message =
                format!("{rejection}; a body takes at most {} bytes", Server::MAX_BODY_BYTES);
            Refusal::new(rejection.status(), Code::InvalidArgument, message)
        })?;
        Ok((call, from_json(&body)?))
    }

    pub(crate) fn header(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let value = self.headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
        value
            .transpose()
            .map_err(|_| Error::new(Code::InvalidArgument, format!("{name} is not UTF-8")).into())
    }

    pub(crate) fn part(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    pub(crate) async fn session(&self) -> Result<SessionId, Error> {
        self.api.catalog().find(self.part("session")).await
    }

    pub(crate) fn task(&self) -> Result<TaskId, Error> {
        self.part("task")
            .parse()
            .map_err(|error: Error| Error::new(Code::UnknownTask, error.message()))
    }

    pub(crate) fn subtask(&self) -> Result<SubtaskId, Error> {
        let unknown = |error: Error| Error::new(Code::UnknownSubtask, error.message());
        self.part("subtask").parse().map_err(unknown)
    }
}

/// No body is an empty object.
fn from_json<I: DeserializeOwned>(body: &[u8]) -> Result<I, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    if !body.is_empty() && !body.starts_with(b"{") {
        return Err(Refusal::malformed("the body is not a JSON object"));
    }
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Refusal::malformed(format!("cannot use the body: {error}")))
}
