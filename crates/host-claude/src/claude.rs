//! The host, and how a caller sets it up.

use std::{
    ffi::{OsStr, OsString},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use collab_core::Error;
use harness_session::{
    HostSettings, Settings,
    host::{Conversation, Diagnosis, Feature, Host, Launch, Model, Profile, Program, Started},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    NAME, PermissionMode, connection, diagnose,
    files::{Home, Rules},
    launch,
};

/// Claude Code, as a [`Host`] for sessions.
///
/// By default it is the `claude` on `PATH`, with this process's environment and the user's own
/// settings, in a mode that asks before it writes.
#[derive(Debug, Clone)]
#[must_use]
pub struct Claude {
    pub(crate) program: Program,
    pub(crate) customisations: Customisations,
    pub(crate) trust_project: bool,
    permission_mode: Option<PermissionMode>,
}

/// Whether Claude Code loads what the user and the project added to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Customisations {
    /// `CLAUDE.md`, hooks, skills, plugins and MCP servers load as they do in a terminal.
    #[default]
    Inherited,
    /// None of them loads. Sign-in, permission rules and saved conversations are as ever.
    Disabled,
}

/// What a [`Profile`] keeps besides the program.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Options {
    customisations: Customisations,
    trust_project: bool,
}

impl Claude {
    /// The versions of Claude Code that this crate's tests were run on, oldest and newest.
    pub(crate) const TESTED_VERSIONS: RangeInclusive<&str> = "2.1.340"..="2.1.358";

    /// Claude Code as the user has it.
    pub fn new() -> Self {
        let install = "npm install -g @anthropic-ai/claude-code";
        Self {
            program: Program::new(NAME, "CLAUDE_CONFIG_DIR", ".claude", install),
            customisations: Customisations::default(),
            trust_project: false,
            permission_mode: None,
        }
    }

    /// Claude Code as a session recorded it. Declared variables take this process's values.
    pub fn from_profile(profile: &Profile) -> Self {
        let mut claude = Self::new();
        claude.program.restore(profile);
        let options = match Option::<Options>::deserialize(&profile.options) {
            Ok(options) => options.unwrap_or_default(),
            // A later release's choice is read as the one that runs less.
            Err(_) => Options { customisations: Customisations::Disabled, trust_project: false },
        };
        (claude.customisations, claude.trust_project) =
            (options.customisations, options.trust_project);
        claude
    }

    /// Runs this program. A bare name is looked up on the host's `PATH`.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.program.set_binary(binary);
        self
    }

    /// Keeps settings, sign-in and conversations in this folder, as `CLAUDE_CONFIG_DIR` does.
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.program.set_home(home);
        self
    }

    /// Sets a variable. A session records its name, and needs it again at every resume.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.program.set_variable(name, value);
        self
    }

    /// Sets variables, as [`env`](Self::env) does.
    pub fn envs(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        variables.into_iter().fold(self, |claude, (name, value)| claude.env(name, value))
    }

    /// Inherits no variable from this process.
    pub fn env_clear(mut self) -> Self {
        self.program.clear_environment();
        self
    }

    /// Chooses what it may do without asking.
    pub fn permission_mode(mut self, mode: PermissionMode) -> Self {
        self.permission_mode = Some(mode);
        self
    }

    /// Chooses whether the user's and the project's additions load.
    pub fn customisations(mut self, customisations: Customisations) -> Self {
        self.customisations = customisations;
        self
    }

    /// Whether to load the project's own settings, hooks, skills and MCP servers, which can run
    /// programs. By default they load only in a folder that the user has trusted in Claude Code.
    pub fn trust_project(mut self, trusted: bool) -> Self {
        self.trust_project = trusted;
        self
    }

    /// The rules of the project in `cwd`, if the rest of its configuration is to be left out.
    pub(crate) async fn untrusted_project(&self, cwd: &Path) -> Result<Option<Rules>, Error> {
        if self.trust_project {
            return Ok(None);
        }
        // The file is beside the default folder, and inside one that was chosen.
        let (home, is_chosen) = (self.program.home()?, self.program.names_home());
        let state =
            if is_chosen { home.join(".claude.json") } else { home.with_file_name(".claude.json") };
        Home::new(home).untrusted_project(cwd.to_owned(), state).await
    }

    pub(crate) fn files(&self) -> Result<Home, Error> {
        self.program.home().map(Home::new)
    }
}

impl Default for Claude {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Host for Claude {
    fn name(&self) -> &str {
        NAME
    }

    fn profile(&self) -> Result<Profile, Error> {
        let Self { customisations, trust_project, .. } = *self;
        self.program.profile(json!(Options { customisations, trust_project }))
    }

    fn variables(&self) -> Vec<(OsString, OsString)> {
        self.program.variables()
    }

    fn supports(&self, feature: Feature) -> bool {
        use Feature::*;
        matches!(
            feature,
            Persistence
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
                | InterpretedPrompts
                | Inspect
                | ListModels
        )
    }

    fn settings(&self) -> Settings {
        self.permission_mode.into_iter().fold(Settings::new(), Settings::permissions)
    }

    fn check(&self, settings: &HostSettings) -> Result<(), Error> {
        launch::check(settings)
    }

    async fn start(&self, launch: Launch) -> Result<Started, Error> {
        connection::start(self, launch).await
    }

    async fn inspect(&self, native_id: &str) -> Result<Conversation, Error> {
        self.files()?.inspect(native_id.parse()?).await
    }

    async fn conversations(&self, limit: usize) -> Result<Vec<Conversation>, Error> {
        self.files()?.newest(limit).await
    }

    async fn models(&self) -> Result<Vec<Model>, Error> {
        diagnose::models(self).await
    }

    async fn diagnose(&self) -> Diagnosis {
        diagnose::diagnose(self).await
    }
}
