//! `collab task diff` and `collab gc`.

use collab_core::{
    Code, Error,
    task::{SubtaskId, TaskId},
};

use crate::{
    cli::{Context, Exit, line::Line},
    plan::{Collected, Diff},
};

pub(super) async fn diff(
    context: &mut Context,
    task: &TaskId,
    only: Option<&SubtaskId>,
) -> Result<Exit, Error> {
    let diffs = super::existing(context, task).await?.diff(task, only).await?;
    let console = &mut context.console;
    if diffs.is_empty() {
        console.note("no work is saved").await?;
    }
    for Diff { subtask, patch, .. } in &diffs {
        if console.is_json() || console.is_live() {
            let text = String::from_utf8_lossy(patch);
            console
                .result(Line::Diff { task, subtask, patch: &text }, || {
                    format!("# {subtask}\n{text}")
                })
                .await?;
        } else {
            // `git apply` needs the exact bytes, and passes over the heading.
            console.say(&format!("# {subtask}")).await?;
            console.write_out(patch).await?;
        }
    }
    Ok(Exit::Done)
}

pub(in crate::cli) async fn collect_worktrees(
    context: &mut Context,
    dry_run: bool,
) -> Result<Exit, Error> {
    let Some(store) = context.stores.for_reading().await? else { return Ok(Exit::Done) };
    let (collected, mut exit) =
        (super::runner(context, store)?.collect_worktrees(!dry_run).await?, Exit::Done);
    if collected.is_empty() {
        context.console.note("there is no worktree to remove").await?;
    }
    for worktree @ Collected { path, removed, kept, .. } in &collected {
        let words = || match (kept, removed) {
            (Some(why), _) => format!("kept {}: {why}", path.display()),
            (None, true) => format!("removed {}", path.display()),
            (None, false) => format!("would remove {}", path.display()),
        };
        context.console.result(Line::Worktree(worktree), words).await?;
        if let Some(error) =
            kept.as_ref().filter(|why| !matches!(why.code(), Code::Busy | Code::WorkUnsaved))
        {
            exit = Exit::from(error);
        }
    }
    Ok(exit)
}
