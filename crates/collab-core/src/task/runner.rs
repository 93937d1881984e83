//! The port through which a task asks a host what happened.

use std::{any::Any, fmt::Debug};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StopProof, Target};
use crate::Error;

/// Observes and stops the attempts that one kind of host runs. Starting them is up to each runner.
///
/// A [`Task`](super::Task) checks the target against its record before any call. A runner acts on
/// exactly that target, never prompts or resumes it, and bounds its own waits. Any future may be
/// dropped.
#[async_trait]
pub trait Runner: Debug + Send + Sync {
    /// The name that an `ACK` gives as its [runner](super::Binding::runner).
    fn name(&self) -> &str;

    /// The turn's state now. What cannot be proven is [`RunState::Unknown`].
    async fn observe(&self, target: &Target) -> Result<Observation, Error>;

    /// Asks the host to stop the turn, and waits for the turn's terminal evidence, which may come
    /// before the reply. An acknowledgement is no evidence.
    async fn interrupt(&self, target: &Target) -> Result<Observation, Error>;

    /// The result of the turn, if that exact turn completed and has one.
    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error>;

    /// Notes the processes of a tree that is only observed, before an interrupt orphans them. It
    /// changes nothing. A contained tree needs none.
    async fn snapshot(&self, _target: &Target) -> Result<Option<Snapshot>, Error> {
        Ok(None)
    }

    /// Stops the attempt's processes, those in the snapshot included.
    async fn stop(&self, target: &Target, snapshot: Option<Snapshot>) -> Result<StopProof, Error>;

    /// Finds out, without signalling anything, whether the attempt's processes are gone. After a
    /// [`stop`](Self::stop) by this runner, it covers at least what that stop did.
    async fn proof(&self, target: &Target) -> Result<StopProof, Error>;
}

/// The state of an attempt's turn, by the host's evidence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunState {
    /// It is at work.
    Running,
    /// It waits for an answer or an approval.
    NeedsInput,
    /// It ran to its end.
    Completed,
    /// It ended with an error.
    Failed,
    /// An interrupt ended it.
    Interrupted,
    /// Nothing is proven.
    Unknown,
}

impl RunState {
    /// Whether the turn is proven to be going on.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::NeedsInput)
    }
}

/// What a runner saw.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// The turn's state.
    pub state: RunState,
    /// A line for people on how that is known.
    pub detail: String,
    /// Whether the host has restarted the process unasked.
    pub respawned: bool,
    /// Raw listings, events or logs. They are kept as evidence and never read as a result.
    pub raw: Vec<Vec<u8>>,
}

impl Observation {
    /// An observation with no raw evidence.
    pub fn new(state: RunState, detail: impl Into<String>) -> Self {
        Self { state, detail: detail.into(), respawned: false, raw: Vec::new() }
    }

    /// Adds a piece of raw evidence.
    #[must_use]
    pub fn with_raw(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.raw.push(bytes.into());
        self
    }

    /// Sets whether the host has restarted the process unasked.
    #[must_use]
    pub fn with_respawned(self, respawned: bool) -> Self {
        Self { respawned, ..self }
    }
}

/// What a completed turn produced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunResult {
    /// What kind of thing the text is.
    pub source: ResultSource,
    /// The text.
    pub text: String,
}

impl RunResult {
    /// A result.
    pub fn new(source: ResultSource, text: impl Into<String>) -> Self {
        Self { source, text: text.into() }
    }
}

/// What kind of thing a result is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultSource {
    /// The agent's last message.
    AgentMessage,
    /// The output of a command that succeeded.
    CommandOutput,
}

/// A runner's own note of an attempt's processes, which goes back to it unread.
#[derive(Debug)]
pub struct Snapshot(Box<dyn Any + Send + Sync>);

impl Snapshot {
    /// Wraps the runner's value.
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self(Box::new(value))
    }

    /// The value, if it has this type.
    pub fn into_inner<T: Any>(self) -> Option<T> {
        self.0.downcast().ok().map(|value| *value)
    }
}
