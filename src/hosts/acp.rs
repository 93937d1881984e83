//! Agents that speak the Agent Client Protocol, as hosts of plans and of the command.

use std::sync::Arc;

use collab_core::Error;
use collab_plan::{HostFactory, Hosts, TurnOptions};
use harness_session::{
    Permissions,
    host::{Host, Profile},
};
use host_acp::{Acp, AcpPermissions};
use serde::{Deserialize, Serialize};

/// With the name of an agent.
#[derive(Debug)]
struct AcpFactory(String);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct AcpOptions {
    /// One of the agent's own modes, such as plan
    #[cfg_attr(feature = "cli", arg(long, value_name = "ID", help_heading = "ACP agents"))]
    pub mode: Option<String>,
    /// Let it edit the files in its directory without asking, apart from hidden ones
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", help_heading = "ACP agents"))]
    pub accept_edits: Option<bool>,
}

pub(crate) fn add(hosts: Hosts) -> Hosts {
    let hosts = hosts.with_commands(AcpFactory("acp".to_owned()));
    Acp::built_in().fold(hosts, |hosts, agent| hosts.with(AcpFactory(agent.name().to_owned())))
}

impl HostFactory for AcpFactory {
    type Options = AcpOptions;

    fn name(&self) -> &str {
        &self.0
    }

    fn host(&self, profile: &Profile, shared: &TurnOptions, _: &AcpOptions) -> Arc<dyn Host> {
        let host = Acp::from_profile(profile);
        Arc::new(if shared.trust_project { host.trust_project(true) } else { host })
    }

    fn permissions(&self, own: &AcpOptions) -> Result<Permissions, Error> {
        let permissions = own.mode.iter().fold(AcpPermissions::new(), AcpPermissions::mode);
        Ok(own.accept_edits.into_iter().fold(permissions, AcpPermissions::accept_edits).into())
    }
}
