//! The journal in words.

use collab_core::SessionId;
use harness_session::{Choice, Denial, Ending, Event, Outcome, Review, Status};
use proc_group::{Process, StopReport};
use serde::Serialize;
use serde_json::json;

use super::text::{brief, quoted};

pub(super) fn outcome(outcome: &Outcome) -> String {
    let usage = outcome.usage;
    let cost = usage.cost_usd.map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    match &outcome.error {
        Some(failure) => {
            let reset = failure.resets_at.map(|at| format!("; it resets at {at}")).unwrap_or_default();
            format!("failed ({}): {}{reset}", failure.kind, failure.message)
        }
        None if outcome.ending == Ending::Lost => {
            "lost: the host stopped before it finished, and may have had effects; `collab send` goes on".to_owned()
        }
        None => format!("{} ({} tokens in, {} out{cost})", outcome.ending, usage.input_tokens, usage.output_tokens),
    }
}

pub(super) fn denial(denial: &Denial) -> String {
    let reason = Some(brief(&denial.reason)).filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("denied: {}{reason}", brief(&denial.summary))
}

pub(super) fn stop(report: &StopReport) -> String {
    let verdict = if report.stopped() { "stopped" } else { "NOT proven stopped" };
    format!(
        "{verdict} ({}){}{}",
        report.scope(),
        processes("killed", report.killed()),
        processes("survivors", report.survivors())
    )
}

fn processes(label: &str, all: &[Process]) -> String {
    const NAMED: usize = 8;
    let names: Vec<_> = all.iter().take(NAMED).map(Process::to_string).collect();
    match all.len() {
        0 => String::new(),
        1..=NAMED => format!("; {label}: {}", names.join(", ")),
        count => format!("; {label}: {} and {} more", names.join(", "), count - NAMED),
    }
}

/// All that a person needs to judge a review. Nothing is cut.
pub(super) fn review(review: &Review) -> String {
    let subject = &review.subject;
    let mut parts =
        vec![format!("review {} ({}): {}", review.id, subject.kind, brief(&subject.summary))];
    parts.extend(
        [&subject.detail, &subject.command, &subject.diff]
            .into_iter()
            .flatten()
            .map(|text| quoted(text)),
    );
    for question in &subject.questions {
        parts.push(quoted(&question.text));
        let options = question.options.iter().zip(1..);
        parts.extend(options.map(|(option, number)| {
            quoted(&format!("  {number}. {}  {}", option.label, option.description))
        }));
    }
    if parts.len() == 1
        || (subject.command.is_none() && subject.diff.is_none() && subject.questions.is_empty())
    {
        parts.extend(subject.input.iter().map(|input| quoted(&format!("{input:#}"))));
    }
    parts.extend(subject.cwd.iter().map(|cwd| format!("  it runs in another directory: {cwd:?}")));
    if subject.unsandboxed {
        parts.push("  unsandboxed: accepting lets it act outside the sandbox".to_owned());
    }
    parts.join("\n")
}

/// A review, and the command that answers it.
pub(super) fn waiting_review(session: SessionId, waiting: &Review) -> String {
    let subject = &waiting.subject;
    let spelt = |choice: &Choice| match choice {
        Choice::Accept => Some("accept"),
        Choice::AcceptForSession => Some("accept-session"),
        Choice::Answers if subject.questions.len() == 1 => Some("accept --text ANSWER"),
        Choice::Answers => Some("accept --input JSON"),
        Choice::Decline => Some("decline"),
        Choice::Cancel => Some("cancel"),
        _ => None,
    };
    let choices: Vec<_> = subject.choices.iter().filter_map(spelt).collect();
    format!(
        "{}\nwaiting for: collab answer {:.8} {:.8} {}",
        review(waiting),
        session.to_string(),
        waiting.id.to_string(),
        choices.join(" | ")
    )
}

/// A session as one line of a list.
pub(super) fn row(status: &Status) -> String {
    let Status { session, host, cwd, last, .. } = status;
    let outcome =
        last.as_ref().and_then(|last| last.outcome).map(|it| it.to_string()).unwrap_or_default();
    let (name, prompt) =
        (status.name.as_deref().unwrap_or_default(), last.as_ref().map_or("", |it| &it.prompt));
    let phase = status.phase.to_string();
    let row = format!(
        "{session}  {name:<10}  {phase:<12}  {outcome:<11}  {host:<6}  {}  {prompt:.60}",
        cwd.display()
    );
    row.trim_end().to_owned()
}

pub(super) fn status(status: &Status) -> String {
    let mut lines = vec![
        format!("session    {}", status.session),
        format!("phase      {}", status.phase),
        format!("host       {}", status.host),
        format!("directory  {}", status.cwd.display()),
    ];
    lines.extend(status.name.iter().map(|name| format!("name       {name}")));
    if status.spent.tokens > 0 {
        lines.push(format!("spent      {} tokens, ${:.4}", status.spent.tokens, status.spent.cost));
    }
    lines.extend(status.budget_spent.iter().map(|limit| format!("budget     is spent: {limit}")));
    lines.extend(status.notify_failure.iter().map(|failure| format!("unsent     {failure}")));
    lines.extend(status.native_id.iter().map(|id| format!("native id  {id}")));
    lines.extend(status.worker_pid.iter().map(|pid| format!("worker     {pid}")));
    lines.extend(status.last_stop.iter().map(|report| format!("processes  {}", stop(report))));
    lines.extend(
        status.failure.iter().map(|cause| format!("failure    its last worker failed: {cause}")),
    );
    match (&status.unproven, status.turn, status.worker_pid) {
        (Some(unproven), ..) => lines.push(format!("unproven   {}", unproven.error())),
        (None, Some(turn), None) => {
            lines.push(format!("turn       {turn} lost its worker; `collab recover` settles it"))
        }
        (None, Some(turn), Some(_)) => lines.push(format!("turn       {turn}")),
        (None, None, _) => {}
    }
    lines.extend(status.reviews.iter().map(|review| waiting_review(status.session, review)));
    lines.join("\n")
}

/// One line for an event: its type, and what matters most about it.
pub(super) fn event(event: &Event) -> String {
    let detail = match event {
        Event::SessionCreated { profile, cwd, .. } => {
            format!("{} in {}", profile.host, cwd.display())
        }
        Event::ProfileChanged { profile, .. } => profile.binary.display().to_string(),
        Event::SettingsChanged { settings, .. } => json!(settings).to_string(),
        Event::Acquired { pid, .. } => format!("by process {pid}"),
        Event::WorkerFailed { cause, .. } => cause.to_string(),
        Event::Connected(opened) => format!("{} on version {}", opened.native_id, opened.version),
        Event::ConversationChanged { native_id, .. } => native_id.clone(),
        Event::TurnStarted { prompt: Some(prompt), .. } | Event::SteerSent { prompt, .. } => {
            brief(prompt.text())
        }
        Event::TurnStarted { origin, .. } => format!("by {}", word(origin)),
        Event::TextDelta { text, .. }
        | Event::ReasoningDelta { text, .. }
        | Event::Message { text, .. }
        | Event::ToolOutput { text, .. }
        | Event::Diagnostic { text, .. }
        | Event::Conflict { id: text, .. } => brief(text),
        Event::ToolStarted { tool, .. } => {
            format!("{}: {}", brief(&tool.name), brief(&tool.summary))
        }
        Event::ToolEnded { tool, .. } => {
            format!(
                "{} {}: {}",
                brief(&tool.name),
                if tool.ok { "ok" } else { "failed" },
                brief(&tool.output)
            )
        }
        Event::Notice { notice, .. } => {
            let retry = if notice.retrying { ", retrying" } else { "" };
            let reset = notice.resets_at.map(|at| format!(" until {at}")).unwrap_or_default();
            format!("({}{retry}{reset}) {}", notice.kind, brief(&notice.message))
        }
        Event::SteerSettled { fate, .. } => word(fate),
        Event::InterruptRequested { reason, .. } => word(reason),
        Event::ReviewRequested(review) => {
            format!("{} {}", review.id, brief(&review.subject.summary))
        }
        Event::ReviewDecided { review, decision, by, rule, .. } => {
            let by = by.map(|by| format!(" by {}", word(&by))).unwrap_or_default();
            format!(
                "{review} {}{by} {}",
                decision.choice(),
                brief(rule.as_deref().unwrap_or_default())
            )
        }
        Event::DecisionDelivered { review, .. } | Event::ReviewWithdrawn { review, .. } => {
            review.to_string()
        }
        Event::TurnEnded { outcome: end, .. } => {
            format!("{} {}", brief(&outcome(end)), brief(&end.text))
        }
        Event::ConversationRestarted { reason, .. }
        | Event::ConnectionLost { reason, .. }
        | Event::Resolved { reason, .. } => reason.lines().collect::<Vec<_>>().join(" "),
        Event::Stopped(report) => stop(report),
        Event::ReconciliationRequired(unproven) => brief(&unproven.reason),
        _ => String::new(),
    };
    format!("{} {detail}", json!(event)["type"].as_str().unwrap_or_default()).trim_end().to_owned()
}

/// A variant's name as JSON spells it.
fn word(variant: &impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().to_owned()
}
