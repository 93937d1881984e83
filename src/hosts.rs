//! The hosts that this build knows, and the options that only one of them has.

use std::{env, sync::Arc};

use collab_core::{Code, Error};
use harness_session::{
    Permissions,
    host::{Host, Profile},
};

use crate::options::RunOptions;

struct Known {
    name: &'static str,
    host: fn(&Profile, &RunOptions) -> Arc<dyn Host>,
    permissions: fn(&RunOptions) -> Result<Permissions, Error>,
}

const KNOWN: &[Known] = &[
    #[cfg(feature = "claude")]
    Known { name: "claude", host: claude::host, permissions: claude::permissions },
    #[cfg(feature = "codex")]
    Known { name: "codex", host: codex::host, permissions: codex::permissions },
];

/// The host that a session's recorded profile describes. A [`Worker`](crate::Worker) takes this.
pub fn host_from_profile(profile: &Profile) -> Result<Arc<dyn Host>, Error> {
    restore(profile.clone(), &RunOptions::default())
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|known| known.name)
}

/// The host of this name, found on `PATH` unless the options say where.
pub(crate) fn new(name: &str, options: &RunOptions) -> Result<Arc<dyn Host>, Error> {
    let name = find(name, options)?.name;
    let mut profile = Profile::default();
    (profile.host, profile.binary) = (name.into(), name.into());
    restore(profile, options)
}

/// The host of a profile, with the options laid over it.
pub(crate) fn restore(mut profile: Profile, options: &RunOptions) -> Result<Arc<dyn Host>, Error> {
    if let Some(unset) =
        options.env.iter().find(|name| name.contains('=') || env::var_os(name).is_none())
    {
        let name = unset.split('=').next().unwrap_or_default();
        let message = format!(
            "env takes the name of a variable that is set; set {name} and give only its name"
        );
        return Err(Error::new(Code::InvalidArgument, message));
    }
    profile.variables.extend(options.env.iter().cloned());
    profile.binary = options.host_bin.clone().unwrap_or(profile.binary);
    Ok((find(&profile.host, options)?.host)(&profile, options))
}

pub(crate) fn permissions(name: &str, options: &RunOptions) -> Result<Permissions, Error> {
    (find(name, options)?.permissions)(options)
}

fn find(name: &str, options: &RunOptions) -> Result<&'static Known, Error> {
    let Some(known) = KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(name)) else {
        let message = format!(
            "there is no host {name:?}; this build has: {}",
            names().collect::<Vec<_>>().join(", ")
        );
        return Err(Error::new(Code::Unsupported, message));
    };
    match options.host_specific().find(|(_, host)| *host != known.name) {
        Some((option, host)) => Err(Error::new(
            Code::Unsupported,
            format!("{option} is an option of {host}, not of {}", known.name),
        )),
        None => Ok(known),
    }
}

#[cfg(feature = "claude")]
mod claude {
    use host_claude::{Claude, Customisations, PermissionMode};

    use super::{Arc, Error, Host, Permissions, Profile, RunOptions};

    pub(super) fn host(profile: &Profile, options: &RunOptions) -> Arc<dyn Host> {
        let mut claude = Claude::from_profile(profile);
        if options.trust_project {
            claude = claude.trust_project(true);
        }
        Arc::new(if options.no_customisations {
            claude.customisations(Customisations::Disabled)
        } else {
            claude
        })
    }

    pub(super) fn permissions(options: &RunOptions) -> Result<Permissions, Error> {
        let mode =
            options.permission_mode.as_deref().map(str::parse::<PermissionMode>).transpose()?;
        Ok(mode.map(Permissions::from).unwrap_or_default())
    }
}

#[cfg(feature = "codex")]
mod codex {
    use host_codex::{Codex, CodexPermissions};

    use super::{Arc, Error, Host, Permissions, Profile, RunOptions};

    pub(super) fn host(profile: &Profile, options: &RunOptions) -> Arc<dyn Host> {
        let mut codex = Codex::from_profile(profile);
        if options.trust_project {
            codex = codex.trust_project(true);
        }
        Arc::new(if options.unarchive { codex.auto_unarchive(true) } else { codex })
    }

    pub(super) fn permissions(options: &RunOptions) -> Result<Permissions, Error> {
        let mut permissions = CodexPermissions::new();
        if let Some(sandbox) = &options.sandbox {
            permissions = permissions.sandbox(sandbox.parse()?);
        }
        if let Some(policy) = &options.approval_policy {
            permissions = permissions.approval_policy(policy.parse()?);
        }
        Ok(options.network.into_iter().fold(permissions, CodexPermissions::network_access).into())
    }
}
