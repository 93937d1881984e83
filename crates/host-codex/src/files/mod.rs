//! Codex's files, read without starting it and away from the runtime's threads.

mod backwards;
mod owner;
mod rollout;
mod saved_turn;

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use collab_core::{Code, Error};
use harness_session::{Usage, host::Conversation};
use uuid::Uuid;

use saved_turn::Completed;

const ARCHIVE: &str = "archived_sessions";
/// Each folder of rollouts, and how deep they lie in it: `sessions/YYYY/MM/DD`.
const FOLDERS: [(&str, usize); 2] = [("sessions", 3), (ARCHIVE, 0)];

/// The id as Codex writes it. Nothing else may become part of a path.
pub(crate) fn thread_id(text: &str) -> Result<String, Error> {
    let id = Uuid::try_parse(text.trim()).map_err(|_| {
        Error::new(Code::InvalidArgument, format!("{text:?} is not the id of a Codex thread"))
    })?;
    Ok(id.to_string())
}

pub(crate) async fn inspect(home: PathBuf, id: &str) -> Result<Conversation, Error> {
    let id = thread_id(id)?;
    let message = format!("codex has no thread {id} in {}", home.display());
    let found = unblock(move || {
        locate(&home, &id)?.map_or(Ok(None), |(time, path)| describe(&home, id, path, time))
    });
    found.await?.ok_or_else(|| Error::new(Code::UnknownConversation, message))
}

pub(crate) async fn newest(home: PathBuf, limit: usize) -> Result<Vec<Conversation>, Error> {
    unblock(move || {
        let mut newest = BinaryHeap::new();
        each_rollout(&home, &mut |id, path| {
            newest.extend(modified(&path).map(|time| Reverse((time, path, id.to_owned()))));
            if newest.len() > limit {
                newest.pop();
            }
        })?;
        let mut conversations = Vec::new();
        for Reverse((time, path, id)) in newest.into_sorted_vec() {
            conversations.extend(describe(&home, id, path, time)?);
        }
        Ok(conversations)
    })
    .await
}

/// What one turn used, by the rollout at `path`.
pub(crate) async fn turn_usage(path: PathBuf, turn: String) -> Result<Option<Usage>, Error> {
    unblock(move || saved_turn::usage(&path, &turn).map_err(about(&path))).await
}

/// The turn, or else the thread's first, if the rollout says that it completed.
pub(crate) async fn completed_turn(
    home: PathBuf,
    thread: &str,
    turn: Option<String>,
) -> Result<Option<Completed>, Error> {
    let thread = thread_id(thread)?;
    unblock(move || {
        let Some((_, path)) = locate(&home, &thread)? else { return Ok(None) };
        saved_turn::completed(&path, turn).map_err(about(&path))
    })
    .await
}

/// The latest developer message with `tag` in the rollout at `path`.
pub(crate) async fn last_told(path: PathBuf, tag: &'static str) -> Result<Option<String>, Error> {
    unblock(move || rollout::last_told(&path, tag).map_err(about(&path))).await
}

/// Whether the rollout at `path` shows that the model did not ask to leave the sandbox in this call.
pub(crate) async fn stays_in_sandbox(path: PathBuf, call: String) -> bool {
    unblock(move || rollout::stays_in_sandbox(&path, &call)).await.unwrap_or(false)
}

fn locate(home: &Path, id: &str) -> io::Result<Option<(SystemTime, PathBuf)>> {
    let mut newest = None;
    each_rollout(home, &mut |found, path| {
        if found == id {
            newest = newest.take().max(modified(&path).map(|time| (time, path)));
        }
    })?;
    Ok(newest)
}

async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await.map_err(io::Error::from).flatten();
    done.map_err(|error| Error::caused(Code::Io, "cannot read codex's files", error))
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// None for what is no file or is empty, as a kill during a thread's first moments leaves it.
fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() > 0)?.modified().ok()
}

fn each_rollout(home: &Path, visit: &mut dyn FnMut(&str, PathBuf)) -> io::Result<()> {
    FOLDERS.iter().try_for_each(|(folder, depth)| walk(&home.join(folder), *depth, visit))
}

fn walk(folder: &Path, depth: usize, visit: &mut dyn FnMut(&str, PathBuf)) -> io::Result<()> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(()),
        entries => entries.map_err(about(folder))?,
    };
    for entry in entries {
        let entry = entry.map_err(about(folder))?;
        match entry.file_name().to_str().and_then(id_in_name) {
            Some(id) => visit(id, entry.path()),
            None if depth > 0 => walk(&entry.path(), depth - 1, visit)?,
            None => {}
        }
    }
    Ok(())
}

/// The name is `rollout-YYYY-MM-DDThh-mm-ss-ID.jsonl`.
fn id_in_name(name: &str) -> Option<&str> {
    let id = name.strip_prefix("rollout-")?.strip_suffix(".jsonl")?.get(20..56)?;
    Uuid::try_parse(id).is_ok().then_some(id)
}

fn describe(
    home: &Path,
    id: String,
    path: PathBuf,
    time: SystemTime,
) -> io::Result<Option<Conversation>> {
    let mut conversation = match rollout::latest_settings(&path) {
        Ok(Some(conversation)) => conversation,
        Ok(None) => return Ok(None),
        // It was archived or deleted a moment ago.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(about(&path)(error)),
    };
    conversation.owner = owner::of(&home.join(format!("thread-writer-locks/{id}.lock")));
    conversation.archived = path.starts_with(home.join(ARCHIVE));
    conversation.updated_at = time.try_into().ok();
    (conversation.native_id, conversation.path) = (id, path);
    Ok(Some(conversation))
}
