//! `collab node`.

use std::num::NonZeroUsize;

use clap::Args;
use collab_core::{Code, Error};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{Context, Exit, line::Line, task};
use crate::plan::{Node, NodeEvent};

/// Beyond this many unprinted events, a reader that has stalled loses some. The node goes on.
const BACKLOG: usize = 1024;

#[derive(Debug, Args)]
pub(super) struct NodeArgs {
    /// How many attempts to run at a time
    #[arg(long, value_name = "N", default_value = "4")]
    slots: NonZeroUsize,
    /// A label that a subtask's `on` can ask for; can be repeated
    #[arg(long, value_name = "L")]
    label: Vec<String>,
    /// What `task status` calls this node [default: the host name]
    #[arg(long)]
    name: Option<String>,
}

pub(super) async fn serve(context: &mut Context, args: NodeArgs) -> Result<Exit, Error> {
    let listen = |kind| {
        signal(kind)
            .map_err(|error| Error::new(Code::Io, format!("cannot listen for signals: {error}")))
    };
    let node = Node::new(task::runner(context, context.stores.open().await?)?, args.slots);
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let name = args.name.or_else(|| nix::unistd::gethostname().ok()?.into_string().ok());
    let node = args.label.into_iter().fold(name.into_iter().fold(node, Node::name), Node::label);

    let (backlog, mut events) = mpsc::channel(BACKLOG);
    let print = async {
        while let Some(event) = events.recv().await {
            context.console.result(Line::Node(&event), || words(&event)).await?;
        }
        Ok(Exit::Done)
    };
    tokio::select! {
        Err(error) = node.serve(|event| _ = backlog.try_send(event)) => Err(error),
        printed = print => printed,
        _ = interrupt.recv() => Ok(Exit::Done),
        _ = terminate.recv() => Ok(Exit::Done),
    }
}

fn words(event: &NodeEvent) -> String {
    match event {
        NodeEvent::Ready => "ready".to_owned(),
        NodeEvent::Attending { attempt, session: Some(session), .. } => {
            format!("{attempt} runs in session {session}")
        }
        NodeEvent::Attending { attempt, .. } => format!("{attempt} runs"),
        NodeEvent::Done { attempt, .. } => format!("{attempt} has ended"),
        NodeEvent::Failed { attempt, error, .. } => format!("cannot attend to {attempt}: {error}"),
        NodeEvent::Away { error, .. } => format!("trying again: {error}"),
        other => format!("{other:?}"),
    }
}
