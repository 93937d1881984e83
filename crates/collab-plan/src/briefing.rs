//! What an attempt is told beside its prompt.

use std::sync::Arc;

use collab_core::{
    Error,
    task::{SubtaskId, Task},
};

use crate::{
    definition::Step,
    journal::whole,
    machine::{Attempt, Phase, Place, State, Text, some_of},
};

/// The most that is added to a prompt.
pub(crate) const MAX_BYTES: usize = 256 * 1024;
/// The most of one report or one check's output that is passed on.
pub(crate) const PIECE_BYTES: usize = 60 * 1024;

/// Marks where the middle of a text is left out. No space follows it, after which an `@` would have
/// a meaning again.
pub(crate) const MARK: &str = "\n[… cut …]";

/// The parts of an attempt's prompt.
#[derive(Debug, Clone)]
pub(crate) struct Briefing {
    step: Arc<Step>,
    reports: Vec<(SubtaskId, Text)>,
    last_failure: Option<Text>,
    was_cut_short: bool,
    /// Under `[land]`: how many conflicts its work has met, and the files that have one now.
    worktree: Option<(u32, Vec<String>)>,
}

impl Briefing {
    pub(crate) fn of(state: &State, place: Place) -> Self {
        let report = |&earlier: &Place| {
            let earlier = &state.subtasks[earlier];
            // A person may have closed it without a report.
            let report = earlier.attempt.as_ref()?.report.as_ref().map(|report| &report.verdict);
            Some((
                earlier.step.id.clone(),
                report.or(earlier.closing().map(|(end, _)| end))?.text.clone(),
            ))
        };
        let subtask = &state.subtasks[place];
        Self {
            step: Arc::clone(&subtask.step),
            reports: state.graph.needs[place].iter().filter_map(report).collect(),
            last_failure: subtask.last_failure.clone(),
            was_cut_short: subtask.was_cut_short,
            worktree: match subtask.open() {
                Some(Attempt { phase: Phase::Prepared(workspace), .. }) if state.land.is_some() => {
                    Some((subtask.files.conflicts, workspace.conflicts.clone()))
                }
                _ => None,
            },
        }
    }

    /// The subtask's prompt, the reports of those that it comes after, and how its earlier attempts
    /// ended. A conversation that goes on gets all of it too, since a host that met a limit at once
    /// may have saved nothing.
    pub(crate) async fn prompt(&self, task: &Task) -> Result<String, Error> {
        let (step, mut reports) = (&self.step, String::new());
        let share = (MAX_BYTES - 2 * PIECE_BYTES) / self.reports.len().max(1);
        for (id, report) in &self.reports {
            let report = cut(&whole(task, report).await?, share);
            reports += &format!("\n\nSubtask {id} came before this one, and reported:\n{report}");
        }
        let mut prompt =
            step.prompt.clone() + &cut(&as_text(step, reports), MAX_BYTES - PIECE_BYTES - 8 * 1024);
        if self.worktree.is_some() && !step.job.terms.only_reads() {
            prompt += "\n\nThis folder is a git worktree of your own. Leave your changes in its files. They are committed and merged for you, so do not commit, push or switch branches.";
        }
        if let Some(why) = &self.last_failure {
            prompt += "\n\nAn earlier attempt at this failed. Its changes are still in place.\n";
            prompt += &cut(&as_text(step, whole(task, why).await?), PIECE_BYTES);
        }
        match &self.worktree {
            Some((_, files)) if !files.is_empty() => {
                prompt += "\n\nOther work has landed meanwhile, and conflicts with yours. The folder now has both. Resolve the conflicts, so that both changes keep their purpose and no conflict marker is left, in: ";
                prompt += &cut(&as_text(step, some_of(files)), 4 * 1024);
            }
            Some((1.., _)) => {
                prompt += "\n\nOther work has landed meanwhile, and touches the same files as yours. The folder now has both. See that they fit together."
            }
            _ => {}
        }
        if self.was_cut_short {
            prompt += "\n\nAn earlier attempt at this was cut short. See what it has done, and go on from there.";
        }
        Ok(prompt)
    }
}

/// Where the host expands `@path` in the prompt, keeps it from doing so in what others wrote.
fn as_text(step: &Step, text: String) -> String {
    if !(step.job.options.interpret || step.job.terms.background) {
        return text;
    }
    let escape = |piece: &str| match piece.strip_suffix('@') {
        Some(before) if !before.ends_with(|last: char| last.is_ascii_graphic()) => {
            format!("{before}\\@")
        }
        _ => piece.to_owned(),
    };
    text.split_inclusive('@').map(escape).collect()
}

/// The text's start and end, with a mark where the middle is left out to fit `limit` bytes.
pub(crate) fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(MARK.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    [&text[..start], MARK, &text[end..]].concat()
}
