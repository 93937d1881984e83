//! A task in words.

use collab_core::task::{Body, Entry, SubtaskId, TaskId, Verdict};
use serde_json::json;

use crate::{
    cli::{
        describe::waiting_review,
        text::{brief, quoted},
    },
    plan::{
        Amended, ReasonCode, Ruling, SubtaskState, SubtaskStatus, TaskState, TaskStatus, shell_word,
    },
};

/// The table, and then all that waits for a person.
pub(super) fn status(status: &TaskStatus) -> String {
    let mut lines = table(status, usize::MAX);
    for advice in
        status.agents().map(|subtask| advice(status, subtask)).filter(|advice| !advice.is_empty())
    {
        lines.push(String::new());
        lines.extend(advice);
    }
    lines.extend(status.reason.iter().map(|reason| format!("\n{}", reason.message)));
    lines.extend(
        status.notify_failure.iter().map(|why| format!("\na notification is unsent: {why}")),
    );
    lines.join("\n")
}

/// One line on a whole task.
pub(in crate::cli) fn summary(status: &TaskStatus) -> String {
    let done =
        status.subtasks.iter().filter(|subtask| subtask.state == SubtaskState::Completed).count();
    let state = status.state.to_string().replace('_', " ");
    let mut line =
        format!("task {}: {state}, {done} of {} completed", status.task, status.subtasks.len());
    if let Some(branch) = &status.branch {
        let landed = status.subtasks.iter().filter(|subtask| subtask.commit.is_some()).count();
        line += &format!(", {landed} landed on {branch}");
    }
    if status.reason.is_some() && status.coordinator_pid.is_none() {
        line += ", no coordinator";
    }
    line
}

pub(super) fn rounds(task: &TaskId, rounds: &[Vec<SubtaskId>]) -> String {
    let lines =
        rounds.iter().zip(1..).map(|(round, number)| format!("\n{number:>3}. {}", names(round)));
    format!("task {task} would run in this order:{}", lines.collect::<String>())
}

pub(super) fn amended(Amended { added, changed, removed, left_alone, .. }: &Amended) -> String {
    let kinds = [
        ("added", added),
        ("changed", changed),
        ("removed", removed),
        ("left alone, since running or completed", left_alone),
    ];
    let lines = kinds
        .into_iter()
        .filter(|(_, ids)| !ids.is_empty())
        .map(|(what, ids)| format!("{what}: {}", names(ids)));
    lines.reduce(|all, line| all + "\n" + &line).unwrap_or_else(|| "no subtask changed".to_owned())
}

fn names(ids: &[SubtaskId]) -> String {
    ids.iter().map(SubtaskId::as_str).collect::<Vec<_>>().join(", ")
}

fn plain_state(subtask: &SubtaskStatus) -> String {
    let code = subtask.reason.as_ref().map(|reason| reason.code);
    match subtask.state {
        SubtaskState::Assigned => "offered",
        SubtaskState::Accepted => "starting",
        SubtaskState::Running if subtask.checking => "checking",
        SubtaskState::Running if code == Some(ReasonCode::Landing) => "landing",
        SubtaskState::Running if code == Some(ReasonCode::Judging) => "passed",
        SubtaskState::NeedsInput => "asking",
        SubtaskState::Failed | SubtaskState::Cancelled if subtask.ended.is_none() => "waiting",
        state => return state.to_string(),
    }
    .to_owned()
}

/// One line an item. If not all subtasks fit, those that are under way come first.
pub(super) fn table(status: &TaskStatus, rows: usize) -> Vec<String> {
    let mut shown: Vec<_> = status.agents().collect();
    let all = shown.len();
    if shown.len() > rows {
        shown.sort_by_key(|subtask| {
            (!subtask.claims_held, subtask.state == SubtaskState::Completed)
        });
        shown.truncate(rows);
    }
    let width = shown
        .iter()
        .map(|subtask| subtask.id.as_str().chars().count())
        .fold("SUBTASK".len(), usize::max);
    let row = |[id, host, state, attempt, session, note]: [&str; 6]| {
        format!("{id:width$}  {host:6}  {state:11}  {attempt:7}  {session:8.8}  {note}")
            .trim_end()
            .to_owned()
    };
    let mut lines =
        vec![summary(status), row(["SUBTASK", "HOST", "STATE", "ATTEMPT", "SESSION", ""])];
    lines.extend(shown.iter().map(|subtask| {
        let attempt =
            if subtask.attempt == 0 { String::new() } else { subtask.attempt.to_string() };
        let session = subtask.session.map(|session| session.to_string()).unwrap_or_default();
        row([
            subtask.id.as_str(),
            &subtask.host,
            &plain_state(subtask),
            &attempt,
            &session,
            &gist(subtask),
        ])
    }));
    if shown.len() < all {
        lines.push(format!("and {} more", all - shown.len()));
    }
    lines
}

pub(super) fn change(subtask: &SubtaskStatus) -> String {
    let mut parts = vec![format!("{}: {}", subtask.id, plain_state(subtask))];
    parts.extend((subtask.attempt > 1).then(|| format!("attempt {}", subtask.attempt)));
    parts.extend(subtask.session.map(|session| format!("session {session}")));
    parts.extend(Some(gist(subtask)).filter(|gist| !gist.is_empty()));
    parts.join(", ")
}

fn gist(subtask: &SubtaskStatus) -> String {
    let denied = || Some(format!("was denied: {}", subtask.denied.first()?.summary));
    let landed = || subtask.commit.as_ref().map(|commit| format!("landed as {commit:.10}"));
    let verdict = || {
        let Ruling { accept, reason, .. } =
            subtask.verdict.as_ref().filter(|_| subtask.ended.is_some())?;
        Some(format!("{}: {reason}", if *accept { "accepted" } else { "rejected" }))
    };
    brief(
        &subtask.note.clone().or_else(landed).or_else(verdict).or_else(denied).unwrap_or_default(),
    )
}

/// What a person can do about a subtask.
pub(super) fn advice(status: &TaskStatus, subtask: &SubtaskStatus) -> Vec<String> {
    let (id, note) = (&subtask.id, subtask.note.as_deref().unwrap_or_default());
    let command = |verb: &str| {
        format!(
            "`collab task {verb} {} {}`",
            shell_word(status.task.as_str()),
            shell_word(id.as_str())
        )
    };
    let mut lines = match (subtask.state, subtask.session) {
        _ if subtask.reason.as_ref().is_some_and(|it| it.code == ReasonCode::Verdict) => vec![
            format!("{id} waits for your verdict; {} shows its work", command("diff")),
            format!("  {} lands it", command("accept")),
            format!("  {} with --reason sends it back", command("reject")),
        ],
        (SubtaskState::NeedsInput, _) if let Some(command) = subtask.remedy(&status.task) => {
            vec![format!("{id} waits for your answer: {command}"), quoted(note)]
        }
        (SubtaskState::NeedsInput, Some(session)) => subtask
            .reviews
            .iter()
            .map(|review| format!("{id}: {}", waiting_review(session, review)))
            .collect(),
        (SubtaskState::Unknown, _) => vec![
            format!("{id} is unknown, and holds its claims: {}", brief(note)),
            format!("  {} proves it stopped, and has it run again", command("retry")),
            format!("  {} looks for its result", command("recover")),
            format!("  {} closes it on your word", command("resolve")),
        ],
        (SubtaskState::Stuck, _) => vec![
            format!("{id} is stuck; after a repair, running the plan tries again"),
            quoted(note),
        ],
        (SubtaskState::Failed, _)
            if status.state != TaskState::Running && subtask.ended.is_some() =>
        {
            vec![
                format!("{id} failed:"),
                quoted(note),
                "  mend the plan, and run it with --amend".to_owned(),
                format!("  or ask for another attempt as it is, with {}", command("retry")),
            ]
        }
        _ if subtask
            .reason
            .as_ref()
            .is_some_and(|reason| reason.code == ReasonCode::ClaimAbandoned) =>
        {
            vec![format!("{id} {note}")]
        }
        _ => Vec::new(),
    };
    if subtask.work.is_some()
        && !subtask.changed.is_empty()
        && subtask.ended.is_some()
        && subtask.commit.is_none()
    {
        lines.push(format!("the work of {id} is saved; {} shows it", command("diff")));
    }
    lines.extend(subtask.restore.iter().map(|restore| {
        format!("its edits were taken out of the checkout; this brings them back:\n  {restore}")
    }));
    lines.extend(
        subtask.denied.iter().map(|denial| format!("{id} was denied: {}", brief(&denial.summary))),
    );
    lines
}

pub(super) fn entry(Entry { position, envelope, verdict, .. }: &Entry) -> String {
    let about = envelope.attempt().map(|id| format!("{} #{}", id.subtask, id.number));
    let about = about.unwrap_or_else(|| format!("epoch {}", envelope.epoch()));
    let detail = match envelope.body() {
        Body::Handoff => envelope.sender().agent.clone(),
        Body::Assign(_) => envelope
            .addressee()
            .map_or_else(|| "offered to nodes".to_owned(), |to| format!("to {to}")),
        Body::Ack(_) => format!("by {}", envelope.sender()),
        Body::Ask(note) | Body::Block(note) | Body::Lost(note) | Body::Note(note) => {
            note.text.clone()
        }
        Body::Answer(answer) => word(json!(answer.decision)),
        Body::Status(status) => format!("{}: {}", word(json!(status.state)), status.note.text),
        Body::Report(report) => report.note.text.clone(),
        Body::Settle(settle) => format!("{}: {}", word(json!(settle.outcome)), settle.note.text),
        Body::Resolve(resolve) => format!("{}: {}", word(json!(resolve.outcome)), resolve.reason),
        _ => String::new(),
    };
    let fate = match verdict {
        Verdict::Applied => String::new(),
        Verdict::Refused(error) => format!(" (refused: {error})"),
        _ => " (too late; kept as evidence)".to_owned(),
    };
    let kind = word(json!(envelope.body())["type"].take());
    format!("{position:>5}  {:.0}  {kind:12}  {about}  {}{fate}", envelope.time(), brief(&detail))
        .trim_end()
        .to_owned()
}

fn word(value: serde_json::Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
