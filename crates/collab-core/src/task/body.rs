//! What an envelope says.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Claim, RunState, Scope, Stop, real_path};
use crate::{Digest, Error};

/// An envelope's type, with the content of that type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "body", rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Body {
    /// The coordinator opens the subtask's next attempt and takes its claims, or does neither.
    Assign(Assign),
    /// The assignee accepts the attempt. A later one may fill in what the first left out.
    Ack(Binding),
    /// The assignee has a question.
    Ask(Note),
    /// The assignee needs an approval.
    Block(Note),
    /// The reply to an `ASK` or a `BLOCK`.
    Answer(Answer),
    /// The host is about to be asked.
    StatusQuery,
    /// An observation, never a result.
    Status(Status),
    /// The assignee's result. It completes the attempt only once the coordinator accepts it.
    Report(Report),
    /// The coordinator accepts or rejects the work. It closes the attempt and releases its claims.
    Settle(Settle),
    /// How the attempt's turn ended cannot be known. Its claims stay held.
    Lost(Note),
    /// The intent to stop. Claims stay held.
    Cancel(Note),
    /// Closes the attempt and releases its claims.
    Cancelled(Cancelled),
    /// A person's word in place of a proof. It closes the attempt and releases its claims.
    Resolve(Resolve),
    /// Asks for another attempt after this closed one.
    Retry(Note),
    /// What the coordinator or an operator wants on record. It changes no attempt.
    Note(Note),
    /// A new coordinator raises the owner epoch.
    Handoff,
}

impl Body {
    /// The caller's own JSON in it.
    pub(super) fn opaque(&self) -> Vec<&Value> {
        match self {
            Self::Assign(assign) => vec![&assign.data, &assign.placement],
            Self::Ask(note)
            | Self::Block(note)
            | Self::Lost(note)
            | Self::Cancel(note)
            | Self::Retry(note)
            | Self::Note(note)
            | Self::Settle(Settle { note, .. })
            | Self::Answer(Answer { note, .. })
            | Self::Status(Status { note, .. })
            | Self::Report(Report { note, .. }) => vec![&note.data],
            Self::Ack(binding) => vec![&binding.data],
            Self::StatusQuery | Self::Cancelled(_) | Self::Resolve(_) | Self::Handoff => Vec::new(),
        }
    }
}

macro_rules! into_body {
    ($($content:ident => $variant:ident),*) => {$(
        impl From<$content> for Body {
            fn from(content: $content) -> Self {
                Self::$variant(content)
            }
        }
    )*};
}

into_body!(Assign => Assign, Binding => Ack, Answer => Answer, Status => Status, Report => Report);

/// Text for people, data for programs, and the evidence behind both.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Note {
    /// The text.
    pub text: String,
    /// The sender's own JSON.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// The digests of evidence in the store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Digest>,
}

impl Note {
    /// A note with only text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Sets the data.
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    /// Adds a piece of evidence.
    #[must_use]
    pub fn with_evidence(mut self, digest: Digest) -> Self {
        self.evidence.push(digest);
        self
    }
}

/// The terms of an attempt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Assign {
    /// What it holds until it is closed.
    pub claims: Vec<Claim>,
    /// The weakest stop proof that may release the claims.
    pub proof: Scope,
    /// What to do, in the coordinator's own JSON.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// Who may take it, in the coordinator's own JSON. The store's board shows it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub placement: Value,
}

impl Assign {
    /// An assignment with these claims, which needs the strongest proof that this platform has.
    pub fn new(claims: impl IntoIterator<Item = Claim>) -> Self {
        Self { claims: claims.into_iter().collect(), ..Self::default() }
    }

    /// Sets the weakest stop proof that may release the claims.
    #[must_use]
    pub fn with_proof(self, proof: Scope) -> Self {
        Self { proof, ..self }
    }

    /// Sets the data.
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    /// Sets the placement.
    #[must_use]
    pub fn with_placement(self, placement: Value) -> Self {
        Self { placement, ..self }
    }
}

/// Where an attempt runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Binding {
    /// The name of its runner.
    pub runner: String,
    /// The host's id of the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The host's id of the turn or job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The real working directory.
    pub directory: PathBuf,
    /// What else the runner needs to find it again. A later `ACK` may replace this.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl Binding {
    /// A binding to the [`real_path`] of `directory`, with no native ids yet.
    pub async fn new(runner: &str, directory: impl AsRef<Path>) -> Result<Self, Error> {
        let (runner, directory) = (runner.to_owned(), real_path(directory).await?);
        Ok(Self { runner, conversation: None, run: None, directory, data: Value::Null })
    }

    /// Sets the conversation.
    #[must_use]
    pub fn with_conversation(self, id: impl Into<String>) -> Self {
        Self { conversation: Some(id.into()), ..self }
    }

    /// Sets the run.
    #[must_use]
    pub fn with_run(self, id: impl Into<String>) -> Self {
        Self { run: Some(id.into()), ..self }
    }

    /// Sets the data.
    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data, ..self }
    }
}

/// The reply to a question or a block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// What it comes to.
    pub decision: Decision,
    /// The reply itself.
    pub note: Note,
}

impl Answer {
    /// An answer.
    pub fn new(decision: Decision, note: Note) -> Self {
        Self { decision, note }
    }
}

/// What an answer comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TaskDecision")]
#[non_exhaustive]
pub enum Decision {
    /// The question is answered, or the block approved.
    Accept,
    /// It is turned down.
    Decline,
    /// It is no longer asked. This is the only answer that the assignee itself can give.
    Withdraw,
}

/// What was seen of an attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AttemptStatus")]
#[non_exhaustive]
pub struct Status {
    /// The state of its turn.
    pub state: RunState,
    /// Whether the host has restarted its process unasked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub respawned: bool,
    /// The details.
    pub note: Note,
}

impl Status {
    /// A status.
    pub fn new(state: RunState, note: Note) -> Self {
        Self { state, respawned: false, note }
    }
}

/// An attempt's result, as its assignee sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// Whether the turn completed.
    pub success: bool,
    /// The result, or what went wrong.
    pub note: Note,
}

impl Report {
    /// The report of a turn that completed.
    pub fn success(note: Note) -> Self {
        Self { success: true, note }
    }

    /// The report of a turn that did not.
    pub fn failure(note: Note) -> Self {
        Self { success: false, note }
    }
}

/// The coordinator's judgement of an attempt whose processes are gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Settle {
    /// The judgement.
    pub outcome: Outcome,
    /// The proof that its processes are gone.
    pub stop: Stop,
    /// The reason, such as a check's output.
    pub note: Note,
}

impl Settle {
    /// A judgement, with the proof that a [`Transaction`](super::Transaction) has kept.
    pub fn new(outcome: Outcome, stop: Stop, note: Note) -> Self {
        Self { outcome, stop, note }
    }
}

/// How an attempt is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Its work is accepted.
    Completed,
    /// Its work is rejected, and it counts among the subtask's failures.
    Failed,
    /// It failed through no fault of its own, as under a rate limit, and does not count.
    Deferred,
    /// It was given up.
    Cancelled,
}

/// The end of an attempt that was given up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cancelled {
    /// The proof that its processes are gone. Only an attempt that has no assignee needs none.
    pub stop: Option<Stop>,
}

impl Cancelled {
    /// The end, with the proof that a [`Transaction`](super::Transaction) has kept.
    pub fn new(stop: Option<Stop>) -> Self {
        Self { stop }
    }
}

/// A person's word that an attempt's processes are gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Resolve {
    /// How the attempt is closed.
    pub outcome: Outcome,
    /// What the person checked.
    pub reason: String,
}

impl Resolve {
    /// A person's word.
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: reason.into() }
    }
}
