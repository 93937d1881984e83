//! What a person is shown of a request.

use std::path::Path;

use harness_session::{Choice, Question, QuestionOption, ReviewKind, Subject};
use serde_json::{Map, Value};

use super::{diff::diff, input_text, kind, response::session_grants};
use crate::wire::inbound::Ask;

const SUMMARY_CHARS: usize = 200;

/// The input fields that say best what a call does, in order of preference.
const TELLING: [&str; 8] =
    ["command", "file_path", "notebook_path", "url", "query", "pattern", "skill", "description"];

/// One line on a tool call.
pub(crate) fn summary(tool: &str, input: Option<&Map<String, Value>>) -> String {
    one_line(TELLING.iter().find_map(|field| input?.get(*field)?.as_str()).unwrap_or(tool))
}

/// An ellipsis shows that there is more, so that a command's second line cannot hide.
fn one_line(text: &str) -> String {
    let text = text.trim();
    let line: String = text.chars().take_while(|&c| c != '\n').take(SUMMARY_CHARS).collect();
    if line.len() < text.len() { line + " …" } else { line }
}

/// As much of a request as rules look at.
pub(super) async fn outline(ask: &Ask, cwd: &Path) -> Subject {
    let kind = kind(ask).unwrap_or(ReviewKind::Tool);
    let mut subject = Subject::new(kind, "", choices(kind, ask));
    subject.tool = Some(ask.tool_name.clone()).filter(|name| !name.is_empty());
    if kind == ReviewKind::Command || ask.tool_name == "Monitor" {
        subject.command = input_text(ask, "command").map(str::to_owned);
    } else if kind == ReviewKind::FileChange {
        // The host expands a `~`, and we would not.
        let paths =
            ["file_path", "notebook_path"].into_iter().filter_map(|field| input_text(ask, field));
        subject.paths = paths
            .filter(|path| !path.trim_start().starts_with('~'))
            .map(|it| it.trim().into())
            .collect();
        subject.resolve_paths(cwd).await;
    }
    subject
}

pub(crate) async fn describe(ask: Ask, cwd: &Path) -> Subject {
    let mut subject = outline(&ask, cwd).await;
    let kind = subject.kind;
    let what = summary(&ask.tool_name, ask.input.as_ref());

    subject.detail.clone_from(&ask.decision_reason);
    subject.summary = match kind {
        ReviewKind::Command => what,
        ReviewKind::Plan => {
            subject.detail = input_text(&ask, "plan").map(str::to_owned);
            "Carry out the plan".into()
        }
        ReviewKind::Question => {
            let asked = ask.input.as_ref().and_then(|input| input.get("questions"));
            subject.questions = items(asked).map(question).collect();
            subject.questions.first().map_or(what, |first| one_line(&first.text))
        }
        ReviewKind::Elicitation => {
            let link = ask.url.as_ref().map(|url| format!("\n{url}")).unwrap_or_default();
            subject.detail = Some(format!("{}{link}", ask.message));
            one_line(&format!("{}: {}", ask.mcp_server_name, ask.message))
        }
        _ if what == ask.tool_name => what,
        _ => format!("{} {what}", ask.tool_name),
    };
    if kind == ReviewKind::FileChange {
        subject.diff = diff(&ask, cwd).await;
    }
    let escapes = ask.input.as_ref().and_then(|input| input.get("dangerouslyDisableSandbox"));
    subject.unsandboxed = escapes.is_some_and(|it| it == true || it == "true")
        || ask.tool_name == "SandboxNetworkAccess";
    subject.call = ask.tool_use_id;
    subject.input = ask.input.map(Value::Object).or(ask.requested_schema);
    subject
}

fn choices(kind: ReviewKind, ask: &Ask) -> Vec<Choice> {
    let mut choices = match kind {
        ReviewKind::Plan => vec![Choice::Accept],
        ReviewKind::Elicitation if ask.url.is_some() => vec![Choice::Accept],
        ReviewKind::Question | ReviewKind::Elicitation => vec![Choice::Answers],
        _ if session_grants(ask).is_empty() => vec![Choice::Accept, Choice::AcceptEdited],
        _ => vec![Choice::Accept, Choice::AcceptForSession, Choice::AcceptEdited],
    };
    choices.extend([Choice::Decline, Choice::Cancel]);
    choices
}

/// The host keys its answers by the question's text.
fn question(asked: &Value) -> Question {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut question = Question::new(text(&asked["question"]), text(&asked["question"]));
    question.multiple = asked["multiSelect"] == true;
    question.options = items(asked.get("options"))
        .map(|option| QuestionOption::new(text(&option["label"]), text(&option["description"])))
        .collect();
    question
}

fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> {
    list.and_then(Value::as_array).into_iter().flatten()
}
