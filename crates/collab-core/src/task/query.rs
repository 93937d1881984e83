//! Asking a host about an attempt without changing it: query and recover.

use super::{Body, Envelope, Note, Observation, RunResult, RunState, Runner, Status, Target, Task};
use crate::{Code, Digest, Error, MessageId};

/// What was written down of a call. A failure to write never hides what the host said.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trail {
    /// The digests of the evidence that was kept.
    pub evidence: Vec<Digest>,
    /// Why some evidence, or the closing `STATUS`, was not.
    pub unrecorded: Vec<Error>,
}

/// The answer to [`Task::query`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queried {
    /// What the host said.
    pub observation: Observation,
    /// What was written down of it.
    pub trail: Trail,
}

/// The answer to [`Task::recover`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The turn's real result. No one has checked it, and the attempt is as open as it was.
    pub unvalidated: RunResult,
    /// What was written down of it.
    pub trail: Trail,
}

impl Task {
    /// Records a `STATUS_QUERY`, asks the host, and records its answer as a `STATUS`.
    pub async fn query(&self, runner: &dyn Runner, target: &Target) -> Result<Queried, Error> {
        let (target, _) = self.check(runner, target).await?;
        let query = self.message_about(&target, Body::StatusQuery);
        self.submit(&query).await?;
        let observation = runner.observe(&target).await?;
        let mut trail = Trail::default();
        self.record_status(&target, Some(query.id()), &observation, &mut trail).await;
        Ok(Queried { observation, trail })
    }

    /// Fetches the result of a completed turn whose notification was lost, and keeps it as
    /// evidence. With no usable result it fails with `no_result`.
    pub async fn recover(&self, runner: &dyn Runner, target: &Target) -> Result<Recovered, Error> {
        let (target, _) = self.check(runner, target).await?;
        let result = runner.result(&target).await?.filter(|result| !result.text.trim().is_empty());
        let unvalidated = result.ok_or_else(|| {
            Error::new(Code::NoResult, format!("the host has no result of {}", target.attempt))
        })?;
        let seen = Observation::new(RunState::Completed, "its result was recovered")
            .with_raw(unvalidated.text.clone());
        let mut trail = Trail::default();
        self.record_status(&target, None, &seen, &mut trail).await;
        Ok(Recovered { unvalidated, trail })
    }

    pub(super) async fn keep(&self, bytes: impl Into<Vec<u8>>, trail: &mut Trail) {
        match self.evidence().put(bytes).await {
            Ok(digest) if trail.evidence.contains(&digest) => {}
            Ok(digest) => trail.evidence.push(digest),
            Err(error) => trail.unrecorded.push(error),
        }
    }

    /// Records the observation in the assignee's name, with all the evidence of the trail.
    pub(super) async fn record_status(
        &self,
        target: &Target,
        reply_to: Option<MessageId>,
        seen: &Observation,
        trail: &mut Trail,
    ) {
        for raw in &seen.raw {
            self.keep(raw.clone(), trail).await;
        }
        let note = Note { evidence: trail.evidence.clone(), ..Note::new(&seen.detail) };
        let status = Status { state: seen.state, respawned: seen.respawned, note };
        let mut envelope =
            Envelope::new(&target.attempt, target.assignee.clone(), target.epoch, status);
        if let Some(id) = reply_to {
            envelope = envelope.in_reply_to(id);
        }
        trail.unrecorded.extend(self.submit(&envelope).await.err());
    }
}
