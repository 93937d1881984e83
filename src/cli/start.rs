//! The commands that start a turn or a session: `run`, `send` and `fork`.

use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use collab_core::{Code, Error, SessionId, store::Store};
use harness_session::{Catalog, Prompt, Session, Turn};

use super::{
    Context, Exit,
    args::{SessionArg, TurnArgs},
    follow::{self, CtrlC},
    read,
};
use crate::{
    hosts,
    options::{RunOptions, read_text},
};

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
    let launcher = context.stores.launcher()?;
    see_through(context, builder.run_detached(launcher, prompt), args.detach).await
}

pub(super) async fn send(
    context: &mut Context,
    session: &SessionArg,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let prompt = prompt(&args).await?;
    let (store, id) = context.stores.find(session).await?;
    let host = Catalog::new(Arc::clone(&store)).status(id).await?.host;
    let settings = args.options.settings(&host).await?;
    let session = take_up(context, store, id, &args.options).await?;
    see_through(context, session.send_with(prompt, settings), args.detach).await
}

/// A handle on a session, whose host is from now on started as the options say.
pub(super) async fn take_up(
    context: &Context,
    store: Arc<dyn Store>,
    id: SessionId,
    options: &RunOptions,
) -> Result<Session, Error> {
    let launcher = context.stores.launcher()?;
    if !options.changes_profile() {
        return Session::attach(store, id, launcher).await;
    }
    let profile = Catalog::new(Arc::clone(&store)).status(id).await?.profile;
    Session::builder(hosts::restore(profile, options)?, store).resume(id).detach(launcher).await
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
    // A Ctrl-C while the host starts is kept for the turn. A second one stops the waiting.
    let mut ctrl_c = CtrlC::listen()?;
    let turn = tokio::select! {
        turn = start => turn?,
        () = ctrl_c.twice() => {
            context.console.warning("left before the turn began; it may still run, see `collab ls`").await?;
            return Ok(Exit::Abandoned);
        }
    };
    follow::to_the_end(context, turn, ctrl_c).await
}

async fn announce(context: &mut Context, mut turn: Turn) -> Result<Exit, Error> {
    let Some(started) = turn.next_entry().await else {
        return turn.outcome().await.map(|_| Exit::Done);
    };
    let session = started.session;
    context
        .console
        .note(&format!("session {session} is running; `collab wait {session}` follows it"))
        .await?;
    context.console.entry(&started, || session.to_string()).await?;
    Ok(Exit::Done)
}
