//! `collab task run`, `resume` and `wait`.

use std::{
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use clap::Args;
use collab_core::{
    Code, Error,
    store::{Memory, Store},
    task::{Task, TaskId},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

use super::{describe, runner, show};
use crate::{
    cli::{Context, Exit, line::Line},
    plan::{PlanRunner, Run, SubtaskState, TaskState, TaskStatus, shell_word},
};

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
pub(in crate::cli) struct RunArgs {
    /// The plan
    #[arg(value_name = "PLAN.toml")]
    plan: PathBuf,
    /// Check the plan and print its order; store and start nothing
    #[arg(long, conflicts_with_all = ["detach", "cancel_on_exit"])]
    dry_run: bool,
    /// Run it as the task with this id, instead of the one in the file
    #[arg(long)]
    id: Option<TaskId>,
    /// Apply a changed plan to its task
    #[arg(long)]
    amend: bool,
    #[command(flatten)]
    mode: Mode,
}

#[derive(Debug, Clone, Copy, Args)]
pub(in crate::cli) struct Mode {
    /// Coordinate in the background; `collab task wait` follows it
    #[arg(long)]
    detach: bool,
    /// Cancel the task on SIGINT or SIGTERM, instead of leaving its agents running
    #[arg(long, conflicts_with = "detach")]
    cancel_on_exit: bool,
}

pub(super) async fn run(context: &mut Context, args: RunArgs) -> Result<Exit, Error> {
    // Neither a bad plan nor a dry run makes a store.
    let found = context.stores.existing().await?.unwrap_or_else(|| Arc::new(Memory::new()));
    let plans = runner(context, found)?.config(context.config().await?);
    let plan = match plans.load_as(&args.plan, args.id).await {
        Err(error) => return Err(unless_a_task(&plans, &args.plan, error).await),
        Ok(plan) => plan,
    };
    let task = plan.id().clone();
    let (mut edits, file) = (plan.left_out().await?, tokio::fs::canonicalize(&args.plan).await);
    // No agent needs the plan itself.
    edits.retain(|edit| !file.as_ref().is_ok_and(|file| file.ends_with(edit)));
    if let Some(first) = edits.first() {
        let more =
            if edits.len() > 1 { format!(" and {} more", edits.len() - 1) } else { String::new() };
        let words = format!(
            "agents start from the target branch, and will not see what is uncommitted here: {first}{more}"
        );
        context.console.warning(&words).await?;
    }
    if args.dry_run {
        match plans.check(&plan).await {
            Err(error) if !(args.amend && error.code() == Code::TaskExists) => return Err(error),
            _ => {}
        }
        let rounds = plan.rounds();
        let line = Line::Plan { task: &task, rounds: &rounds };
        return context
            .console
            .result(line, || describe::rounds(&task, &rounds))
            .await
            .map(|()| Exit::Done);
    }

    let store = context.stores.open().await?;
    let plans = runner(context, Arc::clone(&store))?;
    if args.amend {
        let amended = plans.amend(&plan).await?;
        let line = Line::Amended { task: &task, amended: &amended };
        context.console.result(line, || describe::amended(&amended)).await?;
    }
    let started = match args.mode.detach {
        true => {
            plans.submit(&plan).await?;
            detach(context, &plans, &task).await.map(|()| None)
        }
        false => plans.start(&plan).await.map(Some),
    };
    drop(plan);
    match started {
        Ok(Some(run)) => coordinate(context, store, run, args.mode).await,
        Ok(None) => left_running(context, &plans, &task).await,
        // The live coordinator takes the amendment in.
        Err(error) if args.amend && error.code() == Code::LeaseHeld => {
            left_running(context, &plans, &task).await
        }
        Err(error) => Err(error),
    }
}

/// All other subcommands take a task's id, so one is easily given here too.
async fn unless_a_task(plans: &PlanRunner, file: &Path, error: Error) -> Error {
    if let Ok(task) = file.to_string_lossy().parse::<TaskId>()
        && !tokio::fs::metadata(file).await.is_ok_and(|found| found.is_file())
        && Task::open(plans.store(), task.clone()).await.is_ok()
    {
        let command = format!("collab task resume {}", shell_word(task.as_str()));
        let message =
            format!("{task} is a task, and not a plan's file; `{command}` goes on with it");
        return Error::new(error.code(), message);
    }
    error
}

pub(super) async fn resume(
    context: &mut Context,
    store: Arc<dyn Store>,
    task: &TaskId,
    mode: Mode,
) -> Result<Exit, Error> {
    let plans = runner(context, Arc::clone(&store))?;
    if mode.detach {
        detach(context, &plans, task).await?;
        return left_running(context, &plans, task).await;
    }
    coordinate(context, store, plans.resume(task).await?, mode).await
}

async fn detach(context: &mut Context, plans: &PlanRunner, task: &TaskId) -> Result<(), Error> {
    warn_if_nested(context).await?;
    context.api(plans.store())?.detach(task).await
}

async fn left_running(
    context: &mut Context,
    plans: &PlanRunner,
    task: &TaskId,
) -> Result<Exit, Error> {
    context
        .console
        .note(&format!("`collab task wait {}` follows it", shell_word(task.as_str())))
        .await?;
    super::print(context, &plans.status(task).await?).await
}

async fn warn_if_nested(context: &mut Context) -> Result<(), Error> {
    if !proc_group::inside_tree() {
        return Ok(());
    }
    let warning = "this runs inside another session's process tree; the agents that it starts end when that tree does";
    context.console.warning(warning).await
}

async fn coordinate(
    context: &mut Context,
    store: Arc<dyn Store>,
    run: Run,
    mode: Mode,
) -> Result<Exit, Error> {
    warn_if_nested(context).await?;
    let (plans, task) = (runner(context, Arc::clone(&store))?, run.task());
    let listen = |kind| {
        signal(kind).map_err(|error| Error::caused(Code::Io, "cannot listen for signals", error))
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = mode.cancel_on_exit.then(|| listen(SignalKind::terminate())).transpose()?;
    let (after, wind_down) = (run.position(), run.wind_down());
    let signalled = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            Some(Some(())) = async { Some(terminate.as_mut()?.recv().await) } => {}
        }
        if mode.cancel_on_exit {
            plans.cancel_all(task.id()).await?;
            // The coordinator now comes to its end, unless a second Ctrl-C is quicker.
            interrupt.recv().await;
        }
        Ok::<_, Error>(())
    };
    let ended = tokio::select! {
        status = followed(context, store, &task, after, run.finish()) => status.map(Some),
        signalled = signalled => signalled.map(|()| None),
    };
    wind_down.await;
    let Some(status) = ended? else {
        let id = shell_word(task.id().as_str());
        let warning = format!(
            "the agents go on; run the plan again to follow them, or stop them with `collab task cancel {id}`"
        );
        return context.console.warning(&warning).await.map(|()| Exit::Abandoned);
    };
    conclude(context, &status).await
}

pub(super) async fn wait(
    context: &mut Context,
    store: Arc<dyn Store>,
    id: &TaskId,
) -> Result<Exit, Error> {
    let plans = runner(context, Arc::clone(&store))?;
    let task = Task::open(Arc::clone(&store), id.clone()).await?;
    let unattended = async {
        while plans.coordinator(id).await?.is_some() {
            sleep(POLL).await;
        }
        plans.status(id).await
    };
    let status = followed(context, store, &task, task.position().await?, unattended).await?;
    conclude(context, &status).await
}

/// Shows the task from a position on, until `end` has come.
async fn followed(
    context: &mut Context,
    store: Arc<dyn Store>,
    task: &Task,
    after: u64,
    end: impl Future<Output = Result<TaskStatus, Error>>,
) -> Result<TaskStatus, Error> {
    let (report_end, ended) = watch::channel(false);
    let end = pin!(async { end.await.inspect(|_| _ = report_end.send_replace(true)) });
    Ok(tokio::try_join!(end, show::follow(context, store, task, after, ended))?.0)
}

async fn conclude(context: &mut Context, status: &TaskStatus) -> Result<Exit, Error> {
    let needs_person = |state| matches!(state, SubtaskState::Unknown | SubtaskState::Stuck);
    for subtask in status.agents().filter(|subtask| needs_person(subtask.state)) {
        if context.console.is_json() {
            context.console.warning(&describe::advice(status, subtask).join("\n")).await?;
        }
    }
    if let Some(ended) = status.ended.filter(|_| status.replayed) {
        let words =
            format!("nothing ran: this task ended at {ended:.0}; --id runs the plan as a new task");
        context.console.warning(&words).await?;
    }
    super::print(context, status).await?;
    Ok(match status.state {
        TaskState::Completed => Exit::Done,
        TaskState::Failed | TaskState::Cancelled => Exit::Failed,
        _ => Exit::Unproven,
    })
}
