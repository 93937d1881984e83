//! Telling a person who is not watching.

use std::{path::PathBuf, time::Duration};

use collab_core::{Code, Error, ReviewId, SessionId};
use proc_group::{Command, Limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const PATIENCE: Duration = Duration::from_secs(30);

/// A command that is run for each [`Notification`]. It gets that as JSON on its stdin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Notify {
    /// A line for `/bin/sh`. It is stored, so take any secret from a variable.
    pub command: String,
    /// What it is run for.
    #[serde(default = "Occasion::usual")]
    pub on: Vec<Occasion>,
    /// Where it runs. The default is the root of the file system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

/// What a [`Notification`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Occasion {
    /// Something waits for a person.
    #[serde(alias = "needs-input")]
    NeedsInput,
    /// A task has ended.
    #[serde(alias = "task-ended")]
    TaskEnded,
    /// Work has landed.
    Landed,
    /// A turn or a subtask has failed.
    Failed,
    /// A turn has ended, in any way.
    #[serde(alias = "turn-ended")]
    TurnEnded,
}

/// One piece of news. It is sent at least once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Notification {
    /// What it is about.
    #[serde(rename = "type")]
    pub occasion: Occasion,
    /// The same each time that it is sent, and that of no other.
    pub id: String,
    /// One line for a person.
    pub summary: String,
    /// The `collab` command that deals with it.
    pub command: String,
    /// The session, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// The review that waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewId>,
    /// The task, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

impl Occasion {
    fn usual() -> Vec<Self> {
        vec![Self::NeedsInput, Self::TaskEnded]
    }
}

impl Notification {
    /// One that names no session or task. Its summary is made one short line.
    pub fn new(occasion: Occasion, id: String, summary: &str, command: String) -> Self {
        Self {
            occasion,
            id,
            summary: one_line(summary),
            command,
            session: None,
            review: None,
            task: None,
        }
    }
}

pub(crate) fn one_line(text: &str) -> String {
    const WIDTH: usize = 200;
    let mut letters = text.trim().chars().map(|it| if it.is_control() { ' ' } else { it });
    let line: String = letters.by_ref().take(WIDTH).collect();
    if letters.next().is_some() { line + " …" } else { line }
}

impl Notify {
    /// Runs this line when something waits for a person, and when a task has ended.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), on: Occasion::usual(), cwd: None }
    }

    /// Runs the command once. It has 30 s, and whatever it leaves running is stopped.
    pub async fn deliver(&self, notification: &Notification) -> Result<(), Error> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &self.command]).current_dir(self.cwd.as_deref().unwrap_or("/".as_ref()));
        let input = format!("{}\n", json!(notification));
        let ran =
            shell.capture_with_input(input.as_bytes(), Limits::new(PATIENCE).max_bytes(4096)).await;
        let ran =
            ran.map_err(|error| Error::caused(Code::Io, "cannot run the notify command", error))?;
        let problem = match ran.exit() {
            Some(exit) if exit.success() => return Ok(()),
            Some(exit) => format!("ended with {exit}: {}", one_line(&ran.stderr_tail())),
            None => format!("did not end within {} s", PATIENCE.as_secs()),
        };
        Err(Error::new(Code::Io, format!("the notify command {problem}")))
    }
}
