//! The events that an envelope stands for, whichever program or release wrote it.

use collab_core::{
    Digest, ReviewId,
    task::{Answer, Binding, Body, Envelope, Note, SubtaskId},
};
use harness_session::host::TreeRecord;
use proc_group::StopReport;
use serde::Deserialize;
use serde_json::{Result, Value};

use crate::{
    ReasonCode,
    machine::{
        Agent, Amendment, Change, Doubt, DoubtKind, Event, Fact, Letter, Opening, Question, Report,
        State, Subtask, Verdict,
    },
};

/// The evidence that holds an amendment, if the envelope announces one.
pub(super) fn amendment(envelope: &Envelope) -> Option<Digest> {
    match envelope.body() {
        Body::Note(note) if note.data["amended"] == true => note.evidence.first().copied(),
        _ => None,
    }
}

pub(super) fn amended(evidence: &[u8]) -> Result<Vec<Event>> {
    #[derive(Deserialize)]
    struct Stored {
        amendment: Amendment,
    }
    Ok(vec![Event::Amended(serde_json::from_slice::<Stored>(evidence)?.amendment.into())])
}

pub(crate) fn decode(state: &State, position: u64, envelope: &Envelope) -> Result<Vec<Event>> {
    let (id, number) = match (envelope.body(), envelope.attempt()) {
        (Body::Handoff, _) => return Ok(vec![Event::TakenOver(envelope.epoch())]),
        (Body::Note(note), _) => (SubtaskId::deserialize(&note.data["subtask"]).ok(), None),
        (_, attempt) => attempt.map(|attempt| (attempt.subtask, attempt.number)).unzip(),
    };
    let Some(place) = id.and_then(|id| state.graph.place(&id)) else { return Ok(Vec::new()) };
    let subtask = &state.subtasks[place];
    let number = number.unwrap_or(subtask.number());
    let change = change(subtask, position, envelope)?;
    Ok(Vec::from_iter(change.map(|change| Event::Subtask { place, number, change: change.into() })))
}

fn change(subtask: &Subtask, position: u64, envelope: &Envelope) -> Result<Option<Change>> {
    let placed = |mut verdict: Verdict, text: &str| {
        (verdict.text.start, verdict.text.position) = (text.to_owned(), position);
        verdict
    };
    let verdict = |note: &Note| Ok(placed(Verdict::deserialize(&note.data)?, &note.text));
    let question = |note: &Note, is_approval| {
        let review =
            ReviewId::deserialize(&note.data["review"]).ok().zip(note.data["seq"].as_u64());
        Change::Asked(Question {
            message: envelope.id(),
            review,
            is_approval,
            summary: note.text.clone(),
        })
    };
    Ok(Some(match envelope.body() {
        Body::Assign(assign) => {
            let terms = Opening { proof: assign.proof, ..Opening::deserialize(&assign.data)? };
            Change::Opened {
                terms,
                claims: assign.claims.clone(),
                to: envelope.addressee().cloned(),
            }
        }
        Body::Ack(binding) => acknowledged(subtask, envelope, binding)?,
        Body::Ask(note) | Body::Answer(Answer { note, .. }) if !note.data["letter"].is_null() => {
            Fact::Sent(Letter::deserialize(&note.data["letter"])?).into()
        }
        Body::Ask(note) => question(note, false),
        Body::Block(note) => question(note, true),
        Body::Answer(answer) => {
            return Ok(envelope.reply_to().map(|asked| Change::Answered(asked, answer.decision)));
        }
        Body::Report(report) => {
            let read = Report::deserialize(&report.note.data)?;
            Change::Reported(Report { verdict: placed(read.verdict, &report.note.text), ..read })
        }
        // Any other is an observation, such as the answer to a probe.
        Body::Status(status) if !status.note.data["outcome"].is_null() => {
            Change::Checked(verdict(&status.note)?)
        }
        Body::Lost(note) => {
            // In format 1, only silence was reported by anyone but the assignee.
            let is_own = subtask.open().and_then(|open| open.party()) == Some(envelope.sender());
            let unmarked = if is_own || envelope.sender().operator {
                DoubtKind::Unproven
            } else {
                DoubtKind::Silent
            };
            let kind = Option::deserialize(&note.data["kind"])?.unwrap_or(unmarked);
            Change::Doubted(Doubt { kind, why: note.text.clone() })
        }
        Body::Cancel(_) => Change::CancelRequested,
        Body::Settle(settle) => Change::Closed(verdict(&settle.note)?, None),
        Body::Cancelled(_) if subtask.open().is_some() => {
            Change::Closed(Verdict::cancelled(), None)
        }
        Body::Cancelled(_) => Change::CalledOff,
        Body::Resolve(resolve) => {
            let verdict = Verdict::new(resolve.outcome, ReasonCode::Resolved, "");
            Change::Closed(placed(verdict, &resolve.reason), None)
        }
        Body::Retry(_) if envelope.sender().operator => Change::Retried,
        Body::Note(note) => match (note.data["request"].as_str(), &note.data["fact"]) {
            (Some("retry"), _) => Change::Retried,
            (Some("call_off"), _) => Change::CalledOff,
            (_, Value::Null) => return Ok(None),
            (_, fact) => Change::Noted(Fact::deserialize(fact)?),
        },
        _ => return Ok(None),
    }))
}

fn acknowledged(subtask: &Subtask, envelope: &Envelope, binding: &Binding) -> Result<Change> {
    /// All but `follows` are of format 1, which kept an attempt's processes in further `ACK`s.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Data {
        follows: Option<u64>,
        unlaunched: bool,
        check: Option<TreeRecord>,
        check_stop: Option<StopReport>,
    }
    let data: Data = Option::deserialize(&binding.data)?.unwrap_or_default();
    let is_first = subtask.open().is_some_and(|open| open.agent.is_none());
    Ok(match data {
        Data { follows, .. } if is_first => {
            let binding = binding.clone().with_data(Value::Null);
            Change::Accepted(Agent { party: envelope.sender().clone(), binding, follows })
        }
        Data { check_stop: Some(report), .. } => Fact::CheckStopped(report).into(),
        Data { check: Some(tree), .. } => Fact::CheckStarted(tree).into(),
        Data { unlaunched: true, .. } => Fact::LaunchRefused.into(),
        _ if binding.run.is_none() => Fact::LaunchBegun.into(),
        _ => {
            Change::Started { conversation: binding.conversation.clone(), run: binding.run.clone() }
        }
    })
}
