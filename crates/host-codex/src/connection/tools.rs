//! Items as tool calls.

use std::fmt::Write;

use harness_session::{ToolCall, ToolResult, host::Activity};
use serde_json::{Value, json};

use crate::app_server::protocol::{FileChange, FileUpdate, Item, ItemStatus, UpdateKind, parse};

const COMMAND: &str = "commandExecution";
const FILE_CHANGE: &str = "fileChange";
/// The tools that have no type of their own, and the field that says what each does.
const OTHER_TOOLS: [(&str, &str); 6] = [
    ("webSearch", "query"),
    ("imageView", "path"),
    ("imageGeneration", "revisedPrompt"),
    ("dynamicToolCall", "tool"),
    ("collabAgentToolCall", "tool"),
    ("sleep", "type"),
];
const NOT_TOOLS: [&str; 6] = [
    "reasoning",
    "plan",
    "hookPrompt",
    "contextCompaction",
    "subAgentActivity",
    "functionCallOutput",
];

pub(super) fn is_known(kind: &str) -> bool {
    NOT_TOOLS.contains(&kind) || summary_field(kind).is_some()
}

fn summary_field(kind: &str) -> Option<&'static str> {
    OTHER_TOOLS.iter().find(|(tool, _)| *tool == kind).map(|(_, field)| *field)
}

pub(super) fn started(item: Item) -> Activity {
    let call = match item {
        Item::Command(command) => {
            let input = json!({"command": command.command, "cwd": command.cwd});
            ToolCall::new(command.id, COMMAND, one_line(&command.command), input)
        }
        Item::FileChange(change) => {
            ToolCall::new(&change.id, FILE_CHANGE, paths(&change), json!({"diff": diff(&change)}))
        }
        Item::McpToolCall(call) => {
            let name = format!("mcp__{}__{}", call.server, call.tool);
            ToolCall::new(call.id, name, one_line(&call.arguments.to_string()), call.arguments)
        }
        Item::Other(other) => {
            let Some(field) = summary_field(&other.kind) else { return Activity::Working };
            let input: Value = parse(&other.json).unwrap_or_default();
            let summary = one_line(input[field].as_str().unwrap_or_default());
            ToolCall::new(other.id, other.kind, summary, input)
        }
        Item::UserMessage(_) | Item::AgentMessage(_) => return Activity::Working,
    };
    Activity::ToolStarted(Box::new(call))
}

pub(super) fn ended(item: Item) -> Activity {
    let result = match item {
        Item::Command(command) => {
            let ok = command.succeeded();
            let mut result = ToolResult::new(
                command.id,
                COMMAND,
                ok,
                command.aggregated_output.unwrap_or_default(),
            );
            result.cut = omitted(&result.output).unwrap_or(0);
            result
        }
        Item::FileChange(change) => {
            ToolResult::new(change.id, FILE_CHANGE, change.status == ItemStatus::Completed, "")
        }
        Item::McpToolCall(call) => {
            let blocks = call.result.iter().filter_map(|result| result["content"].as_array());
            let texts = blocks.flatten().map(|block| &block["text"]);
            let texts = texts.chain(call.error.iter().map(|error| &error["message"]));
            let output = texts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n");
            let name = format!("mcp__{}__{}", call.server, call.tool);
            ToolResult::new(call.id, name, call.status == ItemStatus::Completed, output)
        }
        Item::Other(other) if summary_field(&other.kind).is_some() => {
            let item: Value = parse(&other.json).unwrap_or_default();
            let ok = item["status"].as_str().is_none_or(|status| status == "completed");
            ToolResult::new(other.id, other.kind, ok, "")
        }
        _ => return Activity::Working,
    };
    Activity::ToolEnded(Box::new(result))
}

/// Codex keeps 1 MiB of an output, and says in its middle how much it left out.
fn omitted(output: &str) -> Option<u64> {
    let (before, _) =
        output.get(output.floor_char_boundary(500_000)..)?.split_once(" bytes omitted ...")?;
    before.rsplit_once("... ")?.1.parse().ok()
}

/// The start of a text's first line, with a mark if there is more.
pub(super) fn one_line(text: &str) -> String {
    let text = text.trim();
    let line = text.lines().next().unwrap_or_default();
    let line = &line[..line.floor_char_boundary(200)];
    if line.len() < text.len() { format!("{line} …") } else { line.to_owned() }
}

pub(super) fn paths(change: &FileChange) -> String {
    let paths: Vec<_> = change.changes.iter().map(|update| update.path.as_str()).collect();
    one_line(&paths.join(", "))
}

/// The whole change as a unified diff.
pub(super) fn diff(change: &FileChange) -> String {
    let mut out = String::new();
    for FileUpdate { path, kind, diff } in &change.changes {
        let count = diff.split_inclusive('\n').count();
        let (old, new, whole) = match kind {
            UpdateKind::Add => ("/dev/null", &**path, Some(('+', format!("-0,0 +1,{count}")))),
            UpdateKind::Delete => (&**path, "/dev/null", Some(('-', format!("-1,{count} +0,0")))),
            UpdateKind::Update { move_path: Some(moved) } => (&**path, &**moved, None),
            UpdateKind::Update { move_path: None } | UpdateKind::Unknown => {
                (&**path, &**path, None)
            }
        };
        let _ = writeln!(out, "--- {old}\n+++ {new}");
        match whole {
            Some((sign, range)) => {
                let _ = writeln!(out, "@@ {range} @@");
                out.extend(diff.split_inclusive('\n').map(|line| format!("{sign}{line}")));
            }
            None => out.push_str(diff),
        }
        if !out.ends_with('\n') {
            out.push('\n');
        }
    }
    out
}
