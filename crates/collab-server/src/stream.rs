//! Server-sent events.

use std::{convert::Infallible, marker::PhantomData};

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{Event, KeepAlive},
};
use collab_core::Error;
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Server,
    call::{Call, MAX_POSITION, position},
    refusal::Refusal,
    routes::{Line, Reply},
};

pub(crate) const LAST_EVENT_ID: (&str, &str) =
    ("Last-Event-ID", "The id of the last event that arrived. It stands over `after`.");

/// Where a stream starts.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Start {
    /// Start after this position, and not at the beginning.
    #[schemars(range(max = MAX_POSITION))]
    after: Option<u64>,
}

impl Start {
    pub(crate) fn position(&self, call: &Call) -> Result<u64, Refusal> {
        let after = position(self.after)?;
        let Some(id) = call.header(LAST_EVENT_ID.0)?.filter(|id| !id.is_empty()) else {
            return Ok(after);
        };
        let unknown = || {
            Error::new(collab_core::Code::InvalidArgument, format!("no event has the id {id:?}"))
        };
        Ok(id.parse().ok().filter(|id| *id <= MAX_POSITION).ok_or_else(unknown)?)
    }
}

/// An endless response. It reads the store only as fast as its reader takes events, so a slow
/// reader holds one page and delays nobody.
pub(crate) struct Events<T>(Response, PhantomData<fn() -> T>);

impl<T: Serialize> Events<T> {
    /// `next` gives the next item with its position, and gives its source back.
    pub(crate) fn new<S, F>(call: &Call, source: S, next: fn(S) -> F) -> Result<Self, Refusal>
    where
        S: Send + 'static,
        F: Future<Output = Result<(u64, T, S), Error>> + Send + 'static,
    {
        let place = call.streams.clone().try_acquire_owned();
        let place = place.map_err(|_| Refusal::too_many("streams", Server::MAX_STREAMS))?;
        let events = stream::unfold(Some((source, place)), move |open| async move {
            let (source, place) = open?;
            Some(match next(source).await {
                Ok((id, item, source)) => (data(&item).id(id.to_string()), Some((source, place))),
                Err(error) => (data(&Line::new("error", error)), None),
            })
        });
        // Some proxies hold the headers back until the body begins.
        let events = stream::iter([Event::default().comment("")]).chain(events);
        let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
        Ok(Self(([("x-accel-buffering", "no")], events).into_response(), PhantomData))
    }
}

fn data(value: &impl Serialize) -> Event {
    // What a journal holds was read from JSON.
    Event::default().data(serde_json::to_string(value).unwrap_or_default())
}

impl<T: JsonSchema + 'static> Reply for Events<T> {
    fn into_response(self) -> Response {
        self.0
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let data = [schemas.subschema_for::<T>(), schemas.subschema_for::<Line<Error>>()];
        json!({"text/event-stream": {"schema": {
            "description": "Each event's id is its position. An error ends the stream.",
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": {"anyOf": data}},
            },
        }}})
    }
}
