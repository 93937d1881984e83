//! The exact thing that a query, a cancel or a recovery is aimed at.

use std::fmt::Debug;

use super::{
    Attempt, AttemptId, Binding, Body, Envelope, Party, Runner, SubtaskId, Task, real_path,
    rules::require_bound,
};
use crate::{Code, Error};

/// An attempt as the caller believes it to be. Nothing is done unless the record agrees in full.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Target {
    /// The attempt.
    pub attempt: AttemptId,
    /// The task's current owner epoch.
    pub epoch: u64,
    /// Its assignee, harness included.
    pub assignee: Party,
    /// Where it runs.
    pub binding: Binding,
}

impl Target {
    /// A target from the caller's own knowledge. [`Task::target`] takes one from the record.
    pub fn new(attempt: AttemptId, epoch: u64, assignee: Party, binding: Binding) -> Self {
        Self { attempt, epoch, assignee, binding }
    }
}

impl Task {
    /// The subtask's latest attempt, as the record has it now.
    pub async fn target(&self, subtask: &SubtaskId) -> Result<Target, Error> {
        self.read(|record| recorded(&record.known(subtask)?.attempt, self.epoch_in(record))).await?
    }

    /// Compares the target with the record. Gives the record's version of it, and its attempt.
    pub(super) async fn check(
        &self,
        runner: &dyn Runner,
        given: &Target,
    ) -> Result<(Target, Attempt), Error> {
        same(Code::TaskMismatch, "task", &given.attempt.task.as_str(), &self.id().as_str())?;
        let current = self.read(|record| {
            same(Code::EpochMismatch, "epoch", &given.epoch, &record.epoch())?;
            same(Code::EpochMismatch, "epoch", &self.epoch_in(record), &record.epoch())?;
            Ok::<_, Error>(record.known(&given.attempt.subtask)?.attempt.clone())
        });
        let attempt = current.await??;
        same(Code::AttemptMismatch, "attempt", &given.attempt.number, &attempt.id.number)?;
        let target = recorded(&attempt, given.epoch)?;

        let (named, assignee) = (&given.assignee, &target.assignee);
        same(Code::AssigneeMismatch, "assignee", &named.agent, &assignee.agent)?;
        same(Code::AssigneeMismatch, "session", &named.session, &assignee.session)?;
        same(Code::HarnessMismatch, "harness", &named.harness, &assignee.harness)?;

        let (named, bound) = (&given.binding, &target.binding);
        same(Code::RunnerMismatch, "runner", &named.runner, &bound.runner)?;
        same(Code::RunnerMismatch, "runner", &runner.name(), &bound.runner.as_str())?;
        same(Code::ConversationMismatch, "conversation", &named.conversation, &bound.conversation)?;
        same(Code::RunMismatch, "run", &named.run, &bound.run)?;
        // The recorded path may have other links by now, or on this machine. Its agent must stay in reach.
        if named.directory != bound.directory {
            let directory = real_path(&named.directory).await?;
            same(Code::DirectoryMismatch, "real directory", &directory, &bound.directory)?;
        }
        Ok((target, attempt))
    }

    /// A message from this handle about a target that was checked.
    pub(super) fn message_about(&self, target: &Target, body: Body) -> Envelope {
        Envelope::new(&target.attempt, self.party.clone(), target.epoch, body)
            .addressed_to(target.assignee.clone())
    }
}

fn recorded(attempt: &Attempt, epoch: u64) -> Result<Target, Error> {
    let binding = require_bound(attempt)?.clone();
    let assignee = attempt.assignee.clone().ok_or_else(|| {
        Error::new(Code::NotAcknowledged, format!("{} has no assignee", attempt.id))
    })?;
    Ok(Target::new(attempt.id.clone(), epoch, assignee, binding))
}

pub(super) fn same<T: PartialEq + Debug>(
    code: Code,
    what: &str,
    given: &T,
    expected: &T,
) -> Result<(), Error> {
    if given == expected {
        return Ok(());
    }
    Err(Error::new(code, format!("the {what} must be {expected:?}, not {given:?}")))
}
