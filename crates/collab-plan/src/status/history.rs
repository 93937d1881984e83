//! All of a task's attempts, where a status has only the latest of each subtask.

use std::collections::HashMap;

use collab_core::{
    Error, SessionId,
    task::{Outcome, SubtaskId, TaskId},
};
use harness_session::Usage;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    PlanRunner, ReasonCode, Ruling,
    journal::Journal,
    machine::{Change, Event, Fact, State},
};

/// One run of a subtask, a candidate or a judge.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AttemptHistory {
    /// The id of its row in the status.
    pub subtask: SubtaskId,
    /// Its number, from 1.
    pub number: u32,
    /// Its session.
    pub session: Option<SessionId>,
    /// When it was opened.
    #[schemars(with = "String")]
    pub opened: Timestamp,
    /// When its own check began.
    #[schemars(with = "Option<String>")]
    pub checking: Option<Timestamp>,
    /// When it began to wait for a verdict or for the other candidates.
    #[schemars(with = "Option<String>")]
    pub judging: Option<Timestamp>,
    /// When its work joined the landing queue.
    #[schemars(with = "Option<String>")]
    pub queued: Option<Timestamp>,
    /// When it was closed.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    /// How it was closed.
    pub outcome: Option<Outcome>,
    /// Why, unless it completed.
    pub code: Option<ReasonCode>,
    /// The words that it was closed with. After a failed check, they hold the end of its output.
    pub text: Option<String>,
    /// The verdict on its work.
    pub verdict: Option<Ruling>,
    /// The commit that landed.
    pub commit: Option<String>,
    /// The end of the output of the check under which that commit landed.
    pub check_output: Option<String>,
    /// What its turn used.
    pub usage: Usage,
}

impl AttemptHistory {
    fn new(subtask: SubtaskId, number: u32, opened: Timestamp) -> Self {
        Self {
            subtask,
            number,
            session: None,
            opened,
            checking: None,
            judging: None,
            queued: None,
            ended: None,
            outcome: None,
            code: None,
            text: None,
            verdict: None,
            commit: None,
            check_output: None,
            usage: Usage::default(),
        }
    }

    fn note(&mut self, change: &Change, at: Timestamp) {
        match change {
            Change::Accepted(agent) => self.session = agent.party.session,
            Change::Reported(report) => self.usage = report.usage,
            Change::Noted(Fact::CheckStarted(_)) => self.checking = self.checking.or(Some(at)),
            Change::Noted(Fact::Passed) => self.judging = Some(at),
            Change::Noted(Fact::Queued) => self.queued = self.queued.or(Some(at)),
            Change::Noted(Fact::Ruled(ruling)) => self.verdict = Some(ruling.clone()),
            Change::Closed(verdict, _) => {
                (self.ended, self.outcome) = (Some(at), Some(verdict.outcome));
                (self.code, self.commit) = (verdict.code, verdict.commit.clone());
                self.text = Some(verdict.text.start.clone());
            }
            _ => {}
        }
    }
}

impl PlanRunner {
    /// Every attempt of a task, in the order in which they were opened.
    pub async fn attempts(&self, task: &TaskId) -> Result<Vec<AttemptHistory>, Error> {
        let (mut attempts, mut latest) = (Vec::new(), HashMap::new());
        let seen = |state: &State, event: &Event, at| {
            let Event::Subtask { place, number, change } = event else { return };
            if let (Change::Opened { .. }, Some(subtask)) = (&**change, state.subtasks.get(*place))
            {
                latest.insert(*place, attempts.len());
                attempts.push(AttemptHistory::new(subtask.step.id.clone(), *number, at));
            } else if let Some(&index) = latest.get(place) {
                attempts[index].note(change, at);
            }
        };
        Journal::replay(&self.store, task, seen).await?;
        for attempt in &mut attempts {
            if let Some(commit) = &attempt.commit {
                attempt.check_output = collab_git::check_output(&*self.store, commit).await?;
            }
        }
        Ok(attempts)
    }
}
