//! The records of a rollout. A line that is torn or unknown is skipped.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use harness_session::host::{Conversation, parse_line};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::backwards::Backwards;
use crate::CodexPermissions;

const LONGEST_SETTINGS: u64 = 4 * 1024 * 1024;

#[derive(Deserialize)]
struct Record<T> {
    r#type: String,
    payload: T,
}

/// The payload of a line that has one of these types.
pub(super) fn payload<T: DeserializeOwned>(line: &[u8], types: &[&str]) -> Option<T> {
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

/// The latest text from the developer that has `tag` in it.
pub(super) fn last_told(path: &Path, tag: &str) -> io::Result<Option<String>> {
    #[derive(Deserialize)]
    struct Message {
        role: String,
        content: Vec<Part>,
    }
    #[derive(Deserialize)]
    struct Part {
        #[serde(default)]
        text: String,
    }
    let tagged = memchr::memmem::Finder::new(tag);
    let mut lines = Backwards::new(File::open(path)?, LONGEST_SETTINGS)?;
    while let Some(line) = lines.next()? {
        if tagged.find(&line).is_some()
            && let Some(Message { role, content }) = payload(&line, &["response_item"])
            && role == "developer"
        {
            return Ok(content.into_iter().map(|part| part.text).find(|text| text.contains(tag)));
        }
    }
    Ok(None)
}

/// Only the latest calls can be waiting for approval.
pub(super) fn stays_in_sandbox(path: &Path, call: &str) -> io::Result<bool> {
    #[derive(Deserialize)]
    struct Call {
        call_id: String,
        arguments: String,
    }

    let mut lines = Backwards::new(File::open(path)?, LONGEST_SETTINGS)?;
    for _ in 0..256 {
        let Some(line) = lines.next()? else { break };
        if let Some(found) =
            payload::<Call>(&line, &["response_item"]).filter(|it| it.call_id == call)
        {
            let arguments: Value = parse_line(found.arguments.as_bytes())?;
            let wanted = &arguments["sandbox_permissions"];
            return Ok(wanted.is_null() || wanted == "use_default");
        }
    }
    Ok(false)
}
