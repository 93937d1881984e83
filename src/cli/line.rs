//! The lines of `--json` that are not journal entries.

use collab_api::{Reply, Stopped};
use collab_core::{Error, SessionId, task};
use harness_session::{
    Entry, Status,
    host::{Conversation, Diagnosis, Model},
};
use proc_group::Scope;
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::Serialize;

use crate::plan::{Amended, Collected, NodeEvent, NodeStatus, TaskStatus};

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Line<'a> {
    /// What a session is doing.
    Status(&'a Status),
    /// The proof that `stop` got.
    Stopped(&'a Stopped),
    /// `serve` listens on `address`. The `url` holds the `token`; the other two can only read.
    Serving {
        address: std::net::SocketAddr,
        url: &'a str,
        token: &'a str,
        read_url: &'a str,
        read_token: &'a str,
    },
    /// Something that waits for a person.
    Waiting(&'a collab_api::Waiting),
    /// The configuration that `doctor` found in force.
    Config {
        file: Option<&'a std::path::Path>,
        settings: &'a [collab_plan::Setting],
        problem: Option<&'a Error>,
    },
    /// A session is gone from the store.
    Removed { session: SessionId },
    /// A conversation in a host's own files.
    Conversation {
        host: &'a str,
        #[serde(flatten)]
        conversation: &'a Conversation,
    },
    /// A model that a host offers.
    Model(&'a Model),
    /// Where a plan's task stands.
    Task(&'a TaskStatus),
    /// A plan that passed `task run --dry-run`. Each round comes after earlier ones only.
    Plan { task: &'a task::TaskId, rounds: &'a [Vec<task::SubtaskId>] },
    /// What `task run --amend` changed.
    Amended {
        task: &'a task::TaskId,
        #[serde(flatten)]
        amended: &'a Amended,
    },
    /// The file that `task new` wrote.
    Written { path: &'a str },
    /// A subtask's saved work. Bytes that are not UTF-8 are replaced.
    Diff { task: &'a task::TaskId, subtask: &'a task::SubtaskId, patch: &'a str },
    /// A worktree that `gc` found no use for.
    Worktree(&'a Collected),
    /// A task is gone from the store.
    TaskRemoved { task: &'a task::TaskId },
    /// An envelope in a task's record.
    Envelope(&'a task::Entry),
    /// The result that `task recover` found. No check has accepted it yet.
    Recovered { task: &'a task::TaskId, subtask: &'a task::SubtaskId, text: &'a str },
    /// The target of `land` holds a branch.
    Landed {
        branch: &'a str,
        /// The merge commit, or null if the target already held the branch.
        commit: Option<&'a str>,
    },
    /// `land` has left a branch out.
    Rejected {
        branch: &'a str,
        #[serde(flatten)]
        outcome: &'a collab_git::LandOutcome,
    },

    /// What a node has done.
    Node(&'a NodeEvent),
    /// A node, as `node ls` and `node drain` find it.
    NodeStatus(&'a NodeStatus),
    /// What `verify` read. Each damaged stream has an `error` line of its own.
    Verified { streams: u64, records: u64, damaged: u64 },
    /// What `doctor` found out about a host.
    Host {
        host: &'a str,
        #[serde(flatten)]
        diagnosis: &'a Diagnosis,
    },
    /// What `doctor` found out about the store.
    Store { ok: bool, exists: bool, problem: Option<&'a Error> },
    /// The proof that `doctor` got for a trial process.
    Containment { scope: Option<Scope>, problem: Option<&'a Error> },
    /// Something to know that does not stop the command.
    Warning { message: &'a str },
    /// A refusal or a failure.
    Error(&'a Error),
}

/// One line of `collab --json`. Later releases add types and fields, and remove none.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Output<'a> {
    Entry(Entry),
    Reply(Reply),
    Line(Line<'a>),
}

pub(super) fn schema() -> Schema {
    SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<Output<'_>>()
}
