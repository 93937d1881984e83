//! How an attempt moves, once the sender's right is established.

use super::{
    Assign, Attempt, AttemptId, AttemptState, Binding, Body, Cancelled, Envelope, Outcome,
    Question, Record, Stop, Subtask, record::Step, target::same,
};
use crate::{Code, Error};

const MAX_OPEN_QUESTIONS: usize = 256;

pub(super) fn assign(
    record: &Record,
    envelope: &Envelope,
    id: AttemptId,
    assign: &Assign,
) -> Result<Step, Error> {
    let earlier = record.subtask(&id.subtask);
    if let Some(Subtask { attempt, retry_requested, withdrawn, .. }) = earlier {
        require_closed(attempt)?;
        if *withdrawn {
            return Err(refusal(
                Code::RetryRequired,
                attempt,
                "was cancelled; retry it explicitly",
            ));
        }
        if attempt.lost && !retry_requested {
            return Err(refusal(
                Code::RetryRequired,
                attempt,
                "lost its turn; retry it explicitly",
            ));
        }
    }
    same(Code::AttemptMismatch, "attempt", &id.number, &record.next_attempt(&id.subtask).number)?;
    let attempt = Attempt {
        id,
        state: AttemptState::Assigned,
        epoch: envelope.epoch(),
        assignment: envelope.id(),
        assignee: envelope.addressee().cloned(),
        unaddressed: envelope.addressee().is_none(),
        binding: None,
        claims: assign.claims.clone(),
        proof: assign.proof,
        questions: Vec::new(),
        report: None,
        cancel: None,
        lost: false,
        respawned: false,
        outcome: None,
        closed_by: None,
    };
    let failures = earlier.map_or(0, |subtask| subtask.failures);
    Ok(Step::Update(Box::new(Subtask {
        attempt,
        failures,
        retry_requested: false,
        withdrawn: false,
        lasting_question: earlier.and_then(|subtask| subtask.lasting_question),
    })))
}

/// Every message about an attempt but its `ASSIGN`.
pub(super) fn advance(
    record: &Record,
    subtask: &Subtask,
    envelope: &Envelope,
    id: &AttemptId,
) -> Result<Step, Error> {
    let latest = &subtask.attempt;
    let superseded = (1..latest.id.number).contains(&id.number);
    if !superseded {
        same(Code::AttemptMismatch, "attempt", &id.number, &latest.id.number)?;
    }
    let is_over = superseded || latest.state.is_closed();
    let mut next = Box::new(subtask.clone());
    let attempt = &mut next.attempt;
    match envelope.body() {
        Body::Retry(_) if !superseded => {
            require_closed(attempt)?;
            (next.retry_requested, next.withdrawn, next.failures) = (true, false, 0);
        }
        Body::Cancelled(Cancelled { stop: None }) if !superseded && may_be_followed(subtask) => {
            if attempt.state == AttemptState::Failed {
                attempt.state = AttemptState::Cancelled;
            }
            (next.retry_requested, next.withdrawn) = (false, true);
        }
        Body::Answer(_) if subtask.is_answered_by(envelope) => next.lasting_question = None,
        Body::Report(_) | Body::Status(_) | Body::StatusQuery if is_over => return Ok(Step::Keep),
        _ if is_over => return Err(Error::new(Code::AttemptClosed, format!("{id} is closed"))),
        Body::Ack(binding) => acknowledge(attempt, envelope, binding)?,
        Body::Ask(note) if note.data["lasting"] == true => {
            require_bound(attempt)?;
            next.lasting_question = Some(envelope.id());
        }
        Body::Ask(_) | Body::Block(_) => {
            require_bound(attempt)?;
            if attempt.lost || attempt.report.is_some() {
                return Ok(Step::Keep);
            }
            if attempt.questions.len() >= MAX_OPEN_QUESTIONS {
                return Err(refusal(Code::InvalidEnvelope, attempt, "has too many open questions"));
            }
            let asked = envelope.addressee().filter(|to| !record.is_coordinator(to)).cloned();
            attempt.questions.push(Question { id: envelope.id(), asked });
            mark_active(attempt);
        }
        Body::Answer(_) => {
            let answered = |question: &Question| Some(question.id) == envelope.reply_to();
            let Some(index) = attempt.questions.iter().position(answered) else {
                return Err(refusal(Code::UnknownMessage, attempt, "has no such open question"));
            };
            attempt.questions.remove(index);
            mark_active(attempt);
        }
        Body::Status(status) => {
            require_bound(attempt)?;
            attempt.respawned |= status.respawned;
            if status.state.is_active() {
                mark_active(attempt);
            }
        }
        Body::Report(_) if attempt.report.is_some() => return Ok(Step::Keep),
        Body::Report(_) => {
            require_bound(attempt)?;
            attempt.report = Some(envelope.id());
            attempt.questions.clear();
            mark_active(attempt);
        }
        Body::Lost(_) => {
            (attempt.state, attempt.lost) = (AttemptState::Unknown, true);
            attempt.questions.clear();
        }
        Body::Cancel(_) => _ = attempt.cancel.get_or_insert(envelope.id()),
        Body::Settle(settle) => {
            if settle.outcome == Outcome::Completed && attempt.report.is_none() {
                return Err(refusal(Code::NoReport, attempt, "has no report to accept"));
            }
            require_stop(attempt, Some(settle.stop))?;
            close(&mut next, envelope, settle.outcome);
        }
        Body::Cancelled(cancelled) => {
            require_stop(attempt, cancelled.stop)?;
            close(&mut next, envelope, Outcome::Cancelled);
        }
        Body::Resolve(resolve) if resolve.reason.trim().is_empty() => {
            return Err(refusal(Code::InvalidEnvelope, attempt, "is resolved only with a reason"));
        }
        Body::Resolve(resolve) => close(&mut next, envelope, resolve.outcome),
        Body::StatusQuery | Body::Retry(_) | Body::Assign(_) | Body::Note(_) | Body::Handoff => {}
    }
    Ok(Step::Update(next))
}

impl Subtask {
    pub(super) fn is_answered_by(&self, answer: &Envelope) -> bool {
        self.lasting_question.is_some_and(|question| answer.reply_to() == Some(question))
    }
}

/// Whether the latest attempt is closed in a way that a coordinator may answer with another.
fn may_be_followed(Subtask { attempt, retry_requested, .. }: &Subtask) -> bool {
    attempt.state == AttemptState::Failed || *retry_requested
}

fn acknowledge(attempt: &mut Attempt, envelope: &Envelope, given: &Binding) -> Result<(), Error> {
    if let Some(other) = attempt.assignee.as_ref().filter(|taker| *taker != envelope.sender()) {
        return Err(refusal(Code::AttemptTaken, attempt, &format!("was taken by {other}")));
    }
    match &attempt.binding {
        // An addressed agent may be at work already, and only its binding lets anyone stop it.
        None if attempt.unaddressed && (attempt.cancel.is_some() || attempt.lost) => {
            return Err(refusal(Code::AttemptClosed, attempt, "is no longer on offer"));
        }
        None => {}
        Some(bound) => {
            same(Code::RunnerMismatch, "runner", &given.runner, &bound.runner)?;
            same(Code::DirectoryMismatch, "directory", &given.directory, &bound.directory)?;
            if bound.conversation.is_some() {
                let (given, bound) = (&given.conversation, &bound.conversation);
                same(Code::ConversationMismatch, "conversation", given, bound)?;
            }
            if bound.run.is_some() {
                same(Code::RunMismatch, "run", &given.run, &bound.run)?;
            }
        }
    }
    attempt.assignee = Some(envelope.sender().clone());
    attempt.binding = Some(given.clone());
    if attempt.state == AttemptState::Assigned {
        attempt.state = AttemptState::Accepted;
    }
    Ok(())
}

/// A sign of life. It does not undo a loss: only closing the attempt does.
fn mark_active(attempt: &mut Attempt) {
    if !attempt.lost {
        let waits = !attempt.questions.is_empty();
        attempt.state = if waits { AttemptState::NeedsInput } else { AttemptState::Running };
    }
}

fn close(subtask: &mut Subtask, envelope: &Envelope, outcome: Outcome) {
    subtask.failures = subtask.failures.saturating_add(u32::from(outcome == Outcome::Failed));
    let attempt = &mut subtask.attempt;
    attempt.state = match outcome {
        Outcome::Completed => AttemptState::Completed,
        Outcome::Failed | Outcome::Deferred => AttemptState::Failed,
        Outcome::Cancelled => AttemptState::Cancelled,
    };
    (attempt.outcome, attempt.closed_by) = (Some(outcome), Some(envelope.id()));
    attempt.claims.clear();
    attempt.questions.clear();
}

fn require_stop(attempt: &Attempt, stop: Option<Stop>) -> Result<(), Error> {
    match stop {
        Some(stop) if stop.scope >= attempt.proof => Ok(()),
        Some(_) => {
            let problem = "needs a contained stop proof, and its processes were only observed; \
                           check that they are gone, then resolve it";
            Err(refusal(Code::ProofInsufficient, attempt, problem))
        }
        // No one may start on an open assignment before taking it, so nothing ran.
        None if attempt.assignee.is_none() => Ok(()),
        None => Err(refusal(Code::ProofRequired, attempt, "has an assignee, who may be at work")),
    }
}

fn require_closed(attempt: &Attempt) -> Result<(), Error> {
    if attempt.state.is_closed() {
        return Ok(());
    }
    let problem = format!("is {}; settle, reconcile or resolve it first", attempt.state);
    Err(refusal(Code::AttemptOpen, attempt, &problem))
}

pub(super) fn require_bound(attempt: &Attempt) -> Result<&Binding, Error> {
    let unbound = || refusal(Code::NotAcknowledged, attempt, "has not been accepted");
    attempt.binding.as_ref().ok_or_else(unbound)
}

fn refusal(code: Code, attempt: &Attempt, problem: &str) -> Error {
    Error::new(code, format!("{} {problem}", attempt.id))
}
