//! The commands that act on a session without starting a turn.

use std::{path::PathBuf, sync::Arc};

use collab_core::{Code, Error};
use harness_session::{Catalog, Doubt, Entry, Event, Session, Settings, Turn};
use proc_group::Scope;

use super::{Context, Exit, args::SessionArg, describe, follow, line::Line, read, stdin};
use crate::{hosts, options::RunOptions};

pub(super) async fn wait(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let session = context.stores.attach(session).await?;
    // A prompt may lie in the inbox of a session that nobody serves.
    if session.status().await?.worker_pid.is_none() {
        session.recover().await?;
    }
    follow::to_the_end(context, &session, session.current_turn(), None).await
}

pub(super) async fn steer(
    context: &mut Context,
    session: &SessionArg,
    text: String,
    append_stdin: bool,
    wait: bool,
) -> Result<Exit, Error> {
    let (text, unread) = stdin::prompt_text(&text, append_stdin).await?;
    let session = context.stores.attach(session).await?;
    let steer = session.steer(text).await?;
    if wait {
        steer.fate().await?;
    }
    unread.report(&mut context.console).await?;
    let mut events = session.events(steer.seq() - 1);
    while let Some(entry) = events.next().await? {
        if matches!(entry.event, Event::SteerSent { steer: id, .. } | Event::SteerSettled { steer: id, .. } if id == steer.id())
        {
            context.console.result(&entry, || describe::event(&entry.event)).await?;
        }
    }
    Ok(Exit::Done)
}

pub(super) async fn interrupt(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let (api, session) = context.find(session).await?;
    print_end_of(context, api.interrupt(session).await?).await
}

pub(super) async fn stop(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let (api, id) = context.find(session).await?;
    let session = api.session(id).await?;
    let mut events = session.events(session.status().await?.last_seq);
    let stopped = api.stop(id).await?;
    while let Some(entry) = events.next().await? {
        if let Event::TurnEnded { outcome, .. } = &entry.event {
            context
                .console
                .result(&entry, || format!("turn {}", describe::outcome(outcome)))
                .await?;
        }
    }
    let unproven = session.status().await?.unproven;
    if let Some(unproven) = &unproven {
        context.console.warning(unproven.error().message()).await?;
    }
    context.console.result(Line::Stopped(&stopped), || describe::stop(&stopped.report)).await?;
    let proven =
        stopped.report.stopped() && unproven.is_none_or(|unproven| unproven.doubt != Doubt::Stop);
    Ok(if proven { Exit::Done } else { Exit::Unproven })
}

pub(super) async fn recover(
    context: &mut Context,
    session: &SessionArg,
    proof: Option<Scope>,
    host_bin: Option<PathBuf>,
) -> Result<Exit, Error> {
    let session = if host_bin.is_some() {
        let (store, id) = context.stores.find(session).await?;
        let profile = Catalog::new(Arc::clone(&store)).status(id).await?.profile;
        let host = hosts::restore(profile, &RunOptions { host_bin, ..RunOptions::default() })?;
        Session::builder(host, store).resume(id).detach(context.stores.launcher()?).await?
    } else {
        context.stores.attach(session).await?
    };
    session.recover_with(proof.into_iter().fold(Settings::new(), Settings::proof)).await?;
    // A turn whose worker lives needs no recovery, and has no end to print yet.
    let status = session.status().await?;
    match session.current_turn().await {
        Ok(turn) if status.turn.is_none() => print_end_of(context, turn).await,
        Err(error) if error.code() != Code::NoTurn => Err(error),
        _ => print_settled(context, &session).await,
    }
}

pub(super) async fn resolve(
    context: &mut Context,
    session: &SessionArg,
    reason: String,
) -> Result<Exit, Error> {
    let session = context.stores.attach(session).await?;
    session.resolve(reason).await?;
    print_settled(context, &session).await
}

pub(super) async fn remove(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let (store, session) = context.stores.find(session).await?;
    Catalog::new(store).remove(session).await?;
    context.console.result(Line::Removed { session }, || format!("removed {session}")).await?;
    Ok(Exit::Done)
}

async fn print_settled(context: &mut Context, session: &Session) -> Result<Exit, Error> {
    session.wound_down().await?;
    read::print_status(context, &session.status().await?).await
}

async fn print_end_of(context: &mut Context, mut turn: Turn) -> Result<Exit, Error> {
    while let Some(entry) = turn.next_entry().await {
        if let end @ Entry { event: Event::TurnEnded { .. }, .. } = entry {
            let stop = turn.session().wound_down().await;
            follow::print_end(&mut context.console, &end, "").await?;
            return stop.map(|_| Exit::Done);
        }
    }
    Err(follow::cut_short(turn).await)
}
