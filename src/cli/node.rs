//! `collab node`.

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use collab_core::{Code, Error};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{Context, Exit, line::Line, task};
use crate::plan::{Node, NodeEvent, NodeStatus};

/// Beyond this many unprinted events, a reader that has stalled loses some. The node goes on.
const BACKLOG: usize = 1024;

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct NodeArgs {
    #[command(subcommand)]
    command: Option<NodeCommand>,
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

#[derive(Debug, Subcommand)]
enum NodeCommand {
    /// List the nodes of this store
    Ls,
    /// Have a node take no more work, and wait until it has finished what it runs
    Drain {
        /// The node's name or id [default: this machine's node]
        name: Option<String>,
    },
}

pub(super) async fn run(context: &mut Context, args: NodeArgs) -> Result<Exit, Error> {
    let Some(command) = &args.command else { return serve(context, args).await };
    let Some(store) = context.stores.existing().await? else {
        return Err(Error::new(
            Code::InvalidArgument,
            "there is no store yet; is COLLAB_STORE set?",
        ));
    };
    let plans = task::runner(context, store)?;
    let nodes = match command {
        NodeCommand::Ls => plans.nodes().await?,
        NodeCommand::Drain { name } => vec![plans.drain(name.as_deref()).await?],
    };
    let width = nodes.iter().map(|node| node.name.chars().count()).max().unwrap_or(0).max(4);
    let row = |[name, state, busy, seen, hosts, labels]: [&str; 6]| {
        let row = format!("{name:width$}  {state:8}  {busy:7}  {seen:11}  {hosts:14}  {labels}");
        row.trim_end().to_owned()
    };
    let mut heading =
        Some(row(["NAME", "STATE", "RUNNING", "LAST SEEN", "HOSTS", "LABELS"]) + "\n");
    for node in &nodes {
        let [state, busy, seen, hosts, labels] = cells(node);
        let words = || {
            heading.take().unwrap_or_default()
                + &row([&node.name, &state, &busy, &seen, &hosts, &labels])
        };
        context.console.result(Line::NodeStatus(node), words).await?;
    }
    Ok(Exit::Done)
}

fn cells(node: &NodeStatus) -> [String; 5] {
    let ago = |time| {
        let seconds = Timestamp::now().duration_since(time).as_secs().max(0);
        format!(
            "{:#} ago",
            SignedDuration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 })
        )
    };
    [
        format!("{:?}", node.state).to_lowercase(),
        format!("{}/{}", node.running, node.slots),
        node.last_seen.map_or("-".to_owned(), ago),
        node.hosts.join(","),
        Vec::from_iter(node.labels.iter().map(String::as_str)).join(","),
    ]
}

async fn serve(context: &mut Context, args: NodeArgs) -> Result<Exit, Error> {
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
        NodeEvent::Draining => {
            "draining: it takes no more work until it is started again".to_owned()
        }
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
