//! Starting sessions and turns, and ending them.

use std::{path::PathBuf, sync::Arc};

use collab_core::{Code, Error, SessionId};
use collab_plan::{Config, Hosts, TurnOptions};
use harness_session::{
    Catalog, Prepared, Prompt, Session, SessionBuilder, Settings, Turn,
    host::{Host, Profile},
};
use proc_group::StopReport;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Api;

/// A prompt, and how its turn is to run.
#[derive(Debug, Clone, Default)]
pub struct NewTurn {
    /// What the agent should do.
    pub prompt: String,
    /// With the same key and prompt again, a call gives the first turn and runs nothing.
    pub key: Option<String>,
    /// What differs from the configuration, or from the session's last turn.
    pub options: TurnOptions,
}

/// A session to start.
#[derive(Debug, Clone, Default)]
pub struct NewSession {
    /// The host's name. The default is that of the configuration.
    pub host: Option<String>,
    /// A name by which it can be found.
    pub name: Option<String>,
    /// The directory to work in. The default is this process's.
    pub cwd: Option<PathBuf>,
    /// The host's own id of a conversation to go on with.
    pub resume: Option<String>,
    /// Its first turn.
    pub turn: NewTurn,
}

/// A [`NewSession`] that has passed the checks which need no store.
#[derive(Debug)]
pub struct CheckedSession {
    new: NewSession,
    host: Arc<dyn Host>,
    settings: Settings,
    prompt: Prompt,
}

/// The proof that a stop got.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stopped {
    /// The session.
    pub session: SessionId,
    /// The report on its processes.
    #[serde(flatten)]
    pub report: StopReport,
}

impl NewTurn {
    async fn checked_prompt(self) -> Result<Prompt, Error> {
        self.key.into_iter().fold(self.options.prompt(self.prompt), Prompt::key).checked().await
    }
}

impl NewSession {
    /// Fills in what the configuration says, and checks the prompt and the options.
    pub async fn checked(
        mut self,
        config: &Config,
        hosts: &Hosts,
    ) -> Result<CheckedSession, Error> {
        let unnamed =
            "name a host, as --host does, or set host under [defaults] in your configuration";
        let name = self.host.as_deref().or(config.host());
        let name = name.ok_or_else(|| Error::new(Code::InvalidArgument, unnamed))?;
        let (hosts, mut turn) = (&config.hosts(hosts), std::mem::take(&mut self.turn));
        turn.options = config.options(turn.options, hosts, name).await?;
        let options = turn.options.clone();
        let prompt = turn.checked_prompt().await?;
        let (host, settings) = (hosts.host(name, &options)?, options.settings(hosts, name).await?);
        Ok(CheckedSession { new: self, host, settings, prompt })
    }
}

impl Api {
    /// What reads its sessions.
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.plans.store())
    }

    /// A handle on a session, which starts a worker when a call needs one.
    pub async fn session(&self, id: SessionId) -> Result<Session, Error> {
        Session::attach(self.plans.store(), id, self.plans.launcher()).await
    }

    /// Makes a session whose first turn is ready to [start](Prepared::start) in a worker.
    pub async fn start(&self, session: CheckedSession) -> Result<Prepared, Error> {
        let CheckedSession { new, host, settings, prompt } = session;
        let builder = Session::builder(host, self.plans.store()).settings(settings);
        let builder = new.name.into_iter().fold(builder, SessionBuilder::name);
        let builder = new.cwd.into_iter().fold(builder, SessionBuilder::cwd);
        let builder = new.resume.into_iter().fold(builder, SessionBuilder::adopt);
        builder.prepare_detached(self.plans.launcher(), prompt).await
    }

    /// Makes a session's next turn ready to [start](Prepared::start).
    pub async fn send(&self, id: SessionId, turn: NewTurn) -> Result<Prepared, Error> {
        let options = self.config().await?.changes(turn.options).await?;
        let prompt = NewTurn { options: options.clone(), ..turn }.checked_prompt().await?;
        let profile = self.catalog().status(id).await?.profile;
        let settings =
            options.settings(&self.plans.hosts().including(&profile), &profile.host).await?;
        match self.changed_host(profile, &options)? {
            Some(host) => {
                let builder = Session::builder(host, self.plans.store()).resume(id);
                builder.settings(settings).prepare_detached(self.plans.launcher(), prompt).await
            }
            None => self.session(id).await?.prepare(prompt, settings).await,
        }
    }

    /// The host, if the options say how it is started rather than how a turn runs.
    fn changed_host(
        &self,
        old: Profile,
        options: &TurnOptions,
    ) -> Result<Option<Arc<dyn Host>>, Error> {
        let is_changed = options.host_bin.is_some() || !options.env.is_empty();
        if !is_changed && !options.trust_project && options.own.is_empty() {
            return Ok(None);
        }
        let hosts = self.plans.hosts();
        let (old, new) = (hosts.from_profile(&old)?, hosts.restore(old, options)?);
        Ok((is_changed || old.profile() != new.profile()).then_some(new))
    }

    /// Ends the running turn, and gives it once it has ended.
    pub async fn interrupt(&self, id: SessionId) -> Result<Turn, Error> {
        let session = self.session(id).await?;
        let turn = session.current_turn().await.map_err(|error| match error.code() {
            Code::NoTurn => Error::new(Code::NotRunning, "no turn is running"),
            _ => error,
        })?;
        session.interrupt(turn.id()).await.map(|_| turn)
    }

    /// Ends the running turn and all the session's processes.
    pub async fn stop(&self, session: SessionId) -> Result<Stopped, Error> {
        Ok(Stopped { session, report: self.session(session).await?.stop().await? })
    }
}
