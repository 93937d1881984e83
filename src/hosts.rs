//! The hosts of this build, each with the options that only it has.

#[cfg(feature = "acp")]
pub(crate) mod acp;
#[cfg(feature = "claude")]
pub(crate) mod claude;
#[cfg(feature = "codex")]
pub(crate) mod codex;

use std::sync::Arc;

use collab_core::Error;
use collab_plan::Hosts;
use harness_session::host::{Host, Profile};

#[cfg(feature = "cli")]
use crate::options::RunOptions;

/// The hosts that this build's features have turned on. Add your own with [`Hosts::with`].
pub fn built_in_hosts() -> Hosts {
    let hosts = Hosts::new();
    #[cfg(feature = "claude")]
    let hosts = hosts.with(claude::ClaudeFactory);
    #[cfg(feature = "codex")]
    let hosts = hosts.with(codex::CodexFactory);
    #[cfg(feature = "acp")]
    let hosts = acp::add(hosts);
    std::convert::identity(hosts)
}

/// The built-in host that a session's recorded profile describes. A [`Worker`](crate::Worker) takes this.
pub fn host_from_profile(profile: &Profile) -> Result<Arc<dyn Host>, Error> {
    built_in_hosts().from_profile(profile)
}

/// The host of a profile, with the options laid over it.
#[cfg(feature = "cli")]
pub(crate) fn restore(profile: Profile, options: &RunOptions) -> Result<Arc<dyn Host>, Error> {
    built_in_hosts().restore(profile, &options.shared()?)
}
