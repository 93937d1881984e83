//! Commands on their way in: reading the inbox, and the checks that need I/O.

use std::{mem, sync::Arc};

use collab_core::{
    Code, Error, SessionId,
    store::{Cursor, Head, Record, Store, StoreError},
};
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Driver, now};
use crate::{
    Action, admission,
    command::{Command, Reply, Request, Ticket},
    host::Feature,
    journal::{State, inbox, keys},
    machine::Input,
    support,
};

type Page = Result<Vec<Record>, StoreError>;

/// Follows the inbox on a task of its own, one page ahead at most.
pub(super) struct Inbox {
    session: SessionId,
    head: Head,
    waiting: Vec<(u64, Request)>,
    pages: mpsc::Receiver<Page>,
    _follower: AbortOnDropHandle<()>,
}

impl Inbox {
    pub(super) async fn open(store: &Arc<dyn Store>, state: &State) -> Result<Self, StoreError> {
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
        let _follower = AbortOnDropHandle::new(follower);
        let mut inbox =
            Self { session: state.session, head, waiting: Vec::new(), pages, _follower };
        inbox.accept(first)?;
        Ok(inbox)
    }

    /// The end of what has been read.
    pub(super) fn head(&self) -> Head {
        self.head
    }

    /// Waits for more commands. Cancel-safe.
    pub(super) async fn fill(&mut self) -> Result<(), StoreError> {
        let ended = || StoreError::Unavailable("the inbox can no longer be read".to_owned());
        let page = self.pages.recv().await.ok_or_else(ended)??;
        self.accept(page)
    }

    fn accept(&mut self, page: Vec<Record>) -> Result<(), StoreError> {
        for stored in page {
            self.waiting.push((stored.position(), inbox::decode(self.session, &stored)?));
            self.head = stored.head();
        }
        Ok(())
    }
}

impl Driver {
    pub(super) async fn take_from_inbox(&mut self) {
        for (position, request) in mem::take(&mut self.inbox.waiting) {
            if !self.machine.state().inbox.contains(position) {
                self.take(Ticket::Inbox { position, id: request.id }, request).await;
            }
        }
    }

    pub(super) async fn take(&mut self, ticket: Ticket, request: Request) {
        let input = match self.vet(&request).await.transpose() {
            Some(response) => Input::Settled(ticket, response),
            None => Input::Request(ticket, request),
        };
        self.machine.handle(input, now());
    }

    /// Refuses the request, answers it from the store, or lets it through to the machine.
    async fn vet(&self, request: &Request) -> Result<Option<Reply>, Error> {
        if request.deadline.is_some_and(|deadline| deadline < Timestamp::now()) {
            return Err(Error::new(
                Code::CommandExpired,
                "no worker took the command in time; it had no effect",
            ));
        }
        let state = self.machine.state();
        if let Some(profile) = &request.profile {
            state.profile.check_successor(profile)?;
        }
        let settings = state.settings.with(&request.changes);
        let settings = settings.for_host();
        let check_settings = || support::check_settings(&*self.host()?, settings);
        let action = match &request.command {
            Command::Send { prompt, .. } => {
                if let Some(turn) = keys::spent_on(&*self.context.store, prompt).await? {
                    return Ok(Some(Reply::Turn(turn)));
                }
                check_settings()?;
                support::check_prompt(&*self.host()?, prompt)?;
                Action::Send { prompt, settings }
            }
            Command::Steer { prompt, .. } => {
                let host = self.host()?;
                support::require(&*host, Feature::Steer)?;
                support::check_prompt(&*host, prompt)?;
                Action::Steer { prompt }
            }
            Command::Answer { review, decision, .. } => {
                Action::Answer { review: *review, decision }
            }
            Command::Open | Command::Recover => return check_settings().map(|()| None),
            Command::Interrupt { .. }
            | Command::Resolve { .. }
            | Command::Stop
            | Command::Close => return Ok(None),
        };
        admission::ask(self.context.admission.as_deref(), self.session, action).await?;
        Ok(None)
    }
}
