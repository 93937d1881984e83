//! The commands that start a turn or a session: `run`, `send` and `fork`.

use std::sync::Arc;

use collab_api::{NewSession, NewTurn};
use collab_core::Error;
use harness_session::{Catalog, Prepared, Session, Turn};

use super::{
    Context, Exit,
    args::{NewSessionArgs, SessionArg, TurnArgs},
    follow, read,
    stdin::{self, Unread},
};

pub(super) async fn run(
    context: &mut Context,
    new: NewSessionArgs,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let NewSessionArgs { host, name, cwd, resume } = new;
    let (config, (turn, unread)) = (context.config().await?, turn(&args).await?);
    // What is refused here makes no store.
    let new = NewSession { host, name, cwd, resume, turn };
    let checked = new.checked(&config, &crate::built_in_hosts()).await?;
    let prepared = context.api(context.stores.open().await?)?.start(checked).await?;
    see_through(context, prepared, unread, args.detach).await
}

pub(super) async fn send(
    context: &mut Context,
    session: &SessionArg,
    args: TurnArgs,
) -> Result<Exit, Error> {
    let (turn, unread) = turn(&args).await?;
    let (api, session) = context.find(session).await?;
    see_through(context, api.send(session, turn).await?, unread, args.detach).await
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

async fn turn(args: &TurnArgs) -> Result<(NewTurn, Unread), Error> {
    let options = args.options.shared()?;
    let (prompt, unread) = stdin::prompt_text(&args.prompt, args.stdin).await?;
    Ok((NewTurn { prompt, key: args.key.clone(), options }, unread))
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
    context.console.result(&started, || session.to_string()).await?;
    Ok(Exit::Done)
}
