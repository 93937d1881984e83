//! Following an attempt's session.

use std::{collections::VecDeque, sync::Arc};

use collab_core::{
    Code, Error, MessageId, SessionId,
    task::{Decision as Answer, Outcome},
};
use harness_session::{
    Catalog, Decision, Ending, Entry, Event, FailureKind, Outcome as TurnOutcome, Phase, Session,
    Status, Steer, SteerFate, Turn,
};
use tokio::time::{Instant, sleep};

use super::{Reporter, Subject};
use crate::{
    ReasonCode,
    briefing::{PIECE_BYTES, cut},
    is_outage,
    machine::{self, DoubtKind, News, Question, Report, Verdict},
};

/// The denials must fit into an envelope beside the report.
const MAX_DENIALS: usize = 100;
const DENIAL_BYTES: usize = 400;

pub(super) async fn follow(subject: &Subject, reporter: &Reporter) -> Result<(), Error> {
    let session = subject.plans.attach(subject.session()?).await?;
    let mut steers = VecDeque::new();
    let Some(turn) = start(subject, &session, reporter).await? else { return Ok(()) };
    let outcome = follow_turn(turn, &mut steers, reporter).await?;
    // Boxed, so that it takes no room while a thousand turns run.
    let outcome = Box::pin(follow_steers(outcome, steers, reporter)).await?;
    conclude(subject, &session, outcome, reporter).await
}

/// The attempt's turn, unless it will never start.
async fn start(
    subject: &Subject,
    session: &Session,
    reporter: &Reporter,
) -> Result<Option<Turn>, Error> {
    let agent = subject.agent()?;
    let turn = match (agent.follows, &agent.binding.run) {
        (Some(seq), Some(turn)) => session.turn_staged_as(turn.parse()?, seq).await,
        _ => session.staged_turn().await,
    };
    let turn = match turn {
        Ok(turn) => turn,
        Err(error) => {
            reporter.tell(News::TurnEnded(never_started(error)?.into())).await?;
            return Ok(None);
        }
    };
    if subject.attempt.phase == machine::Phase::Starting {
        let (conversation, run) = (session.status().await?.native_id, Some(turn.id().to_string()));
        reporter.tell(News::Started { conversation, run }).await?;
    }
    Ok(Some(turn))
}

async fn conclude(
    subject: &Subject,
    session: &Session,
    outcome: TurnOutcome,
    reporter: &Reporter,
) -> Result<(), Error> {
    // The worker is about to stop by itself, and a stop that raced it would only start another.
    // If that stop is unproven, the next action finds it so.
    if let Err(error) = session.wound_down().await
        && (outcome.ending == Ending::Lost || is_outage(&error))
    {
        return Err(error);
    }
    match report(outcome) {
        Some(mut report) => {
            // That the task's budget is spent is no judgement of this subtask.
            if report.verdict.code == Some(ReasonCode::Budget)
                && session.status().await?.budget_spent.is_none()
            {
                report.verdict.outcome = Outcome::Deferred;
            }
            // A worktree has to be saved first, which is the work of a stop.
            let proof = match subject.attempt.terms.worktree {
                None => subject.runner().proof(&subject.target()?).await.ok(),
                Some(_) => None,
            };
            let news = match proof {
                Some(proof) if proof.stopped() => News::WoundDown(report, proof),
                _ => News::TurnEnded(report),
            };
            reporter.tell(news).await.map(drop)
        }
        None => {
            reporter.doubt(DoubtKind::Lost, "its host ended, and recorded no end of the turn").await
        }
    }
}

/// A steer that comes late runs as a turn of its own. That is part of the attempt's work, and has
/// the last word unless an earlier turn has failed.
async fn follow_steers(
    mut outcome: TurnOutcome,
    mut steers: VecDeque<Steer>,
    reporter: &Reporter,
) -> Result<TurnOutcome, Error> {
    let mut taken = Vec::new();
    while let Some(steer) = steers.pop_front() {
        if steer.fate().await? != SteerFate::Dropped {
            // A letter's steer has its id.
            taken.push(steer.id().to_string().parse()?);
        }
        if let Some(turn) = steer.own_turn().await? {
            let mut other = follow_turn(turn, &mut steers, reporter).await?;
            if outcome.is_completed() {
                std::mem::swap(&mut outcome, &mut other);
            }
            outcome.usage += other.usage;
            outcome.denied.extend(other.denied);
        }
    }
    if !taken.is_empty() {
        reporter.tell(News::Steered(taken)).await?;
    }
    Ok(outcome)
}

async fn follow_turn(
    mut turn: Turn,
    steers: &mut VecDeque<Steer>,
    reporter: &Reporter,
) -> Result<TurnOutcome, Error> {
    while let Some(entry) = turn.next_entry().await {
        steers.extend(turn.session().steer_of(&entry));
        if let Some(news) = review_news(entry) {
            reporter.tell(news).await?;
        }
    }
    turn.outcome().await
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
fn report(outcome: TurnOutcome) -> Option<Report> {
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
    denied.truncate(MAX_DENIALS);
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
