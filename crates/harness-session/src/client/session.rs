//! The session handle.

use std::{fmt, sync::Arc};

use collab_core::{
    Code, CommandId, Error, SessionId, TurnId,
    store::{IntoStore, Reach, Store},
};
use proc_group::StopReport;

use super::{
    Events, SessionBuilder, Turn,
    route::{Route, end_of},
};
use crate::{
    Launcher, Outcome, Phase, Prompt, Settings, Status,
    command::{Command, Mark, Request},
    host::IntoHost,
    journal::{self, State, inbox},
    refusal,
};

/// One conversation with one host, held open across turns.
///
/// Either this process holds it ([`SessionBuilder::open`]), and it closes when the last clone is
/// dropped, or a worker does ([`SessionBuilder::detach`], [`Session::attach`]), and it goes on.
/// Dropping the future of a call never harms the session, but the call may still take effect.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    id: SessionId,
    store: Arc<dyn Store>,
    route: Route,
}

impl Session {
    /// Begins to describe a session on this host, journaled in this store.
    pub fn builder(host: impl IntoHost, store: impl IntoStore) -> SessionBuilder {
        SessionBuilder::new(host.into_host(), store.into_store())
    }

    /// A handle on a session that another process holds, or will once a call needs one.
    pub async fn attach(
        store: impl IntoStore,
        id: SessionId,
        launcher: impl Launcher,
    ) -> Result<Self, Error> {
        let store = store.into_store();
        require_shared(&*store)?;
        let session = Self::new(id, store, Route::inbox(launcher, Vec::new()));
        session.state().await?;
        Ok(session)
    }

    pub(super) fn new(id: SessionId, store: Arc<dyn Store>, route: Route) -> Self {
        Self(Arc::new(Shared { id, store, route }))
    }

    /// Its id.
    pub fn id(&self) -> SessionId {
        self.0.id
    }

    pub(super) fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    pub(super) fn shared_store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub(super) fn route(&self) -> &Route {
        &self.0.route
    }

    pub(super) async fn state(&self) -> Result<Box<State>, Error> {
        Ok(Box::new(journal::load(self.store(), self.id()).await?.state))
    }

    /// What it is doing now.
    pub async fn status(&self) -> Result<Status, Error> {
        let mut status = Status::read(self.store(), self.id()).await?;
        if matches!(self.route(), Route::Local { .. }) && !self.is_held().await? {
            status.phase = Phase::Closed;
        }
        Ok(status)
    }

    /// Its events after position `seq`; after 0, all of them.
    pub fn events(&self, seq: u64) -> Events {
        Events::after(Arc::clone(&self.0.store), self.id(), seq)
    }

    /// The turn that is open or whose prompt waits for the host, from its first event; else the
    /// last turn, of which only the end is replayed.
    pub async fn current_turn(&self) -> Result<Turn, Error> {
        let state = self.state().await?;
        if state.turns.is_empty() {
            let waiting = inbox::waiting(self.store(), &state).await?;
            let is_send = |request: &Request| matches!(request.command, Command::Send { .. });
            if let Some(send) = waiting.into_iter().map(|(_, request)| request).find(is_send) {
                return self.await_turn(&state, send.id).await;
            }
        }
        let mark = state.turns.first().map(|open| open.mark).or(state.last_turn);
        let none = || {
            Error::new(
                Code::NoTurn,
                format!("session {} has had no turn; send it a prompt", self.id()),
            )
        };
        Ok(Turn::new(self.clone(), mark.ok_or_else(none)?))
    }

    /// The turn of the prompt that was [staged](SessionBuilder::stage) with it, from its first event.
    ///
    /// It starts a worker if that prompt still waits, and never sends it anew: if the prompt was
    /// refused, or a stop overtook it, every call gives that error. After `worker_failed` or an error
    /// of the store the prompt still waits, so ask again or [`stop`](Self::stop) the session.
    pub async fn staged_turn(&self) -> Result<Turn, Error> {
        let first = inbox::after(self.store(), self.id(), 0).await?.into_iter().next();
        let Some(Request { id, command: Command::Send { .. }, .. }) = first else {
            return Err(Error::new(Code::NoTurn, format!("session {} was not staged", self.id())));
        };
        let mut start = self.state().await?;
        start.seq = 0;
        self.await_turn(&start, id).await
    }

    async fn await_turn(&self, before: &State, send: CommandId) -> Result<Turn, Error> {
        Ok(Turn::new(self.clone(), self.await_reply(before, send).await??.into_turn()?))
    }

    /// Ends a running turn, and returns when it has ended. It may have completed first.
    pub async fn interrupt(&self, turn: TurnId) -> Result<Outcome, Error> {
        if self.state().await?.turn(turn).is_none() {
            return Err(refusal::not_running());
        }
        let mark = self.submit_for_turn(Request::new(Command::Interrupt { turn })).await?;
        Turn::new(self.clone(), mark).outcome().await
    }

    pub(super) async fn submit_for_turn(&self, request: Request) -> Result<Mark, Error> {
        self.submit(request).await?.into_turn()
    }

    /// Settles what a crash left open, from the host's history. A send does this by itself.
    pub async fn recover(&self) -> Result<(), Error> {
        self.recover_with(Settings::new()).await
    }

    /// Changes settings, such as the [`proof`](Settings::proof) to accept, and then recovers.
    pub async fn recover_with(&self, changes: Settings) -> Result<(), Error> {
        if changes == Settings::new() && self.is_dormant().await? {
            return Ok(());
        }
        self.submit(Request::new(Command::Recover).with(changes.checked().await?)).await.map(drop)
    }

    /// Records a person's word for what recovery could not prove, and goes on from there.
    ///
    /// The word covers the [doubt](crate::Status::unproven) that is on record. If recovery then meets
    /// another, the call fails with that one.
    pub async fn resolve(&self, reason: impl Into<String>) -> Result<(), Error> {
        let reason = reason.into();
        if reason.trim().is_empty() || reason.len() > Prompt::MAX_BYTES {
            let message =
                format!("a resolution needs a reason of 1 to {} bytes", Prompt::MAX_BYTES);
            return Err(Error::new(Code::InvalidArgument, message));
        }
        self.submit(Request::new(Command::Resolve { reason })).await.map(drop)
    }

    /// Interrupts a running turn, then stops the host's whole process tree. A later send resumes.
    ///
    /// The report says whether that is proven. If not, the phase is
    /// [`ReconciliationRequired`](Phase::ReconciliationRequired), and a stop can be tried again.
    pub async fn stop(&self) -> Result<StopReport, Error> {
        if self.is_dormant().await? {
            return Ok(self.state().await?.stop_report());
        }
        let report = self.submit(Request::new(Command::Stop)).await?.into_stop()?;
        self.let_worker_exit().await?;
        Ok(report)
    }

    /// Stops the session and, if this process holds it, gives it up: every clone is then
    /// [`Closed`](Phase::Closed). If the stop is unproven, the lease and the handle are kept.
    pub async fn close(&self) -> Result<StopReport, Error> {
        let Route::Local { mailbox, ended } = self.route() else { return self.stop().await };
        let report = match self.submit(Request::new(Command::Close)).await {
            Ok(reply) => reply.into_stop()?,
            Err(error) if error.code() == Code::SessionClosed => {
                return self.state().await.and_then(|state| {
                    state.tree.is_none().then(|| state.stop_report()).ok_or(error)
                });
            }
            Err(error) => return Err(error),
        };
        if mailbox.is_closed() {
            end_of(ended).await;
        }
        Ok(report)
    }

    /// Waits for the stop with which a worker follows a turn, and returns its proof. Returns none if
    /// the host stays: it is kept warm, an embedding program holds it, or it has another prompt or a steer
    /// to work on.
    pub async fn wound_down(&self) -> Result<Option<StopReport>, Error> {
        loop {
            let state = self.state().await?;
            if let Some(unproven) = state.unproven {
                return Err(unproven.error());
            }
            if state.tree.is_none() {
                self.let_worker_exit().await?;
                return Ok(state.known_stop().cloned());
            }
            if state.has_asked_work()
                || !state.held_by_worker
                || !state.settings.get_keep().is_zero()
            {
                return Ok(None);
            }
            self.attend_or_recover(&mut self.events(state.seq).reader).await?;
        }
    }

    async fn let_worker_exit(&self) -> Result<(), Error> {
        if let Route::Inbox(workers) = self.route()
            && !self.is_held().await?
        {
            workers.let_exit().await;
        }
        Ok(())
    }

    /// Whether a worker would find nothing at all to do.
    async fn is_dormant(&self) -> Result<bool, Error> {
        if matches!(self.route(), Route::Local { .. }) || self.is_held().await? {
            return Ok(false);
        }
        let state = self.state().await?;
        Ok(state.is_at_rest()
            && state.unsent.is_empty()
            && inbox::head(self.store(), self.id()).await?.position() == state.inbox.through)
    }
}

pub(super) fn require_shared(store: &dyn Store) -> Result<(), Error> {
    if store.reach() == Reach::Process {
        return Err(Error::new(
            Code::NotDurable,
            "a worker cannot reach an in-memory store; use one on disk",
        ));
    }
    Ok(())
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}
