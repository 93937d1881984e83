//! The message that a task's record is folded from.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AttemptId, Body, Note, Party, Resource, SubtaskId, TaskId, real_path::looks_real};
use crate::{Code, Digest, Error, MessageId};

/// Well below the depth at which the JSON parser would refuse to load it again.
const MAX_DEPTH: usize = 64;

/// One message to a task.
///
/// Its digest covers all but its id and its time, so a sender that restarts and builds the same
/// message under the same id sends a duplicate.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Envelope {
    /// Unique within the task.
    id: MessageId,
    #[serde(flatten)]
    content: Content,
    /// When the sender made it, by the sender's clock.
    #[schemars(with = "String", extend("format" = "date-time"))]
    time: Timestamp,
    /// SHA-256 of the canonical JSON (RFC 8785) of all fields but `id`, `time` and `digest`.
    digest: Digest,
    /// Whether this process computed the digest, which is costly, so that it needs no check.
    #[serde(skip)]
    is_built_here: bool,
}

impl PartialEq for Envelope {
    fn eq(&self, other: &Self) -> bool {
        let Self { id, content, time, digest, is_built_here: _ } = self;
        (id, content, time, digest) == (&other.id, &other.content, &other.time, &other.digest)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Content {
    task: TaskId,
    from: Party,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    to: Option<Party>,
    /// The owner epoch that the sender knows.
    epoch: u64,
    /// Absent only in a `HANDOFF` or a `NOTE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subtask: Option<SubtaskId>,
    /// Absent only in a `HANDOFF` or a `NOTE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    attempt: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reply_to: Option<MessageId>,
    #[serde(flatten)]
    body: Body,
}

impl Envelope {
    /// The most that an envelope may take as JSON. Keep more as [`Evidence`](super::Evidence).
    pub const MAX_BYTES: usize = 1024 * 1024;

    /// A message about an attempt, with a random id.
    pub fn new(about: &AttemptId, from: Party, epoch: u64, body: impl Into<Body>) -> Self {
        Self::build(about.task.clone(), Some(about), from, epoch, body.into())
    }

    /// A `NOTE` about the task as a whole, with a random id.
    pub fn note(task: TaskId, from: Party, epoch: u64, note: Note) -> Self {
        Self::build(task, None, from, epoch, Body::Note(note))
    }

    /// The message by which `from` becomes the coordinator of `epoch`.
    #[doc(hidden)]
    pub fn handoff(task: TaskId, from: Party, epoch: u64) -> Self {
        Self::build(task, None, from, epoch, Body::Handoff)
    }

    fn build(task: TaskId, about: Option<&AttemptId>, from: Party, epoch: u64, body: Body) -> Self {
        let (subtask, attempt) = about.map(|id| (id.subtask.clone(), id.number)).unzip();
        let content =
            Content { task, from, to: None, epoch, subtask, attempt, reply_to: None, body };
        let (id, time) = (MessageId::next(), Timestamp::now());
        Self { id, time, digest: content.digest(), content, is_built_here: true }
    }

    /// Sets the id. One that is [derived](MessageId::derived) makes it safe to send again.
    #[must_use]
    pub fn with_id(self, id: MessageId) -> Self {
        Self { id, ..self }
    }

    /// Sets the addressee. Without one, an `ASSIGN` goes to whoever takes it first, and a question
    /// to the coordinator.
    #[must_use]
    pub fn addressed_to(mut self, to: Party) -> Self {
        self.content.to = Some(to);
        Self { digest: self.content.digest(), ..self }
    }

    /// Sets the message that it replies to.
    #[must_use]
    pub fn in_reply_to(mut self, id: MessageId) -> Self {
        self.content.reply_to = Some(id);
        Self { digest: self.content.digest(), ..self }
    }

    /// Its id.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Its task.
    pub fn task(&self) -> &TaskId {
        &self.content.task
    }

    /// Its sender.
    pub fn sender(&self) -> &Party {
        &self.content.from
    }

    /// Its addressee.
    pub fn addressee(&self) -> Option<&Party> {
        self.content.to.as_ref()
    }

    /// The owner epoch that its sender knew.
    pub fn epoch(&self) -> u64 {
        self.content.epoch
    }

    /// The attempt that it is about.
    pub fn attempt(&self) -> Option<AttemptId> {
        let Content { task, subtask, attempt, .. } = &self.content;
        Some(AttemptId::new(task.clone(), subtask.clone()?, (*attempt)?))
    }

    /// The message that it replies to.
    pub fn reply_to(&self) -> Option<MessageId> {
        self.content.reply_to
    }

    /// When its sender made it.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// What it says.
    pub fn body(&self) -> &Body {
        &self.content.body
    }

    /// The digest of its content.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Checks what does not depend on the record.
    pub(super) fn validate(&self) -> Result<(), Error> {
        let invalid = |problem: String| Error::new(Code::InvalidEnvelope, problem);
        self.body().opaque().into_iter().try_for_each(check_depth).map_err(invalid)?;
        let size = serde_json::to_vec(self).map_err(|error| invalid(error.to_string()))?.len();
        if size > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            return Err(invalid(format!(
                "the envelope takes {size} bytes, and the limit is {limit}; keep the bulk as evidence"
            )));
        }
        if !self.is_built_here && self.content.digest() != self.digest {
            return Err(invalid("the envelope does not match its digest".into()));
        }
        let unreal = match self.body() {
            Body::Ack(binding) => Some(&binding.directory).filter(|path| !looks_real(path)),
            Body::Assign(assign) => assign.claims.iter().find_map(|claim| match claim.resource() {
                Resource::Path(path) if !looks_real(path) => Some(path),
                _ => None,
            }),
            _ => None,
        };
        unreal.map_or(Ok(()), |path| Err(invalid(format!("{path:?} is not a real path"))))
    }
}

impl Content {
    /// Content that cannot be written as JSON has no digest, and `validate` refuses it.
    fn digest(&self) -> Digest {
        Digest::of_json(self).unwrap_or(Digest::from_bytes([0; 32]))
    }
}

pub(super) fn check_depth(value: &Value) -> Result<(), String> {
    fn fits(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room > 0 && items.iter().all(|item| fits(item, room - 1)),
            Value::Object(map) => room > 0 && map.values().all(|item| fits(item, room - 1)),
            _ => true,
        }
    }
    if fits(value, MAX_DEPTH) {
        Ok(())
    } else {
        Err(format!("the JSON is nested more than {MAX_DEPTH} deep"))
    }
}
