//! Launching and watching an attempt that runs as one of Claude Code's background sessions.

use std::time::Duration;

use collab_core::{
    Class, Code, Error,
    task::{Binding, Body, Decision, Note, Observation, Outcome, RunState, Runner},
};
use host_claude::{BackgroundRunner, Claude};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Attendant, TurnEnd};
use crate::{
    hosts,
    plan::{attempt_runner::Progress, definition::Job},
};

/// Each look starts the host's program, so they grow rarer.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(in crate::plan) fn runner(job: &Job) -> Result<BackgroundRunner, Error> {
    // Only a launch needs the declared variables. Whoever lacks one can still stop the agent.
    let mut options = job.options.clone();
    options.env.retain(|name| std::env::var_os(name).is_some());
    let profile = hosts::new(&job.terms.host, &options)?.profile()?;
    Ok(BackgroundRunner::new(Claude::from_profile(&profile)))
}

/// Launches the session at most once, and records its ids.
pub(super) async fn launch(attendant: &Attendant) -> Result<(), Error> {
    let Job { terms, options } = &attendant.assignment.job;
    let binding = attendant.target().await?.binding;
    if binding.conversation.is_some() || attendant.current().await?.report.is_some() {
        return Ok(());
    }
    let (host, name) =
        (runner(&attendant.assignment.job)?, format!("collab-{}", attendant.attempt.assignment));
    let mut trouble = "its launch was cut short".to_owned();
    if Progress::of(&binding)?.unlaunched {
        // Refuses a declared variable that is not set.
        hosts::new(&terms.host, options)?;
        let prompt = options.prompt(attendant.assignment.prompt(&attendant.task).await?);
        // The time limit is kept by `follow`.
        let settings = options.settings(&terms.host).await?.time_limit(Duration::ZERO);
        if attendant.rebind(|_, progress| progress.unlaunched = false).await?.cancel.is_some() {
            return attendant.rebind(|_, progress| progress.unlaunched = true).await.map(drop);
        }
        match host.launch(&name, &binding.directory, prompt, &settings).await {
            Ok(found) => return record(attendant, found).await,
            Err(error) if error.class() == Class::Invalid && error.code() != Code::KeyConflict => {
                attendant.rebind(|_, progress| progress.unlaunched = true).await?;
                let why = format!("The agent did not start: {error}");
                return attendant.send_report(Outcome::Failed.into(), why).await.map(drop);
            }
            Err(error) => trouble = error.to_string(),
        }
    }
    // A launch outlives whoever began it, and may still be under way.
    let deadline = Instant::now() + attendant.plans.lease_time;
    while Instant::now() < deadline {
        if let Ok(Some(found)) = host.find(&name, &binding.directory).await {
            return record(attendant, found).await;
        }
        sleep(FIRST_PAUSE).await;
    }
    Err(Error::new(
        Code::ReconciliationRequired,
        format!("{trouble}, and no background session is named {name}"),
    ))
}

async fn record(attendant: &Attendant, found: Binding) -> Result<(), Error> {
    let ids = (found.conversation, found.run);
    attendant.rebind(|binding, _| (binding.conversation, binding.run) = ids).await.map(drop)
}

pub(super) async fn follow(attendant: &Attendant) -> Result<TurnEnd, Error> {
    let (runner, target) = (&attendant.runner, attendant.target().await?);
    let deadline = deadline(attendant).await?;
    let (mut pause, mut recorded, mut last_known) = (FIRST_PAUSE, None, Instant::now());
    loop {
        let seen = runner.observe(&target).await?;
        if recorded.replace((seen.state, seen.respawned)) != Some((seen.state, seen.respawned)) {
            attendant.task.query(runner, &target).await?;
            relay_block(attendant, &seen).await?;
        }
        let (outcome, text) = match seen.state {
            RunState::Completed => match runner.result(&target).await? {
                Some(result) => (Outcome::Completed, result.text),
                None => {
                    return Ok(TurnEnd::Lost(
                        "it completed, but its result cannot be read".to_owned(),
                    ));
                }
            },
            RunState::Failed => (Outcome::Failed, format!("The turn failed: {}", seen.detail)),
            RunState::Interrupted => (Outcome::Cancelled, "The turn was interrupted.".to_owned()),
            _ if deadline.is_some_and(|deadline| Timestamp::now() > deadline) => {
                (Outcome::Failed, "The turn failed (timeout): it reached its time limit".to_owned())
            }
            // One listing that failed proves nothing.
            RunState::Unknown if last_known.elapsed() > attendant.plans.lease_time => {
                return Ok(TurnEnd::Lost(seen.detail));
            }
            state => {
                if state.is_active() {
                    last_known = Instant::now();
                }
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 3 / 2);
                continue;
            }
        };
        return Ok(TurnEnd::Judged(outcome.into(), text));
    }
}

/// The time limit runs from the `ASSIGN`, whoever is watching.
async fn deadline(attendant: &Attendant) -> Result<Option<Timestamp>, Error> {
    let limit = attendant.assignment.job.options.timeout.filter(|limit| !limit.0.is_zero());
    let assigned = attendant.task.message(attendant.attempt.assignment).await?;
    Ok(limit
        .zip(assigned)
        .and_then(|(limit, entry)| entry.envelope.time().checked_add(limit.0).ok()))
}

/// Its approvals are not seen, only that it waits.
async fn relay_block(attendant: &Attendant, seen: &Observation) -> Result<(), Error> {
    match (seen.state, attendant.current().await?.questions.first()) {
        (RunState::NeedsInput, None) => {
            let purpose = format!("waits at {}", attendant.task.position().await?);
            attendant.say(&purpose, Body::Block(Note::new(&seen.detail))).await
        }
        (RunState::Running, Some(question)) => {
            attendant.answer(question.id, Decision::Withdraw).await
        }
        _ => Ok(()),
    }
}
