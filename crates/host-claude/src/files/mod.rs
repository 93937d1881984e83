//! Claude Code's own files. They are only ever read, and never on the runtime's threads.

mod history;
mod id;
mod job;
mod owner;
mod project;
mod rows;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;

use std::{
    cmp::Reverse,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use collab_core::{Code, Error, TurnId};
use harness_session::host::{Conversation, Owner, Recorded, parse_line};
use proc_group::ProcessId;
use serde::de::DeserializeOwned;

pub(crate) use id::ConversationId;
pub(crate) use job::Job;
use owner::Holders;
pub(crate) use project::Rules;
use summary::Summary;

/// The host's configuration folder.
#[derive(Debug, Clone)]
pub(crate) struct Home(PathBuf);

impl Home {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) async fn inspect(&self, id: ConversationId) -> Result<Conversation, Error> {
        let found = self.read(move |home| {
            let Some(path) = home.transcript(id)? else { return Ok(None) };
            describe(id, path, &Holders::read(&home.0)?).map(Some)
        });
        found.await?.ok_or_else(|| {
            let message = format!("Claude Code has no conversation {id} in {}", self.0.display());
            Error::new(Code::UnknownConversation, message)
        })
    }

    pub(crate) async fn newest(&self, limit: usize) -> Result<Vec<Conversation>, Error> {
        self.read(move |home| {
            let mut found = Vec::new();
            for project in entries(&home.0.join("projects"))? {
                found.extend(entries(&project)?.into_iter().filter_map(|path| {
                    let id = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.parse().ok()?;
                    Some((Reverse(modified(&path)?), id, path))
                }));
            }
            found.sort_unstable();
            let holders = Holders::read(&home.0)?;
            let described = found.into_iter().map(|(_, id, path)| describe(id, path, &holders));
            described.filter(|found| !found.as_ref().is_err_and(is_absent)).take(limit).collect()
        })
        .await
    }

    pub(crate) async fn refuse_if_held(&self, id: ConversationId) -> Result<(), Error> {
        match self.read(move |home| Ok(Holders::read(&home.0)?.of(id))).await? {
            Some(Owner { pid: Some(pid), alive: Some(true), .. }) => {
                let message = format!(
                    "process {pid} has the conversation {id} open; end it, or fork the conversation"
                );
                Err(Error::new(Code::ConversationInUse, message))
            }
            _ => Ok(()),
        }
    }

    /// The id of the conversation's last message.
    pub(crate) async fn last_message(&self, id: ConversationId) -> Result<Option<String>, Error> {
        self.read(move |home| match home.transcript(id)? {
            Some(path) => Ok(Summary::read(&mut File::open(path)?)?.last_message),
            None => Ok(None),
        })
        .await
    }

    /// Whether the conversation ends in a tool call that a hook deferred, which a resume would run.
    pub(crate) async fn has_deferred_tool(&self, id: ConversationId) -> Result<bool, Error> {
        self.read(move |home| match home.transcript(id)? {
            Some(path) => Ok(Summary::read(&mut File::open(path)?)?.has_deferred_tool),
            None => Ok(false),
        })
        .await
    }

    /// The rules of the project in `cwd`, if it has configuration that the user has not trusted in
    /// the file `state`.
    pub(crate) async fn untrusted_project(
        &self,
        cwd: PathBuf,
        state: PathBuf,
    ) -> Result<Option<Rules>, Error> {
        self.read(move |home| Ok(project::untrusted(&cwd, &home.0, &state))).await
    }

    pub(crate) async fn has_transcript(&self, id: ConversationId) -> Result<bool, Error> {
        self.read(move |home| Ok(home.transcript(id)?.is_some())).await
    }

    pub(crate) async fn history(
        &self,
        id: ConversationId,
        turns: Vec<TurnId>,
    ) -> Result<Vec<Recorded>, Error> {
        self.read(move |home| match home.transcript(id)? {
            Some(path) => history::read(File::open(path)?, &turns),
            // There is no transcript until the first prompt.
            None => Ok(vec![Recorded::Absent; turns.len()]),
        })
        .await
    }

    /// What the files say of the background session with this id and command key.
    pub(crate) async fn job(&self, id: ConversationId, key: &str) -> Result<Job, Error> {
        let key = key.to_owned();
        self.read(move |home| {
            let (turn, continued) = match home.transcript(id)? {
                Some(path) => history::read_first(File::open(path)?)?,
                None => (Recorded::Absent, false),
            };
            Ok(Job { turn, respawned: continued || job::is_respawned(&home.0, &key) })
        })
        .await
    }

    /// The processes that hold the conversation, or `None` if one cannot be seen from here.
    pub(crate) async fn workers(
        &self,
        id: ConversationId,
    ) -> Result<Option<Vec<ProcessId>>, Error> {
        self.read(move |home| Ok(Holders::read(&home.0)?.processes(id))).await
    }

    /// A project's folder cannot be derived from its path, and a resume elsewhere does not move the
    /// file, so every project is tried.
    fn transcript(&self, id: ConversationId) -> io::Result<Option<PathBuf>> {
        let name = format!("{id}.jsonl");
        let paths =
            entries(&self.0.join("projects"))?.into_iter().map(|project| project.join(&name));
        Ok(paths.filter_map(|path| Some((modified(&path)?, path))).max().map(|(_, path)| path))
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Home) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let home = self.clone();
        let result = tokio::task::spawn_blocking(move || work(&home)).await;
        result.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            let what = format!("cannot read Claude Code's files in {}", self.0.display());
            Error::caused(Code::Io, what, error)
        })
    }
}

fn describe(id: ConversationId, path: PathBuf, holders: &Holders) -> io::Result<Conversation> {
    let mut file = File::open(&path)?;
    let summary = Summary::read(&mut file)?;
    let mut conversation = Conversation::default();
    conversation.native_id = id.to_string();
    conversation.path = path;
    conversation.cwd = summary.cwd;
    conversation.model = summary.model;
    conversation.permissions = summary.mode.map(Into::into).unwrap_or_default();
    conversation.owner = holders.of(id);
    conversation.updated_at = file.metadata()?.modified()?.try_into().ok();
    Ok(conversation)
}

/// One of the host's small JSON files, unless it is missing or being rewritten.
fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = read_small(path)?;
    parse_line(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).ok()
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    const MOST_BYTES: u64 = 16 * 1024 * 1024;
    modified(path)?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// `None` for anything but a regular file: opening a pipe would block.
fn modified(path: &Path) -> Option<std::time::SystemTime> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?.modified().ok()
}

/// The paths in a folder, which need not exist.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
