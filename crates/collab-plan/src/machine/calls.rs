//! What the tools of a team do, and who may use which.

use std::{path::PathBuf, sync::Arc};

use collab_core::{MessageId, SessionId, task::SubtaskId};

use super::{
    Amendment, Attempt, Change, Event, Fact, Item, Kind, Letter, Phase, Place, Refusal, Ruling,
    State, cancel_family, ruled,
};
use crate::definition::{Delegation, Job, Part, Role, Step, Who};

/// So that one fits into a tool's reply on every host.
pub(crate) const MAX_LETTER_BYTES: usize = 8_000;
const MAX_UNHEARD: usize = 16;
const MAX_ASSIGNMENT_BYTES: usize = 64 * 1024;

/// Who calls, as its connection says.
#[derive(Debug, Clone)]
pub(crate) enum Caller {
    Agent(Place, SessionId),
    Outside(Arc<Delegation>),
    Person,
}

/// Each letter comes with the id that it is to have.
#[derive(Debug, Clone)]
pub(crate) enum Call {
    Ask(MessageId, String),
    Message {
        id: MessageId,
        to: SubtaskId,
        text: String,
    },
    Answer {
        id: MessageId,
        to: SubtaskId,
        text: String,
    },
    Delegate(Assignment),
    Cancel(SubtaskId),
    Hear(Vec<Item>),
    /// A judge's.
    Verdict(Ruling),
    /// A person's, about the family of this subtask.
    Rule(Place, Ruling),
}

#[derive(Debug, Clone)]
pub(crate) struct Assignment {
    pub id: SubtaskId,
    pub prompt: String,
    pub host: Option<String>,
    pub after: Vec<SubtaskId>,
    /// Real and absolute, as are those that it must stay `within`.
    pub writes: Vec<PathBuf>,
    pub within: Vec<PathBuf>,
}

/// An error says how to mend the call.
type Answered = Result<Vec<Event>, String>;

impl Caller {
    pub(crate) fn who(&self, state: &State) -> Who {
        match self {
            Self::Agent(place, _) => state.subtasks[*place].who(),
            Self::Outside(_) => Who::Outside,
            Self::Person => Who::Person,
        }
    }

    pub(crate) fn delegation<'a>(&'a self, state: &'a State) -> Option<&'a Delegation> {
        match self {
            Self::Agent(place, _) => state.subtasks[*place].step.job.teamwork.delegation.as_deref(),
            Self::Outside(delegation) => Some(delegation),
            Self::Person => None,
        }
    }
}

impl Delegation {
    /// Those of the delegates, and of their judge.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().chain(self.judge.as_ref().map(|judge| &judge.job))
    }

    pub(crate) fn hosts(&self) -> Vec<&str> {
        self.jobs.iter().map(|job| job.terms.host.as_str()).collect()
    }

    pub(crate) fn job(&self, host: Option<&str>) -> Result<&Job, String> {
        let is_meant =
            |job: &&Job| host.is_none_or(|it| it.trim().eq_ignore_ascii_case(&job.terms.host));
        let unknown = || format!("the host must be one of: {}", self.hosts().join(", "));
        self.jobs.iter().find(is_meant).ok_or_else(unknown)
    }
}

pub(super) fn answer_call(state: &State, caller: &Caller, call: Call) -> Answered {
    let mut own = None;
    if let &Caller::Agent(place, session) = caller {
        let attempt = state.subtasks[place].open().filter(|open| open.session() == Some(session));
        if !attempt.is_some_and(|open| open.is_in_turn() && !open.cancelled) {
            return Err("your part in this task is over; end your turn".to_owned());
        }
        own = Some(place);
    }
    let is_judge = own.is_some_and(|place| state.subtasks[place].step.is_judge());
    let from = caller.who(state);
    match (call, own, caller.delegation(state)) {
        (Call::Verdict(ruling), Some(judge), _) if is_judge => give_verdict(state, judge, ruling),
        (Call::Rule(place, ruling), ..) if from == Who::Person => rule(state, place, &ruling),
        _ if is_judge => Err("a judge can only give its verdict".to_owned()),
        (Call::Ask(id, text), Some(place), _) => {
            let to = state.subtasks[place].step.job.teamwork.lead.clone().unwrap_or(Who::Person);
            ask(state, place, Letter { id, from, to, kind: Kind::Question, text })
        }
        (Call::Message { id, to, text }, ..) => {
            let to = addressee(state, own, &to)?;
            message(state, Letter { id, from, to, kind: Kind::Message, text })
        }
        (Call::Answer { id, to, text }, ..) => {
            let asker = match from {
                Who::Person => find(state, &to)?,
                _ => delegate_of(state, &from, &to)?,
            };
            let none = || format!("{to} has no open question; to tell it something, use `message`");
            let kind = Kind::Answer(state.mail.question_of(&to).ok_or_else(none)?.id);
            send(state, asker, Letter { id, from, to: Who::Subtask(to), kind, text })
        }
        (Call::Delegate(assignment), _, Some(delegation)) => {
            delegate(state, &from, delegation, assignment)
        }
        (Call::Cancel(id), _, Some(_)) => cancel(state, delegate_of(state, &from, &id)?),
        (Call::Hear(items), ..) => {
            // The record keeps it with some subtask, and an outside lead is none.
            let place = own.or(state.places().next()).filter(|_| !items.is_empty());
            let heard = Change::from(Fact::Heard { reader: from, items });
            Ok(Vec::from_iter(place.map(|place| state.event(place, heard))))
        }
        _ => Err("you do not have this tool".to_owned()),
    }
}

fn ask(state: &State, asker: Place, question: Letter) -> Answered {
    match state.mail.question_of(&state.subtasks[asker].step.id) {
        None => send(state, asker, question),
        Some(open) if open.text == question.text => Ok(Vec::new()),
        Some(_) => {
            Err("your last question is still open; end your turn to wait for its answer".into())
        }
    }
}

fn message(state: &State, letter: Letter) -> Answered {
    let unheard: Vec<_> = state.mail.unheard_by(&letter.to).collect();
    match state.place_of(&letter.from).or(state.place_of(&letter.to)) {
        _ if unheard.iter().any(|it| it.from == letter.from && it.text == letter.text) => {
            Ok(Vec::new())
        }
        Some(place) if unheard.len() < MAX_UNHEARD => send(state, place, letter),
        _ => Err(format!("it has {MAX_UNHEARD} messages unread; send no more for now")),
    }
}

fn send(state: &State, place: Place, letter: Letter) -> Answered {
    require_text("text", &letter.text, MAX_LETTER_BYTES)?;
    Ok(vec![state.event(place, Fact::Sent(letter).into())])
}

fn require_text(name: &str, text: &str, limit: usize) -> Result<(), String> {
    match text.len() {
        _ if text.trim().is_empty() => Err(format!("the {name} is empty")),
        bytes if bytes > limit => Err(format!("the {name} has {bytes} bytes; keep it to {limit}")),
        _ => Ok(()),
    }
}

fn find(state: &State, id: &SubtaskId) -> Result<Place, String> {
    state.graph.place(id).ok_or_else(|| format!("there is no subtask {id}; `status` lists them"))
}

pub(crate) fn delegate_of(state: &State, lead: &Who, id: &SubtaskId) -> Result<Place, String> {
    let is_own = |&it: &Place| state.subtasks[it].step.job.teamwork.lead.as_ref() == Some(lead);
    let place = state.graph.place(id).filter(is_own);
    place.ok_or_else(|| format!("{id} is no delegate of yours; `status` lists them"))
}

fn addressee(state: &State, own: Option<Place>, id: &SubtaskId) -> Result<Who, String> {
    let lead = own.and_then(|own| state.subtasks[own].step.job.teamwork.lead.as_ref());
    let place = match lead.filter(|_| id.as_str() == "lead") {
        Some(Who::Subtask(lead)) => find(state, lead)?,
        Some(outside) => return Ok(outside.clone()),
        None => find(state, id)?,
    };
    let subtask = &state.subtasks[place];
    let is_done =
        |open: &Attempt| matches!(open.phase, Phase::Checking | Phase::Judging | Phase::Landing);
    match &subtask.step.job {
        _ if Some(place) == own => Err(format!("{id} is you")),
        job if job.teamwork.part.is_some() || job.terms.background => {
            Err(format!("{id} takes no messages"))
        }
        _ if !subtask.is_active() || subtask.open().is_some_and(is_done) => {
            Err(format!("{id} has done its work, and reads nothing more"))
        }
        _ => Ok(subtask.who()),
    }
}

fn delegate(state: &State, lead: &Who, delegation: &Delegation, given: Assignment) -> Answered {
    let Assignment { id, prompt, host, mut after, writes, within } = given;
    require_text("prompt", &prompt, MAX_ASSIGNMENT_BYTES)?;
    let mut job = delegation.job(host.as_deref())?.clone();
    if let Some(path) = writes.iter().find(|it| !within.iter().any(|own| it.starts_with(own))) {
        return Err(format!("{} is outside what you may write yourself", path.display()));
    }
    if !writes.is_empty() {
        job.terms.writes = Some(writes);
    }
    after.sort();
    after.dedup();
    (job.terms.after, job.terms.team) = (after, Some(Role::Member));
    job.teamwork.lead = Some(lead.clone());

    if let Some(known) = state.graph.place(&id).map(|place| &state.subtasks[place].step) {
        let gist = |job: &Job| {
            (
                job.teamwork.lead.clone(),
                job.terms.host.clone(),
                job.terms.after.clone(),
                job.terms.writes.clone(),
            )
        };
        let is_repeat = known.prompt == prompt && gist(&known.job) == gist(&job);
        return if is_repeat {
            Ok(Vec::new())
        } else {
            Err(format!("the id {id} is taken; choose another"))
        };
    }
    // Any other subtask might itself be waiting for the lead.
    for needed in &job.terms.after {
        if !state.subtasks[state.front(find(state, needed)?)].is_completed() {
            delegate_of(state, lead, needed)?;
        }
    }
    if id.as_str().contains(':') || id.as_str() == "lead" {
        return Err("choose an id without a colon, and other than `lead`".to_owned());
    }
    if state.delegates(lead).len() >= delegation.most {
        return Err(format!(
            "the plan allows you only {} delegates; do the rest yourself",
            delegation.most
        ));
    }
    let judge = delegation.judge.clone().map(|judge| judge.into_part(&id, Part::Judge));
    let judge = judge.transpose().map_err(|_| "choose a shorter id")?;
    if let Some(taken) = judge.as_ref().filter(|judge| state.graph.place(&judge.id).is_some()) {
        return Err(format!("the id {} is taken; choose another than {id}", taken.id));
    }
    let steps = [Step { id, prompt, job }].into_iter().chain(judge).map(Arc::new).collect();
    Ok(vec![Event::Amended(Amendment::adding(state, steps).into())])
}

/// A delegate that has failed is only set aside, so that it does not fail the task.
fn cancel(state: &State, place: Place) -> Answered {
    let subtask = &state.subtasks[place];
    let mut events = match cancel_family(state, place) {
        Err(Refusal::NotCancellable(id, how @ ("completed" | "landed"))) => {
            return Err(format!("{id} has {how} already; to undo it, delegate that"));
        }
        cancelled => cancelled.unwrap_or_default(),
    };
    events.extend((!subtask.is_set_aside).then(|| state.event(place, Fact::SetAside.into())));
    Ok(events)
}

fn give_verdict(state: &State, judge: Place, ruling: Ruling) -> Answered {
    let (subtask, contenders) = (&state.subtasks[judge], state.contenders(judge));
    if subtask.docket != state.docket(&contenders) {
        return Err("this work needs no verdict any more; end your turn".to_owned());
    }
    require_reason(&ruling)?;
    state.accepted(&contenders, &ruling)?;
    match subtask.ruling.as_deref() {
        None => Ok(vec![state.event(judge, Fact::Ruled(ruling).into())]),
        Some(given) if *given == ruling => Ok(Vec::new()),
        Some(_) => Err("you have given your verdict, and it stands; end your turn".to_owned()),
    }
}

fn rule(state: &State, place: Place, ruling: &Ruling) -> Answered {
    let contenders = state.contenders(place);
    if !contenders.first().is_some_and(|&first| state.awaits_person(first)) {
        let id = state.subtasks[place].step.name();
        return Err(format!("{id} has no work that waits for a person's verdict"));
    }
    require_reason(ruling)?;
    ruled(state, &contenders, ruling)
}

fn require_reason(ruling: &Ruling) -> Result<(), String> {
    match ruling.accept && ruling.reason.is_empty() {
        true => Ok(()),
        false => require_text("reason", &ruling.reason, MAX_LETTER_BYTES),
    }
}
