//! Working a task's status out.

use std::sync::Arc;

use collab_core::{
    Code, Error,
    task::{Outcome, TaskId},
};
use harness_session::{Catalog, Phase as SessionPhase, SharedBudget, Usage};
use jiff::Timestamp;

use super::{OpenQuestion, SubtaskState, SubtaskStatus, TaskState, TaskStatus, family, shell_word};
use crate::{
    PlanRunner, Reason, ReasonCode,
    definition::Who,
    journal::{Journal, whole},
    machine::{Attempt, DoubtKind, Phase, Place, Request, Stage, State, Subtask, Text},
    notifier,
    roster::Roster,
};

/// How many of the subtasks that could start are told whose claim is in their way.
const CLAIMS_EXPLAINED: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Texts {
    Whole,
    /// Only the starts, which need no further reading.
    Starts,
}

struct Reading<'a> {
    plans: &'a PlanRunner,
    journal: &'a Journal,
    texts: Texts,
    has_coordinator: bool,
    roster: Option<Roster>,
    claims_explained: usize,
}

/// For each subtask, one that was given up and that it cannot run without, or itself.
fn blockers(state: &State) -> Vec<Option<Place>> {
    let mut blockers = vec![None; state.subtasks.len()];
    for &place in &state.graph.order {
        blockers[place] = match state.subtasks[place].stage() {
            Stage::GivenUp => Some(place),
            Stage::ToRun => {
                state.graph.needs[place].iter().find_map(|&it| blockers[state.front(it)])
            }
            Stage::Open | Stage::Completed => None,
        };
    }
    blockers
}

/// Whether no attempt is open, and none can follow without a retry or an amendment.
pub(crate) fn has_ended(state: &State) -> bool {
    state
        .subtasks
        .iter()
        .zip(blockers(state))
        .all(|(subtask, blocker)| blocker.is_some() || !subtask.is_active())
}

pub(crate) async fn read(
    plans: &PlanRunner,
    journal: &Journal,
    texts: Texts,
) -> Result<TaskStatus, Error> {
    summarise(plans, journal, rows(plans, journal, texts).await?).await
}

/// A row for each place.
pub(crate) async fn rows(
    plans: &PlanRunner,
    journal: &Journal,
    texts: Texts,
) -> Result<Vec<SubtaskStatus>, Error> {
    let state = &journal.state;
    let has_coordinator = plans.coordinator(&state.task).await?.is_some();
    let mut reading =
        Reading { plans, journal, texts, has_coordinator, roster: None, claims_explained: 0 };
    let mut rows = Vec::with_capacity(state.subtasks.len());
    for (place, blocker) in blockers(state).into_iter().enumerate() {
        rows.push(reading.subtask(place, blocker).await?);
    }
    Ok(rows)
}

pub(crate) async fn summarise(
    plans: &PlanRunner,
    journal: &Journal,
    rows: Vec<SubtaskStatus>,
) -> Result<TaskStatus, Error> {
    let (state, mut usage) = (&journal.state, Usage::default());
    let coordinator_pid = plans.coordinator(&state.task).await?;
    let (has_coordinator, has_ended) = (coordinator_pid.is_some(), has_ended(state));
    state.subtasks.iter().for_each(|subtask| usage += subtask.usage);
    let is_out_of_budget = state.is_out_of_budget
        && !has_ended
        && state.subtasks.iter().all(|it| it.open().is_none() || it.awaits_verdict());
    let needs_input = rows.iter().any(|row| {
        matches!(row.state, SubtaskState::NeedsInput | SubtaskState::Unknown | SubtaskState::Stuck)
    });
    let counts = |place: Place| {
        let subtask = &state.subtasks[place];
        place == state.front(place) && subtask.declared.is_some() && !subtask.is_set_aside
    };
    let any = |wanted| state.places().any(|place| rows[place].state == wanted && counts(place));
    let overall = match () {
        () if needs_input => TaskState::NeedsInput,
        () if is_out_of_budget => TaskState::Failed,
        () if !has_ended => TaskState::Running,
        () if any(SubtaskState::Failed) => TaskState::Failed,
        // A delegate is left pending if its lead has cancelled one that it comes after.
        () if any(SubtaskState::Cancelled) || any(SubtaskState::Pending) => TaskState::Cancelled,
        () => TaskState::Completed,
    };
    let unattended = || {
        let command = format!("collab task resume {}", shell_word(state.task.as_str()));
        Reason::new(
            ReasonCode::NoCoordinator,
            format!(
                "it has no coordinator; `collab task run` with the same plan goes on, and so does `{command}`"
            ),
        )
    };
    Ok(TaskStatus {
        task: state.task.clone(),
        state: overall,
        owner_epoch: state.epoch,
        coordinator_pid,
        branch: state.land.as_ref().map(|land| land.settings.branch(state.task.as_str())),
        check: state.land.as_ref().map(|land| land.settings.check.clone()),
        notify_failure: match state.tables.notify {
            Some(_) => notifier::failure(&*plans.store, &state.task).await?,
            None => None,
        },
        reason: is_out_of_budget
            .then(out_of_budget)
            .or((!has_ended && !has_coordinator).then(unattended)),
        budget: match state.tables.has_budget() {
            true => Some(SharedBudget::new(plans.store(), state.task.as_str()).balance().await?),
            false => None,
        },
        usage,
        started: rows.iter().filter_map(|row| row.started).min(),
        ended: rows.iter().filter_map(|row| row.ended).max().filter(|_| has_ended),
        replayed: false,
        subtasks: family::fold(state, rows),
    })
}

fn out_of_budget() -> Reason {
    Reason::new(
        ReasonCode::Budget,
        "the task's budget is spent; raise [budget], and run the plan with --amend",
    )
}

impl Reading<'_> {
    async fn subtask(
        &mut self,
        place: Place,
        blocker: Option<Place>,
    ) -> Result<SubtaskStatus, Error> {
        let state = &self.journal.state;
        let (subtask, mut row) = (&state.subtasks[place], outline(&state.subtasks[place]));
        if let Some(report) = subtask.attempt.as_ref().and_then(|attempt| attempt.report.as_ref()) {
            let text = self.text(&report.verdict.text).await?;
            row.output = report.structured.then(|| serde_json::from_str(&text).ok()).flatten();
            (row.text, row.denied) = (Some(text), report.denied.clone());
        }
        let awaited =
            state.graph.needs[place].iter().find(|&&needed| !state.subtasks[needed].is_met());
        let name = |place: Place| state.subtasks[place].step.name();
        row.reason = match (
            subtask.stage(),
            subtask.open(),
            &subtask.stuck,
            blocker.zip(awaited),
            awaited,
        ) {
            (Stage::Completed, ..) => None,
            (Stage::GivenUp, ..) => Some(self.given_up(subtask).await?),
            (_, _, Some(stuck), ..) => Some(stuck.reason.clone()),
            (_, Some(attempt), ..) => self.open(place, attempt, &mut row).await?,
            (_, _, _, Some((blocker, _)), _) => Some(Reason::new(
                ReasonCode::Blocked,
                format!("cannot run without {}", name(blocker)),
            )),
            (.., Some(&needed)) => {
                Some(Reason::new(ReasonCode::After, format!("comes after {}", name(needed))))
            }
            _ if state.is_out_of_budget => {
                Some(Reason::new(ReasonCode::Budget, "waits for a larger budget"))
            }
            _ if subtask.is_asleep() => Some(Reason::new(ReasonCode::Asleep, "waits for its team")),
            _ => Some(self.ready(subtask).await?),
        };
        row.question = OpenQuestion::of(state, &subtask.step.id);
        if let Some(question) = row.question.as_ref().filter(|it| it.for_person)
            && matches!(
                row.state,
                SubtaskState::Accepted | SubtaskState::Running | SubtaskState::Waiting
            )
        {
            row.state = SubtaskState::NeedsInput;
            row.reason =
                Some(Reason::new(ReasonCode::Question, format!("asks: {}", question.text)));
        }
        let is_unchanged = state.land.is_some()
            && subtask.is_completed()
            && row.commit.is_none()
            && !subtask.step.is_judge();
        let nothing_landed = match () {
            () if subtask.step.job.terms.only_reads() => "it only reads, and lands nothing",
            () if row.changed.is_empty() => "it changed nothing",
            () => "it added nothing to the target",
        };
        row.note = row
            .reason
            .as_ref()
            .map(|reason| reason.message.clone())
            .or(is_unchanged.then(|| nothing_landed.to_owned()));
        Ok(row)
    }

    async fn text(&self, text: &Text) -> Result<String, Error> {
        match self.texts {
            Texts::Whole => whole(self.journal.task(), text).await,
            Texts::Starts => Ok(text.start.clone()),
        }
    }

    async fn given_up(&self, subtask: &Subtask) -> Result<Reason, Error> {
        Ok(match (subtask.closing(), subtask.request) {
            _ if subtask.declared.is_none() => {
                Reason::new(ReasonCode::Removed, "it is no longer in the plan")
            }
            _ if subtask.is_outdone() && !subtask.has_failed() => {
                Reason::new(ReasonCode::Outdone, "another candidate has won")
            }
            (Some((verdict, _)), None) => Reason::new(
                verdict.code.unwrap_or(ReasonCode::Other),
                self.text(&verdict.text).await?,
            ),
            _ => Reason::new(ReasonCode::Cancelled, "it was cancelled"),
        })
    }

    async fn open(
        &mut self,
        place: Place,
        attempt: &Attempt,
        row: &mut SubtaskStatus,
    ) -> Result<Option<Reason>, Error> {
        let (state, store) = (&self.journal.state, &self.plans.store);
        if let Some(doubt) = &attempt.doubt {
            let code =
                if doubt.kind == DoubtKind::Lost { ReasonCode::Lost } else { ReasonCode::Unproven };
            return Ok(Some(Reason::new(code, &doubt.why)));
        }
        let mut reason = attempt
            .questions
            .first()
            .map(|question| Reason::new(ReasonCode::Review, &question.summary));
        // The record lags behind the session while nobody follows it.
        if let Some(session) = attempt.session().filter(|_| attempt.is_in_turn()) {
            let unknown =
                |why: String| (SubtaskState::Unknown, Some(Reason::new(ReasonCode::Unproven, why)));
            (row.state, reason) = match Catalog::new(Arc::clone(store)).status(session).await {
                Err(error) if error.code() == Code::StoreDamaged => unknown(error.to_string()),
                Err(error) => return Err(error),
                Ok(session) if session.phase == SessionPhase::ReconciliationRequired => {
                    let unheld = || "its turn is open, and no worker holds it".to_owned();
                    unknown(session.unproven.map_or_else(unheld, |unproven| unproven.reason))
                }
                Ok(session) => {
                    let waits = session
                        .reviews
                        .first()
                        .map(|review| Reason::new(ReasonCode::Review, &review.subject.summary));
                    let cannot_start = session.failure.filter(|_| attempt.phase == Phase::Starting);
                    row.reviews = session.reviews;
                    match (waits, row.state) {
                        (Some(waits), _) => (SubtaskState::NeedsInput, Some(waits)),
                        (None, SubtaskState::NeedsInput) => (SubtaskState::Running, None),
                        (None, state) => (
                            state,
                            cannot_start
                                .map(|error| Reason::new(ReasonCode::CannotStart, error.message())),
                        ),
                    }
                }
            };
        }
        if attempt.cancelled {
            return Ok(Some(Reason::new(ReasonCode::Cancelled, "is being cancelled")));
        }
        if state.awaits_person(place) {
            row.state = SubtaskState::NeedsInput;
            return Ok(Some(Reason::new(
                ReasonCode::Verdict,
                "waits for you to accept or reject its work",
            )));
        }
        if attempt.phase == Phase::Judging {
            let whom = if state.contenders(place).is_empty() {
                "the other candidates"
            } else {
                "its judge"
            };
            return Ok(Some(Reason::new(ReasonCode::Judging, format!("waits for {whom}"))));
        }
        if attempt.phase == Phase::Landing {
            return Ok(Some(Reason::new(ReasonCode::Landing, "waits to land")));
        }
        if let Some(labels) =
            state.subtasks[place].step.job.terms.on.as_ref().filter(|_| reason.is_none())
        {
            let roster = match &mut self.roster {
                Some(roster) => roster,
                none => none.insert(Roster::read(&**store).await?),
            };
            let waits =
                roster.explain(&state.attempt_id(place, attempt.number), attempt.node(), labels);
            reason = waits.map(|words| Reason::new(ReasonCode::Node, words));
        }
        Ok(reason)
    }

    /// What a subtask waits for when all that it comes after has completed.
    async fn ready(&mut self, subtask: &Subtask) -> Result<Reason, Error> {
        let (task, now) = (self.journal.task(), Timestamp::now());
        if let Some((until, (verdict, _))) =
            subtask.waits_until().filter(|until| *until > now).zip(subtask.closing())
        {
            let code = verdict.code.unwrap_or(ReasonCode::RateLimit);
            let what = if code == ReasonCode::RateLimit {
                "met a rate limit"
            } else {
                verdict.text.start.trim_end_matches('.')
            };
            return Ok(Reason::new(code, format!("{what}, and goes on at {until:.0}")));
        }
        self.claims_explained += 1;
        if self.claims_explained <= CLAIMS_EXPLAINED
            && let Ok(claims) = subtask.step.claims(self.journal.state.land.is_some()).await
            && let Some(holder) = task.board().conflict(&claims).await?
            // It may have been assigned since the record was read.
            && (&holder.task, &holder.subtask) != (task.id(), &subtask.step.id)
        {
            let waits = format!("waits for a claim of {holder}");
            if holder.task == *task.id() || self.plans.coordinator(&holder.task).await?.is_some() {
                return Ok(Reason::new(ReasonCode::Claim, waits));
            }
            let (other, id) =
                (shell_word(holder.task.as_str()), shell_word(holder.subtask.as_str()));
            let message = format!(
                "{waits}, whose task has no coordinator; `collab task resume {other}` settles it, and `collab task cancel {other} {id}` gives it up"
            );
            return Ok(Reason::new(ReasonCode::ClaimAbandoned, message));
        }
        let again = if subtask.attempt.is_some() { "is to be tried again, and " } else { "" };
        Ok(match self.has_coordinator {
            true => Reason::new(ReasonCode::Slot, format!("{again}waits for a free slot")),
            false => {
                Reason::new(ReasonCode::NoCoordinator, format!("{again}waits for a coordinator"))
            }
        })
    }
}

fn outline(subtask: &Subtask) -> SubtaskStatus {
    let (attempt, work) = (subtask.attempt.as_deref(), subtask.files.work.as_ref());
    let state = match (attempt, attempt.map(|attempt| &attempt.phase)) {
        _ if subtask.stuck.is_some() => SubtaskState::Stuck,
        _ if matches!(subtask.request, Some(Request::CallOff(_))) => SubtaskState::Cancelled,
        _ if subtask.is_asleep() => SubtaskState::Waiting,
        _ if subtask.step.is_judge() && subtask.request.is_some() => SubtaskState::Pending,
        (_, Some(Phase::Closed { verdict, .. })) => match verdict.outcome {
            Outcome::Completed => SubtaskState::Completed,
            Outcome::Failed | Outcome::Deferred => SubtaskState::Failed,
            _ => SubtaskState::Cancelled,
        },
        (Some(open), _) if open.doubt.is_some() => SubtaskState::Unknown,
        (Some(open), _) if !open.questions.is_empty() => SubtaskState::NeedsInput,
        (_, Some(Phase::Offered | Phase::Assigned(_))) => SubtaskState::Assigned,
        (_, Some(Phase::Preparing | Phase::Prepared(_) | Phase::Starting | Phase::Launching)) => {
            SubtaskState::Accepted
        }
        (_, Some(_)) => SubtaskState::Running,
        (_, None) => SubtaskState::Pending,
    };
    let ended = match (subtask.stage(), subtask.request) {
        (Stage::Open | Stage::ToRun, _) => None,
        (_, Some(Request::CallOff(at))) => Some(at),
        _ => subtask.closing().map(|(_, at)| at),
    };
    SubtaskStatus {
        id: subtask.step.id.clone(),
        title: subtask.step.job.terms.title.clone(),
        after: subtask.step.job.terms.after.clone(),
        state,
        checking: attempt.is_some_and(|attempt| attempt.phase == Phase::Checking),
        check: subtask.step.job.terms.check.clone(),
        host: subtask.step.job.terms.host.clone(),
        attempt: subtask.number(),
        session: attempt.and_then(Attempt::session),
        claims_held: subtask.open().is_some(),
        reviews: Vec::new(),
        note: None,
        reason: None,
        text: None,
        output: None,
        changed: work.map(|work| work.changed.clone()).unwrap_or_default(),
        work: work.map(|work| work.reference.clone()),
        commit: attempt.and_then(|attempt| match &attempt.phase {
            Phase::Checked(verdict) | Phase::Closed { verdict, .. } => verdict.commit.clone(),
            _ => None,
        }),
        restore: subtask.files.restore.clone(),
        denied: Vec::new(),
        usage: subtask.usage,
        started: subtask.started,
        ended,
        observed: None,
        lead: subtask.step.job.teamwork.lead.as_ref().map(|lead| match lead {
            Who::Subtask(id) => id.to_string(),
            _ => "outside".to_owned(),
        }),
        question: None,
        verdict: subtask.ruling.as_deref().cloned(),
        judge: None,
        candidates: Vec::new(),
    }
}

/// A task's status as it changes. It reads each entry of the record once.
#[derive(Debug)]
pub struct Watch {
    plans: PlanRunner,
    journal: Journal,
}

impl Watch {
    /// The status now, with long texts cut to their starts. If its future is dropped, drop this too.
    pub async fn status(&mut self) -> Result<TaskStatus, Error> {
        self.journal.catch_up(|_| ()).await?;
        read(&self.plans, &self.journal, Texts::Starts).await
    }
}

impl PlanRunner {
    /// The task's status. It only reads the store.
    pub async fn status(&self, task: &TaskId) -> Result<TaskStatus, Error> {
        read(self, &self.journal(task).await?, Texts::Whole).await
    }

    /// Opens a task, to read its status again and again.
    pub async fn watch(&self, task: &TaskId) -> Result<Watch, Error> {
        Ok(Watch { plans: self.clone(), journal: self.journal(task).await? })
    }

    /// The ids of the store's newest tasks, newest first.
    pub async fn tasks(&self, limit: usize) -> Result<Vec<TaskId>, Error> {
        let listed = self.store.newest("task", None, limit).await?;
        Ok(listed.iter().filter_map(|stream| stream.name().id().parse().ok()).collect())
    }
}
