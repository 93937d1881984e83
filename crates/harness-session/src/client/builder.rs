//! Making a session, or taking one up again.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use collab_core::{
    Code, Error, SessionId, TurnId,
    store::{Commit, Head, Store, StoreError},
};
use jiff::Timestamp;
use proc_group::MachineId;
use tokio::sync::mpsc;

use super::{
    Prepared, Session, Turn, posting::first_deadline, route::Route, session::require_shared,
};
use crate::{
    Action, Admission, Event, HeldLease, Launcher, Phase, Prompt, Settings, Status, admission,
    command::{Command, Request},
    driver::{Checkpoints, Context, Driver},
    host::{Feature, Host, Profile, Start},
    journal::{self, Record, State, Writer, inbox, keys, names},
    paths::real_directory,
    refusal, support,
};

const MAILBOX: usize = 16;

/// Describes a session. Nothing is written or started until its last call.
#[must_use]
pub struct SessionBuilder {
    host: Arc<dyn Host>,
    store: Arc<dyn Store>,
    source: Source,
    name: Option<String>,
    cwd: Option<PathBuf>,
    settings: Settings,
    admission: Option<Arc<dyn Admission>>,
    lease_time: Duration,
    checkpoints: Checkpoints,
}

#[derive(Debug)]
enum Source {
    New,
    Resume(SessionId),
    Adopt(String),
    Fork(SessionId),
}

/// A new session that has passed its checks.
struct Draft {
    id: SessionId,
    name: Option<String>,
    profile: Profile,
    cwd: PathBuf,
    start: Start,
    settings: Settings,
}

impl SessionBuilder {
    pub(super) fn new(host: Arc<dyn Host>, store: Arc<dyn Store>) -> Self {
        let (source, settings, lease_time) =
            (Source::New, Settings::new(), HeldLease::DEFAULT_TIME);
        Self {
            host,
            store,
            source,
            name: None,
            cwd: None,
            settings,
            admission: None,
            lease_time,
            checkpoints: Checkpoints::default(),
        }
    }

    /// Sets the working directory. The default is that of what is resumed, adopted or forked, else
    /// this process's.
    pub fn cwd(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.cwd = Some(cwd.into());
        self
    }

    /// Names a new session, for [`Catalog::find`](crate::Catalog::find). No other may have that name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets options. They are laid over those of what is resumed or forked, and those of the host.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Takes up a session of the store again, instead of making one.
    pub fn resume(mut self, session: SessionId) -> Self {
        self.source = Source::Resume(session);
        self
    }

    /// Goes on with a conversation that was begun elsewhere, by the host's own id for it.
    pub fn adopt(mut self, native_id: impl Into<String>) -> Self {
        self.source = Source::Adopt(native_id.into());
        self
    }

    /// Starts from a copy of an idle session's conversation.
    pub fn fork(mut self, session: SessionId) -> Self {
        self.source = Source::Fork(session);
        self
    }

    /// Asks this hook before each start of the host, prompt and decision. For a detached session,
    /// give it to the [`Worker`](crate::Worker) instead.
    pub fn admission(mut self, hook: impl Admission) -> Self {
        self.admission = Some(Arc::new(hook));
        self
    }

    /// Sets how long this process's lease outlasts its last renewal.
    pub fn lease_time(mut self, time: Duration) -> Self {
        self.lease_time = time;
        self
    }

    /// For the simulation, which compares each checkpoint with a replay. Not part of the API.
    #[doc(hidden)]
    pub fn checkpoint_each_commit(mut self) -> Self {
        self.checkpoints = Checkpoints::EachCommit;
        self
    }

    /// Holds the session in this process, recovers it if need be, and connects its host.
    ///
    /// If recovery cannot finish, this still succeeds, so that the session can be
    /// [resolved](Session::resolve); its sends are refused until then. A new session whose host
    /// fails to open stays in the store, as the record of that host's processes and their stop.
    pub async fn open(self) -> Result<Session, Error> {
        let mut request = Request::new(Command::Open);
        let id = if let Source::Resume(id) = self.source {
            let state = journal::load(&*self.store, id).await?.state;
            self.check_resume(&state, &mut request).await?;
            let settings = state.settings.with(&request.changes);
            let action = Action::Resume { cwd: &state.cwd, settings: settings.for_host() };
            admission::ask(self.admission.as_deref(), id, action).await?;
            id
        } else {
            let draft = self.draft().await?;
            let action = Action::starting(&draft.start, &draft.cwd, draft.settings.for_host());
            admission::ask(self.admission.as_deref(), draft.id, action).await?;
            self.create(draft).await?
        };
        let Self { host, store, admission, lease_time, checkpoints, .. } = self;
        let hosts = Arc::new(move |_: &Profile| Ok(Arc::clone(&host)));
        let context = Context {
            store: Arc::clone(&store),
            hosts,
            admission,
            tools: None,
            lease_time,
            checkpoints,
        };
        let (mailbox, mail) = mpsc::channel(MAILBOX);
        let session = Session::new(
            id,
            store,
            Route::local(Driver::acquire(context, id, Some(mail)).await?, mailbox),
        );
        match session.submit(request).await {
            Err(error) if error.code() != Code::ReconciliationRequired => {
                // The first error is the one to report; this only gives the lease back.
                let _ = session.close().await;
                Err(error)
            }
            _ => Ok(session),
        }
    }

    /// Leaves the session to workers, which `launcher` starts when a call needs one.
    ///
    /// Settings are recorded without starting the host, so one that only the host can refuse, such
    /// as an unknown model, shows at the next send.
    pub async fn detach(self, launcher: impl Launcher) -> Result<Session, Error> {
        self.check_detachable()?;
        let Source::Resume(id) = self.source else {
            let session = self.handle(self.create(self.draft().await?).await?, launcher);
            // The copy is taken now, not when the parent has moved on.
            if matches!(self.source, Source::Fork(_)) {
                session.submit(Request::new(Command::Open)).await?;
            }
            return Ok(session);
        };
        let session = self.handle(id, launcher);
        let (state, mut request) = (session.state().await?, Request::new(Command::Recover));
        self.check_resume(&state, &mut request).await?;
        if request.profile.as_deref() != Some(&state.profile)
            || state.settings.with(&request.changes) != state.settings
        {
            session.submit(request).await?;
        }
        Ok(session)
    }

    /// Makes a detached session and sends its first prompt, in one commit.
    ///
    /// With a key this can be repeated, even in a race: every caller gets the same session and turn.
    pub async fn run_detached(
        self,
        launcher: impl Launcher,
        prompt: impl Into<Prompt>,
    ) -> Result<Turn, Error> {
        self.prepare_detached(launcher, prompt).await?.start().await
    }

    /// The first half of [`run_detached`](Self::run_detached), for a caller that wants the session
    /// before its host has started, such as to stop it.
    pub async fn prepare_detached(
        self,
        launcher: impl Launcher,
        prompt: impl Into<Prompt>,
    ) -> Result<Prepared, Error> {
        let prompt = prompt.into().checked().await?;
        if let Source::Resume(id) = self.source {
            self.check_detachable()?;
            let session = self.handle(id, launcher);
            let (state, mut asked) = (session.state().await?, Request::new(Command::Open));
            self.check_resume(&state, &mut asked).await?;
            // A worker that is kept warm has the variables that it was started with.
            let declares_more =
                asked.profile.as_ref().is_some_and(|new| new.variables != state.profile.variables);
            if declares_more && state.connected && !state.has_open_work() {
                session.stop().await?;
            }
            return Ok(Prepared::unsent(session, prompt, *asked.changes, asked.profile));
        }
        let mut commit = Commit::new();
        let (state, request) =
            self.stage_first_turn(&mut commit, &prompt, first_deadline()).await?;
        // The reply is synced before the prompt is sent, and takes this to disk with it.
        match (commit.unsynced().apply(&*self.store).await, prompt.get_key()) {
            (Ok(()), _) => {
                Ok(Prepared::posted(self.handle(state.session, launcher), state, request))
            }
            (Err(taken @ StoreError::KeyTaken(_)), Some(key)) => {
                let bound = keys::binding(&*self.store, key).await?.ok_or(taken)?;
                if bound
                    != (keys::Binding { session: bound.session, ..first_binding(&state, &prompt) })
                {
                    return Err(keys::conflict(key, bound));
                }
                // If the first try never started a turn, this one may have mended its options.
                let (session, profile) =
                    (self.handle(bound.session, launcher), Box::new(state.profile));
                Ok(Prepared::unsent(session, prompt, state.settings, Some(profile)))
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    /// Adds a detached session and its first prompt to the caller's own commit.
    ///
    /// No worker starts by itself, and the prompt waits for one without a deadline. Once the commit
    /// is applied, [`attach`](Session::attach) and ask for the
    /// [`staged_turn`](Session::staged_turn).
    pub async fn stage(
        &self,
        commit: &mut Commit,
        prompt: impl Into<Prompt>,
    ) -> Result<SessionId, Error> {
        Ok(self.stage_first_turn(commit, &prompt.into().checked().await?, None).await?.0.session)
    }

    async fn stage_first_turn(
        &self,
        commit: &mut Commit,
        prompt: &Prompt,
        deadline: Option<Timestamp>,
    ) -> Result<(State, Request), Error> {
        self.check_detachable()?;
        support::check_prompt(&*self.host, prompt)?;
        let state = self.draft().await?.stage(commit)?;
        self.stage_name(commit, state.session, prompt.get_key()).await?;
        let send = Command::Send { turn: TurnId::random(), prompt: prompt.clone() };
        let request = Request { deadline, ..Request::new(send) };
        inbox::push(commit, state.session, Head::EMPTY, &request)?;
        if let Some(key) = prompt.get_key() {
            keys::bind(commit, key, first_binding(&state, prompt));
        }
        Ok((state, request))
    }

    /// A repeat under a used key makes no session, so it needs no name.
    async fn stage_name(
        &self,
        commit: &mut Commit,
        id: SessionId,
        key: Option<&str>,
    ) -> Result<(), Error> {
        let Some(name) = &self.name else { return Ok(()) };
        match key {
            Some(key) if keys::binding(&*self.store, key).await?.is_some() => Ok(()),
            _ => names::give(&*self.store, commit, name, id).await,
        }
    }

    fn handle(&self, id: SessionId, launcher: impl Launcher) -> Session {
        Session::new(id, Arc::clone(&self.store), Route::inbox(launcher, self.host.variables()))
    }

    fn check_detachable(&self) -> Result<(), Error> {
        require_shared(&*self.store)?;
        if !self.host.supports(Feature::Persistence) {
            let message = format!(
                "{} is set not to save its conversations, so none could be recovered",
                self.host.name()
            );
            return Err(Error::new(Code::NotDurable, message));
        }
        if self.admission.is_some() {
            return Err(Error::new(
                Code::InvalidArgument,
                "a detached session's admission hook belongs to its worker",
            ));
        }
        Ok(())
    }

    async fn changes(&self) -> Result<Settings, Error> {
        self.host.settings().overlaid(&self.settings).checked().await
    }

    /// Checks that this host can take the session up, and puts what is new into the request.
    async fn check_resume(&self, state: &State, request: &mut Request) -> Result<(), Error> {
        refusal::check_machine(state)?;
        let profile = self.host.profile()?;
        state.profile.check_successor(&profile)?;
        if let Some(cwd) = &self.cwd
            && real_directory(cwd).await? != state.cwd
        {
            let message = format!(
                "session {} works in {}, not in {}",
                state.session,
                state.cwd.display(),
                cwd.display()
            );
            return Err(Error::new(Code::ProfileMismatch, message));
        }
        (request.profile, *request.changes) = (Some(Box::new(profile)), self.changes().await?);
        Ok(())
    }

    async fn draft(&self) -> Result<Draft, Error> {
        let profile = self.host.profile()?;
        let (start, cwd, inherited) = match &self.source {
            Source::New => (Start::New, None, Settings::new()),
            Source::Resume(id) => {
                return Err(Error::new(
                    Code::InvalidArgument,
                    format!("session {id} exists already"),
                ));
            }
            Source::Adopt(native_id) if self.host.supports(Feature::Inspect) => {
                let found = self.host.inspect(native_id).await?;
                (Start::Resume(found.native_id), found.cwd, Settings::new())
            }
            Source::Adopt(native_id) => (Start::Resume(native_id.clone()), None, Settings::new()),
            Source::Fork(parent) => {
                support::require(&*self.host, Feature::Fork)?;
                let parent = journal::load(&*self.store, *parent).await?.state;
                if parent.has_open_work()
                    && Status::read(&*self.store, parent.session).await?.phase
                        == Phase::ReconciliationRequired
                {
                    let message = format!(
                        "session {} has a turn unaccounted for; recover it first",
                        parent.session
                    );
                    return Err(Error::new(Code::ReconciliationRequired, message));
                }
                parent.profile.check_successor(&profile)?;
                (fork_of(&parent)?, Some(parent.cwd), parent.settings)
            }
        };
        let cwd = real_directory(&self.cwd.clone().or(cwd).unwrap_or_else(|| ".".into())).await?;
        let settings = inherited.with(&self.changes().await?);
        support::check_settings(&*self.host, &settings)?;
        Ok(Draft {
            id: SessionId::random(),
            name: self.name.clone(),
            profile,
            cwd,
            start,
            settings,
        })
    }

    async fn create(&self, draft: Draft) -> Result<SessionId, Error> {
        let mut commit = Commit::new();
        let id = draft.stage(&mut commit)?.session;
        self.stage_name(&mut commit, id, None).await?;
        commit.apply(&*self.store).await?;
        Ok(id)
    }
}

fn first_binding(new: &State, prompt: &Prompt) -> keys::Binding {
    let fingerprint = keys::fingerprint(prompt, &new.profile.host, &new.cwd);
    keys::Binding { session: new.session, origin: keys::origin(&new.start), fingerprint }
}

fn fork_of(parent: &State) -> Result<Start, Error> {
    refusal::check_machine(parent)?;
    match (&parent.native_id, &parent.start) {
        _ if parent.has_open_work() => Err(refusal::busy()),
        (Some(native_id), _) if parent.saved => {
            Ok(Start::Fork { parent: native_id.clone(), point: None })
        }
        (_, Start::Resume(adopted)) => Ok(Start::Fork { parent: adopted.clone(), point: None }),
        (_, fork @ Start::Fork { .. }) => Ok(fork.clone()),
        (_, Start::New) => Err(Error::new(
            Code::NoTurn,
            format!("session {} has no history to fork", parent.session),
        )),
    }
}

impl Draft {
    fn stage(self, commit: &mut Commit) -> Result<State, StoreError> {
        let Self { id, name, profile, cwd, start, settings } = self;
        let (profile, settings, machine) =
            (Box::new(profile), Box::new(settings), MachineId::current());
        let record =
            Record::Event(Event::SessionCreated { profile, cwd, machine, start, settings, name });
        Writer::new(id).push(commit, &record)?;
        State::first(id, 1, record)
            .map_err(|problem| StoreError::damaged(&journal::stream(id), 1, problem))
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder")
            .field("host", &self.host)
            .field("source", &self.source)
            .finish_non_exhaustive()
    }
}
