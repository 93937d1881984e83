//! The hosts that a program offers to plans, workers and nodes, by name.

use std::{env, fmt::Debug, path::Path, sync::Arc};

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    task::{Binding, Runner},
};
use harness_session::{
    Permissions, Prompt, Settings,
    host::{Host, IntoHost, Profile},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    TurnOptions,
    definition::{changed_keys, default_keys},
};

/// Makes one kind of host from its options.
pub trait HostFactory: Debug + Send + Sync + 'static {
    /// The options that only this host has. Each field is a key of a subtask, so name them in
    /// kebab-case and give the struct `#[serde(default)]`.
    type Options: Serialize + DeserializeOwned + Default;

    /// The lower-case name that a subtask's `host` gives. The host's profile has the same.
    fn name(&self) -> &str;

    /// The host that a profile describes, with the options laid over it. A worker has only the
    /// profile, and passes the defaults.
    fn host(&self, profile: &Profile, shared: &TurnOptions, own: &Self::Options) -> Arc<dyn Host>;

    /// The permissions that the options ask for. An error refuses the plan.
    fn permissions(&self, _own: &Self::Options) -> Result<Permissions, Error> {
        Ok(Permissions::default())
    }

    /// Its background sessions, if it has any.
    fn background(&self, _profile: &Profile) -> Option<Box<dyn Background>> {
        None
    }
}

/// Sessions that a host runs by itself, with no worker of ours.
#[async_trait]
pub trait Background: Debug + Send + Sync {
    /// What observes and stops them.
    fn runner(&self) -> &dyn Runner;

    /// Starts a session under `name`. After an error that is not
    /// [`Invalid`](collab_core::Class::Invalid), it may have started.
    async fn launch(
        &self,
        name: &str,
        directory: &Path,
        prompt: Prompt,
        settings: &Settings,
    ) -> Result<Binding, Error>;

    /// The session that was launched under `name`, running or not.
    async fn find(&self, name: &str, directory: &Path) -> Result<Option<Binding>, Error>;
}

/// A registry of hosts. A later one replaces an earlier one of the same name.
#[derive(Debug, Clone, Default)]
pub struct Hosts {
    known: Vec<Arc<dyn AnyFactory>>,
    for_commands: Option<Arc<dyn AnyFactory>>,
}

impl Hosts {
    /// A registry with no host.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a kind of host.
    #[must_use]
    pub fn with(self, factory: impl HostFactory) -> Self {
        self.adding(factory)
    }

    /// Has this factory make every host that is known only by its command, as from `[host.NAME]` in
    /// the configuration. It gets the name and the command in the profile.
    #[must_use]
    pub fn with_commands(self, factory: impl HostFactory) -> Self {
        Self { for_commands: Some(Arc::new(factory)), ..self }
    }

    /// Adds the host of a profile, if that is one which is known only by its command.
    #[must_use]
    pub fn including(&self, profile: &Profile) -> Self {
        match self.for_commands.clone().filter(|_| profile.arguments.is_some()) {
            Some(factory) => self.clone().adding(Commanded(profile.clone(), factory)),
            None => self.clone(),
        }
    }

    fn adding(mut self, factory: impl AnyFactory + 'static) -> Self {
        self.known.retain(|known| known.name() != factory.name());
        self.known.push(Arc::new(factory));
        self
    }

    /// Adds a host as it is. It has no options of its own, and refuses `host-bin` and `env`.
    #[must_use]
    pub fn with_host(self, host: impl IntoHost) -> Self {
        self.adding(Fixed(host.into_host()))
    }

    /// The names of the hosts.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all().map(|known| known.name())
    }

    /// The host of this name, found on `PATH` unless the options say where.
    pub fn host(&self, name: &str, options: &TurnOptions) -> Result<Arc<dyn Host>, Error> {
        self.restore(self.find(name)?.profile(), options)
    }

    /// The host that a session's profile describes, as a [`Worker`](harness_session::Worker) needs it.
    pub fn from_profile(&self, profile: &Profile) -> Result<Arc<dyn Host>, Error> {
        self.restore(profile.clone(), &TurnOptions::default())
    }

    /// The host of a profile, with the options laid over it.
    pub fn restore(
        &self,
        mut profile: Profile,
        options: &TurnOptions,
    ) -> Result<Arc<dyn Host>, Error> {
        let is_unset = |name: &&String| name.contains('=') || env::var_os(name).is_none();
        if let Some(unset) = options.env.iter().find(is_unset) {
            let name = unset.split('=').next().unwrap_or_default();
            let message = format!(
                "env takes the name of a variable that is set; set {name} and give only its name"
            );
            return Err(Error::new(Code::InvalidArgument, message));
        }
        profile.variables.extend(options.env.iter().cloned());
        profile.binary = options.host_bin.clone().unwrap_or(profile.binary);
        self.including(&profile).accepting(&profile.host, options)?.host(&profile, options)
    }

    pub(crate) fn permissions(
        &self,
        name: &str,
        options: &TurnOptions,
    ) -> Result<Permissions, Error> {
        self.accepting(name, options)?.permissions(options)
    }

    pub(crate) fn background(
        &self,
        name: &str,
        options: &TurnOptions,
    ) -> Result<Box<dyn Background>, Error> {
        // Only a launch needs the declared variables. Whoever lacks one can still stop the agent.
        let mut options = options.clone();
        options.env.retain(|name| env::var_os(name).is_some());
        let profile = self.host(name, &options)?.profile()?;
        self.find(name)?.background(&profile).ok_or_else(|| no_background(name))
    }

    pub(crate) fn require_background(&self, name: &str) -> Result<(), Error> {
        self.find(name)?
            .background(&Profile::default())
            .map(drop)
            .ok_or_else(|| no_background(name))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &dyn AnyFactory> {
        self.known.iter().map(|known| &**known)
    }

    pub(crate) fn find(&self, name: &str) -> Result<&dyn AnyFactory, Error> {
        self.all().find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = self.names().collect::<Vec<_>>().join(", ");
            Error::new(Code::Unsupported, format!("there is no host {name:?}; there are: {names}"))
        })
    }

    /// The refusal of a key that `host` lacks, if another host has it.
    pub(crate) fn foreign_key(&self, host: &str, key: &str) -> Option<String> {
        let owner = self.all().find(|known| known.defaults().contains_key(key))?.name();
        Some(format!("{key} is an option of {owner}, not of {host}"))
    }

    fn accepting(&self, name: &str, options: &TurnOptions) -> Result<&dyn AnyFactory, Error> {
        let known = self.find(name)?;
        let Some(key) = options.own.keys().find(|key| !known.defaults().contains_key(*key)) else {
            return Ok(known);
        };
        let unknown = || format!("this build does not know the option {key}");
        Err(Error::new(
            Code::Unsupported,
            self.foreign_key(known.name(), key).unwrap_or_else(unknown),
        ))
    }
}

fn no_background(host: &str) -> Error {
    Error::new(Code::Unsupported, format!("{host} has no background sessions"))
}

/// A [`HostFactory`] whose options are JSON.
pub(crate) trait AnyFactory: Debug + Send + Sync {
    fn name(&self) -> &str;
    fn host(&self, profile: &Profile, options: &TurnOptions) -> Result<Arc<dyn Host>, Error>;

    /// The profile of a new session.
    fn profile(&self) -> Profile {
        let mut profile = Profile::default();
        (profile.host, profile.binary) = (self.name().into(), self.name().into());
        profile
    }

    /// Each of its own keys, with its default.
    fn defaults(&self) -> Map<String, Value> {
        Map::new()
    }

    /// Checks the types of these keys, and leaves out those at their defaults.
    fn normalise(&self, _own: Value) -> serde_json::Result<Map<String, Value>> {
        Ok(Map::new())
    }

    fn permissions(&self, _options: &TurnOptions) -> Result<Permissions, Error> {
        Ok(Permissions::default())
    }

    fn background(&self, _profile: &Profile) -> Option<Box<dyn Background>> {
        None
    }
}

impl<F: HostFactory> AnyFactory for F {
    fn name(&self) -> &str {
        HostFactory::name(self)
    }

    fn host(&self, profile: &Profile, options: &TurnOptions) -> Result<Arc<dyn Host>, Error> {
        Ok(HostFactory::host(self, profile, options, &own::<F>(options)?))
    }

    fn defaults(&self) -> Map<String, Value> {
        default_keys::<F::Options>()
    }

    fn normalise(&self, own: Value) -> serde_json::Result<Map<String, Value>> {
        changed_keys(&F::Options::deserialize(own)?)
    }

    fn permissions(&self, options: &TurnOptions) -> Result<Permissions, Error> {
        HostFactory::permissions(self, &own::<F>(options)?)
    }

    fn background(&self, profile: &Profile) -> Option<Box<dyn Background>> {
        HostFactory::background(self, profile)
    }
}

fn own<F: HostFactory>(options: &TurnOptions) -> Result<F::Options, Error> {
    F::Options::deserialize(&options.own)
        .map_err(|error| Error::caused(Code::InvalidArgument, "cannot use an option", error))
}

/// A host that is known only by the command in this profile.
#[derive(Debug)]
struct Commanded(Profile, Arc<dyn AnyFactory>);

impl AnyFactory for Commanded {
    fn name(&self) -> &str {
        &self.0.host
    }

    fn host(&self, profile: &Profile, options: &TurnOptions) -> Result<Arc<dyn Host>, Error> {
        self.1.host(profile, options)
    }

    fn profile(&self) -> Profile {
        self.0.clone()
    }

    fn defaults(&self) -> Map<String, Value> {
        self.1.defaults()
    }

    fn normalise(&self, own: Value) -> serde_json::Result<Map<String, Value>> {
        self.1.normalise(own)
    }

    fn permissions(&self, options: &TurnOptions) -> Result<Permissions, Error> {
        self.1.permissions(options)
    }
}

#[derive(Debug)]
struct Fixed(Arc<dyn Host>);

impl AnyFactory for Fixed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn host(&self, _: &Profile, options: &TurnOptions) -> Result<Arc<dyn Host>, Error> {
        if options.host_bin.is_some() || !options.env.is_empty() {
            let message = format!("{} takes neither host-bin nor env", self.0.name());
            return Err(Error::new(Code::Unsupported, message));
        }
        Ok(Arc::clone(&self.0))
    }
}
