//! The task record: a pure function of the envelopes, with no I/O and no clock.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, AttemptId, AttemptState, Body, Decision, Envelope, Party, Subtask, SubtaskId, TaskId,
    rules,
};
use crate::{Code, Error};

/// What is expected of a task's agents.
///
/// It keeps each subtask's latest attempt only, so it does not grow with the task's history. What
/// spans more than that is left to [`Task`](super::Task): repeated ids, claims and the lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    task: TaskId,
    epoch: u64,
    coordinator: Option<Party>,
    /// Boxed, since the nodes of a map are half empty.
    subtasks: BTreeMap<SubtaskId, Box<Subtask>>,
}

/// What became of an envelope that was recorded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It took effect.
    Applied,
    /// It came too late to change anything, and is kept as evidence.
    Kept,
    /// Its sender had no right to send it.
    Refused(Error),
}

/// What an envelope would do to the record.
#[derive(Debug)]
pub(super) enum Step {
    Handoff,
    Note,
    Update(Box<Subtask>),
    Keep,
    Refuse(Error),
}

impl Step {
    pub(super) fn verdict(&self) -> Verdict {
        match self {
            Self::Handoff | Self::Note | Self::Update(_) => Verdict::Applied,
            Self::Keep => Verdict::Kept,
            Self::Refuse(error) => Verdict::Refused(error.clone()),
        }
    }
}

impl Record {
    /// The record of a task that has had no envelope.
    #[doc(hidden)]
    pub fn new(task: TaskId) -> Self {
        Self { task, epoch: 0, coordinator: None, subtasks: BTreeMap::new() }
    }

    /// Folds in an envelope. After an error nothing has changed, and there is nothing to record.
    #[doc(hidden)]
    pub fn apply(&mut self, envelope: &Envelope) -> Result<Verdict, Error> {
        let step = self.step(envelope)?;
        let verdict = step.verdict();
        self.take(step, envelope);
        Ok(verdict)
    }

    pub(super) fn take(&mut self, step: Step, envelope: &Envelope) {
        match step {
            Step::Handoff => {
                self.epoch = envelope.epoch();
                self.coordinator = Some(envelope.sender().clone());
            }
            Step::Update(subtask) => {
                self.subtasks.insert(subtask.attempt.id.subtask.clone(), subtask);
            }
            Step::Note | Step::Keep | Step::Refuse(_) => {}
        }
    }

    /// The start of a draft, which copies only the subtasks that it changes.
    pub(super) fn without_subtasks(&self) -> Self {
        Self {
            epoch: self.epoch,
            coordinator: self.coordinator.clone(),
            ..Self::new(self.task.clone())
        }
    }

    pub(super) fn borrow_subtask(&mut self, from: &Self, id: &SubtaskId) {
        if let Some(subtask) = from.subtasks.get(id)
            && !self.subtasks.contains_key(id)
        {
            self.subtasks.insert(id.clone(), subtask.clone());
        }
    }

    /// The task.
    pub fn task(&self) -> &TaskId {
        &self.task
    }

    /// The owner epoch: 0 until the first coordinator takes over.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The coordinator of that epoch.
    pub fn coordinator(&self) -> Option<&Party> {
        self.coordinator.as_ref()
    }

    /// A subtask, unless it has had no attempt.
    pub fn subtask(&self, id: &SubtaskId) -> Option<&Subtask> {
        self.subtasks.get(id).map(Box::as_ref)
    }

    /// The subtasks that have had an attempt, in the order of their ids.
    pub fn subtasks(&self) -> impl ExactSizeIterator<Item = &Subtask> {
        self.subtasks.values().map(Box::as_ref)
    }

    /// The attempt that the subtask's next `ASSIGN` must name.
    pub fn next_attempt(&self, subtask: &SubtaskId) -> AttemptId {
        let latest = self.subtask(subtask).map_or(0, |subtask| subtask.attempt.id.number);
        AttemptId::new(self.task.clone(), subtask.clone(), latest.saturating_add(1))
    }

    pub(super) fn known(&self, id: &SubtaskId) -> Result<&Subtask, Error> {
        self.subtask(id).ok_or_else(|| {
            Error::new(Code::UnknownSubtask, format!("{}/{id} has had no attempt", self.task))
        })
    }

    pub(super) fn step(&self, envelope: &Envelope) -> Result<Step, Error> {
        if *envelope.task() != self.task {
            let problem = format!("the envelope is for {}, not {}", envelope.task(), self.task);
            return Err(Error::new(Code::TaskMismatch, problem));
        }
        if let Body::Handoff = envelope.body() {
            return Ok(match self.check_epoch(envelope, self.epoch.saturating_add(1)) {
                Ok(()) => Step::Handoff,
                Err(refusal) => Step::Refuse(refusal),
            });
        }
        if let Body::Note(_) = envelope.body() {
            return Ok(self.authorise(envelope, None).map_or_else(Step::Refuse, |()| Step::Note));
        }
        let id = envelope.attempt().ok_or_else(|| {
            Error::new(Code::InvalidEnvelope, "the envelope names no subtask and attempt")
        })?;
        let attempt = self.subtask(&id.subtask).map(|subtask| &subtask.attempt);
        if let Err(refusal) = self.authorise(envelope, attempt.filter(|attempt| attempt.id == id)) {
            return Ok(Step::Refuse(refusal));
        }
        if let Body::Assign(assign) = envelope.body() {
            return rules::assign(self, envelope, id, assign);
        }
        rules::advance(self, self.known(&id.subtask)?, envelope, &id)
    }

    /// Whether the envelope is one that only the holder of the lease may send.
    pub(super) fn needs_lease(&self, envelope: &Envelope) -> bool {
        match envelope.body() {
            Body::Handoff | Body::Assign(_) | Body::Settle(_) => true,
            Body::Ack(_) | Body::Ask(_) | Body::Block(_) | Body::Status(_) | Body::Report(_) => {
                false
            }
            _ => self.is_coordinator(envelope.sender()) && !envelope.sender().operator,
        }
    }

    pub(super) fn is_coordinator(&self, party: &Party) -> bool {
        self.coordinator() == Some(party)
    }

    /// Checks the sender's right. `attempt` is the one named, if it is the subtask's latest.
    fn authorise(&self, envelope: &Envelope, attempt: Option<&Attempt>) -> Result<(), Error> {
        let sender = envelope.sender();
        let assignee = attempt.and_then(|attempt| attempt.assignee.as_ref());
        let is_assignee = assignee == Some(sender);
        let require = |allowed: bool, who: &str| {
            let refusal = || Error::new(Code::WrongSender, format!("{sender} is not {who}"));
            allowed.then_some(()).ok_or_else(refusal)
        };
        let in_charge = |allowed: bool, who: &str| {
            self.check_epoch(envelope, self.epoch).and_then(|()| require(allowed, who))
        };
        let coordinator_or_operator = || {
            let allowed = self.is_coordinator(sender) || sender.operator;
            in_charge(allowed, "the coordinator or an operator")
        };
        match envelope.body() {
            Body::Handoff => Ok(()),
            Body::Assign(_) | Body::Settle(_) => {
                in_charge(self.is_coordinator(sender), "the coordinator")
            }
            Body::Resolve(_) => in_charge(sender.operator, "an operator"),
            Body::Lost(_) if is_assignee => Ok(()),
            Body::StatusQuery
            | Body::Note(_)
            | Body::Lost(_)
            | Body::Cancel(_)
            | Body::Cancelled(_)
            | Body::Retry(_) => coordinator_or_operator(),
            // Losing the race for an open assignment is no offence: `rules` turns it down.
            Body::Ack(_) if attempt.is_some_and(|attempt| attempt.unaddressed) => Ok(()),
            Body::Ack(_) | Body::Ask(_) | Body::Block(_) | Body::Status(_) | Body::Report(_) => {
                require(is_assignee || attempt.is_none(), "the assignee")
            }
            Body::Answer(answer) if is_assignee => match answer.decision {
                Decision::Withdraw => Ok(()),
                _ => Err(Error::new(Code::SelfApproval, format!("{sender} cannot answer itself"))),
            },
            Body::Answer(_)
                if self.subtask_of(envelope).is_some_and(|it| it.is_answered_by(envelope)) =>
            {
                coordinator_or_operator()
            }
            Body::Answer(_) => {
                let open = attempt.filter(|attempt| attempt.state == AttemptState::NeedsInput);
                let mut questions = open.into_iter().flat_map(|attempt| &attempt.questions);
                match questions.find(|question| Some(question.id) == envelope.reply_to()) {
                    None => Ok(()),
                    Some(question) => match &question.asked {
                        Some(asked) => require(sender == asked || sender.operator, "the one asked"),
                        None => coordinator_or_operator(),
                    },
                }
            }
        }
    }

    fn subtask_of(&self, envelope: &Envelope) -> Option<&Subtask> {
        self.subtask(&envelope.attempt()?.subtask)
    }

    fn check_epoch(&self, envelope: &Envelope, expected: u64) -> Result<(), Error> {
        let given = envelope.epoch();
        let problem = || format!("{} takes epoch {expected} here, not {given}", self.task);
        (given == expected).then_some(()).ok_or_else(|| Error::new(Code::StaleEpoch, problem()))
    }
}
