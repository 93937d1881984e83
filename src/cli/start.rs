//! The commands that start a turn or a session: `run`, `send` and `fork`.

use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use collab_core::{Code, Error};
use harness_session::{Catalog, Prompt, Session, SessionBuilder, Turn};

use super::{
    Context, Exit,
    args::{SessionArg, TurnArgs},
    follow, read,
};
use crate::{hosts, options::read_text};

pub(super) async fn run(
    context: &mut Context,
    host: &str,
    cwd: Option<PathBuf>,
    adopt: Option<String>,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let prompt = prompt(&args).await?;
    let host = hosts::new(host, &args.options)?;
    let settings = args.options.settings(host.name()).await?;
    let mut builder = Session::builder(host, context.stores.open().await?).settings(settings);
    if let Some(cwd) = cwd {
        builder = builder.cwd(cwd);
    }
    if let Some(native_id) = adopt {
        builder = builder.adopt(native_id);
    }
    launch(context, builder, prompt, args.detach).await
}

async fn launch(
    context: &mut Context,
    builder: SessionBuilder,
    prompt: Prompt,
    detach: bool,
) -> Result<Exit, Error> {
    let prepared = builder.prepare_detached(context.stores.launcher()?, prompt).await?;
    see_through(context, &prepared.session().clone(), prepared.start(), detach).await
}

pub(super) async fn send(
    context: &mut Context,
    session: &SessionArg,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let prompt = prompt(&args).await?;
    let (store, id) = context.stores.find(session).await?;
    let profile = Catalog::new(Arc::clone(&store)).status(id).await?.profile;
    let settings = args.options.settings(&profile.host).await?;
    if args.options.changes_profile() {
        let builder = Session::builder(hosts::restore(profile, &args.options)?, store);
        return launch(context, builder.resume(id).settings(settings), prompt, args.detach).await;
    }
    let session = Session::attach(store, id, context.stores.launcher()?).await?;
    see_through(context, &session, session.send_with(prompt, settings), args.detach).await
}

pub(super) async fn fork(context: &mut Context, parent: &SessionArg) -> Result<Exit, Error> {
    let (store, parent) = context.stores.find(parent).await?;
    let host =
        crate::host_from_profile(&Catalog::new(Arc::clone(&store)).status(parent).await?.profile)?;
    let fork =
        Session::builder(host, store).fork(parent).detach(context.stores.launcher()?).await?;
    fork.wound_down().await?;
    read::print_status(context, &fork.status().await?).await
}

async fn prompt(args: &TurnArgs) -> Result<Prompt, Error> {
    let prompt = args.options.prompt(text_or_stdin(&args.prompt).await?);
    args.key.iter().fold(prompt, Prompt::key).checked().await
}

pub(super) async fn text_or_stdin(argument: &str) -> Result<String, Error> {
    if argument != "-" {
        return Ok(argument.to_owned());
    }
    read_text(tokio::io::stdin(), Prompt::MAX_BYTES).await.map_err(|error| {
        let code = if error.kind() == ErrorKind::FileTooLarge {
            Code::PromptTooLarge
        } else {
            Code::InvalidArgument
        };
        Error::new(code, format!("cannot take the prompt from stdin: {error}"))
    })
}

async fn see_through(
    context: &mut Context,
    session: &Session,
    start: impl Future<Output = Result<Turn, Error>>,
    detach: bool,
) -> Result<Exit, Error> {
    if proc_group::inside_tree() {
        let warning = "this runs inside another session's process tree; a worker that it starts ends when that tree does";
        context.console.warning(warning).await?;
    }
    if detach {
        return announce(context, start.await?).await;
    }
    follow::to_the_end(context, session, start).await
}

async fn announce(context: &mut Context, mut turn: Turn) -> Result<Exit, Error> {
    let Some(started) = turn.next_entry().await else {
        return Err(follow::cut_short(turn).await);
    };
    let session = started.session;
    context
        .console
        .note(&format!("session {session} has the prompt; `collab wait {session}` follows it"))
        .await?;
    context.console.entry(&started, || session.to_string()).await?;
    Ok(Exit::Done)
}
