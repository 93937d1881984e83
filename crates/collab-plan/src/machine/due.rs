//! What is left to do, from the state alone. After a restart this is all the recovery there is.

use std::time::Duration;

use collab_core::task::{Outcome, Party};
use jiff::Timestamp;

use super::{Actor, Attempt, DoubtKind, Files, Phase, Place, Request, State, Subtask, conclusions};
use crate::{Reason, ReasonCode};

/// How long something that cannot start is tried again before its subtask is stuck.
pub(crate) const START_PATIENCE: Duration = Duration::from_secs(60);

/// What a subtask's attempts so far mean for the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It is to have an attempt, once all that it comes after has completed.
    ToRun,
    Open,
    Completed,
    /// It failed or was cancelled, and only a person has it run again.
    GivenUp,
}

/// One subtask's next step, for one actor.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Due {
    Nothing,
    /// A node or a person has the next move.
    Others,
    /// Ask again at this time.
    At(Timestamp),
    /// Open its next attempt.
    Start,
    /// Give its prepared attempt an agent.
    Staff,
    /// Give its stuck attempt a slot, and so another try.
    Resume,
    /// Take its offer, which was made at this time.
    Take(Timestamp),
    Run(Action),
    /// Run this once: it leaves no record, or the attempt is unknown and the cause may have gone.
    Once(Action),
}

/// Work outside the machine. Each is safe to abandon at any point, and to run again.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// Make its worktree ready, or note what its `writes` hold in place.
    Prepare,
    /// Find out the real directory of an attempt that is addressed, and not yet accepted.
    Accept,
    /// Launch a background session, or find the one whose launch has begun.
    Launch,
    /// Follow the turn to its end.
    Follow,
    /// Stop all that the attempt has started, get the proof, and save what is in its worktree.
    Stop,
    Check,
    /// Give its work to the queue, and wait for the outcome.
    Land,
    /// Take its work out of the queue, unless it has landed.
    Unland,
    /// Put its edits in place back, or note them for its next attempt.
    Tidy,
    /// Free the subtask's worktree.
    Release,
    /// Free this node's copy of a worktree that was released.
    Vacate,
    /// Wait until this node, which has started no agent for the attempt yet, is away.
    WatchNode(String),
    /// Wait until a node's open turn has had no worker for too long.
    Watch,
    /// Wait until someone has recovered the attempt's session.
    AwaitRecovery,
    /// Stop what is left of an attempt that a person has closed.
    Abandon,
    MarkStuck(Reason),
    /// Record what follows for its family: a judge's summons, a verdict's effect, or a winner.
    Conclude,
    /// Have it told that nobody has answered its question.
    TimeOut,
}

impl Subtask {
    pub(crate) fn stage(&self) -> Stage {
        let attempt = match (&self.attempt, self.request) {
            (Some(attempt), _) if attempt.is_open() => return Stage::Open,
            (_, Some(Request::CallOff(_))) => return Stage::GivenUp,
            _ if self.is_outdone() => return Stage::GivenUp,
            // A judge has nothing to do until it is summoned.
            (None, None) if self.step.is_judge() => return Stage::Completed,
            (None, _) | (_, Some(Request::Retry)) => return Stage::ToRun,
            (Some(attempt), None) => attempt,
        };
        let Some((verdict, _)) = attempt.closing() else { return Stage::Open };

        match verdict.outcome {
            Outcome::Completed => Stage::Completed,
            _ if attempt.cancelled || attempt.doubt.is_some() || verdict.is_hopeless() => {
                Stage::GivenUp
            }
            Outcome::Deferred => Stage::ToRun,
            Outcome::Failed if self.failures <= self.step.job.terms.retries => Stage::ToRun,
            _ => Stage::GivenUp,
        }
    }

    /// When its next attempt may start, if the last one calls for a wait.
    pub(crate) fn waits_until(&self) -> Option<Timestamp> {
        let (verdict, closed) = self.closing().filter(|_| self.request.is_none())?;
        let wait = match (verdict.outcome, verdict.code) {
            (Outcome::Failed, Some(ReasonCode::Overload)) => {
                doubling(5_000, self.failures, 300_000)
            }
            (Outcome::Deferred, Some(ReasonCode::CannotStart)) => {
                doubling(1_000, self.deferred?.1, 20_000)
            }
            (_, Some(ReasonCode::Conflict | ReasonCode::Rejected)) => return None,
            (_, Some(ReasonCode::Budget | ReasonCode::Asleep)) => return None,
            // A reset that is already past must not make for a tight loop of attempts.
            (Outcome::Deferred, _) => match verdict.resets_at.filter(|reset| *reset > closed) {
                Some(reset) => return Some(reset),
                None => self.step.job.terms.rate_limit_wait(),
            },
            _ => return None,
        };
        Some(later(closed, wait))
    }

    /// The agent in whose conversation its next attempt goes on.
    pub(crate) fn continues(&self) -> Option<&Party> {
        let (verdict, _) = self.closing().filter(|_| !self.is_amended)?;
        let goes_on = verdict.outcome == Outcome::Deferred
            || matches!(
                verdict.code,
                Some(
                    ReasonCode::Lost
                        | ReasonCode::Conflict
                        | ReasonCode::LandCheckFailed
                        | ReasonCode::NoVerdict
                )
            );
        self.attempt.as_ref()?.party().filter(|party| goes_on && party.session.is_some())
    }
}

pub(crate) fn due(state: &State, place: Place, actor: &Actor, now: Timestamp) -> Due {
    let subtask = &state.subtasks[place];
    if actor.is_coordinator() && !conclusions(state, place).is_empty() {
        return Due::Run(Action::Conclude);
    }
    let Some(attempt) = subtask.open() else {
        let Files { worktree, nodes, .. } = &subtask.files;
        return match actor {
            Actor::Coordinator(_) => next_attempt(state, subtask, now),
            Actor::Node { name, .. } if worktree.is_none() && nodes.contains(name) => {
                Due::Once(Action::Vacate)
            }
            _ => Due::Nothing,
        };
    };
    let action = match (actor, &subtask.stuck) {
        (Actor::Operator(only), _)
            if attempt.cancelled
                && only.is_none_or(|only| state.graph.heads[only] == state.graph.heads[place]) =>
        {
            return match attempt.phase {
                _ if attempt.has_landed() => Due::Nothing,
                Phase::Assigned(_) => Due::Run(Action::Accept),
                Phase::Landing => Due::Run(Action::Unland),
                _ => Due::Run(Action::Stop),
            };
        }
        (Actor::Coordinator(_), Some(stuck)) if stuck.epoch < state.epoch => return Due::Resume,
        (Actor::Operator(_), _) | (_, Some(_)) => return Due::Nothing,
        _ if subtask.awaits_verdict() => {
            let waits_for_person = actor.is_coordinator() && state.awaits_person(place);
            return if waits_for_person { Due::Others } else { Due::Nothing };
        }
        (Actor::Coordinator(own), None) => match (&attempt.terms.machine, &attempt.phase) {
            (Some(machine), Phase::Prepared(_)) if machine == own => return Due::Staff,
            (Some(machine), _) if machine == own => next_action(subtask, attempt),
            (_, Phase::Checked(_)) => Action::Stop,
            (Some(machine), _) => {
                let message = format!("it runs on machine {machine}; run the plan there");
                return Due::Run(Action::MarkStuck(Reason::new(ReasonCode::WrongMachine, message)));
            }
            (None, Phase::Judging | Phase::Landing) => next_action(subtask, attempt),
            (None, Phase::Preparing | Phase::Prepared(_)) => {
                Action::WatchNode(attempt.node().unwrap_or_default().to_owned())
            }
            (None, _) if attempt.doubt.is_some() => return Due::Nothing,
            (None, _) if attempt.is_in_turn() => Action::Watch,
            (None, _) => return Due::Others,
        },
        (Actor::Node { name, labels }, None) => {
            let is_own = attempt.node() == Some(name);
            let wanted = subtask.step.job.terms.on.as_ref();
            match attempt.phase {
                Phase::Offered
                    if attempt.doubt.is_none() && wanted.is_some_and(|on| on.is_subset(labels)) =>
                {
                    return Due::Take(attempt.opened);
                }
                Phase::Judging | Phase::Landing => return Due::Nothing,
                Phase::Checked(_) if !attempt.cancelled || attempt.has_landed() => {
                    return Due::Nothing;
                }
                Phase::Prepared(_) if is_own => return Due::Staff,
                _ if is_own => next_action(subtask, attempt),
                _ => return Due::Nothing,
            }
        }
    };
    match &attempt.doubt {
        None => Due::Run(action),
        Some(doubt) if doubt.kind == DoubtKind::Lost && !attempt.cancelled => {
            let is_unsaved = attempt.terms.worktree.is_some() && !attempt.is_saved;
            if is_unsaved { Due::Once(Action::Stop) } else { Due::Nothing }
        }
        Some(_) => Due::Once(action),
    }
}

/// What the attempt's own machine does next.
fn next_action(subtask: &Subtask, attempt: &Attempt) -> Action {
    match &attempt.phase {
        Phase::Offered | Phase::Assigned(_) => Action::Accept,
        Phase::Preparing | Phase::Prepared(_) => Action::Prepare,
        Phase::Landing if attempt.cancelled => Action::Unland,
        Phase::Landing => Action::Land,
        Phase::Checked(verdict) if subtask.needs_tidying(attempt, verdict) => Action::Tidy,
        // Only the launch can tell what it has started.
        Phase::Launching => Action::Launch,
        _ if attempt.cancelled => Action::Stop,
        Phase::Starting if subtask.step.job.terms.background => Action::Launch,
        Phase::Starting | Phase::Running => Action::Follow,
        Phase::Checking => Action::Check,
        Phase::Reported(_) | Phase::Judging | Phase::Checked(_) | Phase::Closed { .. } => {
            Action::Stop
        }
    }
}

fn next_attempt(state: &State, subtask: &Subtask, now: Timestamp) -> Due {
    // After a person's retry it gets a worktree under a new name, which a late release cannot touch.
    if subtask.files.worktree.is_some()
        && (subtask.stage() != Stage::ToRun || subtask.request.is_some())
    {
        return Due::Run(Action::Release);
    }
    if subtask.stage() != Stage::ToRun || subtask.missing > 0 || state.is_out_of_budget {
        return Due::Nothing;
    }
    if let Some(stuck) = &subtask.stuck {
        return if stuck.epoch < state.epoch { Due::Start } else { Due::Nothing };
    }
    if subtask.is_asleep() && !state.is_to_wake(subtask) {
        return match (state.mail.question_of(&subtask.step.id), subtask.stops_waiting()) {
            (None, _) => Due::Nothing,
            (_, None) => Due::Others,
            (_, Some(limit)) if limit > now => Due::At(limit),
            _ => Due::Run(Action::TimeOut),
        };
    }
    let mut until = subtask.waits_until().unwrap_or(now);
    if let Some(((since, _), (verdict, _))) = subtask.deferred.zip(subtask.closing()) {
        let code = verdict.code.unwrap_or(ReasonCode::RateLimit);
        let (patience, repair) = match code {
            ReasonCode::RateLimit => (
                subtask.step.job.terms.rate_limit_patience(),
                "the rate limit has outlasted rate-limit-patience",
            ),
            _ => (START_PATIENCE, "its host keeps failing to start"),
        };
        let deadline = later(since, patience);
        if deadline <= now {
            let message = format!("{repair}. {}", verdict.text.start);
            return Due::Run(Action::MarkStuck(Reason::new(code, message)));
        }
        until = until.min(deadline);
    }
    if until > now { Due::At(until) } else { Due::Start }
}

/// The wait after `count` failures in a row, from times in milliseconds.
pub(crate) fn doubling(first: u64, count: u32, longest: u64) -> Duration {
    Duration::from_millis(longest.min(first << count.saturating_sub(1).min(16)))
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
