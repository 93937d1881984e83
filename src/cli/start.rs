//! The commands that start a turn or a session: `run`, `send` and `fork`.

use std::sync::Arc;

use collab_core::{Code, Error};
use collab_plan::Options;
use harness_session::{Catalog, Prepared, Prompt, Session, SessionBuilder, Turn};

use super::{
    Context, Exit,
    args::{NewSessionArgs, SessionArg, TurnArgs},
    follow, read,
    stdin::{self, Unread},
};
use crate::hosts;

pub(super) async fn run(
    context: &mut Context,
    new: NewSessionArgs,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let NewSessionArgs { host, name, cwd, resume: adopt } = new;
    let (config, hosts) = (context.config().await?, crate::built_in_hosts());
    let unnamed = || {
        Error::new(
            Code::InvalidArgument,
            "give --host, or set host under [defaults] in your configuration",
        )
    };
    let host = host.as_deref().or(config.host()).ok_or_else(unnamed)?;
    let options = config.options(args.options.shared()?, &hosts, host).await?;
    let (prompt, unread) = prompt(&args, &options).await?;
    let (host, settings) = (hosts.host(host, &options)?, options.settings(&hosts, host).await?);
    let builder = Session::builder(host, context.stores.open().await?).settings(settings);
    let mut builder = name.into_iter().fold(builder, SessionBuilder::name);
    if let Some(cwd) = cwd {
        builder = builder.cwd(cwd);
    }
    if let Some(native_id) = adopt {
        builder = builder.adopt(native_id);
    }
    let prepared = builder.prepare_detached(context.stores.launcher()?, prompt).await?;
    see_through(context, prepared, unread, args.detach).await
}

pub(super) async fn send(
    context: &mut Context,
    session: &SessionArg,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let options = context.config().await?.changes(args.options.shared()?).await?;
    let (prompt, unread) = prompt(&args, &options).await?;
    let (store, id) = context.stores.find(session).await?;
    let profile = Catalog::new(Arc::clone(&store)).status(id).await?.profile;
    let settings = options.settings(&crate::built_in_hosts(), &profile.host).await?;
    let launcher = context.stores.launcher()?;
    let prepared = if args.options.changes_profile() {
        let builder = Session::builder(hosts::restore(profile, &args.options)?, store);
        builder.resume(id).settings(settings).prepare_detached(launcher, prompt).await?
    } else {
        Session::attach(store, id, launcher).await?.prepare(prompt, settings).await?
    };
    see_through(context, prepared, unread, args.detach).await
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

async fn prompt(args: &TurnArgs, options: &Options) -> Result<(Prompt, Unread), Error> {
    let (text, unread) = stdin::prompt_text(&args.prompt, args.stdin).await?;
    let prompt = args.key.iter().fold(options.prompt(text), Prompt::key);
    Ok((prompt.checked().await?, unread))
}

async fn see_through(
    context: &mut Context,
    prepared: Prepared,
    unread: Unread,
    detach: bool,
) -> Result<Exit, Error> {
    if proc_group::inside_tree() {
        let warning = "this runs inside another session's process tree; a worker that it starts ends when that tree does";
        context.console.warning(warning).await?;
    }
    let (session, start) = (prepared.session().clone(), prepared.start_unless(unread.objection()));
    if detach {
        let turn = start.await?;
        unread.report(&mut context.console).await?;
        return announce(context, turn).await;
    }
    follow::to_the_end(context, &session, start, Some(unread)).await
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
