//! A task's stream: what it holds, and reading it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Envelope, Record, Verdict,
    replica::{Fold, decode},
};
use crate::{
    Error,
    store::{self, Cursor, Store, StoreError, StreamName},
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// The first record. Checkpoints leave the plan out.
    Created {
        plan: Box<RawValue>,
    },
    Message {
        envelope: Box<Envelope>,
        verdict: Verdict,
    },
}

impl Fold for Record {
    type Event = Event;

    fn fold(&mut self, event: &Event) -> Result<(), String> {
        let Event::Message { envelope, verdict: Verdict::Applied } = event else { return Ok(()) };
        match self.apply(envelope) {
            Ok(Verdict::Applied) => Ok(()),
            Err(error) | Ok(Verdict::Refused(error)) => Err(format!("it cannot apply: {error}")),
            Ok(Verdict::Kept) => Err("it cannot apply: its attempt is over".into()),
        }
    }
}

/// A recorded envelope.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "TaskEntry")]
#[non_exhaustive]
pub struct Entry {
    /// Its position in the task's stream. Positions rise, with gaps.
    pub position: u64,
    /// The envelope.
    pub envelope: Envelope,
    /// What became of it.
    pub verdict: Verdict,
}

impl Entry {
    pub(super) fn decode(
        stream: &StreamName,
        record: &store::Record,
    ) -> Result<Option<Self>, StoreError> {
        if record.is_checkpoint() {
            return Ok(None);
        }
        Ok(match decode(stream, record)? {
            Event::Created { .. } => None,
            Event::Message { envelope, verdict } => {
                Some(Self { position: record.position(), envelope: *envelope, verdict })
            }
        })
    }
}

/// A place in a task's history, from [`Task::log`](super::Task::log).
#[derive(Debug, Clone)]
pub struct Log {
    pub(super) store: Arc<dyn Store>,
    pub(super) cursor: Cursor,
}

impl Log {
    /// The next entries; none at the end. Cancel-safe.
    pub async fn next_page(&mut self) -> Result<Vec<Entry>, Error> {
        loop {
            // The cursor moves on only past a page that could be decoded.
            let mut cursor = self.cursor.clone();
            let mut entries = Vec::new();
            for record in cursor.next_page(&*self.store).await? {
                entries.extend(Entry::decode(cursor.stream(), &record)?);
            }
            self.cursor = cursor;
            if !entries.is_empty() || self.cursor.is_at_end() {
                return Ok(entries);
            }
        }
    }

    /// The next entries, waiting for some if there are none. Cancel-safe.
    pub async fn follow(&mut self) -> Result<Vec<Entry>, Error> {
        loop {
            let entries = self.next_page().await?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            self.store.changed(self.cursor.stream(), self.cursor.position()).await?;
        }
    }
}
