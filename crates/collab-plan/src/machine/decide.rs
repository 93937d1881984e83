//! Turning an input into the events that it causes.

use std::sync::Arc;

use collab_core::{
    MessageId, ReviewId,
    task::{Claim, Decision, Outcome, StopProof},
};
use collab_git::{LandOutcome, PathSnapshot, Work};
use harness_session::host::TreeRecord;
use proc_group::StopReport;

use super::{
    Actor, Agent, Attempt, Baseline, Call, Caller, Change, Doubt, DoubtKind, Event, Fact, Item,
    Opening, Phase, Place, Question, Refusal, Report, Saved, Stage, State, Subtask, Verdict,
    Workspace, after_check, after_judges_turn, after_landing, amend, answer_call, conclusions,
    unfit_work,
};
use crate::{
    Reason, ReasonCode,
    definition::{AfterLoss, Definition},
};

/// The task's record has the same limit.
const MAX_QUESTIONS: usize = 256;

#[derive(Debug, Clone)]
pub(crate) enum Input {
    Amend(Arc<Definition>),
    CancelAll,
    RetryAll,
    Cancel(Place),
    Retry(Place),
    Call(Caller, Call),
    /// Open the next attempt. With no agent, it is an offer or is still to be prepared.
    Start {
        place: Place,
        claims: Vec<Claim>,
        agent: Option<Agent>,
    },
    /// News of the attempt with this number. It is outdated once that is not the latest.
    News {
        place: Place,
        number: u32,
        news: News,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum News {
    /// The node that says so takes an offer that needs a worktree.
    Taken,
    /// This node no longer holds its lease.
    NodeGone(String),
    Prepared(Workspace, Option<Box<Baseline>>),
    Accepted(Agent),
    Resumed,
    Stuck(Reason),
    /// A background session is about to be launched.
    Launching,
    LaunchRefused(String),
    Started {
        conversation: Option<String>,
        run: Option<String>,
    },
    Asked(Question),
    Answered(Option<ReviewId>, Decision),
    /// These letters have reached its turn as steers.
    Steered(Vec<MessageId>),
    TurnEnded(Report),
    /// The same, from a session that has since stopped by itself. It saves the stop's own commit.
    WoundDown(Report, StopProof),
    Doubted(Doubt),
    /// What a stop found. It covers the first `starts` of the attempt's processes.
    Stopped {
        proof: StopProof,
        starts: u32,
        saved: Option<Box<Saved>>,
    },
    /// The same, from a person who wants another attempt in place of an unknown one.
    GivenUp {
        proof: StopProof,
        starts: u32,
        saved: Option<Box<Saved>>,
    },
    /// A check is about to run in this tree. Earlier ones, the first `starts`, are proven stopped.
    CheckStarting {
        tree: TreeRecord,
        starts: u32,
    },
    CheckEnded {
        stop: StopReport,
        verdict: Verdict,
    },
    /// The queue's last word on the attempt's work, after this many earlier tries.
    Landed(LandOutcome, u32),
    /// Its work was saved in place, or after a person closed it.
    Saved(Box<Work>),
    Left(Option<Box<PathSnapshot>>),
    PutBack(String),
    Released,
    Resolved(Outcome, String),
    /// Something may follow for its family.
    Conclude,
    TimedOut,
}

pub(crate) fn decide(state: &State, actor: &Actor, input: Input) -> Result<Vec<Event>, Refusal> {
    let (place, changes) = match input {
        Input::Amend(plan) if !state.has_target_of(&plan) => return Err(Refusal::OtherTarget),
        Input::Amend(plan) => {
            return match state.misfit(&plan) {
                Some(step) => Err(Refusal::Misfit(step.name().clone())),
                None => Ok(amend(state, &plan).0),
            };
        }
        Input::Call(caller, call) => {
            return answer_call(state, &caller, call).map_err(Refusal::BadCall);
        }
        Input::CancelAll => {
            let events =
                |place| cancel(&state.subtasks[place]).ok()?.pop().map(|it| state.event(place, it));
            return Ok(state.places().filter_map(events).collect());
        }
        Input::RetryAll => {
            let needs_it = |&place: &Place| {
                let subtask = &state.subtasks[place];
                subtask.stuck.is_some()
                    || subtask.stage() == Stage::GivenUp && !subtask.is_set_aside
            };
            let events = |place| retry(state, place).ok()?.pop().map(|it| state.event(place, it));
            return Ok(state.places().filter(needs_it).filter_map(events).collect());
        }
        Input::Cancel(place) => return cancel_family(state, place),
        Input::Retry(place) => return for_family(state, place, |place| retry(state, place)),
        Input::News { place, news: News::Conclude, .. } => return Ok(conclusions(state, place)),
        Input::Start { place, claims, agent } => {
            let subtask = &state.subtasks[place];
            let (Actor::Coordinator(machine), Stage::ToRun, 0) =
                (actor, subtask.stage(), subtask.missing)
            else {
                return Err(Refusal::Outdated);
            };
            let terms = Opening {
                machine: subtask.step.job.terms.on.is_none().then(|| machine.clone()),
                worktree: state
                    .land
                    .as_ref()
                    .map(|_| subtask.files.worktree.unwrap_or(subtask.number() + 1)),
                continues: subtask.continues().cloned().map(Box::new),
                proof: subtask.step.job.proof(),
            };
            let to = agent.as_ref().map(|agent| agent.party.clone());
            let changes = [Change::Opened { terms, claims, to }]
                .into_iter()
                .chain(agent.into_iter().flat_map(|agent| accepted(state, subtask, agent)));
            let number = subtask.number() + 1;
            return Ok(changes
                .map(|change| Event::Subtask { place, number, change: change.into() })
                .collect());
        }
        Input::News { place, number, news } => {
            let subtask = &state.subtasks[place];
            let changes = match (news, subtask.open()) {
                _ if number != subtask.number() => return Err(Refusal::Outdated),
                (News::Stuck(reason), _)
                    if matches!(subtask.stage(), Stage::Open | Stage::ToRun) =>
                {
                    vec![Fact::Stuck(reason).into()]
                }
                (News::Saved(work), None | Some(Attempt { phase: Phase::Checked(_), .. })) => {
                    vec![Fact::Saved(work).into()]
                }
                (News::TimedOut, None) => Vec::from_iter(state.time_out(subtask)),
                (News::Released, None) => vec![Fact::Released.into()],
                (news, Some(attempt)) => advance(state, subtask, attempt, actor, news)?,
                (_, None) => return Err(Refusal::Outdated),
            };
            (place, changes)
        }
    };
    Ok(changes.into_iter().map(|change| state.event(place, change)).collect())
}

/// The changes to each member of a family that takes any. If none does, the refusal of its front.
fn for_family(
    state: &State,
    place: Place,
    changes: impl Fn(Place) -> Result<Vec<Change>, Refusal>,
) -> Result<Vec<Event>, Refusal> {
    let mut members = state.graph.family(place);
    if members.clone().all(|member| changes(member).is_err()) {
        changes(state.front(place))?;
    }
    let events =
        |member| changes(member).into_iter().flatten().map(move |it| state.event(member, it));
    Ok(members.by_ref().flat_map(events).collect())
}

pub(super) fn cancel_family(state: &State, place: Place) -> Result<Vec<Event>, Refusal> {
    let front = &state.subtasks[state.front(place)];
    if front.is_completed() || front.open().is_some_and(Attempt::has_landed) {
        cancel(front)?;
    }
    for_family(state, place, |place| cancel(&state.subtasks[place]))
}

pub(super) fn cancel(subtask: &Subtask) -> Result<Vec<Change>, Refusal> {
    let ended = |how| Err(Refusal::NotCancellable(subtask.step.name().clone(), how));
    match (subtask.stage(), subtask.open()) {
        (_, Some(attempt)) if attempt.has_landed() => ended("landed"),
        // It has had no agent, so nothing ran.
        (
            _,
            Some(Attempt { phase: Phase::Offered | Phase::Preparing | Phase::Prepared(_), .. }),
        ) => Ok(vec![Change::Closed(Verdict::cancelled(), None)]),
        (_, Some(attempt)) if attempt.cancelled => Ok(Vec::new()),
        (_, Some(_)) => Ok(vec![Change::CancelRequested]),
        (Stage::ToRun, _) => Ok(vec![Change::CalledOff]),
        (Stage::Completed, _) => ended("completed"),
        _ if subtask.has_failed() => ended("failed"),
        _ => ended("been cancelled"),
    }
}

fn retry(state: &State, place: Place) -> Result<Vec<Change>, Refusal> {
    let subtask = &state.subtasks[place];
    let id = || state.attempt_id(place, subtask.number());
    match subtask.stage() {
        Stage::Open if subtask.stuck.is_some() => Ok(vec![Fact::Unstuck.into()]),
        Stage::Open => Err(Refusal::StillOpen(id())),
        Stage::Completed => Err(Refusal::Completed(id())),
        _ if subtask.step.is_judge() && subtask.stuck.is_some() => Ok(vec![Fact::Unstuck.into()]),
        _ if subtask.step.is_judge() || subtask.is_outdone() => Err(Refusal::Outdated),
        _ if subtask.declared.is_none() && !state.has_outdone_the_declared(place) => {
            Err(Refusal::Removed(subtask.step.id.clone()))
        }
        Stage::ToRun if subtask.attempt.is_none() && subtask.stuck.is_none() => {
            Err(Refusal::NeverRan(subtask.step.id.clone()))
        }
        Stage::ToRun | Stage::GivenUp => Ok(vec![Change::Retried]),
    }
}

/// An agent's prompt holds all that its subtask has not heard yet.
fn accepted(state: &State, subtask: &Subtask, agent: Agent) -> Vec<Change> {
    let heard = subtask.hears(state.unheard(&subtask.who()));
    let was_to_go_on = subtask.open().is_some_and(|open| open.terms.continues.is_some());
    let is_anew = was_to_go_on && agent.follows.is_none() && subtask.files.work.is_some();
    let anew = is_anew.then(|| Fact::StartedAnew.into());
    [Change::Accepted(agent)].into_iter().chain(anew).chain(heard).collect()
}

/// Every move of an open attempt.
fn advance(
    state: &State,
    subtask: &Subtask,
    attempt: &Attempt,
    actor: &Actor,
    news: News,
) -> Result<Vec<Change>, Refusal> {
    let terms = &subtask.step.job.terms;
    let is_current = |starts: u32| starts == attempt.processes.starts;
    let node = match actor {
        Actor::Node { name, .. } => Some(name.as_str()),
        _ => None,
    };
    Ok(match (news, &attempt.phase) {
        (News::Taken, Phase::Offered) => {
            vec![Fact::Taken(node.ok_or(Refusal::Outdated)?.to_owned()).into()]
        }
        (News::NodeGone(gone), Phase::Preparing | Phase::Prepared(_))
            if attempt.node() == Some(&gone) =>
        {
            vec![Fact::OfferedAgain.into()]
        }
        (News::Accepted(agent), Phase::Offered)
            if attempt.doubt.is_none() && !attempt.cancelled =>
        {
            accepted(state, subtask, agent)
        }
        // Another node may have it by now.
        (News::Prepared(workspace, before), Phase::Preparing) if attempt.node() == node => {
            vec![Fact::Prepared { workspace, before }.into()]
        }
        (News::Accepted(agent), Phase::Assigned(_) | Phase::Prepared(_)) => {
            accepted(state, subtask, agent)
        }
        (News::Resumed, _) if subtask.stuck.is_some() => vec![Fact::Unstuck.into()],
        (News::Launching, Phase::Starting) if !attempt.cancelled => vec![Fact::LaunchBegun.into()],
        (News::LaunchRefused(why), Phase::Launching) => {
            let report = Verdict::failed(ReasonCode::CannotStart, why).into();
            vec![Fact::LaunchRefused.into(), Change::Reported(report)]
        }
        (News::Started { conversation, run }, Phase::Starting | Phase::Launching) => {
            vec![Change::Started { conversation, run }]
        }
        (News::Asked(question), Phase::Running) => {
            let is_new = match question.review {
                Some((_, seq)) => seq > attempt.asked_through,
                None => attempt.questions.is_empty(),
            };
            let has_room = !attempt.was_unknown && attempt.questions.len() < MAX_QUESTIONS;
            Vec::from_iter((is_new && has_room).then_some(Change::Asked(question)))
        }
        (News::Answered(review, decision), Phase::Running) => {
            let open =
                attempt.questions.iter().find(|open| open.review.map(|(id, _)| id) == review);
            Vec::from_iter(open.map(|open| Change::Answered(open.message, decision)))
        }
        (News::Steered(letters), _) if attempt.is_in_turn() => {
            let mut items = state.unheard(&subtask.who());
            items.retain(|item| matches!(item, Item::Letter(id) if letters.contains(id)));
            Vec::from_iter(subtask.hears(items))
        }
        (News::TurnEnded(report), _) if attempt.is_in_turn() => vec![Change::Reported(report)],
        (News::WoundDown(report, proof), _) if attempt.is_in_turn() => {
            let (mut changes, mut ended) = (vec![Change::Reported(report)], subtask.clone());
            ended.apply(changes[0].clone(), attempt.number, attempt.opened, state.epoch);
            // A worktree has to be saved first, which is a stop's work.
            if let Some(attempt) = ended.open().filter(|it| it.terms.worktree.is_none()) {
                let stopped = News::Stopped { proof, starts: 0, saved: None };
                changes.extend(advance(state, &ended, attempt, actor, stopped)?);
            }
            changes
        }
        (News::Doubted(doubt), _) => match doubt.kind {
            _ if matches!(actor, Actor::Operator(_)) => return Err(Refusal::Unproven(doubt.why)),
            DoubtKind::Lost | DoubtKind::Silent if !attempt.is_in_turn() => {
                return Err(Refusal::Outdated);
            }
            DoubtKind::Lost
                if subtask.step.is_judge()
                    || terms.lost == AfterLoss::Continue && subtask.failures < terms.retries =>
            {
                let why = format!("The turn was lost: {}.", doubt.why);
                vec![Change::Reported(Verdict::failed(ReasonCode::Lost, why).into())]
            }
            // It was unknown only because its machine was away, and that machine has the proof.
            DoubtKind::Lost if attempt.was_silent => {
                vec![Change::Doubted(doubt), Change::CancelRequested]
            }
            _ if attempt
                .doubt
                .as_ref()
                .is_some_and(|known| *known == doubt || known.kind == DoubtKind::Lost) =>
            {
                Vec::new()
            }
            _ => vec![Change::Doubted(doubt)],
        },
        // Only the queue can say whether work that it has will land.
        (News::Stopped { .. } | News::GivenUp { .. }, Phase::Landing) => {
            return Err(Refusal::Outdated);
        }
        (News::Stopped { proof, starts, saved }, _) if is_current(starts) => {
            match suffices(attempt, &proof) {
                Ok(()) => {
                    let next = after_stop(state, subtask, attempt, actor, proof, saved.as_deref());
                    noted(attempt, saved).into_iter().chain(next).collect()
                }
                Err(why) => advance(
                    state,
                    subtask,
                    attempt,
                    actor,
                    News::Doubted(Doubt { kind: DoubtKind::Unproven, why }),
                )?,
            }
        }
        (News::GivenUp { proof, starts, saved }, _)
            if is_current(starts) && !attempt.has_landed() =>
        {
            suffices(attempt, &proof).map_err(Refusal::Unproven)?;
            noted(attempt, saved)
                .into_iter()
                .chain([Change::Closed(Verdict::cancelled(), Some(proof)), Change::Retried])
                .collect()
        }
        (News::Landed(landed, tries), Phase::Landing) if tries == attempt.landings => {
            vec![after_landing(subtask, attempt, landed)]
        }
        (News::Left(snapshot), Phase::Checked(_)) => vec![Fact::Left(snapshot).into()],
        (News::PutBack(restore), Phase::Checked(_)) => vec![Fact::PutBack(restore).into()],
        (News::CheckStarting { tree, starts }, Phase::Checking)
            if is_current(starts) && !attempt.cancelled =>
        {
            vec![Fact::CheckStarted(tree).into()]
        }
        (News::CheckEnded { stop, verdict }, Phase::Checking) => {
            let work = subtask.files.work.as_deref();
            let next = after_check(subtask, attempt, work).filter(|_| verdict.is_completed());
            vec![Fact::CheckStopped(stop).into(), next.unwrap_or(Change::Checked(verdict))]
        }
        (News::Resolved(outcome, reason), _) => {
            vec![Change::Closed(Verdict::new(outcome, ReasonCode::Resolved, reason), None)]
        }
        _ => return Err(Refusal::Outdated),
    })
}

/// What follows once all of an attempt's processes are proven gone.
fn after_stop(
    state: &State,
    subtask: &Subtask,
    attempt: &Attempt,
    actor: &Actor,
    proof: StopProof,
    saved: Option<&Saved>,
) -> Option<Change> {
    let verdict = match &attempt.phase {
        // A cancel that is on record wins, even over a check that has passed.
        _ if attempt.cancelled && !attempt.has_landed() => {
            return Some(Change::Closed(Verdict::cancelled(), Some(proof)));
        }
        Phase::Reported(verdict) if subtask.step.is_judge() => after_judges_turn(subtask, verdict),
        Phase::Reported(verdict) if verdict.is_completed() && state.is_to_sleep(subtask) => {
            Verdict::new(Outcome::Deferred, ReasonCode::Asleep, "it waits for its team")
        }
        Phase::Reported(verdict) if verdict.is_completed() => {
            match saved.and_then(|saved| unfit_work(subtask, attempt, saved)) {
                Some(refused) => refused,
                None if subtask.step.job.terms.check.is_some() => {
                    return Some(Fact::AgentStopped.into());
                }
                None => match after_check(subtask, attempt, saved.map(|saved| &saved.work)) {
                    None => Verdict::completed("its turn completed"),
                    next => return next,
                },
            }
        }
        Phase::Reported(verdict) => verdict.clone(),
        Phase::Checked(verdict) => {
            return actor.is_coordinator().then(|| Change::Closed(verdict.clone(), Some(proof)));
        }
        _ => return None,
    };
    let can_close = actor.is_coordinator() && !subtask.needs_tidying(attempt, &verdict);
    Some(if can_close { Change::Closed(verdict, Some(proof)) } else { Change::Checked(verdict) })
}

fn noted(attempt: &Attempt, saved: Option<Box<Saved>>) -> Option<Change> {
    saved.filter(|_| !attempt.is_saved).map(|saved| Fact::Saved(saved.work.into()).into())
}

fn suffices(attempt: &Attempt, proof: &StopProof) -> Result<(), String> {
    if !proof.stopped() {
        return Err(format!("its processes are not proven gone: {}", proof.report()));
    }
    if proof.scope() < attempt.terms.proof {
        return Err(
            "it needs a contained stop proof, and its processes were only observed".to_owned()
        );
    }
    Ok(())
}

impl State {
    pub(super) fn event(&self, place: Place, change: Change) -> Event {
        Event::Subtask { place, number: self.subtasks[place].number(), change: change.into() }
    }
}

impl Input {
    /// The subtask that it is about, unless that is the whole task.
    pub(crate) fn place(&self) -> Option<Place> {
        match self {
            Self::Amend(_) | Self::CancelAll | Self::RetryAll | Self::Call(..) => None,
            Self::Cancel(place)
            | Self::Retry(place)
            | Self::Start { place, .. }
            | Self::News { place, .. } => Some(*place),
        }
    }
}
