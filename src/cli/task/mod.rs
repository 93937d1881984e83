//! `collab task`.

mod describe;
mod new;
mod report;
mod run;
mod show;
mod work;

use std::{path::PathBuf, sync::Arc};

use clap::{Args, Subcommand, ValueEnum};
use collab_core::{
    Code, Error,
    store::Store,
    task::{Outcome, SubtaskId, Task, TaskId},
};

pub(super) use self::work::collect_worktrees;
use super::{Context, Exit, line::Line};
use crate::plan::{PlanRunner, Ruling, TaskStatus};
pub(super) use describe::summary;

#[derive(Debug, Subcommand)]
pub(super) enum TaskCommand {
    /// Write a short plan to start from
    New {
        /// The file to write
        #[arg(default_value = "plan.toml")]
        file: PathBuf,
    },
    /// Run a plan, or go on with it
    Run(run::RunArgs),
    /// Go on with a task, without its plan file
    Resume {
        /// The id in the plan
        task: TaskId,
        #[command(flatten)]
        mode: run::Mode,
    },
    /// Follow a task until its coordinator ends, and exit as `run` would
    Wait {
        /// The id in the plan
        task: TaskId,
    },
    /// List tasks, newest first
    Ls {
        /// How many to list [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show where each subtask stands
    Status {
        /// The id in the plan
        task: TaskId,
        /// Ask the hosts too, and record their answers
        #[arg(long)]
        probe: bool,
    },
    /// Print what a task did, as Markdown for a pull request
    Report {
        /// The id in the plan
        task: TaskId,
    },
    /// Cancel a subtask or the whole task, and prove that its processes are gone
    Cancel(SomeOrAll),
    /// Have what failed, was cancelled, is stuck or is unknown run again
    Retry(SomeOrAll),
    /// Accept work whose judge is a person, so that it lands
    Accept {
        #[command(flatten)]
        which: SubtaskArgs,
        /// The number of the candidate to accept, if there are several
        #[arg(long, value_name = "N")]
        candidate: Option<u32>,
        /// Why; it is kept in the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Send work whose judge is a person back to its agent
    Reject {
        #[command(flatten)]
        which: SubtaskArgs,
        /// What the agent must change
        #[arg(long)]
        reason: String,
    },
    /// Show the saved work of a subtask or of all, landed or not
    Diff(SomeOrAll),
    /// Remove a task that has ended, with its sessions and evidence
    Rm {
        /// The id in the plan
        task: TaskId,
    },
    /// Fetch the result of a subtask's turn from its host's history
    Recover(SubtaskArgs),
    /// Give your word that an attempt's processes are gone, and release its claims
    Resolve {
        #[command(flatten)]
        which: SubtaskArgs,
        /// What you checked; it is kept in the record
        #[arg(long, default_value = "resolved with `collab task resolve`")]
        reason: String,
        /// How the attempt counts
        #[arg(long, default_value = "cancelled", ignore_case = true)]
        outcome: Resolution,
    },
    /// Print a task's record
    Log {
        /// The id in the plan
        task: TaskId,
        /// Start after this position
        #[arg(long, value_name = "POSITION", default_value_t = 0)]
        after: u64,
    },
}

#[derive(Debug, Args)]
pub(super) struct SomeOrAll {
    /// The id in the plan
    task: TaskId,
    /// The subtask's id [default: all]
    subtask: Option<SubtaskId>,
}

#[derive(Debug, Args)]
pub(super) struct SubtaskArgs {
    /// The id in the plan
    task: TaskId,
    /// The subtask's id
    subtask: SubtaskId,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(super) enum Resolution {
    /// Its work is accepted, and what comes after it may run
    Completed,
    /// It failed, and uses up a retry
    Failed,
    /// It is given up
    Cancelled,
}

pub(super) async fn dispatch(context: &mut Context, command: TaskCommand) -> Result<Exit, Error> {
    match command {
        TaskCommand::New { file } => new::write(context, &file).await,
        TaskCommand::Run(args) => run::run(context, args).await,
        TaskCommand::Resume { task, mode } => {
            run::resume(context, store_of(context, &task).await?, &task, mode).await
        }
        TaskCommand::Wait { task } => {
            run::wait(context, store_of(context, &task).await?, &task).await
        }
        TaskCommand::Ls { limit } => list(context, limit.unwrap_or(usize::MAX)).await,
        TaskCommand::Diff(SomeOrAll { task, subtask }) => {
            work::diff(context, &task, subtask.as_ref()).await
        }
        TaskCommand::Rm { task } => {
            existing(context, &task).await?.remove(&task).await?;
            let words = || format!("removed task {task}");
            context
                .console
                .result(Line::TaskRemoved { task: &task }, words)
                .await
                .map(|()| Exit::Done)
        }
        TaskCommand::Report { task } => {
            let status = existing(context, &task).await?.status(&task).await?;
            let page = || report::markdown(&status).trim_end().to_owned();
            context.console.result(Line::Task(&status), page).await.map(|()| Exit::Done)
        }
        TaskCommand::Status { task, probe } => {
            let plans = existing(context, &task).await?;
            let status =
                if probe { plans.probe(&task).await? } else { plans.status(&task).await? };
            print(context, &status).await
        }
        TaskCommand::Cancel(SomeOrAll { task, subtask }) => {
            let plans = existing(context, &task).await?;
            match subtask {
                Some(subtask) => plans.cancel(&task, &subtask).await?,
                None => plans.cancel_all(&task).await?,
            }
            print(context, &plans.status(&task).await?).await
        }
        TaskCommand::Retry(SomeOrAll { task, subtask }) => {
            let plans = existing(context, &task).await?;
            match subtask {
                Some(subtask) => plans.retry(&task, &subtask).await?,
                None => plans.retry_all(&task).await?,
            }
            print(context, &plans.status(&task).await?).await
        }
        TaskCommand::Accept { which, candidate, reason } => {
            rule(
                context,
                which,
                Ruling { accept: true, reason: reason.unwrap_or_default(), candidate },
            )
            .await
        }
        TaskCommand::Reject { which, reason } => {
            rule(context, which, Ruling { accept: false, reason, candidate: None }).await
        }
        TaskCommand::Recover(SubtaskArgs { task, subtask }) => {
            recover(context, &task, &subtask).await
        }
        TaskCommand::Resolve { which: SubtaskArgs { task, subtask }, reason, outcome } => {
            let outcome = match outcome {
                Resolution::Completed => Outcome::Completed,
                Resolution::Failed => Outcome::Failed,
                Resolution::Cancelled => Outcome::Cancelled,
            };
            let plans = existing(context, &task).await?;
            plans.resolve(&task, &subtask, outcome, &reason).await?;
            print(context, &plans.status(&task).await?).await
        }
        TaskCommand::Log { task, after } => log(context, task, after).await,
    }
}

pub(super) fn runner(context: &Context, store: Arc<dyn Store>) -> Result<PlanRunner, Error> {
    let plans = PlanRunner::with_hosts(store, context.stores.launcher()?, context.hosts.clone());
    Ok(plans.lease_time(context.stores.lease_time()))
}

async fn existing(context: &Context, task: &TaskId) -> Result<PlanRunner, Error> {
    runner(context, store_of(context, task).await?)
}

async fn store_of(context: &Context, task: &TaskId) -> Result<Arc<dyn Store>, Error> {
    let unknown =
        || Error::new(Code::UnknownTask, format!("there is no store yet, and so no task {task}"));
    context.stores.existing().await?.ok_or_else(unknown)
}

async fn print(context: &mut Context, status: &TaskStatus) -> Result<Exit, Error> {
    context.console.result(Line::Task(status), || describe::status(status)).await?;
    Ok(Exit::Done)
}

async fn rule(context: &mut Context, which: SubtaskArgs, ruling: Ruling) -> Result<Exit, Error> {
    let plans = existing(context, &which.task).await?;
    plans.rule(&which.task, &which.subtask, ruling).await?;
    print(context, &plans.status(&which.task).await?).await
}

async fn list(context: &mut Context, limit: usize) -> Result<Exit, Error> {
    let Some(store) = context.stores.for_reading().await? else { return Ok(Exit::Done) };
    let (page, mut exit) = (context.api(store)?.tasks(None, limit).await?, Exit::Done);
    for status in &page.items {
        context.console.result(Line::Task(status), || describe::summary(status)).await?;
    }
    for problem in &page.problems {
        // It is the task of another program.
        if problem.code() == Code::Unsupported {
            context.console.warning(problem.message()).await?;
        } else {
            context.console.error(problem).await?;
            exit = Exit::from(problem);
        }
    }
    Ok(exit)
}

async fn recover(context: &mut Context, task: &TaskId, subtask: &SubtaskId) -> Result<Exit, Error> {
    let recovered = existing(context, task).await?.recover(task, subtask).await?;
    let text = &recovered.unvalidated.text;
    for error in &recovered.trail.unrecorded {
        context.console.warning(&format!("the recovery is not fully on record: {error}")).await?;
    }
    context.console.result(Line::Recovered { task, subtask, text }, || text.clone()).await?;
    context
        .console
        .note("this result is not accepted yet; `collab task run` with the same plan checks it")
        .await?;
    Ok(Exit::Done)
}

async fn log(context: &mut Context, task: TaskId, after: u64) -> Result<Exit, Error> {
    let mut log = Task::open(store_of(context, &task).await?, task).await?.log(after);
    loop {
        let entries = log.next_page().await?;
        if entries.is_empty() {
            return Ok(Exit::Done);
        }
        for entry in &entries {
            context.console.result(Line::Envelope(entry), || describe::entry(entry)).await?;
        }
    }
}
