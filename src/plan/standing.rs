//! What a subtask's latest attempt means for the plan.

use collab_core::{
    Error,
    task::{Attempt, Body, Note, Outcome, Subtask, Task},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{definition::Terms, from_json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is to have an attempt, once all that it comes after has completed.
    Due,
    Open,
    Completed,
    /// It failed or was cancelled, and only an explicit retry runs it again.
    GivenUp,
}

/// How an attempt should be settled. It is the data of its report, and then of its settlement.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Judgement {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
}

impl Judgement {
    pub(super) fn of(note: &Note) -> Result<Self, Error> {
        from_json("the attempt's report", &note.data)
    }
}

impl From<Outcome> for Judgement {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, resets_at: None }
    }
}

impl Standing {
    pub(super) fn of(terms: &Terms, subtask: Option<&Subtask>) -> Self {
        let Some(Subtask { attempt, failures, retry_requested, withdrawn, .. }) = subtask else {
            return Self::Due;
        };
        match attempt.outcome {
            None => Self::Open,
            Some(_) if *retry_requested => Self::Due,
            Some(Outcome::Completed) => Self::Completed,
            Some(_) if *withdrawn || attempt.lost || attempt.cancel.is_some() => Self::GivenUp,
            Some(Outcome::Deferred) => Self::Due,
            Some(Outcome::Failed) if *failures <= terms.retries => Self::Due,
            Some(_) => Self::GivenUp,
        }
    }
}

/// Why an attempt was closed, in the words of whoever closed it.
pub(super) async fn closing_words(task: &Task, attempt: &Attempt) -> Result<Option<String>, Error> {
    let Some(id) = attempt.closed_by else { return Ok(None) };
    Ok(task.message(id).await?.and_then(|entry| match entry.envelope.body() {
        Body::Settle(settle) => Some(settle.note.text.clone()),
        Body::Resolve(resolve) => Some(resolve.reason.clone()),
        _ => None,
    }))
}

/// When a subtask that met a rate limit may go on, unless that time has come.
pub(super) async fn resting_until(
    task: &Task,
    terms: &Terms,
    subtask: Option<&Subtask>,
) -> Result<Option<Timestamp>, Error> {
    let deferred = |subtask: &&Subtask| {
        subtask.attempt.outcome == Some(Outcome::Deferred) && !subtask.retry_requested
    };
    let Some(id) = subtask.filter(deferred).and_then(|subtask| subtask.attempt.closed_by) else {
        return Ok(None);
    };
    let Some(entry) = task.message(id).await? else { return Ok(None) };
    let Body::Settle(settle) = entry.envelope.body() else { return Ok(None) };
    let settled = entry.envelope.time();
    // A reset that is already past must not make for a tight loop of attempts.
    let reset = Judgement::of(&settle.note)?.resets_at.filter(|reset| *reset > settled);
    let until = reset
        .unwrap_or_else(|| settled.checked_add(terms.rate_limit_wait()).unwrap_or(Timestamp::MAX));
    Ok((until > Timestamp::now()).then_some(until))
}
