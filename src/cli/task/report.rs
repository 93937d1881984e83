//! `collab task report`: what a task did, as Markdown for a pull request.

use std::fmt::Write;

use harness_session::Usage;
use jiff::Timestamp;

use crate::{
    cli::text::brief,
    plan::{SubtaskState, SubtaskStatus, TaskStatus},
};

const FILES_NAMED: usize = 50;

pub(super) fn markdown(status: &TaskStatus) -> String {
    let (done, left): (Vec<_>, Vec<_>) =
        status.subtasks.iter().partition(|it| it.state == SubtaskState::Completed);
    let mut page = format!("# Task {}\n\n", code(status.task.as_str()));
    let (state, all) = (status.state, status.subtasks.len());
    let _ = writeln!(
        page,
        "{} of {all} subtasks completed; the task's state is `{state}`.",
        done.len()
    );
    let _ = writeln!(
        page,
        "It took {} and {}.",
        time(status.started, status.ended),
        spending(&status.usage)
    );
    if let Some((branch, check)) = status.branch.as_ref().zip(status.check.as_ref()) {
        let _ = writeln!(page, "What landed on {} passed {}.", code(branch), code(check));
    }

    if !left.is_empty() || status.reason.is_some() {
        page += "\n## Left to do\n\n";
        if let Some(reason) = &status.reason {
            let _ = writeln!(page, "- The task: {}", code(&brief(&reason.message)));
        }
        for subtask in left {
            let why = subtask.reason.as_ref().map(|it| format!(": {}", code(&brief(&it.message))));
            let _ = writeln!(
                page,
                "- {} is `{}`{}",
                code(subtask.id.as_str()),
                subtask.state,
                why.unwrap_or_default()
            );
        }
    }
    status.subtasks.iter().for_each(|subtask| section(&mut page, subtask));
    page
}

fn section(page: &mut String, subtask: &SubtaskStatus) {
    let _ = writeln!(page, "\n## {}: {}\n", code(subtask.id.as_str()), subtask.state);
    let mut files: Vec<_> =
        subtask.changed.iter().take(FILES_NAMED).map(|path| code(path)).collect();
    files.extend(
        (subtask.changed.len() > FILES_NAMED)
            .then(|| format!("and {} more", subtask.changed.len() - FILES_NAMED)),
    );
    let facts = [
        ("Agent", Some(format!("{}, attempt {}", code(&subtask.host), subtask.attempt))),
        ("Commit", subtask.commit.clone()),
        ("Saved as", subtask.work.as_deref().filter(|_| subtask.commit.is_none()).map(code)),
        ("Files", Some(files.join(", ")).filter(|files| !files.is_empty())),
        ("Check", subtask.check.as_deref().map(code)),
        ("Delegated by", subtask.lead.as_deref().map(code)),
        ("Verdict", subtask.verdict.as_ref().map(|it| code(&brief(&it.reason)))),
        ("Time", Some(time(subtask.started, subtask.ended))),
        ("Cost", Some(spending(&subtask.usage))),
    ];
    let denied =
        subtask.denied.iter().map(|denial| ("Denied", Some(code(&brief(&denial.summary)))));
    for (name, fact) in facts.into_iter().chain(denied) {
        page.extend(fact.map(|fact| format!("- {name}: {fact}\n")));
    }
    let failure = subtask
        .reason
        .as_ref()
        .filter(|_| subtask.state != SubtaskState::Pending)
        .map(|it| &it.message);
    for text in subtask.text.iter().chain(failure.filter(|it| Some(*it) != subtask.text.as_ref())) {
        let fence = "`".repeat(3.max(longest_run(text) + 1));
        let _ = writeln!(page, "\n{fence}text\n{}\n{fence}", text.trim_end());
    }
}

/// In a code span, an agent's text is neither markup, a link nor a mention.
fn code(text: &str) -> String {
    let (marks, text) = ("`".repeat(longest_run(text) + 1), text.replace(['\n', '\r'], " "));
    let gap = if text.contains('`') { " " } else { "" };
    format!("{marks}{gap}{text}{gap}{marks}")
}

fn longest_run(text: &str) -> usize {
    text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0)
}

fn time(started: Option<Timestamp>, ended: Option<Timestamp>) -> String {
    let Some(started) = started else { return "no time".to_owned() };
    let seconds = started.duration_until(ended.unwrap_or_else(Timestamp::now)).as_secs();
    format!(
        "{:#}{}",
        jiff::SignedDuration::from_secs(seconds),
        if ended.is_some() { "" } else { " so far" }
    )
}

fn spending(usage: &Usage) -> String {
    let cost = usage.cost_usd.map(|cost| format!(" (${cost:.4})")).unwrap_or_default();
    format!("{} tokens in, {} out{cost}", usage.input_tokens, usage.output_tokens)
}
