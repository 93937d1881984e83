//! Commands on their way in: from this process or through the inbox, and the checks that need I/O.

use std::{
    collections::{HashMap, VecDeque},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use collab_core::{
    Code, CommandId, Error, SessionId,
    store::{Cursor, Head, Record, Store, StoreError},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep_until,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Driver, Mail, when};
use crate::{
    Action, admission,
    clock::{self, now},
    command::{Command, Reply, Request, Response, Ticket},
    host::Feature,
    journal::{State, inbox, keys},
    machine::Input,
    support,
};

/// How long other people's code may hold up a stop, an interrupt or a limit.
const GRACE: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 256;

type Page = Result<Vec<Record>, StoreError>;

/// The commands that the machine has not seen yet.
pub(super) struct Intake {
    session: SessionId,
    /// The end of what has been read of the inbox.
    pub head: Head,
    /// A task of its own follows the inbox, one page ahead at most.
    pages: mpsc::Receiver<Page>,
    _follower: AbortOnDropHandle<()>,
    /// Calls from this process. A worker has none.
    pub mailbox: Option<mpsc::Receiver<Mail>>,
    callers: HashMap<CommandId, oneshot::Sender<Response>>,
    waiting: VecDeque<(Ticket, Request)>,
    /// Whether the last handle of this process is gone.
    abandoned: bool,
}

impl Intake {
    pub(super) async fn open(
        store: &Arc<dyn Store>,
        state: &State,
        mailbox: Option<mpsc::Receiver<Mail>>,
    ) -> Result<Self, StoreError> {
        let mut cursor = Cursor::after(inbox::stream(state.session), state.inbox.through);
        let first = cursor.next_page(&**store).await?;
        let head = cursor.head();
        let (sender, pages) = mpsc::channel(1);
        let store = Arc::clone(store);
        let follower = tokio::spawn(async move {
            while let Ok(slot) = sender.reserve().await {
                slot.send(cursor.follow(&*store).await);
            }
        });
        let mut intake = Self {
            session: state.session,
            head,
            pages,
            _follower: AbortOnDropHandle::new(follower),
            mailbox,
            callers: HashMap::new(),
            waiting: VecDeque::new(),
            abandoned: false,
        };
        intake.accept(first)?;
        Ok(intake)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.abandoned
    }

    /// Waits for more commands. Cancel-safe.
    pub(super) async fn fill(&mut self) -> Result<(), StoreError> {
        tokio::select! {
            biased;
            mail = when(self.mailbox.as_mut().map(mpsc::Receiver::recv)) => match mail {
                Some((request, caller)) => {
                    self.callers.insert(request.id, caller);
                    self.waiting.push_back((Ticket::Local(request.id), request));
                }
                None => (self.mailbox, self.abandoned) = (None, true),
            },
            page = self.pages.recv() => {
                let ended = || StoreError::Unavailable("the inbox can no longer be read".to_owned());
                self.accept(page.ok_or_else(ended)??)?;
            }
        }
        Ok(())
    }

    fn accept(&mut self, page: Vec<Record>) -> Result<(), StoreError> {
        for stored in page {
            let request = inbox::decode(self.session, &stored)?;
            let ticket = Ticket::Inbox { position: stored.position(), id: request.id };
            self.waiting.push_back((ticket, request));
            self.head = stored.head();
        }
        Ok(())
    }

    pub(super) fn reply(&mut self, command: CommandId, response: Response) {
        if let Some(caller) = self.callers.remove(&command) {
            // A caller that gave up waiting changes nothing.
            let _ = caller.send(response);
        }
    }

    /// Waits for a hook or an adapter, unless that keeps a stop, an interrupt or the `limit`
    /// waiting for longer than the [`GRACE`].
    pub(super) async fn unless_overtaken<T>(
        &mut self,
        limit: Option<Instant>,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, StoreError> {
        use Command::{Close, Interrupt, Stop};

        let (mut work, earliest) = (pin!(work), now() + GRACE);
        loop {
            let mut commands = self.waiting.iter().map(|(_, request)| &request.command);
            let is_urgent = commands.any(|it| matches!(it, Stop | Close | Interrupt { .. }));
            let due = if is_urgent || self.abandoned { Some(earliest) } else { limit };
            tokio::select! {
                biased;
                done = &mut work => return Ok(Some(done)),
                () = when(due.map(|due| sleep_until(due.max(earliest).into()))) => return Ok(None),
                filled = self.fill(), if self.waiting.len() < MAX_WAITING => filled?,
            }
        }
    }
}

impl Driver {
    /// Hands the machine all the commands that have come in.
    pub(super) async fn take_commands(&mut self) -> Result<(), Error> {
        while let Some((ticket, request)) = self.intake.waiting.pop_front() {
            if let Ticket::Inbox { position, .. } = ticket
                && self.machine.state().inbox.contains(position)
            {
                continue;
            }
            if let Command::Send { .. } | Command::Open = request.command {
                self.look_at_budget(&request.changes).await?;
            }
            let response = match self.vet(&request).await {
                Ok(None) => self.admit(&request).await?.err().map(Err),
                settled => settled.transpose(),
            };
            let input = match response {
                Some(response) => Input::Settled(ticket, response),
                None => Input::Request(ticket, Box::new(request)),
            };
            self.machine.handle(input, now());
        }
        if std::mem::take(&mut self.intake.abandoned) {
            self.machine.handle(Input::Abandoned, now());
        }
        Ok(())
    }

    /// Refuses the request, answers it from the store, or lets it through.
    async fn vet(&self, request: &Request) -> Result<Option<Reply>, Error> {
        if request.deadline.is_some_and(|deadline| deadline < clock::wall()) {
            let message = "no worker took the command in time; it had no effect";
            return Err(Error::new(Code::CommandExpired, message));
        }
        let state = self.machine.state();
        if let Some(profile) = &request.profile {
            state.profile.check_successor(profile)?;
        }
        let settings = state.settings.with(&request.changes);
        let check_settings = || support::check_settings(&*self.host()?, &settings);
        match &request.command {
            Command::Send { prompt, .. } => {
                if let Some(turn) = keys::spent_on(&*self.context.store, prompt).await? {
                    return Ok(Some(Reply::Turn(turn)));
                }
                check_settings()?;
                support::check_prompt(&*self.host()?, prompt)?;
            }
            Command::Steer { prompt, .. } => {
                let host = self.host()?;
                support::require(&*host, Feature::Steer)?;
                support::check_prompt(&*host, prompt)?;
            }
            Command::Open | Command::Recover => check_settings()?,
            _ => {}
        }
        Ok(None)
    }

    /// The outer error is the store's, the inner one the hook's refusal.
    async fn admit(&mut self, request: &Request) -> Result<Result<(), Error>, Error> {
        let settings = self.machine.state().settings.with(&request.changes);
        let mut limit = self.machine.limit_deadline();
        let action = match &request.command {
            Command::Send { prompt, .. } => {
                limit = limit.or(settings.start_limit().map(|limit| now() + limit));
                Action::Send { prompt, settings: settings.for_host() }
            }
            Command::Steer { prompt, .. } => Action::Steer { prompt },
            Command::Answer { review, decision, .. } => {
                Action::Answer { review: *review, decision }
            }
            _ => return Ok(Ok(())),
        };
        self.ask_hook(limit, action).await
    }

    /// The outer error is the store's, the inner one the hook's refusal.
    pub(super) async fn ask_hook(
        &mut self,
        limit: Option<Instant>,
        action: Action<'_>,
    ) -> Result<Result<(), Error>, Error> {
        let asking = admission::ask(self.context.admission.as_deref(), self.session, action);
        let late =
            || Error::new(Code::NotAdmitted, "not admitted: the hook did not answer in time");
        Ok(self.intake.unless_overtaken(limit, asking).await?.unwrap_or_else(|| Err(late())))
    }
}
