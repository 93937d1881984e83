//! What an attempt is told beside its prompt.

use collab_core::{
    Error,
    task::{Attempt, Body, Outcome, Task},
};

use super::{definition::Step, standing::closing_words};

/// The most that is added to a prompt.
pub(super) const MAX_BYTES: usize = 256 * 1024;
/// The most of one report or one check's output that is passed on.
pub(super) const PIECE_BYTES: usize = 60 * 1024;

/// The prompt, the reports of the subtasks that it comes after, and how its last attempt ended.
pub(super) async fn prompt(task: &Task, step: &Step) -> Result<String, Error> {
    let after = &step.job.terms.after;
    let share = (MAX_BYTES - 2 * PIECE_BYTES) / after.len().max(1);
    let mut reports = String::new();
    for id in after {
        let Some(earlier) = task.subtask(id).await? else { continue };
        let report = report(task, &earlier.attempt).await?;
        reports += &format!(
            "\n\nSubtask {id} came before this one, and reported:\n{}",
            cut(&report, share)
        );
    }
    let mut prompt =
        step.prompt.clone() + &cut(&as_text(step, reports), MAX_BYTES - PIECE_BYTES - 1024);
    if let Some(last) = task.subtask(&step.id).await? {
        prompt += &match (last.attempt.outcome, closing_words(task, &last.attempt).await?) {
            (Some(Outcome::Failed), Some(why)) => {
                format!("\n\nAn earlier attempt at this failed. Its changes are still in place.\n{}", cut(&as_text(step, why), PIECE_BYTES))
            }
            _ => "\n\nAn earlier attempt at this was cut short. See what it has done, and go on from there.".to_owned(),
        };
    }
    Ok(prompt)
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

/// An attempt's report, or the word of the person who closed it without one.
async fn report(task: &Task, attempt: &Attempt) -> Result<String, Error> {
    if let Some(id) = attempt.report
        && let Some(entry) = task.message(id).await?
        && let Body::Report(report) = entry.envelope.body()
    {
        return Ok(report.note.text.clone());
    }
    Ok(closing_words(task, attempt).await?.unwrap_or_default())
}

/// The text's start and end, with a mark where the middle is left out to fit `limit` bytes.
pub(super) fn cut(text: &str, limit: usize) -> String {
    // No space follows it, after which an `@` would have a meaning again.
    const MARK: &str = "\n[… cut …]";
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(MARK.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    [&text[..start], MARK, &text[end..]].concat()
}
