//! Launching and following a session that its host runs by itself.

use std::time::Duration;

use collab_core::{
    Class, Code, Error, MessageId,
    task::{Binding, Decision, Observation, Outcome, RunState},
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Reporter, Subject};
use crate::{
    Background, ReasonCode,
    briefing::{PIECE_BYTES, cut},
    definition::Job,
    machine::{DoubtKind, News, Phase, Question, Verdict},
};

/// Each look starts the host's program, so they grow rarer.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Launches the session at most once, and reports its ids.
pub(super) async fn launch(
    subject: &Subject,
    host: &dyn Background,
    reporter: &Reporter,
) -> Result<(), Error> {
    let (Job { terms, options, .. }, hosts) = (&subject.step.job, &subject.plans.hosts);
    let directory = &subject.agent()?.binding.directory;
    let assignment =
        subject.task.subtask(&subject.id.subtask).await?.map(|it| it.attempt.assignment);
    let name = format!(
        "collab-{}",
        assignment.ok_or_else(|| Error::new(Code::UnknownSubtask, "it has no ASSIGN"))?
    );
    let started = async |found: Binding| {
        reporter
            .tell(News::Started { conversation: found.conversation, run: found.run })
            .await
            .map(drop)
    };
    let mut trouble = "its launch was cut short".to_owned();
    if let (Phase::Starting, Some(briefing)) = (&subject.attempt.phase, &subject.briefing) {
        // Refuses a declared variable that is not set.
        hosts.host(&terms.host, options)?;
        let prompt = options.prompt(briefing.prompt(&subject.task).await?);
        // The time limit is kept by `follow`.
        let settings = options.settings(hosts, &terms.host).await?.time_limit(Duration::ZERO);
        if !reporter.tell(News::Launching).await? {
            return Ok(());
        }
        match host.launch(&name, directory, prompt, &settings).await {
            Ok(found) => return started(found).await,
            Err(error) if error.class() == Class::Invalid && error.code() != Code::KeyConflict => {
                return reporter
                    .tell(News::LaunchRefused(format!("The agent did not start: {error}")))
                    .await
                    .map(drop);
            }
            Err(error) => trouble = error.to_string(),
        }
    }
    // A launch outlives whoever began it, and may still be under way.
    let deadline = Instant::now() + subject.plans.lease_time;
    while Instant::now() < deadline {
        if let Ok(Some(found)) = host.find(&name, directory).await {
            return started(found).await;
        }
        sleep(FIRST_PAUSE).await;
    }
    reporter
        .doubt(
            DoubtKind::Unproven,
            &format!("{trouble}, and no background session is named {name}"),
        )
        .await
}

pub(super) async fn follow(subject: &Subject, reporter: &Reporter) -> Result<(), Error> {
    let (runner, target) = (subject.runner(), subject.target()?);
    // The time limit runs from the attempt's start, whoever is watching.
    let limit = subject.step.job.options.timeout.filter(|limit| !limit.0.is_zero());
    let deadline = limit.and_then(|limit| subject.attempt.opened.checked_add(limit.0).ok());
    let (mut pause, mut recorded, mut last_known) = (FIRST_PAUSE, None, Instant::now());
    let verdict = loop {
        let seen = runner.observe(&target).await?;
        if recorded.replace((seen.state, seen.respawned)) != Some((seen.state, seen.respawned)) {
            subject.task.query(runner, &target).await?;
            relay_block(&seen, reporter).await?;
        }
        match seen.state {
            RunState::Completed => match runner.result(&target).await? {
                Some(result) => break Verdict::completed(cut(&result.text, PIECE_BYTES)),
                None => {
                    return reporter
                        .doubt(DoubtKind::Unproven, "it completed, but its result cannot be read")
                        .await;
                }
            },
            RunState::Failed => {
                break Verdict::failed(
                    ReasonCode::TurnFailed,
                    format!("The turn failed: {}", seen.detail),
                );
            }
            RunState::Interrupted => {
                break Verdict::new(
                    Outcome::Cancelled,
                    ReasonCode::Interrupted,
                    "The turn was interrupted.",
                );
            }
            _ if deadline.is_some_and(|deadline| Timestamp::now() > deadline) => {
                break Verdict::failed(
                    ReasonCode::Timeout,
                    "The turn failed (timeout): it reached its time limit",
                );
            }
            // One listing that failed proves nothing.
            RunState::Unknown if last_known.elapsed() > subject.plans.lease_time => {
                return reporter.doubt(DoubtKind::Unproven, &seen.detail).await;
            }
            state if state.is_active() => last_known = Instant::now(),
            _ => {}
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    };
    reporter.tell(News::TurnEnded(verdict.into())).await.map(drop)
}

/// Its approvals are not seen, only that it waits.
async fn relay_block(seen: &Observation, reporter: &Reporter) -> Result<(), Error> {
    let news = match seen.state {
        RunState::NeedsInput => News::Asked(Question {
            message: MessageId::random(),
            review: None,
            is_approval: true,
            summary: seen.detail.clone(),
        }),
        RunState::Running => News::Answered(None, Decision::Withdraw),
        _ => return Ok(()),
    };
    reporter.tell(news).await.map(drop)
}
