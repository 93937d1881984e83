//! A plan's task at one instant.

mod read;

use std::fmt;

use collab_core::{
    SessionId,
    task::{RunState, SubtaskId, TaskId},
};
use harness_session::Review;
use schemars::JsonSchema;
use serde::Serialize;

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
    /// Its subtasks, in the order of the plan.
    pub subtasks: Vec<SubtaskStatus>,
}

/// One subtask, by its latest attempt.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SubtaskStatus {
    /// The subtask.
    pub id: SubtaskId,
    /// Where it stands.
    pub state: SubtaskState,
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
    /// What its host said to a [probe](super::PlanRunner::probe).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<RunState>,
}

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// It has work that needs only a coordinator.
    Running,
    /// A review waits, or an attempt is unknown.
    NeedsInput,
    /// Every subtask completed.
    Completed,
    /// Nothing more can run, and a subtask failed.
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
    /// It waits for an answer or an approval.
    NeedsInput,
    /// How its turn ended is not known. It holds its claims.
    Unknown,
    /// Its work was accepted.
    Completed,
    /// Its latest attempt failed.
    Failed,
    /// Its latest attempt was given up.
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
