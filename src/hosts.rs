//! The hosts of this build, each with the options that only it has.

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
    std::convert::identity(hosts)
}

/// The built-in host that a session's recorded profile describes. A [`Worker`](crate::Worker) takes this.
pub fn host_from_profile(profile: &Profile) -> Result<Arc<dyn Host>, Error> {
    built_in_hosts().from_profile(profile)
}

#[cfg(feature = "cli")]
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    static HOSTS: std::sync::LazyLock<Hosts> = std::sync::LazyLock::new(built_in_hosts);
    HOSTS.names()
}

/// The host of this name, found on `PATH` unless the options say where.
#[cfg(feature = "cli")]
pub(crate) fn new(name: &str, options: &RunOptions) -> Result<Arc<dyn Host>, Error> {
    built_in_hosts().host(name, &options.shared()?)
}

/// The host of a profile, with the options laid over it.
#[cfg(feature = "cli")]
pub(crate) fn restore(profile: Profile, options: &RunOptions) -> Result<Arc<dyn Host>, Error> {
    built_in_hosts().restore(profile, &options.shared()?)
}
