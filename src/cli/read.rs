//! The commands that only read the store.

use std::sync::Arc;

use collab_core::{
    Code, Error,
    store::{Cursor, Store, StreamName},
};
use harness_session::{Catalog, Event, Status};

use super::{Context, Exit, args::SessionArg, describe, line::Line};

const NAMES_PER_PAGE: usize = 256;

pub(super) async fn status(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let (store, id) = context.stores.find(session).await?;
    print_status(context, &Catalog::new(store).status(id).await?).await
}

pub(super) async fn print_status(context: &mut Context, status: &Status) -> Result<Exit, Error> {
    context.console.result(Line::Status(status), || describe::status(status)).await?;
    Ok(Exit::Done)
}

pub(super) async fn list(context: &mut Context, limit: usize) -> Result<Exit, Error> {
    let Some(store) = context.stores.for_reading().await? else { return Ok(Exit::Done) };
    let (api, mut exit) = (context.api(store)?, Exit::Done);
    let (mut from, mut left) = (None, limit);
    loop {
        let page = api.sessions(from, left.min(NAMES_PER_PAGE)).await?;
        for status in &page.items {
            context.console.result(Line::Status(status), || describe::row(status)).await?;
        }
        for problem in &page.problems {
            context.console.error(problem).await?;
            exit = Exit::Unproven;
        }
        (from, left) = (page.next, left.saturating_sub(NAMES_PER_PAGE));
        if from.is_none() || left == 0 {
            break;
        }
    }
    if from.is_some() {
        context
            .console
            .note(&format!("these are the newest {limit}; --all lists the rest"))
            .await?;
    }
    Ok(exit)
}

pub(super) async fn log(
    context: &mut Context,
    session: &SessionArg,
    after: u64,
    follow: bool,
) -> Result<Exit, Error> {
    let (store, id) = context.stores.find(session).await?;
    let mut events = Catalog::new(store).events(id, after);
    while let Some(entry) = if follow { events.follow().await? } else { events.next().await? } {
        // People get each message whole instead.
        let is_delta = matches!(
            entry.event,
            Event::TextDelta { .. } | Event::ReasoningDelta { .. } | Event::ToolOutput { .. }
        );
        if context.console.is_json() || !is_delta {
            let row =
                || format!("{:>5}  {:.0}  {}", entry.seq, entry.at, describe::event(&entry.event));
            context.console.result(&entry, row).await?;
        }
    }
    Ok(Exit::Done)
}

pub(super) async fn verify(context: &mut Context) -> Result<Exit, Error> {
    let absent = || Error::new(Code::StoreUnavailable, "there is no store at this address");
    let store = context.stores.existing().await?.ok_or_else(absent)?;
    let (mut streams, mut records, mut damage) = (0, 0, Vec::new());
    let mut names = store.names("", None, NAMES_PER_PAGE).await?;
    while !names.is_empty() {
        for name in &names {
            match verify_stream(&store, name).await {
                Ok(length) => records += length,
                Err(error) if error.code() == Code::Removed => continue,
                Err(error) if error.code() == Code::StoreDamaged => damage.push(error),
                Err(error) => return Err(error),
            }
            streams += 1;
        }
        names = store.names("", names.last(), NAMES_PER_PAGE).await?;
    }
    let damaged = damage.len() as u64;
    let words = || format!("{streams} streams, {records} sound records, {damaged} damaged streams");
    context.console.result(Line::Verified { streams, records, damaged }, words).await?;
    for error in &damage {
        context.console.error(error).await?;
    }
    Ok(if damage.is_empty() { Exit::Done } else { Exit::Unproven })
}

/// Returns the stream's length.
async fn verify_stream(store: &Arc<dyn Store>, name: &StreamName) -> Result<u64, Error> {
    if let Some(session) = Catalog::session_of(name) {
        return Catalog::new(Arc::clone(store)).verify(session).await;
    }
    if let Some(length) = collab_core::task::verify(store, name).await? {
        return Ok(length);
    }
    let mut cursor = Cursor::after(name.clone(), 0);
    while !cursor.is_at_end() {
        cursor.next_page(&**store).await?;
    }
    Ok(cursor.position())
}
