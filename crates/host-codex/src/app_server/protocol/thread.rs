//! Threads: opening, reading, listing and archiving them.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Acknowledged, Page};
use crate::{ApprovalPolicy, CodexPermissions, Reviewer, Sandbox};

/// How a thread runs. Send all of it again with each resume: Codex restores only some.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ThreadSettings {
    /// The working directory. Naming a git repository in a writable start makes Codex record it as
    /// trusted in the user's `config.toml`; the [server's own](crate::app_server::Options::cwd) is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// The model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What commands may touch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// The name of a permissions profile, in place of a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<String>,
    /// When approval is asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_policy: Option<ApprovalPolicy>,
    /// Who is asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals_reviewer: Option<Reviewer>,
    /// Instructions for the model. A resume or a fork ignores them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub developer_instructions: Option<String>,
    /// Overrides of `config.toml`, under dotted keys.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
}

/// Leaves out the configuration's values, which may hold secrets.
impl fmt::Debug for ThreadSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadSettings")
            .field("cwd", &self.cwd)
            .field("model", &self.model)
            .field("sandbox", &self.sandbox)
            .field("approval_policy", &self.approval_policy)
            .field("config", &self.config.keys().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

request! {
    "thread/start" -> OpenedThread;
    /// Starts a thread. It has no file until its first turn.
    #[derive(Default)]
    pub struct StartThread {
        /// How it runs.
        #[serde(flatten)]
        pub settings: ThreadSettings,
    }
}

impl StartThread {
    /// A start with these settings.
    pub fn new(settings: ThreadSettings) -> Self {
        Self { settings }
    }
}

request! {
    "thread/resume" -> OpenedThread;
    /// Loads a thread and takes its writer's lock. Its active goal and its queued input start to run.
    pub struct ResumeThread {
        thread_id: String,
        exclude_turns: bool,
        #[serde(flatten)]
        settings: ThreadSettings,
    }
}

impl ResumeThread {
    /// A resume with these settings.
    pub fn new(thread: impl Into<String>, settings: ThreadSettings) -> Self {
        Self { thread_id: thread.into(), exclude_turns: true, settings }
    }
}

request! {
    "thread/fork" -> OpenedThread;
    /// Starts a thread with the history of another.
    pub struct ForkThread {
        thread_id: String,
        exclude_turns: bool,
        #[serde(flatten)]
        settings: ThreadSettings,
        /// The last turn to keep; by default the newest.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub last_turn_id: Option<String>,
    }
}

impl ForkThread {
    /// A fork of all of `parent`, with these settings.
    pub fn new(parent: impl Into<String>, settings: ThreadSettings) -> Self {
        Self { thread_id: parent.into(), exclude_turns: true, settings, last_turn_id: None }
    }
}

macro_rules! thread_request {
    ($method:literal -> $response:ty; $name:ident $doc:literal) => {
        request! {
            $method -> $response;
            #[doc = $doc]
            pub struct $name { thread_id: String }
        }

        impl $name {
            /// The request for this thread.
            pub fn new(thread: impl Into<String>) -> Self {
                Self { thread_id: thread.into() }
            }
        }
    };
}

thread_request!("thread/read" -> FoundThread; ReadThread "Describes a thread without loading it.");
thread_request!("thread/archive" -> Acknowledged; ArchiveThread
    "Archives a thread, interrupting its turn. Its history stays readable.");
thread_request!("thread/unarchive" -> FoundThread; UnarchiveThread
    "Lets an archived thread be resumed again.");
thread_request!("thread/queue/list" -> Page<Value>; ListQueue
    "Lists the first page of the input that is queued in a thread.");

request! {
    "thread/list" -> Page<Thread>;
    /// Lists one page of threads, newest first. Threads with only shell turns are left out.
    #[derive(Default)]
    pub struct ListThreads {
        /// Whether to list the archived ones instead.
        pub archived: bool,
        /// Where the page starts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
    }
}

received! {
    /// A conversation.
    pub struct Thread {
        /// Its id.
        pub id: String,
        /// Its working directory.
        pub cwd: PathBuf,
        /// Its file, which may not exist yet.
        pub path: Option<PathBuf>,
        /// Its state in this server, whatever it does in another.
        pub status: ThreadStatus,
    }
}

/// A thread's state in one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum ThreadStatus {
    /// This server does not hold it.
    NotLoaded,
    /// No turn runs.
    Idle,
    /// No turn runs, and the last one failed.
    SystemError,
    /// A turn runs.
    Active,
    /// A state from a later Codex.
    #[serde(other)]
    Unknown,
}

received! {
    /// A result that describes a thread.
    pub struct FoundThread {
        /// The thread.
        pub thread: Thread,
    }
}

received! {
    /// A thread that was opened, with the settings in effect, which may not be those asked for.
    pub struct OpenedThread {
        /// The thread.
        pub thread: Thread,
        /// The working directory.
        pub cwd: PathBuf,
        /// The model.
        pub model: String,
        /// The reasoning effort.
        pub reasoning_effort: Option<String>,
        approval_policy: Value,
        approvals_reviewer: Value,
        sandbox: Value,
        #[serde(default)]
        active_permission_profile: Value,
    }
}

impl OpenedThread {
    pub(crate) fn profile(&self) -> Option<&str> {
        self.active_permission_profile["id"].as_str()
    }

    /// The permissions. One that has no typed form here is left out.
    pub fn permissions(&self) -> CodexPermissions {
        CodexPermissions::reported(&self.approval_policy, &self.approvals_reviewer, &self.sandbox)
    }
}
