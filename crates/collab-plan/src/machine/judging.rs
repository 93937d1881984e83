//! Which work may land, of a subtask that has a judge or candidates.
//!
//! Such a subtask is a family: its *writers*, which are itself or its candidates, and perhaps a
//! judge. A writer whose check has passed waits in [`Phase::Judging`].

use collab_core::task::{Outcome, SubtaskId};
use collab_git::Work;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, Change, Event, Fact, Phase, Place, Stage, State, Subtask, Verdict, cancel};
use crate::{Reason, ReasonCode, words};

/// Work to judge: each writer, with the number of the attempt that did it.
pub(crate) type Docket = Vec<(SubtaskId, u32)>;

/// A judge's word on the work that it saw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    /// True if the work may land as it is.
    pub accept: bool,
    /// Why. A writer whose work is rejected gets this.
    pub reason: String,
    /// The number of the candidate that is accepted, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate: Option<u32>,
}

impl Subtask {
    pub(crate) fn awaits_verdict(&self) -> bool {
        let is_ready = |open: &Attempt| open.phase == Phase::Judging && !open.cancelled;
        self.stuck.is_none() && self.open().is_some_and(is_ready)
    }

    pub(crate) fn is_active(&self) -> bool {
        matches!(self.stage(), Stage::Open | Stage::ToRun)
    }
}

impl State {
    pub(crate) fn writers(&self, place: Place) -> impl Iterator<Item = Place> + Clone {
        self.graph.family(place).filter(|&it| !self.subtasks[it].step.is_judge())
    }

    pub(crate) fn judge(&self, place: Place) -> Option<Place> {
        self.graph.family(place).find(|&it| self.subtasks[it].step.is_judge())
    }

    /// The writer that speaks for a family: its winner, or else the first that may still win.
    pub(crate) fn front(&self, place: Place) -> Place {
        let rank = |&writer: &Place| {
            let subtask = &self.subtasks[writer];
            (!subtask.is_completed(), subtask.is_outdone(), !subtask.is_active())
        };
        self.writers(place).min_by_key(rank).unwrap_or(place)
    }

    /// A candidate that is dropped from the plan while it runs may still win, and then stands for a
    /// subtask that is in the plan.
    pub(super) fn has_outdone_the_declared(&self, place: Place) -> bool {
        let mut rivals = self.writers(place).map(|it| &self.subtasks[it]);
        rivals.any(|rival| rival.declared.is_some() && rival.is_outdone())
    }

    /// The family's writers whose work waits, once no other is left that could join them.
    pub(crate) fn contenders(&self, place: Place) -> Vec<Place> {
        let is_in = |&it: &Place| self.subtasks[it].is_active() && !self.subtasks[it].is_outdone();
        let writers = self.writers(place).filter(is_in);
        let is_complete = writers.clone().all(|it| self.subtasks[it].awaits_verdict());
        writers.filter(|_| is_complete).collect()
    }

    /// Whether it is one of the contenders, and a person is their judge.
    pub(crate) fn awaits_person(&self, place: Place) -> bool {
        self.subtasks[place].step.job.teamwork.judging.is_some_and(|judging| judging.by_person)
            && self.contenders(place).contains(&place)
    }

    pub(super) fn docket(&self, contenders: &[Place]) -> Docket {
        let entry = |&it: &Place| (self.subtasks[it].step.id.clone(), self.subtasks[it].number());
        contenders.iter().map(entry).collect()
    }

    /// The contender that a ruling accepts, or how the ruling has to be mended.
    pub(super) fn accepted(
        &self,
        contenders: &[Place],
        ruling: &Ruling,
    ) -> Result<Option<Place>, String> {
        let number = |place: Place| self.subtasks[place].step.candidate().unwrap_or(1);
        let chosen = match (ruling.candidate, contenders) {
            _ if !ruling.accept => return Ok(None),
            (None, [only]) => Some(*only),
            (chosen, _) => contenders.iter().copied().find(|&it| Some(number(it)) == chosen),
        };
        chosen.map(Some).ok_or_else(|| {
            let numbers: Vec<_> = contenders.iter().map(|&it| number(it).to_string()).collect();
            format!("name the candidate that you accept, which is one of: {}", numbers.join(", "))
        })
    }
}

/// Where work goes that has passed its own check, unless that is the end of it.
pub(super) fn after_check(
    subtask: &Subtask,
    attempt: &Attempt,
    work: Option<&Work>,
) -> Option<Change> {
    let has_work = subtask.has_work_to_land(attempt, work);
    // What a lead's delegates did has been judged already.
    let is_judged = subtask.step.job.teamwork.judging.is_some() && (has_work || !subtask.is_lead());
    match () {
        () if attempt.cancelled => None,
        () if is_judged || subtask.step.candidate().is_some() => Some(Fact::Passed.into()),
        () => has_work.then(|| Fact::Queued.into()),
    }
}

/// A verdict counts however the turn ended, and a turn without one accepts nothing.
pub(super) fn after_judges_turn(judge: &Subtask, turn: &Verdict) -> Verdict {
    match judge.ruling {
        Some(_) => Verdict::completed("it gave its verdict"),
        None if turn.is_completed() => {
            Verdict::failed(ReasonCode::NoVerdict, "Its turn ended without a verdict.")
        }
        None => turn.clone(),
    }
}

/// What follows for a family now, if it is for this member to bring it about.
pub(super) fn conclusions(state: &State, place: Place) -> Vec<Event> {
    let subtask = &state.subtasks[place];
    if subtask.step.is_judge() {
        let is_moot =
            subtask.is_active() && subtask.docket != state.docket(&state.contenders(place));
        return if is_moot { cancelled(state, place).collect() } else { Vec::new() };
    }
    // A person has given their word that a rival completed.
    if subtask.step.candidate().is_some()
        && !subtask.is_met()
        && state.subtasks[state.front(place)].is_completed()
    {
        return set_aside(state, place).collect();
    }
    if !subtask.awaits_verdict() {
        return Vec::new();
    }
    let Some(judging) = subtask.step.job.teamwork.judging else { return won(state, place) };
    let (contenders, judge) = (state.contenders(place), state.judge(place));
    let Some(judge) = judge.filter(|_| !judging.by_person && contenders.first() == Some(&place))
    else {
        return Vec::new();
    };
    let (docket, judged) = (state.docket(&contenders), &state.subtasks[judge]);
    match &judged.ruling {
        _ if judged.is_active() => Vec::new(),
        _ if judged.docket != docket => vec![state.event(judge, Fact::Summoned(docket).into())],
        Some(ruling) => ruled(state, &contenders, ruling).unwrap_or_default(),
        None => {
            let why = judged.closing().map_or("It was cancelled.", |(end, _)| &end.text.start);
            let reason = Reason::new(ReasonCode::NoVerdict, format!("its judge gave up. {why}"));
            let stuck = |&it: &Place| state.event(it, Fact::Stuck(reason.clone()).into());
            contenders
                .iter()
                .map(stuck)
                .chain([state.event(judge, Fact::Dismissed.into())])
                .collect()
        }
    }
}

/// A ruling's effect on the work that it is about.
pub(super) fn ruled(
    state: &State,
    contenders: &[Place],
    ruling: &Ruling,
) -> Result<Vec<Event>, String> {
    let noted = |place| state.event(place, Fact::Ruled(ruling.clone()).into());
    if let Some(winner) = state.accepted(contenders, ruling)? {
        return Ok([noted(winner)].into_iter().chain(won(state, winner)).collect());
    }
    let rejected = |&place: &Place| {
        let subtask = &state.subtasks[place];
        let rounds = subtask.step.job.teamwork.judging.map_or(1, |judging| judging.rounds);
        let outcome =
            if subtask.rejections + 1 < rounds { Outcome::Deferred } else { Outcome::Failed };
        let verdict = Verdict::new(outcome, ReasonCode::Rejected, words::rejection(&ruling.reason));
        [noted(place), state.event(place, Change::Checked(verdict))]
    };
    Ok(contenders.iter().flat_map(rejected).collect())
}

fn won(state: &State, winner: Place) -> Vec<Event> {
    let subtask = &state.subtasks[winner];
    let has_work = |open| subtask.has_work_to_land(open, subtask.files.work.as_deref());
    let next = match subtask.open().is_some_and(has_work) {
        true => Fact::Queued.into(),
        false => Change::Checked(Verdict::completed("its work was accepted")),
    };
    let rivals = state.writers(winner).filter(|&it| it != winner && !state.subtasks[it].is_met());
    rivals.flat_map(|it| set_aside(state, it)).chain([state.event(winner, next)]).collect()
}

fn set_aside(state: &State, place: Place) -> impl Iterator<Item = Event> {
    cancelled(state, place).chain([state.event(place, Fact::SetAside.into())])
}

fn cancelled(state: &State, place: Place) -> impl Iterator<Item = Event> {
    cancel(&state.subtasks[place]).into_iter().flatten().map(move |it| state.event(place, it))
}
