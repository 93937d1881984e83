//! A host's binary, home and environment, and the record of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{OsStr, OsString},
    fmt, io,
    path::{self, Path, PathBuf},
};

use collab_core::{Code, Error};
use proc_group::{Command, SpawnError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{McpServer, mcp};
use crate::HostSettings;

pub use collab_core::store::STORE_VARIABLES;

/// How a session's host is started. It names variables, and never holds their values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Profile {
    /// The host's name.
    pub host: String,
    /// Its program.
    pub binary: PathBuf,
    /// The program's arguments, for a host that is known only by its command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    /// The folder where it keeps its conversations.
    pub home: Option<PathBuf>,
    /// Whether the caller named that folder, rather than the environment.
    pub home_chosen: bool,
    /// Whether it gets no variables but the declared ones.
    pub environment_cleared: bool,
    /// The variables that must be set whenever it starts.
    pub variables: BTreeSet<String>,
    /// The adapter's own options.
    pub options: Value,
}

impl Profile {
    /// Refuses a profile under which the conversation would not be found, or would run differently.
    pub(crate) fn check_successor(&self, next: &Profile) -> Result<(), Error> {
        let shown = |home: &Option<PathBuf>| {
            home.as_deref().unwrap_or(Path::new("unset")).display().to_string()
        };
        let problem = if next.host != self.host {
            format!("the session runs on {}, not on {}", self.host, next.host)
        } else if next.home != self.home {
            format!(
                "the session's host has its home in {}, not in {}",
                shown(&self.home),
                shown(&next.home)
            )
        } else if let Some(name) = self.variables.difference(&next.variables).next() {
            format!("the session was started with the variable {name}; set it again")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::ProfileMismatch, problem))
    }
}

/// The part of an adapter that finds its program and builds its environment.
#[derive(Clone)]
pub struct Program {
    host: String,
    home_variable: &'static str,
    default_home: &'static str,
    install_hint: &'static str,
    binary: PathBuf,
    home: Option<PathBuf>,
    cleared: bool,
    /// A name without a value takes this process's.
    declared: BTreeMap<String, Option<OsString>>,
}

impl Program {
    /// The program called `host` on `PATH`. Its home is in `home_variable`, else in `default_home`
    /// under the user's own. `install_hint` is a command that installs it, or empty.
    pub fn new(
        host: &str,
        home_variable: &'static str,
        default_home: &'static str,
        install_hint: &'static str,
    ) -> Self {
        let (binary, declared) = (host.into(), BTreeMap::new());
        Self {
            host: host.to_owned(),
            home_variable,
            default_home,
            install_hint,
            binary,
            home: None,
            cleared: false,
            declared,
        }
    }

    /// Takes on a recorded profile. Its variables get their values from this process.
    pub fn restore(&mut self, profile: &Profile) {
        self.binary.clone_from(&profile.binary);
        self.home = profile.home.clone().filter(|_| profile.home_chosen);
        self.cleared = profile.environment_cleared;
        self.declared = profile.variables.iter().map(|name| (name.clone(), None)).collect();
    }

    /// Uses this program. A bare name is looked up on the host's `PATH`.
    pub fn set_binary(&mut self, binary: impl Into<PathBuf>) {
        self.binary = binary.into();
    }

    /// Uses this folder as the host's home.
    pub fn set_home(&mut self, home: impl Into<PathBuf>) {
        self.home = Some(home.into());
    }

    /// Inherits no variable.
    pub fn clear_environment(&mut self) {
        self.cleared = true;
    }

    /// Sets a variable, and declares it: every later start needs it too.
    pub fn set_variable(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.declared
            .insert(name.as_ref().to_string_lossy().into_owned(), Some(value.as_ref().to_owned()));
    }

    /// The value that the host would see for a variable.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        match self.declared.get(name) {
            Some(Some(value)) => Some(value.clone()),
            None if self.cleared => None,
            _ => env::var_os(name),
        }
    }

    /// The declared variables that have a value.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.declared.keys().filter_map(|name| Some((name.into(), self.variable(name)?))).collect()
    }

    /// The folder that the host will use as its home.
    pub fn home(&self) -> Result<PathBuf, Error> {
        let set = |name| self.variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let default = || Some(set("HOME")?.join(self.default_home));
        let home = self.home.clone().or_else(|| set(self.home_variable)).or_else(default);
        home.and_then(|home| path::absolute(home).ok()).ok_or_else(|| {
            let Self { host, home_variable, .. } = self;
            let message =
                format!("cannot tell where {host} keeps its files; set HOME or {home_variable}");
            Error::new(Code::InvalidArgument, message)
        })
    }

    /// Whether the host is told its home, rather than left to use its default.
    pub fn names_home(&self) -> bool {
        self.home.is_some()
            || self.variable(self.home_variable).is_some_and(|home| !home.is_empty())
    }

    /// The absolute path of the program. Links are kept, so that an upgrade behind one is followed.
    pub fn binary(&self) -> Result<PathBuf, Error> {
        let cwd = env::current_dir().unwrap_or_default();
        let found = which::which_in(&self.binary, self.variable("PATH"), cwd).ok();
        found
            .and_then(|found| path::absolute(found).ok())
            .ok_or_else(|| self.missing("no such executable"))
    }

    /// The record of this program, with the adapter's own options.
    pub fn profile(&self, options: Value) -> Result<Profile, Error> {
        Ok(Profile {
            host: self.host.clone(),
            binary: self.binary()?,
            arguments: None,
            home: self.home().ok(),
            home_chosen: self.home.is_some(),
            environment_cleared: self.cleared,
            variables: self
                .declared
                .keys()
                .filter(|name| self.variable(name).is_some())
                .cloned()
                .collect(),
            options,
        })
    }

    /// A command for the host, less the `markers` that a surrounding agent leaves in the environment.
    /// Its receipt is discarded with its stop; for a session's tree, also call `keep_receipt`.
    pub fn command(&self, markers: &[&str]) -> Result<Command, Error> {
        let mut command = Command::new(self.binary()?);
        if self.cleared {
            command.env_clear();
        }
        for name in markers.iter().chain(STORE_VARIABLES) {
            command.env_remove(name);
        }
        command.envs(self.variables());
        // An unset home stays unset: a host may keep other files elsewhere once it is set.
        if self.names_home() {
            command.envs(self.home().ok().map(|home| (self.home_variable, home)));
        }
        Ok(command)
    }

    /// The MCP servers that the settings name. `${NAME}` in their file is the host's variable.
    pub async fn mcp_servers(
        &self,
        settings: &HostSettings,
    ) -> Result<BTreeMap<String, McpServer>, Error> {
        let Some(path) = &settings.mcp_config else { return Ok(BTreeMap::new()) };
        let variable = |name: &str| {
            self.variable(name).filter(|_| !STORE_VARIABLES.contains(&name))?.into_string().ok()
        };
        mcp::read_expanded(path, variable).await
    }

    /// The error for a command of this program that did not start.
    pub fn spawn_error(&self, error: &SpawnError) -> Error {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        match error.kind() {
            NotFound | NotADirectory | PermissionDenied => self.missing(&error.to_string()),
            _ => Error::new(Code::Io, error.to_string()),
        }
    }

    fn missing(&self, cause: &str) -> Error {
        let hint = match self.install_hint {
            "" => String::new(),
            command => format!(" with `{command}`"),
        };
        let binary = self.binary.display();
        let message = format!(
            "cannot run {binary}: {cause}; install it{hint}, or give the path of its binary"
        );
        Error::new(Code::HostMissing, message)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("binary", &self.binary)
            .field("home", &self.home)
            .field("variables", &self.declared.keys())
            .finish_non_exhaustive()
    }
}
