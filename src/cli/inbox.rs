//! `collab inbox`: all that waits for a person.

use std::{collections::HashSet, sync::Arc};

use collab_core::{
    Code, Error, ReviewId, SessionId,
    store::Store,
    task::{SubtaskId, TaskId},
};
use collab_plan::{ReasonCode, SubtaskState, TaskStatus, shell_word};
use harness_session::{Catalog, Event, Phase, Session};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Context, Exit, ask::Asker, line::Line, task, text::brief};

/// How far back in a journal the time of a review is looked for.
const RECENT_RECORDS: u64 = 64;

/// One thing that waits for a person.
#[derive(Serialize, JsonSchema)]
pub(super) struct Waiting {
    /// `review`, `unknown`, `notification`, or the code of a task's or subtask's `reason`.
    kind: String,
    summary: String,
    /// The command that deals with it.
    command: String,
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    review: Option<ReviewId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<TaskId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subtask: Option<SubtaskId>,
}

impl Waiting {
    fn new(kind: impl ToString, summary: &str, command: String, since: Option<Timestamp>) -> Self {
        let (kind, summary) = (kind.to_string(), brief(summary));
        Self {
            kind,
            summary,
            command,
            since,
            session: None,
            review: None,
            task: None,
            subtask: None,
        }
    }
}

pub(super) async fn inbox(context: &mut Context) -> Result<Exit, Error> {
    let (store, mut all, mut exit) = (context.stores.for_reading().await?, Vec::new(), Exit::Done);
    let mut found = Vec::new();
    if let Some(store) = &store {
        let (plans, catalog) =
            (task::runner(context, Arc::clone(store))?, Catalog::new(Arc::clone(store)));
        for id in plans.unsettled().await? {
            found.push(async { plans.watch(&id).await?.status().await }.await.map(of_task));
        }
        for session in catalog.unsettled().await? {
            found.push(of_session(&catalog, session).await);
        }
    }
    let mut of_tasks = HashSet::new();
    for found in found {
        match found {
            Ok(items) => {
                // A task says more about its own attempt than the attempt's session does.
                of_tasks.extend(items.iter().filter(|it| it.task.is_some()).map(|it| it.session));
                all.extend(items.into_iter().filter(|it| {
                    it.task.is_some() || it.review.is_some() || !of_tasks.contains(&it.session)
                }));
            }
            Err(error) if matches!(error.code(), Code::Unsupported | Code::Removed) => {}
            Err(error) => {
                context.console.error(&error).await?;
                exit = Exit::Unproven;
            }
        }
    }

    all.sort_by_key(|it| it.since);
    for it in &all {
        let since = it.since.map(|since| format!("{since:.0}  ")).unwrap_or_default();
        context
            .console
            .result(Line::Waiting(it), || {
                format!("{since}{}: {}\n  {}", it.kind, it.summary, it.command)
            })
            .await?;
    }
    if all.is_empty() {
        context.console.note("nothing waits for you").await?;
    }
    if let Some(store) = store.filter(|_| context.console.is_interactive()) {
        for (session, review) in all.iter().filter_map(|it| it.session.zip(it.review)) {
            ask(context, &store, session, review).await?;
        }
    }
    Ok(exit)
}

async fn of_session(catalog: &Catalog, session: SessionId) -> Result<Vec<Waiting>, Error> {
    let status = catalog.status(session).await?;
    if status.reviews.is_empty()
        && status.worker_pid.is_some()
        && status.unproven.is_none()
        && status.notify_failure.is_none()
    {
        return Ok(Vec::new());
    }
    let (mut events, mut asked, mut latest) =
        (catalog.events(session, status.last_seq.saturating_sub(RECENT_RECORDS)), Vec::new(), None);
    while let Some(entry) = events.next().await? {
        latest = Some(entry.at);
        if let Event::ReviewRequested(review) = entry.event {
            asked.push((review.id, entry.at));
        }
    }

    let mut items = Vec::new();
    for review in &status.reviews {
        let since = asked.iter().find(|(id, _)| *id == review.id).map(|(_, at)| *at).or(latest);
        let item = Waiting::new("review", &review.headline(), review.command(session), since);
        items.push(Waiting { review: Some(review.id), ..item });
    }
    let mut add =
        |kind, summary: &str, command| items.push(Waiting::new(kind, summary, command, latest));
    if status.phase == Phase::ReconciliationRequired {
        let reason = status.unproven.as_ref().map_or("its turn lost its worker", |it| &it.reason);
        add("unknown", reason, format!("collab recover {session}"));
    }
    if let Some(limit) = &status.budget_spent {
        let flag = if status
            .settings
            .get_budget()
            .tokens
            .is_some_and(|most| most <= status.spent.tokens)
        {
            "tokens N"
        } else {
            "cost USD"
        };
        add(
            "budget",
            &format!("its budget is spent: {limit}"),
            format!("collab send {session} --budget-{flag} 'Go on'"),
        );
    }
    if let Some(failure) = &status.notify_failure {
        add("notification", failure.message(), format!("collab recover {session}"));
    }
    Ok(items.into_iter().map(|it| Waiting { session: Some(session), ..it }).collect())
}

fn of_task(status: TaskStatus) -> Vec<Waiting> {
    let (task, mut items) = (shell_word(status.task.as_str()), Vec::new());
    for subtask in &status.subtasks {
        let Some(reason) = &subtask.reason else { continue };
        let (kind, command) = match subtask.state {
            SubtaskState::Unknown => (
                "unknown".to_owned(),
                format!("collab task retry {task} {}", shell_word(subtask.id.as_str())),
            ),
            SubtaskState::Stuck => (reason.code.to_string(), format!("collab task resume {task}")),
            _ => continue,
        };
        let item = Waiting::new(
            kind,
            &format!("{}/{}: {}", status.task, subtask.id, reason.message),
            command,
            subtask.started,
        );
        items.push(Waiting { session: subtask.session, subtask: Some(subtask.id.clone()), ..item });
    }
    if let Some(reason) = &status.reason {
        let command = match reason.code {
            ReasonCode::NoCoordinator => format!("collab task resume {task}"),
            _ => "collab task run PLAN --amend".to_owned(),
        };
        items.push(Waiting::new(
            reason.code,
            &format!("{}: {}", status.task, reason.message),
            command,
            status.started,
        ));
    }
    if let Some(why) = &status.notify_failure {
        items.push(Waiting::new(
            "notification",
            why,
            format!("collab task resume {task}"),
            status.started,
        ));
    }
    items.into_iter().map(|it| Waiting { task: Some(status.task.clone()), ..it }).collect()
}

/// Asks until the review has a decision, or the person passes it over with an empty line.
async fn ask(
    context: &mut Context,
    store: &Arc<dyn Store>,
    session: SessionId,
    review: ReviewId,
) -> Result<(), Error> {
    let session = Session::attach(Arc::clone(store), session, context.stores.launcher()?).await?;
    let waiting = async || {
        Ok::<_, Error>(session.status().await?.reviews.into_iter().find(|it| it.id == review))
    };
    let Some(review) = waiting().await? else { return Ok(()) };
    let cwd = session.status().await?.cwd;
    context
        .console
        .note(&format!("\nin {}; an empty line leaves it waiting", cwd.display()))
        .await?;
    let mut asker = Asker::new(session.clone());
    asker.offer(&mut context.console, review).await?;
    while waiting().await?.is_some()
        && let Some(typed) = asker.typed().await.filter(|typed| !typed.trim().is_empty())
    {
        asker.reply(&mut context.console, Some(typed)).await?;
    }
    Ok(())
}
