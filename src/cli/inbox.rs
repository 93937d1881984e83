//! `collab inbox`.

use std::sync::Arc;

use collab_api::Inbox;
use collab_core::{Error, ReviewId, SessionId, store::Store};
use collab_plan::{TaskState, TaskStatus, shell_word};
use harness_session::Session;
use jiff::{SignedDuration, Timestamp};

use super::{Context, Exit, ask::Asker, line::Line, task, text::brief};

const RECENT_TASKS: usize = 10;
/// A long weekend.
const RECENT: SignedDuration = SignedDuration::from_hours(4 * 24);

pub(super) async fn inbox(context: &mut Context) -> Result<Exit, Error> {
    let store = context.stores.for_reading().await?;
    let Inbox { mut waiting, problems, .. } = match &store {
        Some(store) => context.api(Arc::clone(store))?.inbox().await?,
        None => Inbox::default(),
    };
    for problem in &problems {
        context.console.error(problem).await?;
    }
    for it in &mut waiting {
        it.summary = brief(&it.summary);
        let since = it.since.map(|since| format!("{since:.0}  ")).unwrap_or_default();
        let words = || format!("{since}{}: {}\n  {}", it.kind, it.summary, it.command);
        context.console.result(Line::Waiting(it), words).await?;
    }
    let failures = match &store {
        Some(store) if !context.console.is_json() => recent_failures(context, store).await?,
        _ => Vec::new(),
    };
    for failure in &failures {
        context.console.note(failure).await?;
    }
    if waiting.is_empty() && failures.is_empty() {
        context.console.note("nothing waits for you").await?;
    }
    if let Some(store) = store.filter(|_| context.console.is_interactive()) {
        for (session, review) in waiting.iter().filter_map(|it| it.session.zip(it.review)) {
            ask(context, &store, session, review).await?;
        }
    }
    Ok(if problems.is_empty() { Exit::Done } else { Exit::Unproven })
}

/// A failed task waits for nobody, but the morning's first command must not pass over it.
async fn recent_failures(context: &Context, store: &Arc<dyn Store>) -> Result<Vec<String>, Error> {
    let newest = context.api(Arc::clone(store))?.tasks(None, RECENT_TASKS).await?.items;
    let is_recent = |ended: Timestamp| Timestamp::now().duration_since(ended) < RECENT;
    let failed =
        newest.iter().filter(|it| it.state == TaskState::Failed && it.ended.is_some_and(is_recent));
    let words = |status: &TaskStatus| {
        let task = shell_word(status.task.as_str());
        format!("{}\n  collab task status {task}", task::summary(status))
    };
    Ok(failed.map(words).collect())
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
