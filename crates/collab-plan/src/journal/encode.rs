//! The envelopes that stand for an event.

use std::collections::BTreeSet;

use collab_core::{
    Code, Digest, Error,
    task::{
        Answer, Assign, AttemptId, Body, Cancelled, Decision, Envelope, Note, Party, Report,
        Resolve, RunState, Settle, Status, Stop, StopProof,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    ReasonCode,
    machine::{Agent, Amendment, Change, Fact, Kind, Letter, Place, State, Verdict},
};

/// `own` is the party of this process. `keep` stores a stop proof.
pub(crate) fn encode(
    state: &State,
    own: &Party,
    place: Place,
    number: u32,
    change: Change,
    keep: impl FnOnce(&AttemptId, &StopProof) -> Result<Stop, Error>,
) -> Result<Vec<Envelope>, Error> {
    let (subtask, id) = (&state.subtasks[place], state.attempt_id(place, number));
    let attempt = subtask.attempt.as_deref();
    let agent = subtask.open().and_then(|open| open.agent.as_ref());
    let from = |party: &Party, body: Body| Envelope::new(&id, party.clone(), state.epoch, body);
    let from_agent = |body: Body| from(agent.map_or(own, |agent| &agent.party), body);
    let status = |state, note| from_agent(Status::new(state, note).into());
    let note = |note: Note| Envelope::note(state.task.clone(), own.clone(), state.epoch, note);
    let about_subtask = |key: &str, value: Value, words: &str| {
        let data = json!({ "subtask": id.subtask, key: value });
        note(Note::new(format!("{}: {words}", id.subtask)).with_data(data))
    };
    Ok(match change {
        Change::Opened { terms, claims, to } => {
            let assign = Assign::new(claims).with_proof(terms.proof).with_data(to_json(&terms)?);
            let labels: &BTreeSet<_> = &subtask.step.job.terms.on.clone().unwrap_or_default();
            let assign = match to {
                Some(to) => from(own, assign.into()).addressed_to(to),
                None if terms.machine.is_some() => from(own, assign.into()),
                None => from(own, assign.with_placement(json!({ "labels": labels })).into()),
            };
            // The record asks for this after an attempt that was unknown, though its end was found.
            let needs_retry = attempt.filter(|last| last.was_unknown && subtask.request.is_none());
            let retry = needs_retry.map(|last| {
                let why = Body::Retry(Note::new("the end of its turn was found"));
                Envelope::new(&state.attempt_id(place, last.number), own.clone(), state.epoch, why)
            });
            retry.into_iter().chain([assign]).collect()
        }
        Change::Accepted(agent) => vec![from(&agent.party, ack(&agent))],
        Change::Started { conversation, run } => {
            let mut agent = agent
                .cloned()
                .ok_or_else(|| Error::new(Code::NotAcknowledged, format!("{id} has no agent")))?;
            (agent.binding.conversation, agent.binding.run) = (conversation, run);
            vec![from_agent(ack(&agent)), status(RunState::Running, Note::new("its turn started"))]
        }
        Change::Asked(question) => {
            let session = agent.and_then(|agent| agent.party.session);
            let place = question
                .review
                .map(|(review, seq)| json!({ "session": session, "seq": seq, "review": review }));
            let note = Note::new(question.summary).with_data(place.unwrap_or_default());
            let body = if question.is_approval { Body::Block(note) } else { Body::Ask(note) };
            vec![from_agent(body).with_id(question.message)]
        }
        Change::Answered(question, decision) => {
            let answer = Answer::new(decision, Note::default()).into();
            // A decision is the word of whoever answered the host.
            let envelope = match decision {
                Decision::Withdraw => from_agent(answer),
                _ => from(&Party::operator("reviewer"), answer),
            };
            vec![envelope.in_reply_to(question)]
        }
        Change::Reported(report) => {
            let data = to_json(&report)?;
            let make =
                if report.verdict.is_completed() { Report::success } else { Report::failure };
            vec![from_agent(make(Note::new(report.verdict.text.start).with_data(data)).into())]
        }
        Change::Checked(verdict) => {
            let state = if verdict.is_completed() { RunState::Completed } else { RunState::Failed };
            vec![status(state, verdict_note(verdict)?)]
        }
        Change::Doubted(doubt) => {
            vec![from(
                own,
                Body::Lost(Note::new(doubt.why).with_data(json!({ "kind": doubt.kind }))),
            )]
        }
        Change::CancelRequested => vec![from(own, Body::Cancel(Note::default()))],
        Change::Closed(verdict, proof) => {
            let stop = proof.map(|proof| keep(&id, &proof)).transpose()?;
            let body = match (verdict.code, stop) {
                (Some(ReasonCode::Resolved), _) => {
                    Body::Resolve(Resolve::new(verdict.outcome, verdict.text.start))
                }
                (Some(ReasonCode::Cancelled), _) | (_, None) => {
                    Body::Cancelled(Cancelled::new(stop))
                }
                (_, Some(stop)) => {
                    Body::Settle(Settle::new(verdict.outcome, stop, verdict_note(verdict)?))
                }
            };
            vec![from(own, body)]
        }
        Change::Retried if number == 0 => {
            vec![about_subtask("request", "retry".into(), "is to run after all")]
        }
        Change::Retried => vec![from(own, Body::Retry(Note::default()))],
        Change::CalledOff if number == 0 => {
            vec![about_subtask("request", "call_off".into(), "is cancelled")]
        }
        Change::CalledOff => vec![from(own, Body::Cancelled(Cancelled::new(None)))],
        Change::Noted(Fact::Sent(letter @ Letter { kind: Kind::Question, .. })) => {
            vec![from_agent(Body::Ask(letter_note(&letter)?)).with_id(letter.id)]
        }
        Change::Noted(Fact::Sent(letter @ Letter { kind: Kind::Answer(question), .. })) => {
            let answer = Answer::new(Decision::Accept, letter_note(&letter)?);
            vec![from(own, answer.into()).with_id(letter.id).in_reply_to(question)]
        }
        Change::Noted(fact) => {
            // The record asks for this before an attempt that follows a cancel.
            let retry = (matches!(fact, Fact::Summoned(_)) && number > 0)
                .then(|| from(own, Body::Retry(Note::new("there is work to judge"))));
            let words = match &fact {
                Fact::Taken(node) => &format!("is taken by {node}"),
                Fact::OfferedAgain => "is offered again, since its node is away",
                Fact::StartedAnew => {
                    "its conversation is gone, so a new one starts from its saved work"
                }
                Fact::LaunchBegun => "its background session is being launched",
                Fact::LaunchRefused => "its launch was refused",
                Fact::AgentStopped => "its agent is stopped",
                Fact::CheckStarted(_) => "its check started",
                Fact::CheckStopped(_) => "its check is stopped",
                Fact::Prepared { workspace, .. } => {
                    &format!("works in {}", workspace.directory.display())
                }
                Fact::Saved(work) => &format!("its work is saved as {}", work.reference),
                Fact::Queued => "its work waits to land",
                Fact::Released => "its worktree is free",
                Fact::Left(_) => "its edits stay in place",
                Fact::PutBack(_) => "its edits are put back",
                Fact::Stuck(reason) | Fact::LandingStuck(reason) => {
                    &format!("is stuck: {}", reason.message)
                }
                Fact::Unstuck => "is tried again",
                Fact::Passed => "its work has passed its check",
                Fact::Summoned(_) => "has work to judge",
                Fact::Dismissed => "has given no verdict",
                Fact::Ruled(ruling) if ruling.accept => &format!("accepted: {}", ruling.reason),
                Fact::Ruled(ruling) => &format!("rejected: {}", ruling.reason),
                Fact::SetAside => "is set aside",
                Fact::Sent(letter) => &format!("a message: {}", letter.text),
                Fact::Heard { .. } => "its team's news is passed on",
            };
            retry.into_iter().chain([about_subtask("fact", to_json(&fact)?, words)]).collect()
        }
    })
}

fn letter_note(letter: &Letter) -> Result<Note, Error> {
    Ok(Note::new(&letter.text).with_data(json!({ "lasting": true, "letter": to_json(letter)? })))
}

fn ack(agent: &Agent) -> Body {
    let data = agent.follows.map(|seq| json!({ "follows": seq }));
    agent.binding.clone().with_data(data.unwrap_or_default()).into()
}

fn verdict_note(verdict: Verdict) -> Result<Note, Error> {
    let data = to_json(&verdict)?;
    Ok(Note::new(verdict.text.start).with_data(data))
}

/// An amendment as evidence, since it may be larger than an envelope.
pub(super) fn amendment(state: &State, amendment: &Amendment) -> Result<Vec<u8>, Error> {
    #[derive(Serialize)]
    struct Stored<'a> {
        task: &'a str,
        amendment: &'a Amendment,
    }
    serde_json::to_vec(&Stored { task: state.task.as_str(), amendment }).map_err(unstorable)
}

pub(super) fn amended(
    state: &State,
    own: &Party,
    amendment: &Amendment,
    digest: Digest,
) -> Envelope {
    let (set, removed) = (amendment.set.len(), amendment.removed.len());
    let note = Note::new(format!("the plan is amended: {set} added or changed, {removed} removed"));
    let note = note.with_data(json!({ "amended": true })).with_evidence(digest);
    Envelope::note(state.task.clone(), own.clone(), state.epoch, note)
}

fn to_json(value: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value).map_err(unstorable)
}

fn unstorable(error: serde_json::Error) -> Error {
    Error::caused(Code::InvalidArgument, "it cannot be stored", error)
}
