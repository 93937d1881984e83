//! `collab inbox`.

use std::sync::Arc;

use collab_api::Inbox;
use collab_core::{Error, ReviewId, SessionId, store::Store};
use harness_session::Session;

use super::{Context, Exit, ask::Asker, line::Line, text::brief};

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
    if waiting.is_empty() {
        context.console.note("nothing waits for you").await?;
    }
    if let Some(store) = store.filter(|_| context.console.is_interactive()) {
        for (session, review) in waiting.iter().filter_map(|it| it.session.zip(it.review)) {
            ask(context, &store, session, review).await?;
        }
    }
    Ok(if problems.is_empty() { Exit::Done } else { Exit::Unproven })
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
