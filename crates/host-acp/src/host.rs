//! The host, and its options.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use async_trait::async_trait;
use collab_core::Error;
use harness_session::{
    HostSettings, Permissions,
    host::{Diagnosis, Feature, Host, Launch, Profile, Program, Started},
};
use proc_group::Grace;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    agents::{self, Agent},
    connection, launch,
    link::Link,
    review::Gate,
};

const UNKNOWN: &str = "collab cannot know whether this agent asks before it writes, opens a port, \
                       or runs a project's own configuration";

/// An agent that speaks the Agent Client Protocol.
#[derive(Debug, Clone)]
pub struct Acp {
    pub(crate) agent: &'static Agent,
    pub(crate) name: String,
    pub(crate) program: Program,
    /// Those of an agent that is not built in.
    pub(crate) arguments: Option<Vec<String>>,
    pub(crate) trusts_project: bool,
}

/// What an ACP agent may do without asking. By default it asks before it writes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcpPermissions {
    pub(crate) mode: Option<String>,
    pub(crate) accept_edits: Option<bool>,
}

impl AcpPermissions {
    /// Permissions that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses one of the agent's own modes, by its id.
    #[must_use]
    pub fn mode(self, id: impl Into<String>) -> Self {
        Self { mode: Some(id.into()), ..self }
    }

    /// Accepts its edits of files in its directory without a review, apart from hidden ones.
    #[must_use]
    pub fn accept_edits(self, accepts: bool) -> Self {
        Self { accept_edits: Some(accepts), ..self }
    }
}

impl From<AcpPermissions> for Permissions {
    fn from(permissions: AcpPermissions) -> Self {
        Self::from_typed(&permissions)
    }
}

impl Acp {
    /// OpenCode, as `opencode` on `PATH`.
    pub fn opencode() -> Self {
        Self::of(&agents::OPENCODE, agents::OPENCODE.name)
    }

    /// Gemini CLI, as `gemini` on `PATH`.
    pub fn gemini() -> Self {
        Self::of(&agents::GEMINI, agents::GEMINI.name)
    }

    /// Qwen Code, as `qwen` on `PATH`.
    pub fn qwen() -> Self {
        Self::of(&agents::QWEN, agents::QWEN.name)
    }

    /// All the agents that are built in.
    pub fn built_in() -> impl Iterator<Item = Self> {
        agents::BUILT_IN.into_iter().map(|agent| Self::of(agent, agent.name))
    }

    /// Any other agent, under a name of your choice. The arguments are kept in the journal, so pass
    /// secrets as variables. Nothing is done to make it ask before it writes.
    pub fn command(
        name: &str,
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let arguments = Some(arguments.into_iter().map(Into::into).collect());
        Self { arguments, ..Self::of(&agents::OTHER, name) }.binary(program)
    }

    /// The host that a session's profile describes.
    pub fn from_profile(profile: &Profile) -> Self {
        let known = agents::BUILT_IN.into_iter().find(|agent| agent.name == profile.host);
        let agent = known.filter(|_| profile.arguments.is_none()).unwrap_or(&agents::OTHER);
        let mut host =
            Self { arguments: profile.arguments.clone(), ..Self::of(agent, &profile.host) };
        host.program.restore(profile);
        host.trust_project(profile.options["trust_project"] == true)
    }

    fn of(agent: &'static Agent, name: &str) -> Self {
        let program = Program::new(name, agent.home.0, agent.home.1, agent.install);
        Self { agent, name: name.to_owned(), program, arguments: None, trusts_project: false }
    }

    /// Uses this program. A bare name is looked up on the agent's `PATH`.
    #[must_use]
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.program.set_binary(binary);
        self
    }

    /// Inherits no variable.
    #[must_use]
    pub fn env_clear(mut self) -> Self {
        self.program.clear_environment();
        self
    }

    /// Sets variables. Their names are kept in the journal, and their values are not.
    #[must_use]
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        variables.into_iter().for_each(|(name, value)| self.program.set_variable(name, value));
        self
    }

    /// Lets it start in a project that has configuration for it, which can run programs.
    #[must_use]
    pub fn trust_project(self, trusts_project: bool) -> Self {
        Self { trusts_project, ..self }
    }

    async fn version(&self) -> Result<String, Error> {
        let mut command = launch::command(self)?;
        // Not in the user's folder, whose configuration nobody has trusted.
        let (link, _) = Link::start(self, command.current_dir("/"), Gate::default()).await?;
        let greeting = link.initialize().await;
        link.stop(Grace::none()).await;
        Ok(greeting?.version())
    }
}

#[async_trait]
impl Host for Acp {
    fn name(&self) -> &str {
        &self.name
    }

    fn profile(&self) -> Result<Profile, Error> {
        let mut profile = self.program.profile(json!({"trust_project": self.trusts_project}))?;
        profile.arguments.clone_from(&self.arguments);
        Ok(profile)
    }

    fn variables(&self) -> Vec<(OsString, OsString)> {
        self.program.variables()
    }

    /// What an agent turns out to lack of these is refused when it is opened, or before the prompt.
    fn supports(&self, feature: Feature) -> bool {
        use Feature::*;
        match feature {
            Budget => self.agent.request_usage.is_some(),
            _ => matches!(feature, Persistence | Model | Images | McpServers | InterpretedPrompts),
        }
    }

    fn check(&self, settings: &HostSettings) -> Result<(), Error> {
        settings.permissions.to_typed::<AcpPermissions>(&self.name).map(drop)
    }

    async fn start(&self, launch: Launch) -> Result<Started, Error> {
        connection::start(self, launch).await
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        diagnosis.binary = self.program.binary().ok();
        match (self.version().await, self.agent.tested_version) {
            (Ok(version), Some(tested)) => diagnosis.set_version(&version, tested..=tested),
            (Ok(version), None) => {
                diagnosis.version = Some(version);
                diagnosis.add_hint(UNKNOWN);
            }
            (Err(error), _) => diagnosis.add_hint(error.message()),
        }
        diagnosis
    }
}
