//! An agent's requests for permission: what a person is shown, and which need no person.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use collab_core::Digest;
use harness_session::{Choice, ReviewKind, Subject, host::McpServer};
use serde_json::{Value, json};
use similar::TextDiff;

use crate::{
    agents::Agent,
    wire::{AskOption, Call},
};

const SUMMARY_CHARS: usize = 200;
/// After this long the diff is still right, but no longer the shortest.
const DIFF_EFFORT: Duration = Duration::from_millis(500);

/// A request that waits for its answer.
#[derive(Debug)]
pub(crate) struct Request {
    pub id: Value,
    pub call: String,
    pub options: Vec<AskOption>,
    pub likeness: Digest,
}

impl Request {
    /// The result that picks the option of this kind. With none, the request is cancelled.
    ///
    /// No `allow_always` is ever picked, since some agents save that as a rule.
    pub(crate) fn result(&self, kind: Option<&str>) -> Value {
        match self.options.iter().find(|option| Some(&*option.kind) == kind) {
            Some(option) => {
                json!({"outcome": {"outcome": "selected", "optionId": option.option_id}})
            }
            None => json!({"outcome": {"outcome": "cancelled"}}),
        }
    }
}

/// What is allowed without a review.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    pub cwd: PathBuf,
    pub accepts_edits: bool,
    pub has_own_server: bool,
    /// The likenesses of what was accepted for the session.
    pub accepted: HashSet<Digest>,
}

impl Gate {
    pub(crate) fn allows(&self, subject: &Subject) -> bool {
        // Hidden files, such as git's or an agent's own, make programs run later.
        let is_plain = |path: &PathBuf| {
            let inside = path.strip_prefix(&self.cwd);
            inside.is_ok_and(|path| {
                path.iter().all(|part| !part.as_encoded_bytes().starts_with(b"."))
            })
        };
        let own_tool = subject.tool.as_deref().and_then(|name| {
            name.strip_prefix("mcp__")?.strip_prefix(McpServer::OWN)?.strip_prefix("__")
        });
        self.accepted.contains(&likeness(subject))
            || self.has_own_server && own_tool.is_some_and(|tool| !tool.contains("__"))
            || self.accepts_edits
                && subject.kind == ReviewKind::FileChange
                && !subject.paths.is_empty()
                && subject.paths.iter().all(is_plain)
    }
}

/// What a later request must share with this one, to count as accepted with it: the very command,
/// the files, or all of another tool's call.
pub(crate) fn likeness(subject: &Subject) -> Digest {
    let like = match subject.kind {
        ReviewKind::FileChange if !subject.paths.is_empty() => format!("{:?}", subject.paths),
        ReviewKind::Command if subject.command.is_some() => {
            format!("{:?}", (&subject.command, &subject.cwd))
        }
        _ => format!("{:?}", (&subject.summary, &subject.tool, &subject.input, &subject.detail)),
    };
    Digest::of(like)
}

fn command<'a>(agent: &Agent, call: &'a Call) -> Option<&'a str> {
    let in_input = call.raw_input.as_ref().and_then(|input| input["command"].as_str());
    let in_title = call.title.as_deref().filter(|_| agent.title_is_command);
    in_input.or(in_title).filter(|_| call.kind.as_deref() == Some("execute"))
}

/// A name that rules can rely on. A title is none, since it may quote what the model wrote.
fn known_name(agent: &Agent, call: &Call) -> Option<String> {
    let part = |pointer: &&str| call.meta.as_ref()?.pointer(pointer)?.as_str();
    agent.tool_names.iter().find_map(|pointers| {
        Some(match &pointers.iter().map(part).collect::<Option<Vec<_>>>()?[..] {
            [server, tool] => format!("mcp__{server}__{tool}"),
            name => name.concat(),
        })
    })
}

pub(crate) fn tool_name(agent: &Agent, call: &Call) -> String {
    known_name(agent, call).or(call.kind.clone()).unwrap_or_else(|| "other".to_owned())
}

/// One line. An ellipsis shows that there is more, so that a command's second line cannot hide.
pub(crate) fn summary(agent: &Agent, call: &Call) -> String {
    let text = command(agent, call).or(call.title.as_deref()).unwrap_or("a tool").trim();
    let line: String = text.chars().take_while(|&c| c != '\n').take(SUMMARY_CHARS).collect();
    if line.len() < text.len() { line + " …" } else { line }
}

pub(crate) async fn describe(
    agent: &Agent,
    call: Call,
    options: &[AskOption],
    cwd: &Path,
) -> Subject {
    let kind = match call.kind.as_deref() {
        Some("execute") => ReviewKind::Command,
        Some("edit") => ReviewKind::FileChange,
        _ => ReviewKind::Tool,
    };
    let mut choices =
        vec![Choice::Accept, Choice::AcceptForSession, Choice::Decline, Choice::Cancel];
    if options.iter().all(|option| option.kind != "allow_once") {
        choices.drain(..2);
    }
    let mut subject = Subject::new(kind, summary(agent, &call), choices);
    subject.call = Some(call.tool_call_id.clone());
    subject.tool = known_name(agent, &call);
    subject.command = command(agent, &call).map(str::to_owned);
    subject.detail = Some(call.text()).filter(|text| !text.is_empty());
    subject.input.clone_from(&call.raw_input);
    let in_input = |key| call.raw_input.as_ref()?.get(key)?.as_str().filter(|it| !it.is_empty());
    subject.cwd =
        ["cwd", "workdir", "directory"].into_iter().find_map(in_input).map(|it| cwd.join(it));
    if kind == ReviewKind::FileChange {
        subject.paths = call.locations.iter().flatten().map(|it| it.path.clone()).collect();
        subject.paths.extend(call.changes().map(|(path, ..)| path.into()));
        subject.resolve_paths(cwd).await;
        subject.paths.sort();
        subject.paths.dedup();
        let diff = tokio::task::spawn_blocking(move || diff(&call)).await;
        subject.diff = diff.ok().filter(|diff| !diff.is_empty());
    }
    subject
}

fn diff(call: &Call) -> String {
    let unified = |(path, old, new): (&str, Option<&str>, &str)| {
        let name = path.replace(char::is_control, "\u{fffd}");
        let diff =
            TextDiff::configure().timeout(DIFF_EFFORT).diff_lines(old.unwrap_or_default(), new);
        diff.unified_diff().header(old.map_or("/dev/null", |_| &name), &name).to_string()
    };
    call.changes().map(unified).collect()
}
