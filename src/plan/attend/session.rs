//! Following an attempt's session, and saying in the task's record what it does.

use std::sync::Arc;

use collab_core::{
    Code, Error, ReviewId,
    task::{Body, Decision as Verdict, Note, Outcome, RunState, Status},
};
use harness_session::{Decision, Ending, Entry, Event, FailureKind, Session, Turn};
use serde_json::json;

use super::{Attendant, TurnEnd};
use crate::plan::{
    assign::message_id,
    briefing::{PIECE_BYTES, cut},
    standing::Judgement,
};

pub(super) async fn follow(attendant: &Attendant) -> Result<TurnEnd, Error> {
    let id = attendant.target().await?.assignee.session;
    let id =
        id.ok_or_else(|| Error::new(Code::AssigneeMismatch, "the assignee names no session"))?;
    let plans = &attendant.plans;
    let session =
        Session::attach(Arc::clone(&plans.store), id, Arc::clone(&plans.launcher)).await?;
    let mut turn = match session.staged_turn().await {
        Ok(turn) => turn,
        Err(error) if error.code() == Code::SessionClosed => {
            let why = "The session was stopped before its turn.".to_owned();
            return Ok(TurnEnd::Judged(Outcome::Cancelled.into(), why));
        }
        Err(error) if is_refusal(&error) => {
            return Ok(TurnEnd::Judged(
                Outcome::Failed.into(),
                format!("The agent did not start: {error}"),
            ));
        }
        Err(error) => return Err(error),
    };
    announce(attendant, &turn).await?;
    while let Some(entry) = turn.next_entry().await {
        relay(attendant, entry).await?;
    }
    let outcome = turn.outcome().await?;
    // The worker is about to stop by itself, and a stop that raced it would only start another.
    session.wound_down().await?;
    Ok(judge(outcome))
}

/// Whether the error is the worker's last word on the prompt, rather than trouble in reaching it.
fn is_refusal(error: &Error) -> bool {
    !matches!(
        error.code(),
        Code::WorkerFailed
            | Code::WrongMachine
            | Code::ReconciliationRequired
            | Code::StoreUnavailable
            | Code::StoreDamaged
            | Code::CommitUnknown
    )
}

async fn announce(attendant: &Attendant, turn: &Turn) -> Result<(), Error> {
    if attendant.target().await?.binding.run.is_none() {
        let native_id = turn.session().status().await?.native_id;
        let ids = (native_id, Some(turn.id().to_string()));
        attendant.rebind(|binding, _| (binding.conversation, binding.run) = ids).await?;
    }
    attendant
        .say("started", Status::new(RunState::Running, Note::new("its turn started")).into())
        .await
}

async fn relay(attendant: &Attendant, entry: Entry) -> Result<(), Error> {
    let question = |review: ReviewId| message_id(&attendant.attempt, &review.to_string());
    match entry.event {
        Event::ReviewRequested(review) => {
            let place = json!({ "session": entry.session, "seq": entry.seq, "review": review.id });
            let note = Note::new(cut(&review.subject.summary, PIECE_BYTES)).with_data(place);
            let body =
                if review.subject.is_question() { Body::Ask(note) } else { Body::Block(note) };
            attendant.say(&review.id.to_string(), body).await
        }
        Event::ReviewDecided { review, decision, .. } => {
            let declined = matches!(decision, Decision::Decline(_) | Decision::Cancel);
            attendant
                .answer(question(review), if declined { Verdict::Decline } else { Verdict::Accept })
                .await
        }
        Event::ReviewWithdrawn { review, .. } => {
            attendant.answer(question(review), Verdict::Withdraw).await
        }
        _ => Ok(()),
    }
}

fn judge(outcome: harness_session::Outcome) -> TurnEnd {
    match (outcome.ending, outcome.error) {
        (Ending::Completed, _) => {
            let text = outcome.output.map_or(outcome.text, |output| output.to_string());
            TurnEnd::Judged(Outcome::Completed.into(), text)
        }
        (Ending::Lost, _) => {
            TurnEnd::Lost("its host ended, and recorded no end of the turn".to_owned())
        }
        (Ending::Interrupted, _) => {
            TurnEnd::Judged(Outcome::Cancelled.into(), "The turn was interrupted.".to_owned())
        }
        (Ending::Failed, Some(failure)) if failure.kind == FailureKind::RateLimit => {
            let judgement = Judgement { outcome: Outcome::Deferred, resets_at: failure.resets_at };
            TurnEnd::Judged(judgement, format!("The turn met a rate limit: {}", failure.message))
        }
        (Ending::Failed, failure) => {
            let why = failure.map(|failure| format!(" ({}): {}", failure.kind, failure.message));
            TurnEnd::Judged(
                Outcome::Failed.into(),
                format!("The turn failed{}", why.unwrap_or_default()),
            )
        }
    }
}
