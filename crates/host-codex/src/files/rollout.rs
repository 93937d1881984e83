//! The records of a rollout. A line that is torn or unknown is skipped.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use harness_session::{
    Usage,
    host::{Conversation, parse_line},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::backwards::Backwards;
use crate::CodexPermissions;

const LONGEST_SETTINGS: u64 = 4 * 1024 * 1024;
/// The record of a turn's end repeats its answer.
const LONGEST_ENDING: u64 = 64 * 1024 * 1024;

#[derive(Deserialize)]
struct Record<T> {
    r#type: String,
    payload: T,
}

/// The payload of a line that has one of these types.
fn payload<T: DeserializeOwned>(line: &[u8], types: &[&str]) -> Option<T> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    // Searching is much faster than parsing, and most lines are of other types.
    types.iter().find(|name| memchr::memmem::find(line, name.as_bytes()).is_some())?;
    let record: Record<T> = parse_line(line).ok()?;
    types.contains(&record.r#type.as_str()).then_some(record.payload)
}

/// The directory, model and permissions of the last turn; the directory alone if there was none.
pub(super) fn latest_settings(path: &Path) -> io::Result<Option<Conversation>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Context {
        cwd: Option<PathBuf>,
        model: Option<String>,
        approval_policy: Value,
        approvals_reviewer: Value,
        sandbox_policy: Value,
    }
    let mut lines = Backwards::new(File::open(path)?, LONGEST_SETTINGS)?;
    while let Some(line) = lines.next()? {
        if let Some(found) = payload::<Context>(&line, &["turn_context", "session_meta"]) {
            let Context { approval_policy, approvals_reviewer, sandbox_policy, .. } = &found;
            let permissions =
                CodexPermissions::reported(approval_policy, approvals_reviewer, sandbox_policy);
            let mut conversation = Conversation::default();
            (conversation.cwd, conversation.model) = (found.cwd, found.model);
            conversation.permissions = permissions.into();
            return Ok(Some(conversation));
        }
    }
    Ok(None)
}

/// What a rollout holds about one turn.
#[derive(Debug, Default)]
pub(crate) struct SavedTurn {
    pub(crate) usage: Option<Usage>,
    /// Whether it ran to its end with no error.
    pub(crate) completed: bool,
    pub(crate) last_message: Option<String>,
}

pub(super) fn saved_turn(path: &Path, id: &str) -> io::Result<SavedTurn> {
    #[derive(Deserialize)]
    struct Entry {
        turn_id: String,
        r#type: Option<String>,
        turn_token_usage: Option<Tokens>,
        last_agent_message: Option<String>,
        error: Option<Value>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Tokens {
        input_tokens: u64,
        cached_input_tokens: u64,
        output_tokens: u64,
        reasoning_output_tokens: u64,
    }
    let mut saved = SavedTurn::default();
    let mut lines = Backwards::new(File::open(path)?, LONGEST_ENDING)?;
    while let Some(line) = lines.next()? {
        let entry = payload::<Entry>(&line, &["event_msg", "token_usage_record"]);
        let Some(entry) = entry.filter(|entry| entry.turn_id == id) else { continue };
        if let Some(tokens) = entry.turn_token_usage {
            let usage = saved.usage.insert(Usage::default());
            usage.input_tokens = tokens.input_tokens;
            usage.cached_input_tokens = tokens.cached_input_tokens;
            usage.output_tokens = tokens.output_tokens;
            usage.reasoning_tokens = tokens.reasoning_output_tokens;
            break;
        }
        match entry.r#type.as_deref() {
            Some("task_started") => break,
            Some("task_complete") => {
                (saved.completed, saved.last_message) =
                    (entry.error.is_none(), entry.last_agent_message);
            }
            _ => {}
        }
    }
    Ok(saved)
}
