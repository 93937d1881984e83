//! The two traits of an adapter.

use std::{
    ffi::OsString,
    fmt::{self, Debug},
    path::PathBuf,
    sync::Arc,
};

use async_trait::async_trait;
use collab_core::{Code, Error, TurnId};
use proc_group::{Grace, StopReport, TreeIdentity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Conversation, Diagnosis, HostEvent, McpServer, Model, Profile, Recorded, Secrets};
use crate::{Approvals, Decision, HostSettings, Permissions, Prompt, Settings};

/// A coding agent that can be started.
#[async_trait]
pub trait Host: Debug + Send + Sync + 'static {
    /// Its short lower-case name, as in [`Profile::host`].
    fn name(&self) -> &str;

    /// What a later process needs to start it the same way. Fails with [`Code::HostMissing`] when
    /// its program cannot be found.
    fn profile(&self) -> Result<Profile, Error>;

    /// The variables that the caller set for it. A worker is started with them; they are never stored.
    fn variables(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }

    /// Whether it has a feature. The session refuses a call that needs one that it lacks.
    ///
    /// Later releases add features, so give `false` for any that you do not know.
    fn supports(&self, feature: Feature) -> bool;

    /// The settings that the caller chose on the host itself, and no defaults.
    fn settings(&self) -> Settings {
        Settings::new()
    }

    /// Refuses values that it cannot take, such as another host's permissions.
    fn check(&self, settings: &HostSettings) -> Result<(), Error>;

    /// Starts its process and says nothing to it yet, so that the session can journal the process
    /// first. After an error, nothing runs.
    async fn start(&self, launch: Launch) -> Result<Started, Error>;

    /// Stops a tree whose connection is gone, such as one that a dead worker left.
    async fn stop_abandoned(&self, tree: &TreeRecord) -> Result<StopReport, Error> {
        Ok(tree.identity()?.stop(Grace::none()).await.into_report())
    }

    /// Drops what was kept to prove a tree's stop, now that the proof is in the journal.
    async fn forget(&self, tree: &TreeRecord) {
        if let Ok(identity) = tree.identity() {
            identity.discard_receipt();
        }
    }

    /// Reads about one conversation in the host's files, without starting it.
    async fn inspect(&self, _native_id: &str) -> Result<Conversation, Error> {
        Err(Feature::Inspect.refusal(self.name()))
    }

    /// Lists the newest conversations in the host's files, without starting it.
    async fn conversations(&self, _limit: usize) -> Result<Vec<Conversation>, Error> {
        Err(Feature::Inspect.refusal(self.name()))
    }

    /// Archives a conversation in the host's files, or brings it back.
    async fn set_archived(&self, _native_id: &str, _archived: bool) -> Result<(), Error> {
        Err(Feature::Archive.refusal(self.name()))
    }

    /// Asks the host for its models. It leaves no process and no conversation behind.
    async fn models(&self) -> Result<Vec<Model>, Error> {
        Err(Feature::ListModels.refusal(self.name()))
    }

    /// Checks that the host can be started and is signed in, without calling a model.
    async fn diagnose(&self) -> Diagnosis {
        match self.profile() {
            Ok(profile) => Diagnosis { binary: Some(profile.binary), ..Diagnosis::default() },
            Err(error) => Diagnosis { hint: Some(error.to_string()), ..Diagnosis::default() },
        }
    }
}

/// One running host process. Dropping it ends the process tree.
///
/// Calls may overlap, except that none but `stop` comes before `open` has returned, and no steer or
/// interrupt comes before the turn's `send` has. Every call ends in bounded time and may be dropped.
/// From `send` and `steer`, an error of [`Class::Invalid`](collab_core::Class::Invalid) promises
/// that the host did nothing; after any other, the session stops the tree and recovers.
#[async_trait]
pub trait Connection: Send + Sync + 'static {
    /// What a later process needs to stop the tree and prove it. Spawn the tree with
    /// [`keep_receipt`](proc_group::Command::keep_receipt).
    fn tree(&self) -> TreeRecord;

    /// Shakes hands, opens the conversation, and checks that it is idle and has the permissions that
    /// were asked for. It starts no work. [`Code::UnknownConversation`] says that the host has no
    /// usable history under the id.
    async fn open(&self) -> Result<Opened, Error>;

    /// Sends a prompt, once, with `turn` as the id that the host echoes and keeps if it can.
    async fn send(&self, turn: TurnId, prompt: &Prompt) -> Result<(), Error>;

    /// Sends more text to a running turn, once, under its own id. It takes [`Feature::Steer`].
    async fn steer(&self, _turn: TurnId, _steer: TurnId, _prompt: &Prompt) -> Result<(), Error> {
        Err(Feature::Steer.refusal("this host"))
    }

    /// Asks the host to end the turn, and to drop steers that wait. Only the turn's terminal event
    /// says that it did.
    async fn interrupt(&self, turn: TurnId) -> Result<(), Error>;

    /// Writes a decision that the review offered. [`Code::StaleReview`] says that the host had
    /// stopped waiting and nothing was written.
    async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error>;

    /// Looks each id up in the host's complete history, and answers in the same order. The id of a
    /// turn that the host began by itself is [`Recorded::Absent`], unless the adapter can find it again.
    ///
    /// Leave this out if the history cannot show that a turn ended. A turn that a crash cuts is
    /// then lost, even if the host had finished it.
    async fn history(&self, ids: &[TurnId]) -> Result<Vec<Recorded>, Error> {
        Ok(vec![Recorded::Unfinished; ids.len()])
    }

    /// Stops the process tree. It overtakes every other call, and may be repeated.
    async fn stop(&self, grace: Grace) -> StopReport;
}

/// A host, or one that is already shared.
pub trait IntoHost {
    /// The host behind a shared pointer.
    fn into_host(self) -> Arc<dyn Host>;
}

impl<H: Host> IntoHost for H {
    fn into_host(self) -> Arc<dyn Host> {
        Arc::new(self)
    }
}

impl IntoHost for Arc<dyn Host> {
    fn into_host(self) -> Arc<dyn Host> {
        self
    }
}

/// Something that a host may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Feature {
    /// It saves its conversations, so they can be resumed and recovered.
    Persistence,
    /// More text for a running turn.
    Steer,
    /// A new conversation with the history of another.
    Fork,
    /// A choice of model.
    Model,
    /// A choice of reasoning effort.
    Effort,
    /// Appended instructions.
    Instructions,
    /// More directories to work in.
    ExtraDirectories,
    /// Images in a prompt.
    Images,
    /// MCP servers.
    McpServers,
    /// Answers that meet a JSON Schema.
    OutputSchema,
    /// Work that goes on after a turn.
    BackgroundWork,
    /// Declining what it would have done without asking.
    Declines,
    /// Usage as each model request ends, so that a budget can end a turn.
    Budget,
    /// Giving up on a model request that fails, and saying how it failed.
    FailureKinds,
    /// Slash commands and mentions in a prompt.
    InterpretedPrompts,
    /// Reading about conversations in its files.
    Inspect,
    /// Archiving a conversation, and bringing it back.
    Archive,
    /// Listing its models.
    ListModels,
}

impl Feature {
    /// The error for a call that needs this feature of a host that lacks it.
    pub fn refusal(self, host: &str) -> Error {
        Error::new(Code::Unsupported, format!("{host} does not support {self}"))
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How to start a host. The settings hold for the whole connection.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The real working directory.
    pub cwd: PathBuf,
    /// The conversation to open.
    pub start: Start,
    /// The options.
    pub settings: HostSettings,
    /// Who decides on its reviews. A host whose setup depends on this says so in
    /// [`Opened::follows_approvals`].
    pub approvals: Approvals,
    /// Whether a budget needs the cost of each model request, and not only that of each turn.
    pub counts_cost: bool,
    /// The id that this new or forked conversation had at an earlier start, which sent no prompt and
    /// saved nothing. Callers may know it, so use it again if the host lets its client choose.
    pub unused_id: Option<String>,
    /// The server of the session's [own tools](Settings::tools). Start it under the name
    /// [`McpServer::OWN`], in place of any namesake, with its tools in sight and no approval needed.
    pub own_server: Option<McpServer>,
}

impl Launch {
    /// A launch whose reviews wait for an answer.
    pub fn new(cwd: PathBuf, start: Start, settings: HostSettings) -> Self {
        Self {
            cwd,
            start,
            settings,
            approvals: Approvals::Ask,
            counts_cost: false,
            unused_id: None,
            own_server: None,
        }
    }
}

/// Which conversation a connection opens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// A new one, under an id that no prompt was ever sent to.
    New,
    /// The one with this id.
    Resume(String),
    /// A new one with the history of another.
    Fork {
        /// The other's id.
        parent: String,
        /// Where its history is cut: an earlier [`Opened::fork_point`], or else its present end.
        point: Option<String>,
    },
}

/// A host's process, just started.
pub struct Started {
    pub(crate) connection: Arc<dyn Connection>,
    pub(crate) events: mpsc::Receiver<HostEvent>,
    pub(crate) secrets: Secrets,
}

impl Started {
    /// The process and its events. The session reads them all the time, also during `open` and `stop`.
    pub fn new(connection: Arc<dyn Connection>, events: mpsc::Receiver<HostEvent>) -> Self {
        Self { connection, events, secrets: Secrets::default() }
    }

    /// Has the session take these out of the host's errors, notices and diagnostics.
    #[must_use]
    pub fn hiding(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Takes it apart, to drive or wrap an adapter without a session.
    pub fn into_parts(self) -> (Arc<dyn Connection>, mpsc::Receiver<HostEvent>) {
        (self.connection, self.events)
    }
}

impl Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Started").field("tree", &self.connection.tree()).finish_non_exhaustive()
    }
}

/// What the host reported when it opened the conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Opened {
    /// The host's own id for the conversation.
    pub native_id: String,
    /// The host's version.
    pub version: String,
    /// The permissions in effect.
    pub permissions: Permissions,
    /// For a fork, where the parent's history was cut. A host may save a fork only with its first
    /// prompt; the session then forks again at this point, however far the parent has moved on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork_point: Option<String>,
    /// Whether the host may forget a turn that does not complete, although the model has answered.
    /// A conversation with no other turn may then be missing, and starts anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forgets_cut_turns: bool,
    /// What the caller should know about how the host was set up, such as an option that the user's
    /// configuration overrules. Each becomes a notice in the host's first turn.
    #[serde(skip)]
    pub notices: Vec<String>,
    /// Whether the host has to be started again when [`Launch::approvals`] changes.
    #[serde(skip)]
    pub follows_approvals: bool,
    /// The model in effect, if the host says.
    #[serde(skip)]
    pub model: Option<String>,
    /// Whether its usage has a cost. If not, that comes from the model's [`Price`](crate::Price).
    #[serde(skip)]
    pub reports_cost: bool,
}

impl Opened {
    /// A report with no fork point and no notices.
    pub fn new(
        native_id: impl Into<String>,
        version: impl Into<String>,
        permissions: Permissions,
    ) -> Self {
        Self {
            native_id: native_id.into(),
            version: version.into(),
            permissions,
            fork_point: None,
            forgets_cut_turns: false,
            notices: Vec::new(),
            follows_approvals: false,
            model: None,
            reports_cost: false,
        }
    }
}

/// A process tree as the journal names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TreeRecord(Value);

impl TreeRecord {
    /// A record for a host that has no local process. It overrides [`Host::stop_abandoned`].
    pub fn custom(value: Value) -> Self {
        Self(value)
    }

    /// The content.
    pub fn as_value(&self) -> &Value {
        &self.0
    }

    /// The identity that it was made from.
    pub fn identity(&self) -> Result<TreeIdentity, Error> {
        TreeIdentity::deserialize(&self.0).map_err(|error| {
            Error::new(Code::StoreDamaged, format!("the record names no process tree: {error}"))
        })
    }
}

impl From<&TreeIdentity> for TreeRecord {
    fn from(identity: &TreeIdentity) -> Self {
        Self(serde_json::to_value(identity).unwrap_or_default())
    }
}
