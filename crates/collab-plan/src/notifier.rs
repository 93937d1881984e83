//! Telling a person of a task's news.
//!
//! What is due follows from the task's status, and a stream beside its record has what was sent. So
//! after a crash the next coordinator sends the rest.

use std::collections::HashSet;

use collab_core::{
    Error,
    store::{Commit, Cursor, Head, Store, StoreError, StreamName},
    task::TaskId,
};
use harness_session::{Notification, Notify, Occasion};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::sleep};

use crate::{
    PlanRunner, ReasonCode, SubtaskState, TaskState, TaskStatus,
    machine::doubling,
    shell_word,
    status::{self, Texts},
};

/// Once the run is over, what has failed this often is left to the next coordinator.
const TRIES_BEFORE_LEAVING: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Delivery {
    id: String,
    failure: Option<String>,
}

pub(crate) fn stream(task: &TaskId) -> StreamName {
    StreamName::new("notified", task)
}

/// Why the latest try failed, if it did.
pub(crate) async fn failure(store: &dyn Store, task: &TaskId) -> Result<Option<String>, Error> {
    let mut cursor = Cursor::at_checkpoint(store, stream(task)).await?;
    Ok(read(store, &mut cursor).await?.pop().and_then(|latest| latest.failure))
}

async fn read(store: &dyn Store, cursor: &mut Cursor) -> Result<Vec<Delivery>, StoreError> {
    let mut deliveries = Vec::new();
    loop {
        for record in cursor.next_page(store).await? {
            let damaged = |error| StoreError::damaged(cursor.stream(), record.position(), error);
            deliveries.push(serde_json::from_slice(record.bytes()).map_err(damaged)?);
        }
        if cursor.is_at_end() {
            return Ok(deliveries);
        }
    }
}

async fn write(
    store: &dyn Store,
    task: &TaskId,
    head: Head,
    delivery: &Delivery,
) -> Result<(), StoreError> {
    let (mut commit, record) = (Commit::new(), serde_json::json!(delivery).to_string());
    commit.stream(&stream(task), head).push_checkpoint(record.into_bytes());
    match commit.apply(store).await {
        // The next coordinator has begun, and at worst it is sent again.
        Err(StoreError::Conflict(_)) => Ok(()),
        applied => applied,
    }
}

/// Sends what is due, until the run `is_over` and nothing is left. `changes` are the driver's.
pub(crate) async fn run(
    plans: &PlanRunner,
    task: &TaskId,
    mut changes: watch::Receiver<bool>,
    mut is_over: watch::Receiver<bool>,
) -> Result<(), Error> {
    tokio::select! {
        biased;
        _ = changes.wait_for(|notifies| *notifies) => {}
        _ = is_over.wait_for(|is_over| *is_over) => return Ok(()),
    }
    let (store, mut journal) = (&*plans.store, plans.journal(task).await?);
    let (mut cursor, mut sent, mut failures) = (Cursor::after(stream(task), 0), HashSet::new(), 0);
    loop {
        let is_last = *is_over.borrow();
        journal.catch_up(|_| ()).await?;
        let mut has_failed = false;
        if let Some(notify) = journal.state.tables.notify.clone() {
            for notification in due(&notify, &status::read(plans, &journal, Texts::Starts).await?) {
                if !sent.contains(&notification.id) {
                    let stored = read(store, &mut cursor).await?.into_iter();
                    sent.extend(stored.filter(|it| it.failure.is_none()).map(|it| it.id));
                }
                if sent.contains(&notification.id) {
                    continue;
                }
                let failure = notify.deliver(&notification).await.err().map(|it| it.to_string());
                has_failed = failure.is_some();
                write(store, task, cursor.head(), &Delivery { id: notification.id, failure })
                    .await?;
                if has_failed {
                    break;
                }
            }
        }
        failures = if has_failed { failures + 1 } else { 0 };
        if is_last && (!has_failed || failures >= TRIES_BEFORE_LEAVING) {
            return Ok(());
        }
        // The pause also bounds how often a large task's status is worked out.
        let next_round = async {
            sleep(doubling(1_000, failures, 60_000)).await;
            if !has_failed {
                let _ = changes.changed().await;
            }
        };
        tokio::select! {
            () = next_round => {}
            _ = is_over.wait_for(|is_over| *is_over && !is_last) => {}
        }
    }
}

fn due(notify: &Notify, status: &TaskStatus) -> Vec<Notification> {
    let (task, mut all) = (&status.task, Vec::new());
    let command = |verb| format!("collab task {verb} {}", shell_word(task.as_str()));
    let mut add = |occasion, id: String, summary: String, command| {
        let mut notification =
            Notification::new(occasion, format!("{task}/{id}"), &summary, command);
        notification.task = Some(task.to_string());
        all.extend(notify.on.contains(&occasion).then_some(notification));
    };
    let ends = status.subtasks.iter().filter_map(|subtask| match subtask.state {
        SubtaskState::Completed if subtask.commit.is_some() => {
            Some((subtask, Occasion::Landed, command("status")))
        }
        SubtaskState::Failed if subtask.ended.is_some() => {
            Some((subtask, Occasion::Failed, command("status")))
        }
        _ => None,
    });
    // A session announces its reviews by itself.
    let needs = status.agents().filter_map(|it| Some((it, Occasion::NeedsInput, it.remedy(task)?)));
    for (subtask, occasion, command) in ends.chain(needs) {
        let what = subtask.commit.as_ref().map(|commit| format!("landed as {commit}"));
        let what = what.or(subtask.note.clone()).unwrap_or_default();
        let question =
            subtask.question.as_ref().map(|it| format!("/{}", it.id)).unwrap_or_default();
        let id = format!("{}/{}/{}{question}", subtask.id, subtask.attempt, subtask.state);
        add(occasion, id, format!("{task}/{}: {what}", subtask.id), command);
    }
    let attempts: u64 = status.subtasks.iter().map(|it| u64::from(it.attempt)).sum();
    if let Some(reason) = status.reason.as_ref().filter(|it| it.code == ReasonCode::Budget) {
        add(
            Occasion::NeedsInput,
            format!("{attempts}/budget"),
            format!("{task}: {}", reason.message),
            command("status"),
        );
    }
    if !matches!(status.state, TaskState::Running | TaskState::NeedsInput) {
        let done = status.subtasks.iter().filter(|it| it.state == SubtaskState::Completed).count();
        let summary =
            format!("{task}: {}, with {done} of {} completed", status.state, status.subtasks.len());
        add(
            Occasion::TaskEnded,
            format!("{attempts}/{}", status.state),
            summary,
            command("report"),
        );
    }
    all
}
