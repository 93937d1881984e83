//! Codex as a host.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use async_trait::async_trait;
use collab_core::{Code, Error};
use harness_session::{
    HostSettings, Settings,
    host::{Conversation, Diagnosis, Feature, Host, Launch, Model, Profile, Program, Started},
};
use proc_group::{Command, Grace, SpawnError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApprovalPolicy, CodexPermissions, Sandbox,
    app_server::{
        self, Client, Options,
        protocol::{ArchiveThread, ReadAccount, ReadThread, UnarchiveThread},
    },
    connection, files, versions,
};

pub(crate) const NAME: &str = "codex";

/// What a surrounding Codex leaves in the environment of its commands.
const MARKERS: [&str; 9] = [
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "CODEX_TOOL_CALL_ID",
    "CODEX_VERSION",
    "CODEX_CI",
    "CODEX_PERMISSION_PROFILE",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
    "CODEX_INTERNAL_ORIGINATOR_OVERRIDE",
];

/// How to run Codex: its binary, home, environment and permissions.
#[derive(Debug, Clone)]
#[must_use]
pub struct Codex {
    pub(crate) program: Program,
    permissions: CodexPermissions,
    pub(crate) choices: Choices,
}

/// The part of a [`Profile`] that is Codex's own.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Choices {
    pub(crate) unarchive: bool,
    pub(crate) trust_project: bool,
}

impl Default for Codex {
    fn default() -> Self {
        let program = Program::new(NAME, "CODEX_HOME", ".codex", "npm install -g @openai/codex");
        Self { program, permissions: CodexPermissions::new(), choices: Choices::default() }
    }
}

impl Codex {
    /// The `codex` on `PATH`, with the user's home and environment. It asks before writing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The host that a session recorded. Its variables get their values from this process.
    pub fn from_profile(profile: &Profile) -> Self {
        let mut codex = Self::new();
        codex.program.restore(profile);
        codex.choices = Choices::deserialize(&profile.options).unwrap_or_default();
        codex
    }

    /// Runs this program. A bare name is looked up on `PATH`.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.program.set_binary(binary);
        self
    }

    /// Uses this folder, which must exist, as `CODEX_HOME`.
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.program.set_home(home);
        self
    }

    /// Sets a variable. A session records its name, and needs it set again for each later start.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.program.set_variable(name, value);
        self
    }

    /// Sets variables, as [`env`](Self::env) does.
    pub fn envs(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        variables.into_iter().fold(self, |codex, (name, value)| codex.env(name, value))
    }

    /// Passes on no variables but those that are set here.
    pub fn env_clear(mut self) -> Self {
        self.program.clear_environment();
        self
    }

    /// Chooses the sandbox.
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        self.permissions(CodexPermissions::new().sandbox(sandbox))
    }

    /// Chooses when approval is asked.
    pub fn approval_policy(self, policy: ApprovalPolicy) -> Self {
        self.permissions(CodexPermissions::new().approval_policy(policy))
    }

    /// Changes permissions. Those that it leaves out stay as they are.
    pub fn permissions(self, permissions: CodexPermissions) -> Self {
        Self { permissions: permissions.or(self.permissions), ..self }
    }

    /// Whether to unarchive a thread in order to resume or fork it. By default that is refused.
    pub fn auto_unarchive(mut self, unarchive: bool) -> Self {
        self.choices.unarchive = unarchive;
        self
    }

    /// Whether to load the project's own `.codex` configuration, hooks and rules, which can run
    /// programs. By default the user's `config.toml` decides. Either way that file is not changed.
    pub fn trust_project(mut self, trusted: bool) -> Self {
        self.choices.trust_project = trusted;
        self
    }

    /// Does some work with a server of its own, and stops that server.
    pub(crate) async fn briefly<T>(
        &self,
        work: impl AsyncFnOnce(Client) -> Result<T, app_server::Error>,
    ) -> Result<T, Error> {
        let (client, _) = Client::connect(self, Options::new()).await?;
        let result = work(client.clone()).await;
        client.stop(Grace::default()).await;
        Ok(result?)
    }

    pub(crate) fn command(&self) -> Result<Command, Error> {
        self.program.command(&MARKERS)
    }

    pub(crate) fn spawn_error(&self, error: &SpawnError) -> Error {
        self.program.spawn_error(error)
    }

    /// The permissions that were asked for a thread with these settings.
    pub(crate) fn permissions_for(
        &self,
        settings: &HostSettings,
    ) -> Result<CodexPermissions, Error> {
        let asked: CodexPermissions = settings.permissions.to_typed(NAME)?;
        let mut permissions = asked.or(self.permissions.clone());
        let extra = settings.extra_directories.iter().flatten().cloned();
        permissions.writable_roots.get_or_insert_default().extend(extra);
        permissions.clone().complete().map(|_| permissions)
    }

    pub(crate) fn home_folder(&self) -> Result<PathBuf, Error> {
        self.program.home()
    }
}

async fn try_sandbox(client: &Client) -> Result<(), String> {
    let trial = json!({"command": ["/bin/sh", "-c", ":"], "cwd": "/", "sandboxPolicy": {"type": "readOnly"}});
    let ran = client.request_raw("command/exec", trial).await.map_err(|error| error.to_string())?;
    if ran["exitCode"] == 0 {
        Ok(())
    } else {
        Err(ran["stderr"].as_str().unwrap_or_default().trim().to_owned())
    }
}

#[async_trait]
impl Host for Codex {
    fn name(&self) -> &str {
        NAME
    }

    fn profile(&self) -> Result<Profile, Error> {
        self.program.profile(json!(self.choices))
    }

    fn variables(&self) -> Vec<(OsString, OsString)> {
        self.program.variables()
    }

    /// A thread that a live process holds is refused. One that is already as asked stays so.
    async fn set_archived(&self, native_id: &str, archived: bool) -> Result<(), Error> {
        let id = files::thread_id(native_id)?;
        self.briefly(async |client| {
            let changed = match archived {
                true => client.request(ArchiveThread::new(&id)).await.map(drop),
                false => client.request(UnarchiveThread::new(&id)).await.map(drop),
            };
            match changed {
                // Codex has the same words for a thread that is already where it should go.
                Err(error) if error.code() == Code::UnknownConversation => {
                    client.request(ReadThread::new(&id)).await.map(drop).map_err(|_| error)
                }
                changed => changed,
            }
        })
        .await
    }

    fn supports(&self, feature: Feature) -> bool {
        use Feature::*;
        matches!(
            feature,
            Persistence
                | Archive
                | Steer
                | Fork
                | Model
                | Effort
                | Instructions
                | ExtraDirectories
                | Images
                | McpServers
                | OutputSchema
                | BackgroundWork
                | Declines
                | Budget
                | FailureKinds
                | Inspect
                | ListModels
        )
    }

    fn settings(&self) -> Settings {
        Settings::new().permissions(self.permissions.clone())
    }

    fn check(&self, settings: &HostSettings) -> Result<(), Error> {
        self.permissions_for(settings).map(drop)
    }

    async fn start(&self, launch: Launch) -> Result<Started, Error> {
        connection::start(self, launch).await
    }

    async fn inspect(&self, native_id: &str) -> Result<Conversation, Error> {
        files::inspect(self.home_folder()?, native_id).await
    }

    async fn conversations(&self, limit: usize) -> Result<Vec<Conversation>, Error> {
        files::newest(self.home_folder()?, limit).await
    }

    async fn models(&self) -> Result<Vec<Model>, Error> {
        let listed = self.briefly(async |client| client.models().await).await?;
        let neutral = |listed: app_server::protocol::Model| {
            let mut model = Model::default();
            let efforts = listed.supported_reasoning_efforts.into_iter();
            model.efforts = efforts.map(|option| option.reasoning_effort).collect();
            (model.id, model.name) = (listed.model, listed.display_name);
            model.is_default = listed.is_default;
            model
        };
        Ok(listed.into_iter().map(neutral).collect())
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        diagnosis.binary = self.program.binary().ok();
        let found = self.briefly(async |client| {
            let account = client.request(ReadAccount::default()).await;
            Ok((client.version().to_owned(), account, try_sandbox(&client).await))
        });
        match found.await {
            Ok((version, status, sandbox)) => {
                if let Err(problem) = sandbox {
                    diagnosis.broken = true;
                    diagnosis.add_hint(format!("its sandbox cannot start, so no command would run; on Linux it needs user namespaces: {problem}"));
                }
                diagnosis.set_version(&version, versions::TESTED);
                match status.map(|status| status.account.is_some() || !status.requires_openai_auth)
                {
                    Ok(signed_in) => diagnosis.signed_in = Some(signed_in),
                    Err(error) => diagnosis.add_hint(error.to_string()),
                }
                if diagnosis.signed_in == Some(false) {
                    diagnosis.add_hint("sign in with `codex login`");
                }
            }
            Err(error) => diagnosis.add_hint(error.to_string()),
        }
        diagnosis
    }
}
