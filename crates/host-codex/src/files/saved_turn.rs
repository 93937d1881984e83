//! What a rollout holds about one turn.

use std::{fs::File, io, path::Path};

use collab_core::task::{ResultSource, RunResult};
use harness_session::Usage;
use serde::Deserialize;
use serde_json::Value;

use super::{backwards::Backwards, rollout::payload};

/// The record of a turn's end repeats its answer.
const LONGEST_ENDING: u64 = 64 * 1024 * 1024;
const LONGEST_COUNT: u64 = 64 * 1024;

#[derive(Deserialize)]
struct Entry {
    turn_id: String,
    #[serde(default)]
    r#type: String,
    turn_token_usage: Option<Tokens>,
    last_agent_message: Option<String>,
    error: Option<Value>,
    item: Option<Item>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input_tokens: u64,
    cached_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

#[derive(Deserialize)]
struct Item {
    r#type: String,
    exit_code: Option<i32>,
    aggregated_output: Option<String>,
}

/// A turn that ran to its end with no error.
pub(crate) struct Completed {
    pub(crate) result: Option<RunResult>,
}

/// The first thing that `pick` finds among the turn's entries, from the last back to the turn's start.
fn search<T>(
    path: &Path,
    turn: &str,
    longest: u64,
    mut pick: impl FnMut(Entry) -> Option<T>,
) -> io::Result<Option<T>> {
    let mut lines = Backwards::new(File::open(path)?, longest)?;
    while let Some(line) = lines.next()? {
        let entry = payload::<Entry>(&line, &["event_msg", "token_usage_record"]);
        let Some(entry) = entry.filter(|entry| entry.turn_id == turn) else { continue };
        if entry.r#type == "task_started" {
            break;
        }
        if let Some(found) = pick(entry) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

pub(super) fn usage(path: &Path, turn: &str) -> io::Result<Option<Usage>> {
    search(path, turn, LONGEST_COUNT, |entry| {
        let (tokens, mut usage) = (entry.turn_token_usage?, Usage::default());
        usage.input_tokens = tokens.input_tokens;
        usage.cached_input_tokens = tokens.cached_input_tokens;
        usage.output_tokens = tokens.output_tokens;
        usage.reasoning_tokens = tokens.reasoning_output_tokens;
        Some(usage)
    })
}

fn first_turn(path: &Path) -> io::Result<Option<String>> {
    let (mut lines, mut first) = (Backwards::new(File::open(path)?, LONGEST_COUNT)?, None);
    while let Some(line) = lines.next()? {
        let entry = payload::<Entry>(&line, &["event_msg"]);
        let start = entry.filter(|entry| entry.r#type == "task_started");
        first = start.map(|entry| entry.turn_id).or(first);
    }
    Ok(first)
}

/// With no id, the thread's first turn.
pub(super) fn completed(path: &Path, turn: Option<String>) -> io::Result<Option<Completed>> {
    let turn = if turn.is_some() { turn } else { first_turn(path)? };
    let Some(turn) = &turn else { return Ok(None) };
    let end = search(path, turn, LONGEST_ENDING, |entry| {
        (entry.r#type == "task_complete").then_some(entry)
    })?;
    let Some(end) = end.filter(|end| end.error.is_none()) else { return Ok(None) };
    if let Some(text) = end.last_agent_message.filter(|text| !text.trim().is_empty()) {
        return Ok(Some(Completed {
            result: Some(RunResult::new(ResultSource::AgentMessage, text)),
        }));
    }
    let command = search(path, turn, LONGEST_ENDING, |entry| {
        entry.item.filter(|item| item.r#type == "CommandExecution")
    })?;
    let output =
        command.filter(|item| item.exit_code == Some(0)).and_then(|item| item.aggregated_output);
    Ok(Some(Completed {
        result: output.map(|text| RunResult::new(ResultSource::CommandOutput, text)),
    }))
}
