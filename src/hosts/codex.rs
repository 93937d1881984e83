//! Codex as a host of plans and of the command.

use std::sync::Arc;

use collab_core::Error;
use collab_plan::{HostFactory, TurnOptions};
use harness_session::{
    Permissions,
    host::{Host, Profile},
};
use host_codex::{Codex, CodexPermissions};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub(crate) struct CodexFactory;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct CodexOptions {
    /// read-only, workspace-write or danger-full-access
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", help_heading = "Codex"))]
    pub sandbox: Option<String>,
    /// untrusted, on-request or never
    #[cfg_attr(feature = "cli", arg(long, value_name = "POLICY", help_heading = "Codex"))]
    pub approval_policy: Option<String>,
    /// Let commands in a workspace-write sandbox use the network
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", help_heading = "Codex"))]
    pub network: Option<bool>,
    /// Unarchive the conversation if it is archived
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Codex"))]
    pub unarchive: bool,
}

impl HostFactory for CodexFactory {
    type Options = CodexOptions;

    fn name(&self) -> &str {
        "codex"
    }

    fn host(&self, profile: &Profile, shared: &TurnOptions, own: &CodexOptions) -> Arc<dyn Host> {
        let mut codex = Codex::from_profile(profile);
        if shared.trust_project {
            codex = codex.trust_project(true);
        }
        Arc::new(if own.unarchive { codex.auto_unarchive(true) } else { codex })
    }

    fn permissions(&self, own: &CodexOptions) -> Result<Permissions, Error> {
        let mut permissions = CodexPermissions::new();
        if let Some(sandbox) = &own.sandbox {
            permissions = permissions.sandbox(sandbox.parse()?);
        }
        if let Some(policy) = &own.approval_policy {
            permissions = permissions.approval_policy(policy.parse()?);
        }
        Ok(own.network.into_iter().fold(permissions, CodexPermissions::network_access).into())
    }
}
