//! Claude Code as a host of plans and of the command.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use collab_core::{
    Error,
    task::{Binding, Runner},
};
use collab_plan::{Background, HostFactory, TurnOptions};
use harness_session::{
    Permissions, Prompt, Settings,
    host::{Host, Profile},
};
use host_claude::{BackgroundRunner, Claude, Customisations, PermissionMode};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub(crate) struct ClaudeFactory;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct ClaudeOptions {
    /// default, acceptEdits, plan, dontAsk, auto or bypassPermissions
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", help_heading = "Claude"))]
    pub permission_mode: Option<String>,
    /// Leave out the user's and the project's hooks, plugins and MCP servers
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Claude"))]
    pub no_customisations: bool,
}

impl HostFactory for ClaudeFactory {
    type Options = ClaudeOptions;

    fn name(&self) -> &str {
        "claude"
    }

    fn host(&self, profile: &Profile, shared: &TurnOptions, own: &ClaudeOptions) -> Arc<dyn Host> {
        let mut claude = Claude::from_profile(profile);
        if shared.trust_project {
            claude = claude.trust_project(true);
        }
        if own.no_customisations {
            claude = claude.customisations(Customisations::Disabled);
        }
        Arc::new(claude)
    }

    fn permissions(&self, own: &ClaudeOptions) -> Result<Permissions, Error> {
        let mode = own.permission_mode.as_deref().map(str::parse::<PermissionMode>).transpose()?;
        Ok(mode.map(Permissions::from).unwrap_or_default())
    }

    fn background(&self, profile: &Profile) -> Option<Box<dyn Background>> {
        Some(Box::new(Sessions(BackgroundRunner::new(Claude::from_profile(profile)))))
    }
}

#[derive(Debug)]
struct Sessions(BackgroundRunner);

#[async_trait]
impl Background for Sessions {
    fn runner(&self) -> &dyn Runner {
        &self.0
    }

    async fn launch(
        &self,
        name: &str,
        directory: &Path,
        prompt: Prompt,
        settings: &Settings,
    ) -> Result<Binding, Error> {
        self.0.launch(name, directory, prompt, settings).await
    }

    async fn find(&self, name: &str, directory: &Path) -> Result<Option<Binding>, Error> {
        self.0.find(name, directory).await
    }
}
