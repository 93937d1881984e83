//! The operations on tasks.

use std::{collections::VecDeque, path::PathBuf};

use collab_api::{Listing, PlanSource};
use collab_core::{
    Code, Error,
    task::{self, SubtaskId, Task, TaskId},
};
use collab_plan::{Amended, AttemptHistory, Plan, Ruling, TaskStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    call::{Call, Nothing, Paging},
    refusal::Refusal,
    routes::{Line, Routes},
    stream::{Events, LAST_EVENT_ID, Start},
};

type Status = Result<Line<TaskStatus>, Refusal>;

pub(crate) fn add(routes: &mut Routes) {
    routes.get("/tasks", "list_tasks", "List tasks, newest first", list);
    routes.post("/tasks", "run_plan", "Run a plan in the background, or go on with it", run);
    routes.get("/tasks/{task}", "get_task", "Where each subtask stands", status);
    routes
        .get("/tasks/{task}/events", "follow_task", "A task's record as it grows", events)
        .header(LAST_EVENT_ID.0, LAST_EVENT_ID.1);
    routes.get(
        "/tasks/{task}/attempts",
        "list_attempts",
        "Every attempt, with verdicts and the output of checks",
        attempts,
    );
    routes.get("/tasks/{task}/diff", "diff_task", "The saved work of every subtask", diff_all);
    routes.post(
        "/tasks/{task}/amend",
        "amend_task",
        "Apply a changed plan, and go on with it",
        amend,
    );
    routes.post(
        "/tasks/{task}/resume",
        "resume_task",
        "Start a coordinator for a task that has none",
        resume,
    );
    routes.post(
        "/tasks/{task}/cancel",
        "cancel_task",
        "Cancel all that has not ended, with proof",
        cancel_all,
    );
    routes.post(
        "/tasks/{task}/retry",
        "retry_task",
        "Have all that failed, was cancelled or is stuck run again",
        retry_all,
    );
    routes.get(
        "/tasks/{task}/subtasks/{subtask}/diff",
        "diff_subtask",
        "The saved work of a subtask or its candidates",
        diff,
    );
    routes.post(
        "/tasks/{task}/subtasks/{subtask}/cancel",
        "cancel_subtask",
        "Cancel a subtask, with proof",
        cancel,
    );
    routes.post(
        "/tasks/{task}/subtasks/{subtask}/retry",
        "retry_subtask",
        "Have a subtask run again",
        retry,
    );
    routes.post(
        "/tasks/{task}/subtasks/{subtask}/accept",
        "accept_subtask",
        "Accept work whose judge is a person; a candidate's id picks it",
        accept,
    );
    routes.post(
        "/tasks/{task}/subtasks/{subtask}/reject",
        "reject_subtask",
        "Send work whose judge is a person back",
        reject,
    );
}

/// A plan, as a file or as text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PlanBody {
    /// The plan's file, on the server's machine.
    path: Option<PathBuf>,
    /// The plan's text, in place of a file.
    plan: Option<String>,
    /// The folder at which relative paths start. The default is the server's.
    cwd: Option<PathBuf>,
    /// The task's id, in place of the one in the plan.
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AcceptBody {
    /// Why; it is kept in the record.
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RejectBody {
    /// What the agent must change.
    reason: String,
}

/// What an amendment changed.
#[derive(Serialize, JsonSchema)]
struct Amendment {
    task: TaskId,
    #[serde(flatten)]
    amended: Amended,
}

/// A subtask's saved work. Bytes that are not UTF-8 are replaced.
#[derive(Serialize, JsonSchema)]
struct Diff {
    task: TaskId,
    subtask: SubtaskId,
    patch: String,
}

impl PlanBody {
    async fn load(self, call: &Call, task: Option<TaskId>) -> Result<Plan, Error> {
        let invalid = |message| Err(Error::new(Code::InvalidArgument, message));
        let (folder, id) =
            (self.cwd.unwrap_or(".".into()), self.id.map(TaskId::try_from).transpose()?);
        let source = match (self.path, self.plan) {
            _ if task.is_some() && id.is_some() && id != task => {
                return invalid("id names another task");
            }
            (Some(path), None) => PlanSource::File(folder.join(path)),
            (None, Some(text)) => PlanSource::Text(text, folder),
            _ => return invalid("give either path or plan"),
        };
        call.api.plan(&source, task.or(id)).await
    }
}

async fn status_of(call: &Call, task: &TaskId) -> Status {
    Ok(Line::new("task", call.api.plans().status(task).await?))
}

async fn list(call: Call, paging: Paging) -> Result<Listing<Line<TaskStatus>>, Refusal> {
    Ok(call.api.tasks(paging.next, paging.limit()?).await?.map(|it| Line::new("task", it)))
}

async fn status(call: Call, _: Nothing) -> Status {
    status_of(&call, &call.task()?).await
}

async fn events(call: Call, start: Start) -> Result<Events<Line<task::Entry>>, Refusal> {
    let after = start.position(&call)?;
    let log = Task::open(call.api.plans().store(), call.task()?).await?.log(after);
    Events::new(&call, (log, VecDeque::<task::Entry>::new()), |(mut log, mut page)| async move {
        loop {
            match page.pop_front() {
                Some(entry) => {
                    return Ok((entry.position, Line::new("envelope", entry), (log, page)));
                }
                None => page = log.follow().await?.into(),
            }
        }
    })
}

async fn attempts(call: Call, _: Nothing) -> Result<Listing<AttemptHistory>, Refusal> {
    Ok(Listing::new(call.api.plans().attempts(&call.task()?).await?, None, Vec::new()))
}

async fn diff_all(call: Call, _: Nothing) -> Result<Listing<Line<Diff>>, Refusal> {
    diffs(&call, None).await
}

async fn diff(call: Call, _: Nothing) -> Result<Listing<Line<Diff>>, Refusal> {
    diffs(&call, Some(&call.subtask()?)).await
}

async fn diffs(call: &Call, only: Option<&SubtaskId>) -> Result<Listing<Line<Diff>>, Refusal> {
    let task = call.task()?;
    let page = Listing::new(call.api.plans().diff(&task, only).await?, None, Vec::new());
    Ok(page.map(|diff| {
        let patch = String::from_utf8_lossy(&diff.patch).into_owned();
        Line::new("diff", Diff { task: task.clone(), subtask: diff.subtask, patch })
    }))
}

async fn run(call: Call, body: PlanBody) -> Status {
    let plan = body.load(&call, None).await?;
    call.api.run(&plan).await?;
    status_of(&call, plan.id()).await
}

async fn amend(call: Call, body: PlanBody) -> Result<Line<Amendment>, Refusal> {
    let task = call.task()?;
    // A slip in the id must not start the whole plan a second time.
    Task::open(call.api.plans().store(), task.clone()).await?;
    let amended = call.api.amend(&body.load(&call, Some(task.clone())).await?).await?;
    Ok(Line::new("amended", Amendment { task, amended }))
}

async fn resume(call: Call, nothing: Nothing) -> Status {
    call.api.detach(&call.task()?).await?;
    status(call, nothing).await
}

async fn cancel_all(call: Call, nothing: Nothing) -> Status {
    call.api.plans().cancel_all(&call.task()?).await?;
    status(call, nothing).await
}

async fn retry_all(call: Call, nothing: Nothing) -> Status {
    call.api.plans().retry_all(&call.task()?).await?;
    status(call, nothing).await
}

async fn cancel(call: Call, nothing: Nothing) -> Status {
    call.api.plans().cancel(&call.task()?, &call.subtask()?).await?;
    status(call, nothing).await
}

async fn retry(call: Call, nothing: Nothing) -> Status {
    call.api.plans().retry(&call.task()?, &call.subtask()?).await?;
    status(call, nothing).await
}

async fn accept(call: Call, AcceptBody { reason }: AcceptBody) -> Status {
    rule(call, Ruling { accept: true, reason: reason.unwrap_or_default(), candidate: None }).await
}

async fn reject(call: Call, RejectBody { reason }: RejectBody) -> Status {
    rule(call, Ruling { accept: false, reason, candidate: None }).await
}

async fn rule(call: Call, ruling: Ruling) -> Status {
    let task = call.task()?;
    call.api.plans().rule(&task, &call.subtask()?, ruling).await?;
    status_of(&call, &task).await
}
