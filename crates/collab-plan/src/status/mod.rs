//! A plan's task at one instant.

mod family;
mod history;
mod read;

use std::fmt;

use collab_core::{
    ReviewId, SessionId,
    task::{RunState, SubtaskId, TaskId},
};
use harness_session::{Balance, Denial, Review, Usage};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::read::{Texts, has_ended, read, rows, summarise};
pub use self::{history::AttemptHistory, read::Watch};
use crate::{Reason, ReasonCode, Ruling, machine::State};

/// A task as its record and its sessions describe it.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The task.
    pub task: TaskId,
    /// Where it stands as a whole.
    pub state: TaskState,
    /// How many coordinators it has had.
    pub owner_epoch: u64,
    /// The process that coordinates it now, on its machine.
    pub coordinator_pid: Option<u32>,
    /// The branch that its work lands on, under `[land]`.
    pub branch: Option<String>,
    /// The check that all work passes before it lands, under `[land]`.
    pub check: Option<String>,
    /// Why its latest notification could not be sent.
    pub notify_failure: Option<String>,
    /// What the task as a whole waits for, such as a coordinator or a larger budget.
    pub reason: Option<Reason>,
    /// Its budget, and how much of that is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Balance>,
    /// What all its attempts have used.
    pub usage: Usage,
    /// When its first attempt was opened.
    #[schemars(with = "Option<String>")]
    pub started: Option<Timestamp>,
    /// When its last subtask ended, once nothing more can run.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    /// Whether a run found that it had ended before, and so ran nothing.
    pub replayed: bool,
    /// Its subtasks, in the order of the plan, and then the delegates.
    pub subtasks: Vec<SubtaskStatus>,
}

/// One subtask, by its latest attempt.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SubtaskStatus {
    /// The subtask.
    pub id: SubtaskId,
    /// Its title in the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The subtasks that it comes after.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<SubtaskId>,
    /// Where it stands.
    pub state: SubtaskState,
    /// Whether its agent is done and its check runs.
    pub checking: bool,
    /// Its own check.
    pub check: Option<String>,
    /// Its host's name.
    pub host: String,
    /// The attempt's number, or 0 before the first.
    pub attempt: u32,
    /// The attempt's session.
    pub session: Option<SessionId>,
    /// Whether the attempt is open, and so holds whatever it claimed.
    pub claims_held: bool,
    /// The reviews that can be answered in its session.
    pub reviews: Vec<Review>,
    /// For people: what it waits for, or why it ended.
    pub note: Option<String>,
    /// Why it has failed or was cancelled, or what it waits for.
    pub reason: Option<Reason>,
    /// The attempt's report.
    pub text: Option<String>,
    /// That report as data, if the subtask has a schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The paths that its saved work changes. Of a very large change, only the first 64 KiB.
    pub changed: Vec<String>,
    /// The git ref that keeps its work.
    pub work: Option<String>,
    /// The commit that landed.
    pub commit: Option<String>,
    /// The command that brings its work back, if that was taken out of the user's checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<String>,
    /// What the agent tried in that attempt, and was not allowed to do.
    pub denied: Vec<Denial>,
    /// What all its attempts have used.
    pub usage: Usage,
    /// When its first attempt was opened.
    #[schemars(with = "Option<String>")]
    pub started: Option<Timestamp>,
    /// When it ended. A subtask that is to be tried again has not.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    /// What its host said to a [probe](crate::PlanRunner::probe).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<RunState>,
    /// The subtask that delegated it, or `outside` for a person's own agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lead: Option<String>,
    /// What it has asked with its team's tools, until that is answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<OpenQuestion>,
    /// The latest verdict on its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Ruling>,
    /// Its judge, once that has had work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<Box<SubtaskStatus>>,
    /// Its candidates. The other fields are then those of the winner, or of the first that may win.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<SubtaskStatus>,
}

/// A question of a lead or a member.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenQuestion {
    /// A person answers it like a review with this id, which is that of its `ASK`.
    pub id: ReviewId,
    /// The question.
    pub text: String,
    /// Whether no agent of the plan is going to answer it.
    pub for_person: bool,
}

impl OpenQuestion {
    pub(crate) fn of(state: &State, asker: &SubtaskId) -> Option<Self> {
        let letter = state.mail.question_of(asker)?;
        Some(Self {
            id: letter.id.to_string().parse().ok()?,
            text: letter.text.clone(),
            for_person: state.is_for_person(letter),
        })
    }
}

impl TaskStatus {
    /// A row for each agent: the subtasks or else their candidates, and the judges.
    pub fn agents(&self) -> impl Iterator<Item = &SubtaskStatus> + Clone {
        self.subtasks.iter().flat_map(|row| {
            let writers =
                if row.candidates.is_empty() { std::slice::from_ref(row) } else { &row.candidates };
            writers.iter().chain(row.judge.as_deref())
        })
    }
}

impl SubtaskStatus {
    /// The `collab` command that a person has to run for it, apart from answers to its reviews.
    pub fn remedy(&self, task: &TaskId) -> Option<String> {
        let (task, id) = (shell_word(task.as_str()), shell_word(self.id.as_str()));
        Some(match (self.state, self.reason.as_ref()?.code) {
            (SubtaskState::Unknown, _) => format!("collab task retry {task} {id}"),
            (SubtaskState::Stuck, _) => format!("collab task resume {task}"),
            (_, ReasonCode::Verdict) => format!("collab task accept {task} {id}"),
            (_, ReasonCode::Question) => {
                format!(
                    "collab answer {} {} accept --text ANSWER",
                    self.session?,
                    self.question.as_ref()?.id
                )
            }
            _ => return None,
        })
    }
}

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// It has work that needs only a coordinator.
    Running,
    /// A review waits, an attempt is unknown, or a subtask is stuck.
    NeedsInput,
    /// Every subtask completed.
    Completed,
    /// Nothing more can run, because a subtask failed or the budget is spent.
    Failed,
    /// Nothing more can run, and a subtask was cancelled.
    Cancelled,
}

/// Where a subtask stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubtaskState {
    /// It has had no attempt.
    Pending,
    /// No agent has accepted its attempt yet.
    Assigned,
    /// Its agent is starting.
    Accepted,
    /// Its agent or its check is at work.
    Running,
    /// It waits for an answer, an approval or a person's verdict.
    NeedsInput,
    /// It has ended its turn, and waits for its delegates or its lead.
    Waiting,
    /// How its turn ended is not known. It holds its claims.
    Unknown,
    /// Something must be repaired first. That uses no retry, and the next run tries again.
    Stuck,
    /// Its work was accepted.
    Completed,
    /// Its latest attempt failed.
    Failed,
    /// It was given up.
    Cancelled,
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for SubtaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Quotes an id, so that a command that names it can be pasted into a shell.
#[doc(hidden)]
pub fn shell_word(id: &str) -> String {
    let is_plain =
        id.chars().all(|character| character.is_alphanumeric() || "-_.:".contains(character));
    if is_plain { id.to_owned() } else { format!("'{}'", id.replace('\'', r"'\''")) }
}
