//! The task that owns a session: it feeds the machine, commits its records, and only then performs
//! its effects. Subscribers read the journal, so nothing is published before it is committed.

mod effects;
mod intake;
mod sharing;

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use collab_core::{
    Code, CommandId, Error, SessionId,
    store::{Commit, Store, StoreError},
};
use proc_group::Grace;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{sleep_until, timeout},
};

use tracing::Instrument;

use self::intake::Intake;
use crate::{
    Admission, Event, HeldLease, Settings, Spent, Tools,
    clock::now,
    command::{Reply, Request, Response},
    death_note,
    host::{Connection, Host, HostEvent, Profile, Secrets},
    journal::{self, Loaded, Record, Writer, flag, inbox, keys},
    machine::{Effect, Input, Machine, Step},
    refusal,
};

/// How many of the host's events may share one step, and so one commit.
const EVENTS_PER_STEP: usize = 256;

pub(crate) type Hosts = Arc<dyn Fn(&Profile) -> Result<Arc<dyn Host>, Error> + Send + Sync>;
pub(crate) type Mail = (Request, oneshot::Sender<Response>);

/// What a driver needs, whoever starts it.
#[derive(Clone)]
pub(crate) struct Context {
    pub store: Arc<dyn Store>,
    pub hosts: Hosts,
    pub admission: Option<Arc<dyn Admission>>,
    pub tools: Option<Arc<dyn Tools>>,
    pub lease_time: Duration,
    pub checkpoints: Checkpoints,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Checkpoints {
    #[default]
    WhenDue,
    EachCommit,
}

pub(crate) struct Driver {
    context: Context,
    session: SessionId,
    held_lease: HeldLease,
    machine: Machine,
    writer: Writer,
    intake: Intake,
    /// The calls of this process whose turns are in the commit that is under way.
    starting: Vec<CommandId>,
    connection: Option<Arc<dyn Connection>>,
    secrets: Secrets,
    events: Option<mpsc::Receiver<HostEvent>>,
    /// Calls to the host. They run apart, so that a slow one holds up neither events nor a stop.
    calls: JoinSet<Input>,
    /// The notify command, which a stop of the host leaves running.
    notifier: JoinSet<Result<(), Error>>,
    /// Serves the tools of the host that was started last.
    tools: JoinSet<()>,
    /// When the shared budget was last read.
    looked_at: std::time::Instant,
    /// Whether the session was marked as needing a person when this holder came.
    was_flagged: bool,
    /// What effects yielded on the spot. The machine hears of these before anything else.
    results: VecDeque<Input>,
}

impl Driver {
    /// Takes the session's lease, and loads it.
    pub(crate) async fn acquire(
        context: Context,
        session: SessionId,
        mailbox: Option<mpsc::Receiver<Mail>>,
    ) -> Result<Self, Error> {
        let store = &context.store;
        let held_lease =
            HeldLease::acquire(store, &journal::stream(session), context.lease_time).await?;
        let Loaded { state, writer, .. } = journal::load(&**store, session).await?;
        refusal::check_machine(&state)?;
        let (is_worker, failure) = (mailbox.is_none(), death_note::read(session));
        let intake = Intake::open(store, &state, mailbox).await?;
        if failure.is_some() {
            death_note::remove(session);
        }
        // After a death, the mark may be left from a release that never happened.
        let was_flagged = state.needs_person() || !state.is_at_rest();
        let machine = Machine::new(state, std::process::id(), is_worker, failure, now());
        Ok(Self {
            context,
            session,
            held_lease,
            machine,
            writer,
            intake,
            starting: Vec::new(),
            connection: None,
            secrets: Secrets::default(),
            events: None,
            calls: JoinSet::new(),
            notifier: JoinSet::new(),
            tools: JoinSet::new(),
            looked_at: now(),
            was_flagged,
            results: VecDeque::new(),
        })
    }

    /// Serves until the lease is given back. After an error nothing more is committed or sent: the
    /// tree is stopped, and the next holder recovers from the journal.
    pub(crate) async fn run(self) -> Result<(), Error> {
        let span = tracing::info_span!("session", id = %self.session);
        self.run_to_end().instrument(span).await
    }

    async fn run_to_end(mut self) -> Result<(), Error> {
        tracing::info!(fence = self.held_lease.lease().fence(), "holding the session");
        let lost = self.held_lease.lost();
        let error = tokio::select! {
            biased;
            served = self.serve() => match served {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
            error = lost => error,
        };
        tracing::error!(%error, "giving the session up");
        for command in std::mem::take(&mut self.starting) {
            let what = "cannot tell whether the prompt is in the journal; it was not sent";
            self.intake
                .reply(command, Err(Error::caused(Code::CommitUnknown, what, error.clone())));
        }
        self.calls.abort_all();
        if let Some(connection) = self.connection.take() {
            connection.stop(Grace::none()).await;
        }
        // Only saves the next holder a wait. The store has just failed, so it may well fail again.
        let mut release = Commit::new();
        release.release(self.held_lease.lease());
        let _ = timeout(Duration::from_secs(1), release.apply(&*self.context.store)).await;
        Err(error)
    }

    async fn serve(&mut self) -> Result<(), Error> {
        loop {
            self.take_commands().await?;
            let mut step = self.machine.advance(now());
            let mut effects = std::mem::take(&mut step.effects);
            // A caller whose prompt is in the journal must hear so, whatever fails next.
            effects.sort_by_key(|effect| !matches!(effect, Effect::Reply(_, Ok(Reply::Turn(_)))));
            let is_start = |effect: &Effect| match effect {
                Effect::Reply(command, Ok(Reply::Turn(_))) => Some(*command),
                _ => None,
            };
            self.starting = effects.iter().map_while(is_start).collect();
            let released = self.commit(step).await;
            self.starting.clear();
            let released = released?;
            // Before the replies, so that a caller can tell whether its close has ended the handle.
            self.intake.mailbox.take_if(|_| released);
            for effect in effects {
                self.perform(effect).await?;
            }
            if released {
                return Ok(());
            }
            if self.results.is_empty() && self.intake.is_empty() {
                self.wait_for_input().await?;
            }
            while let Some(input) = self.results.pop_front() {
                self.machine.handle(input, now());
            }
        }
    }

    async fn wait_for_input(&mut self) -> Result<(), Error> {
        let mut events = Vec::new();
        let (deadline, next_look) = (self.machine.deadline(), self.next_look());
        let receiving = self.events.as_mut().map(|it| it.recv_many(&mut events, EVENTS_PER_STEP));
        tokio::select! {
            biased;
            Some(joined) = self.calls.join_next() => {
                let failed = |panic| Error::caused(Code::HostProtocol, "the adapter failed", panic);
                self.finish_call(joined.map_err(failed)?);
            }
            Some(joined) = self.notifier.join_next() => {
                let panicked = |panic| Err(Error::caused(Code::Io, "cannot notify", panic));
                self.machine.handle(Input::Notified(joined.unwrap_or_else(panicked)), now());
            }
            () = when(next_look.map(|due| sleep_until(due.into()))) => {
                self.look_at_budget(&Settings::new()).await?;
            }
            filled = self.intake.fill() => filled?,
            count = when(receiving) => {
                if count == 0 {
                    self.events = None;
                    events.push(HostEvent::Exited("the host's events ended".to_owned()));
                }
                let now = now();
                for event in events {
                    self.hear(event, now);
                }
            }
            () = when(deadline.map(|deadline| sleep_until(deadline.into()))) => {}
        }
        Ok(())
    }

    fn hear(&mut self, mut event: HostEvent, now: std::time::Instant) {
        self.secrets.hide_in(&mut event);
        self.machine.handle(Input::Host(event), now);
    }

    fn finish_call(&mut self, input: Input) {
        if let Input::Stopped(result) = &input {
            // What the host said before it died still counts. Nothing after this point does.
            if let Some(mut events) = self.events.take() {
                events.close();
                while let Ok(event) = events.try_recv() {
                    self.hear(event, now());
                }
            }
            while let Some(joined) = self.calls.try_join_next() {
                if let Ok(input) = joined {
                    self.machine.handle(input, now());
                }
            }
            self.calls = JoinSet::new();
            if result.as_ref().is_ok_and(|report| report.stopped()) {
                self.connection = None;
            }
        }
        self.machine.handle(input, now());
    }

    /// Commits a step, and says whether that gave the lease back.
    async fn commit(&mut self, step: Step) -> Result<bool, Error> {
        if let Some(fault) = step.fault {
            let position = self.writer.head().position() + 1;
            return Err(StoreError::damaged(
                &journal::stream(self.session),
                position,
                format!("refused to write: {fault}"),
            )
            .into());
        }
        let writes = !step.records.is_empty();
        let mut commit = Commit::new();
        if step.records.iter().all(Record::is_expendable) {
            commit.unsynced();
        }
        for record in step.records {
            self.writer.push(&mut commit, &record)?;
        }
        let always = self.context.checkpoints == Checkpoints::EachCommit;
        if writes && (always || self.writer.is_checkpoint_due()) {
            self.writer.push(&mut commit, &self.machine.checkpoint())?;
        }
        for (key, turn) in step.spent_keys {
            keys::spend(&mut commit, &key, turn);
        }
        if self.machine.may_leave() && self.try_release(commit.clone(), step.spent).await? {
            return Ok(true);
        }
        if writes {
            tracing::trace!(through = self.writer.head().position(), "committing");
            commit.fence(self.held_lease.lease());
            self.apply(&commit, step.spent).await?;
        }
        Ok(false)
    }

    /// Applies a commit together with the release of the lease, unless a command has come in.
    async fn try_release(&mut self, mut commit: Commit, spent: Spent) -> Result<bool, Error> {
        if self.machine.state().needs_person() {
            flag::raise(&*self.context.store, self.session).await?;
            self.was_flagged = true;
        } else if self.was_flagged {
            flag::lower(&*self.context.store, self.session, &mut commit).await?;
        }
        let inbox = inbox::stream(self.session);
        self.writer.clone().push(&mut commit, &Record::Event(Event::Released))?;
        // An embedder that closes leaves the inbox to the worker that its callers will start.
        if !self.machine.is_closing() {
            commit.stream(&inbox, self.intake.head);
        }
        commit.release(self.held_lease.lease());
        match self.apply(&commit, spent).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(stream)) if stream == inbox => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// The future's output; never, if there is no future.
async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
