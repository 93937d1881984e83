//! The diff of a file change. The host sends only the tool's input.

use std::{fs, io, path::Path, time::Duration};

use similar::TextDiff;

use super::input_text;
use crate::wire::inbound::Ask;

/// A larger file is not read, and a larger result is not built.
const MOST_BYTES: usize = 8 * 1024 * 1024;
/// After this long the diff is still right, but no longer the shortest.
const EFFORT: Duration = Duration::from_millis(500);

enum Change {
    Write(String),
    Edit { old: String, new: String, all: bool },
}

/// `None` where the change cannot be shown truly. The review still has the input.
pub(super) async fn diff(ask: &Ask, cwd: &Path) -> Option<String> {
    let text = |field| input_text(ask, field).map(str::to_owned);
    let change = match ask.tool_name.as_str() {
        "Write" => Change::Write(text("content")?),
        "Edit" => {
            let all = ask.input.as_ref()?.get("replace_all").is_some_and(|all| all == true);
            Change::Edit { old: text("old_string")?, new: text("new_string")?, all }
        }
        _ => return None,
    };
    let path = cwd.join(input_text(ask, "file_path")?);
    tokio::task::spawn_blocking(move || unified(&path, change)).await.ok()?
}

fn unified(path: &Path, change: Change) -> Option<String> {
    let name = path.display().to_string().replace(char::is_control, "\u{fffd}");
    let (before, old_name) = match fs::metadata(path) {
        Ok(file) if file.is_file() && file.len() <= MOST_BYTES as u64 => {
            (fs::read_to_string(path).ok(), name.as_str())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => (Some(String::new()), "/dev/null"),
        _ => (None, name.as_str()),
    };
    let (before, after) = match change {
        Change::Write(content) => (before?, content),
        Change::Edit { old, new, all } => {
            // The host matches an edit against the file with LF line ends.
            let before = before.map(|text| text.replace("\r\n", "\n"));
            let after = before.as_deref().and_then(|before| edited(before, &old, &new, all));
            before.zip(after).unwrap_or((old, new))
        }
    };
    let diff = TextDiff::configure().timeout(EFFORT).diff_lines(&before, &after);
    Some(diff.unified_diff().header(old_name, &name).to_string())
}

fn edited(before: &str, old: &str, new: &str, all: bool) -> Option<String> {
    let count = before.matches(old).take(if all { usize::MAX } else { 1 }).count();
    (count > 0 && count.saturating_mul(new.len()) <= MOST_BYTES)
        .then(|| before.replacen(old, new, count))
}
