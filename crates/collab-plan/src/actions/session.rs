//! Following an attempt's session.

use std::sync::Arc;

use collab_core::{
    Code, Error, MessageId, SessionId,
    task::{Decision as Answer, Outcome},
};
use harness_session::{
    Catalog, Decision, Ending, Entry, Event, FailureKind, Phase, Session, Status, SteerFate,
};
use tokio::time::{Instant, sleep};

use super::{Reporter, Subject};
use crate::{
    ReasonCode,
    briefing::{PIECE_BYTES, cut},
    is_outage,
    machine::{self, DoubtKind, News, Question, Report, Verdict},
};

/// A hundred denials must fit into an envelope beside the report.
const DENIAL_BYTES: usize = 400;

pub(super) async fn follow(subject: &Subject, reporter: &Reporter) -> Result<(), Error> {
    let (agent, session) = (subject.agent()?, subject.plans.attach(subject.session()?).await?);
    let turn = match (agent.follows, &agent.binding.run) {
        (Some(seq), Some(turn)) => session.turn_staged_as(turn.parse()?, seq).await,
        _ => session.staged_turn().await,
    };
    let mut turn = match turn {
        Ok(turn) => turn,
        Err(error) => {
            return reporter.tell(News::TurnEnded(never_started(error)?.into())).await.map(drop);
        }
    };
    if subject.attempt.phase == machine::Phase::Starting {
        let (conversation, run) = (session.status().await?.native_id, Some(turn.id().to_string()));
        reporter.tell(News::Started { conversation, run }).await?;
    }
    let mut first_steer = None;
    while let Some(entry) = turn.next_entry().await {
        if matches!(entry.event, Event::SteerSent { .. }) {
            first_steer.get_or_insert(entry.seq);
        }
        if let Some(news) = review_news(entry) {
            reporter.tell(news).await?;
        }
    }
    let outcome = turn.outcome().await?;
    // The worker is about to stop by itself, and a stop that raced it would only start another.
    // If that stop is unproven, the next action finds it so.
    if let Err(error) = session.wound_down().await
        && (outcome.ending == Ending::Lost || is_outage(&error))
    {
        return Err(error);
    }
    if let Some(seq) = first_steer {
        reporter.tell(News::Steered(steers_taken(&session, seq).await?)).await?;
    }
    match report(outcome) {
        Some(mut report) => {
            // That the task's budget is spent is no judgement of this subtask.
            if report.verdict.code == Some(ReasonCode::Budget)
                && session.status().await?.budget_spent.is_none()
            {
                report.verdict.outcome = Outcome::Deferred;
            }
            reporter.tell(News::TurnEnded(report)).await.map(drop)
        }
        None => {
            reporter.doubt(DoubtKind::Lost, "its host ended, and recorded no end of the turn").await
        }
    }
}

/// The steers that reached the conversation after this position. A letter's steer has its id.
async fn steers_taken(session: &Session, after: u64) -> Result<Vec<MessageId>, Error> {
    let (mut events, mut taken) = (session.events(after), Vec::new());
    while let Some(entry) = events.next().await? {
        if let Event::SteerSettled { steer, fate, .. } = entry.event
            && fate != SteerFate::Dropped
        {
            taken.push(steer.to_string().parse()?);
        }
    }
    Ok(taken)
}

/// The verdict, if the error is the worker's last word on the prompt and not trouble in reaching it.
fn never_started(error: Error) -> Result<Verdict, Error> {
    let why = format!("The agent did not start: {error}");
    match error.code() {
        Code::SessionClosed => Ok(Verdict::new(
            Outcome::Cancelled,
            ReasonCode::Interrupted,
            "The session was stopped before its turn.",
        )),
        Code::HostMissing | Code::Io => {
            Ok(Verdict::new(Outcome::Deferred, ReasonCode::CannotStart, why))
        }
        Code::WorkerFailed
        | Code::WrongMachine
        | Code::ReconciliationRequired
        | Code::StoreDamaged => Err(error),
        _ if is_outage(&error) => Err(error),
        _ => Ok(Verdict::failed(ReasonCode::CannotStart, cut(&why, PIECE_BYTES))),
    }
}

fn review_news(Entry { event, seq, .. }: Entry) -> Option<News> {
    Some(match event {
        Event::ReviewRequested(review) => News::Asked(Question {
            message: MessageId::random(),
            review: Some((review.id, seq)),
            is_approval: !review.subject.is_question(),
            summary: cut(&review.subject.summary, PIECE_BYTES),
        }),
        Event::ReviewDecided {
            review, decision: Decision::Decline(_) | Decision::Cancel, ..
        } => News::Answered(Some(review), Answer::Decline),
        Event::ReviewDecided { review, .. } => News::Answered(Some(review), Answer::Accept),
        Event::ReviewWithdrawn { review, .. } => News::Answered(Some(review), Answer::Withdraw),
        _ => return None,
    })
}

/// The report of a turn that was not lost.
fn report(outcome: harness_session::Outcome) -> Option<Report> {
    let structured = outcome.output.is_some();
    let mut verdict = match (outcome.ending, outcome.error) {
        (Ending::Lost, _) => return None,
        (Ending::Completed, _) => {
            Verdict::completed(outcome.output.map_or(outcome.text, |output| output.to_string()))
        }
        (Ending::Interrupted, _) => {
            Verdict::new(Outcome::Cancelled, ReasonCode::Interrupted, "The turn was interrupted.")
        }
        (Ending::Failed, None) => Verdict::failed(ReasonCode::TurnFailed, "The turn failed."),
        (Ending::Failed, Some(failure)) if failure.kind == FailureKind::RateLimit => {
            let why = format!("The turn met a rate limit: {}", failure.message);
            Verdict {
                resets_at: failure.resets_at,
                ..Verdict::new(Outcome::Deferred, ReasonCode::RateLimit, why)
            }
        }
        (Ending::Failed, Some(failure)) => Verdict::failed(
            failure.kind.into(),
            format!("The turn failed ({}): {}", failure.kind, failure.message),
        ),
    };
    verdict.text.start = cut(&verdict.text.start, PIECE_BYTES);
    let mut denied = outcome.denied;
    for denial in &mut denied {
        (denial.summary, denial.reason) =
            (cut(&denial.summary, DENIAL_BYTES), cut(&denial.reason, DENIAL_BYTES));
    }
    Some(Report { verdict, usage: outcome.usage, denied, structured })
}

pub(super) async fn watch(subject: &Subject, reporter: &Reporter) -> Result<(), Error> {
    let (lease_time, mut last_served) = (subject.plans.lease_time, Instant::now());
    // A node that is there has a dead worker replaced well within this time.
    while last_served.elapsed() <= lease_time / 2 {
        sleep(lease_time / 6).await;
        let status = subject.status().await?;
        if status.phase != Phase::ReconciliationRequired || status.worker_pid.is_some() {
            last_served = Instant::now();
        }
    }
    reporter
        .doubt(
            DoubtKind::Silent,
            "its turn is open, and its machine has stopped renewing the lease",
        )
        .await
}

pub(super) async fn await_recovery(subject: &Subject) -> Result<(), Error> {
    loop {
        sleep(subject.plans.lease_time / 3).await;
        if subject.status().await.is_ok_and(|status| status.phase == Phase::Disconnected) {
            return Ok(());
        }
    }
}

impl Subject {
    fn session(&self) -> Result<SessionId, Error> {
        self.attempt
            .session()
            .ok_or_else(|| Error::new(Code::AssigneeMismatch, "the assignee names no session"))
    }

    async fn status(&self) -> Result<Status, Error> {
        Catalog::new(Arc::clone(&self.plans.store)).status(self.session()?).await
    }
}
