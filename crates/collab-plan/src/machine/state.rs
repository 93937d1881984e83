//! The fold of a task's events. It holds facts, and no policy.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use collab_core::task::{AttemptId, Outcome, TaskId};
use harness_session::Usage;
use jiff::Timestamp;

use super::{
    Attempt, Change, CheckTree, Docket, DoubtKind, Event, Fact, Files, Mail, Phase, Place,
    Processes, Ruling, Text, Verdict,
};
use crate::{
    Reason, ReasonCode,
    definition::{Definition, Land, Step},
    file::tables::Tables,
    graph::Graph,
};

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub task: TaskId,
    pub epoch: u64,
    pub parallel: usize,
    pub subtasks: Vec<Subtask>,
    pub graph: Graph,
    pub land: Option<Arc<Land>>,
    pub tables: Tables,
    /// Whether an attempt has met the task's budget. An amendment or a new coordinator tries again.
    pub is_out_of_budget: bool,
    /// The subtasks whose latest attempt failed, and whose edits were not all put back.
    pub left_edits: BTreeSet<Place>,
    pub mail: Mail,
    /// How many attempts are at work, and how many wait for an answer.
    working: usize,
    asking: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Subtask {
    /// What its attempts run.
    pub step: Arc<Step>,
    /// What the plan's latest text says, if it is still in it. An amendment that leaves a subtask
    /// alone changes only this.
    pub declared: Option<Arc<Step>>,
    /// Whether `step` has changed since the latest attempt.
    pub is_amended: bool,
    pub attempt: Option<Box<Attempt>>,
    /// How many of the subtasks that it comes after have not completed.
    pub missing: usize,
    /// What a person has asked for since the latest attempt.
    pub request: Option<Request>,
    pub stuck: Option<Box<Stuck>>,
    /// How many attempts have failed since a person last asked for one.
    pub failures: u32,
    pub last_failure: Option<Text>,
    /// Why its last closed attempt ended, unless a person has asked for another since.
    pub last_end: Option<ReasonCode>,
    /// Whether the last closed attempt ended without a judgement of its work.
    pub was_cut_short: bool,
    /// When its unbroken series of deferred attempts began, and how long that is.
    pub deferred: Option<(Timestamp, u32)>,
    pub started: Option<Timestamp>,
    pub usage: Usage,
    pub files: Files,
    /// Of a judge: the work that it was last summoned for.
    pub docket: Docket,
    pub ruling: Option<Box<Ruling>>,
    /// How often its work was rejected since a person last asked for an attempt.
    pub rejections: u32,
    pub is_set_aside: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Request {
    Retry,
    CallOff(Timestamp),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stuck {
    pub reason: Reason,
    /// A later coordinator tries again.
    pub epoch: u64,
}

impl State {
    pub(crate) fn new(task: TaskId, definition: Definition) -> Result<Self, String> {
        let graph = Graph::new(&definition.subtasks).map_err(|flaw| flaw.problem)?;
        let subtasks = definition.subtasks.into_iter().map(Subtask::new).collect();
        let parallel = definition.parallel.get();
        let mut state = Self {
            task,
            epoch: 0,
            parallel,
            subtasks,
            graph,
            land: definition.land,
            tables: definition.tables,
            is_out_of_budget: false,
            left_edits: BTreeSet::new(),
            mail: Mail::default(),
            working: 0,
            asking: 0,
        };
        state.count_missing();
        Ok(state)
    }

    /// Folds in an event, and calls `touched` for each subtask whose next step may have changed.
    pub(crate) fn apply(
        &mut self,
        event: Event,
        at: Timestamp,
        mut touched: impl FnMut(Place),
    ) -> Result<(), String> {
        match event {
            Event::TakenOver(epoch) => {
                self.epoch = epoch;
                let was_out_of_budget = std::mem::take(&mut self.is_out_of_budget);
                self.places()
                    .filter(|&place| was_out_of_budget || self.subtasks[place].stuck.is_some())
                    .for_each(touched);
            }
            Event::Amended(amendment) => {
                amendment.apply_to(self)?;
                self.count_missing();
                self.places().for_each(touched);
            }
            Event::Subtask { place, number, change } => {
                if matches!(&*change, Change::Closed(verdict, _) if verdict.is_out_of_budget())
                    && !self.is_out_of_budget
                {
                    self.is_out_of_budget = true;
                    self.places().for_each(&mut touched);
                }
                let step = &self.subtasks[place].step;
                let addressee = self.mail.apply(&step.id, &change);
                let concerned = step.job.teamwork.lead.iter().chain(addressee);
                concerned.filter_map(|who| self.place_of(who)).for_each(&mut touched);
                let subtask = &mut self.subtasks[place];
                let (was_met, (worked, asked)) = (subtask.is_met(), subtask.load());
                subtask.apply(*change, number, at, self.epoch);
                let (is_met, (works, asks)) = (subtask.is_met(), subtask.load());
                let is_put_back = subtask.files.restore.is_some()
                    && subtask.files.before.as_ref().is_some_and(|it| it.is_complete);
                match subtask.has_failed() && !is_put_back {
                    true => self.left_edits.insert(place),
                    false => self.left_edits.remove(&place),
                };
                self.working = self.working + works - worked;
                self.asking = self.asking + asks - asked;
                self.graph.family(place).for_each(&mut touched);
                if is_met != was_met {
                    for &later in &self.graph.dependants[place] {
                        let missing = &mut self.subtasks[later].missing;
                        *missing = if is_met { *missing - 1 } else { *missing + 1 };
                        touched(later);
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn places(&self) -> Range<Place> {
        0..self.subtasks.len()
    }

    /// Up to `parallel` attempts may wait for a person without a slot.
    pub(crate) fn slots_in_use(&self) -> usize {
        self.working + self.asking.saturating_sub(self.parallel)
    }

    pub(crate) fn attempt_id(&self, place: Place, number: u32) -> AttemptId {
        AttemptId::new(self.task.clone(), self.subtasks[place].step.id.clone(), number)
    }

    fn count_missing(&mut self) {
        for place in self.places() {
            let needs = self.graph.needs[place].iter();
            let missing = needs.filter(|&&needed| !self.subtasks[needed].is_met()).count();
            self.subtasks[place].missing = missing;
        }
    }
}

impl Subtask {
    pub(super) fn new(step: Arc<Step>) -> Self {
        Self {
            declared: Some(Arc::clone(&step)),
            step,
            is_amended: false,
            attempt: None,
            missing: 0,
            request: None,
            stuck: None,
            failures: 0,
            last_failure: None,
            last_end: None,
            was_cut_short: false,
            deferred: None,
            started: None,
            usage: Usage::default(),
            files: Files::default(),
            docket: Docket::new(),
            ruling: None,
            rejections: 0,
            is_set_aside: false,
        }
    }

    /// The number of its latest attempt, or 0.
    pub(crate) fn number(&self) -> u32 {
        self.attempt.as_ref().map_or(0, |attempt| attempt.number)
    }

    pub(crate) fn open(&self) -> Option<&Attempt> {
        self.attempt.as_deref().filter(|attempt| attempt.is_open())
    }

    /// How and when its latest attempt was closed.
    pub(crate) fn closing(&self) -> Option<(&Verdict, Timestamp)> {
        self.attempt.as_ref()?.closing()
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.request.is_none() && self.closing().is_some_and(|(verdict, _)| verdict.is_completed())
    }

    /// Whether what comes after it need not wait for it.
    pub(crate) fn is_met(&self) -> bool {
        self.is_completed() || self.is_outdone()
    }

    pub(crate) fn is_outdone(&self) -> bool {
        self.is_set_aside && self.step.candidate().is_some()
    }

    /// Its share in the counts of attempts that work and that ask.
    pub(super) fn load(&self) -> (usize, usize) {
        match self.open().filter(|open| open.doubt.is_none() && self.stuck.is_none()) {
            None
            | Some(Attempt { phase: Phase::Offered | Phase::Judging | Phase::Landing, .. }) => {
                (0, 0)
            }
            // A node's slot does not wait for the coordinator.
            Some(open) if open.is_done_on_node() => (0, 0),
            Some(open) if open.questions.is_empty() => (1, 0),
            Some(_) => (0, 1),
        }
    }

    pub(super) fn apply(&mut self, change: Change, number: u32, at: Timestamp, epoch: u64) {
        self.files.apply(&change);
        match &change {
            Change::Noted(Fact::Stuck(reason) | Fact::LandingStuck(reason)) => {
                self.stuck = Some(Box::new(Stuck { reason: reason.clone(), epoch }));
            }
            Change::Noted(Fact::Unstuck) => (self.stuck, self.deferred) = (None, None),
            Change::Retried => {
                self.start_afresh();
                self.is_set_aside = self.is_outdone();
            }
            Change::Noted(Fact::Summoned(docket)) => {
                self.start_afresh();
                // Other work gets a conversation of its own.
                (self.docket, self.ruling, self.is_amended) = (docket.clone(), None, true);
            }
            Change::Noted(Fact::Dismissed) => self.docket.clear(),
            Change::Noted(Fact::Ruled(ruling)) => self.ruling = Some(ruling.clone().into()),
            Change::Noted(Fact::SetAside) => self.is_set_aside = true,
            Change::CalledOff => (self.request, self.stuck) = (Some(Request::CallOff(at)), None),
            Change::CancelRequested => self.stuck = None,
            Change::Reported(report) => self.usage += report.usage,
            Change::Opened { terms, to, .. } => {
                if self.stuck.take().is_some() {
                    self.deferred = None;
                }
                (self.request, self.is_amended) = (None, false);
                self.started.get_or_insert(at);
                self.files.worktree = terms.worktree;
                let unaddressed =
                    if terms.machine.is_some() { Phase::Preparing } else { Phase::Offered };
                self.attempt = Some(Box::new(Attempt {
                    number,
                    opened: at,
                    terms: terms.clone(),
                    phase: to.clone().map_or(unaddressed, Phase::Assigned),
                    taker: None,
                    agent: None,
                    report: None,
                    processes: Processes::default(),
                    questions: Vec::new(),
                    asked_through: 0,
                    cancelled: false,
                    doubt: None,
                    was_unknown: false,
                    was_silent: false,
                    is_saved: false,
                    is_tidy: false,
                    landings: 0,
                }));
            }
            Change::Closed(verdict, _) => {
                let (since, count) = self.deferred.take().unwrap_or((at, 0));
                (self.stuck, self.was_cut_short) = (None, verdict.outcome != Outcome::Failed);
                self.last_end = verdict.code;
                match (verdict.outcome, verdict.code) {
                    (Outcome::Deferred, Some(ReasonCode::Conflict)) => {
                        (self.was_cut_short, self.last_failure) = (false, None);
                    }
                    (Outcome::Deferred, Some(ReasonCode::Rejected)) => {
                        (self.was_cut_short, self.rejections) = (false, self.rejections + 1);
                        self.last_failure.insert(verdict.text.clone()).shrink();
                    }
                    (Outcome::Deferred, Some(ReasonCode::Budget | ReasonCode::Asleep)) => {}
                    (Outcome::Deferred, _) => {
                        self.deferred = Some((since, count.saturating_add(1)))
                    }
                    (Outcome::Failed, _) => {
                        self.failures = self.failures.saturating_add(1);
                        self.last_failure.insert(verdict.text.clone()).shrink();
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        if let Some(attempt) = self.attempt.as_mut().filter(|attempt| attempt.is_open()) {
            attempt.apply(change, at);
        }
    }

    fn start_afresh(&mut self) {
        (self.request, self.failures, self.rejections) = (Some(Request::Retry), 0, 0);
        (self.stuck, self.deferred, self.last_end) = (None, None, None);
    }
}

impl Attempt {
    fn apply(&mut self, change: Change, at: Timestamp) {
        match change {
            Change::Accepted(agent) => (self.agent, self.phase) = (Some(agent), Phase::Starting),
            Change::Started { conversation, run } => {
                if let Some(agent) = &mut self.agent {
                    (agent.binding.conversation, agent.binding.run) = (conversation, run);
                }
                if self.is_in_turn() {
                    self.phase = Phase::Running;
                }
            }
            Change::Asked(question) => {
                self.asked_through = question.review.map_or(0, |(_, seq)| seq);
                self.questions.push(question);
            }
            Change::Answered(message, _) => self.questions.retain(|open| open.message != message),
            Change::Reported(report) => {
                self.advance(Phase::Reported(report.verdict.clone()));
                self.report = Some(report);
            }
            Change::Checked(verdict) => self.advance(Phase::Checked(verdict)),
            Change::Doubted(doubt) => {
                self.was_silent |= doubt.kind == DoubtKind::Silent;
                (self.doubt, self.was_unknown) = (Some(doubt), true);
                self.questions.clear();
            }
            Change::CancelRequested => self.cancelled = true,
            Change::Closed(mut verdict, _) => {
                verdict.text.shrink();
                self.report.iter_mut().for_each(|report| report.verdict.text.shrink());
                self.processes.check.take_if(|check| matches!(**check, CheckTree::Stopped(_)));
                (self.phase, self.questions) = (Phase::Closed { verdict, at }, Vec::new());
            }
            Change::Noted(Fact::Taken(node)) => {
                (self.taker, self.phase) = (Some(node), Phase::Preparing)
            }
            Change::Noted(Fact::OfferedAgain) => (self.taker, self.phase) = (None, Phase::Offered),
            Change::Noted(Fact::LaunchBegun) => {
                (self.phase, self.processes.launched) = (Phase::Launching, true);
                self.processes.starts += 1;
            }
            Change::Noted(Fact::LaunchRefused) => {
                (self.phase, self.processes.launched) = (Phase::Starting, false);
            }
            Change::Noted(Fact::AgentStopped) => self.advance(Phase::Checking),
            Change::Noted(Fact::CheckStarted(tree)) => {
                self.advance(Phase::Checking);
                self.processes.check = Some(CheckTree::Running(tree).into());
                self.processes.starts += 1;
            }
            Change::Noted(Fact::CheckStopped(report)) => {
                self.processes.check = Some(CheckTree::Stopped(report).into());
            }
            Change::Noted(Fact::Prepared { workspace, .. }) => {
                self.phase = Phase::Prepared(workspace)
            }
            Change::Noted(Fact::Saved(_)) => self.is_saved = true,
            Change::Noted(Fact::Passed) => self.advance(Phase::Judging),
            Change::Noted(Fact::Queued) => self.advance(Phase::Landing),
            Change::Noted(Fact::LandingStuck(_)) => self.landings += 1,
            Change::Noted(Fact::Left(_) | Fact::PutBack(_)) => self.is_tidy = true,
            Change::Noted(_) | Change::Opened { .. } | Change::Retried | Change::CalledOff => {}
        }
    }

    /// News from beyond the turn's end, which ends any doubt.
    fn advance(&mut self, phase: Phase) {
        (self.phase, self.doubt) = (phase, None);
        self.questions.clear();
    }
}
