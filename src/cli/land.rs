//! `collab land`.

use clap::Args;
use collab_core::{Code, Error};
use collab_git::{Change, LandOutcome, LandSettings, Landing, Message, Repository};
use directories::ProjectDirs;
use tokio::signal::unix::{SignalKind, signal};

use super::{Context, Exit, line::Line};
use crate::options::Span;

#[derive(Debug, Args)]
pub(super) struct LandArgs {
    /// The branches to merge, in order
    #[arg(value_name = "BRANCH", required = true)]
    branches: Vec<String>,
    /// The branch to land on
    #[arg(long, value_name = "BRANCH")]
    into: String,
    /// The shell command that must pass on the merged commit
    #[arg(long, value_name = "COMMAND")]
    check: String,
    /// How long the check may run; 0 for no limit [default: 30m]
    #[arg(long, value_name = "DUR")]
    check_timeout: Option<Span>,
    /// A shell command that runs before each check
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Reject a branch that changes a path like this; can be repeated
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<String>,
    /// Land on this remote's branch, by a push
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// The most branches that one check covers [default: 32]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
}

pub(super) async fn land(context: &mut Context, args: LandArgs) -> Result<Exit, Error> {
    let mut settings = LandSettings::new(args.check);
    settings.into = Some(args.into);
    settings.check_timeout = args.check_timeout.map_or(settings.check_timeout, |span| span.0);
    settings.batch = args.batch.unwrap_or(settings.batch);
    (settings.setup, settings.protect, settings.remote) = (args.setup, args.protect, args.remote);

    let here = std::env::current_dir()
        .map_err(|error| Error::caused(Code::MissingDirectory, "cannot find this folder", error))?;
    let repository = Repository::open(here).await?;
    let message = |branch: &str| Message::new(&format!("Merge branch '{branch}'"), "");
    let named: Vec<_> =
        args.branches.iter().map(|branch| (branch.as_str(), message(branch))).collect();
    let changes = Change::merges(&repository, &named).await?;
    let changes = args.branches.into_iter().zip(changes).collect();
    let folders = ProjectDirs::from("", "", "collab")
        .ok_or_else(|| Error::new(Code::Io, "there is no home folder to keep worktrees in"))?;
    let store = context.stores.open().await?;
    let landing = Landing::builder(store, &repository, folders.data_local_dir(), settings);
    let landing = landing.lease_time(context.stores.lease_time()).open_temporary().await?;

    let exit = see_through(context, &landing, changes).await;
    landing.close().await;
    exit
}

/// Prints each branch's outcome. A signal cancels those that have not landed yet.
async fn see_through(
    context: &mut Context,
    landing: &Landing,
    changes: Vec<(String, Change)>,
) -> Result<Exit, Error> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::caused(Code::Io, "cannot listen for signals", error))
    };
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let branches: Vec<_> = changes.iter().map(|(branch, _)| branch.clone()).collect();
    landing.submit_all(changes).await?;
    context.console.note(&format!("merging and checking for {}", landing.branch())).await?;

    let (mut exit, mut is_stopping) = (Exit::Done, false);
    for branch in &branches {
        let mut outcome = None;
        if !is_stopping {
            outcome = tokio::select! {
                outcome = landing.outcome(branch) => Some(outcome?),
                _ = interrupt.recv() => None,
                _ = terminate.recv() => None,
            };
        }
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => {
                is_stopping = true;
                landing.close().await;
                landing.cancel(branch).await?
            }
        };
        let (line, words) = match &outcome {
            LandOutcome::Landed { commit } => (
                Line::Landed { branch, commit: Some(commit) },
                format!("landed {branch} as {commit:.12}"),
            ),
            LandOutcome::Unchanged => {
                (Line::Landed { branch, commit: None }, format!("landed {branch} already"))
            }
            outcome => {
                exit = Exit::Failed;
                let why = outcome.to_string().replace('\n', "\n    ");
                (Line::Rejected { branch, outcome }, format!("rejected {branch}: {why}"))
            }
        };
        context.console.result(line, || words).await?;
    }
    Ok(exit)
}
