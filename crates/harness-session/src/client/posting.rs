//! Commanding a session through its inbox, so that a caller's error and the journal agree.
//!
//! A command that is left in the inbox would be taken by the next worker, whenever that comes. A
//! caller that gives up therefore records a refusal in the worker's place. If the store takes no
//! write, it outwaits the command's deadline instead. That deadline is short, and a caller that
//! merely misses it posts the command again.

use std::time::Duration;

use collab_core::{Code, CommandId, Error, store::Commit};
use jiff::Timestamp;
use proc_group::MachineId;
use tokio::time::{Instant, sleep};

use super::{
    Session,
    route::{Route, WATCH_INTERVAL},
};
use crate::{
    HeldLease, clock,
    command::{Command, Request, Response},
    journal::{self, Loaded, Read, Reader, Record, State, inbox},
    refusal,
};

/// How long a command lasts when it is first posted. Each further try doubles that.
const FIRST_LIFE: Duration = Duration::from_secs(4);
/// The last try, and the only one from another machine, whose clock may differ.
const LONGEST_LIFE: Duration = Duration::from_secs(60);
/// How long a caller tries to learn its prompt's fate from a store that fails.
const DOUBT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_LAUNCHES: usize = 4;

pub(super) fn first_deadline() -> Option<Timestamp> {
    clock::wall().checked_add(FIRST_LIFE).ok()
}

impl Session {
    pub(super) async fn post(&self, mut request: Request) -> Response {
        let state = self.state().await?;
        if request.takes_authority() {
            refusal::check_outsider(&state)?;
        }
        if !self.is_held().await? {
            refusal::check_machine(&state)?;
        }
        let life = if state.machine == MachineId::current() { FIRST_LIFE } else { LONGEST_LIFE };
        request.deadline = clock::wall().checked_add(life).ok();
        inbox::post(self.store(), self.id(), &request).await?;
        self.see_through(&state, request, life).await
    }

    /// Waits for the reply to a request that was posted with the [`first_deadline`].
    pub(super) async fn await_posted(&self, before: &State, request: Request) -> Response {
        self.see_through(before, request, FIRST_LIFE).await
    }

    async fn see_through(
        &self,
        before: &State,
        mut request: Request,
        mut life: Duration,
    ) -> Response {
        loop {
            let response = match self.await_reply(before, request.id).await {
                Ok(response) => response,
                Err(cause) => return self.call_off(before, &request, cause).await,
            };
            let has_expired = response.as_ref().is_err_and(|it| it.code() == Code::CommandExpired);
            if !has_expired || life >= LONGEST_LIFE {
                return response;
            }
            if self.was_overtaken(before, &request).await? {
                return Err(refusal::overtaken());
            }
            life = (life * 2).min(LONGEST_LIFE);
            (request.id, request.deadline) =
                (CommandId::random(), clock::wall().checked_add(life).ok());
            inbox::post(self.store(), self.id(), &request).await?;
        }
    }

    /// Whether a later command would have turned this prompt away, had a worker come in time.
    async fn was_overtaken(&self, before: &State, request: &Request) -> Result<bool, Error> {
        let posted = inbox::after(self.store(), self.id(), before.inbox.through).await?;
        let mut later = posted.iter().skip_while(|posted| posted.id != request.id);
        Ok(later.any(|later| match (&request.command, &later.command) {
            (Command::Send { turn, .. }, Command::Withdraw { turn: meant }) => turn == meant,
            (_, Command::Stop) => request.has_prompt(),
            _ => false,
        }))
    }

    /// Follows the journal from `before` to a command's reply, starting a worker whenever there is
    /// none. After the outer error the command may still be in the inbox.
    pub(super) async fn await_reply(
        &self,
        before: &State,
        awaited: CommandId,
    ) -> Result<Response, Error> {
        let (mut reader, mut launches) = (self.events(before.seq).reader, 0);
        let mut held = self.is_held().await?;
        loop {
            if let Some(response) = reply_in(&mut reader, awaited).await? {
                return Ok(response);
            }
            if let Route::Inbox(workers) = self.route()
                && !held
                && !workers.is_starting()
            {
                refusal::check_machine(before)?;
                launches += 1;
                if launches > MAX_LAUNCHES {
                    return Err(workers.last_failure());
                }
                workers.launch(self.id());
            }
            held = self.attend(&mut reader).await?;
        }
    }

    /// Makes sure that a request whose reply could not be awaited will have no effect, unless it
    /// turns out to have had it already.
    async fn call_off(&self, before: &State, request: &Request, cause: Error) -> Response {
        let mut doubt_since = None;
        loop {
            let withdrawal = self.withdraw(request.id, cause.clone()).await;
            match self.fate(before, request).await {
                Ok(Fate::Replied(response)) => return response,
                Ok(Fate::Lapsed) => return Err(cause),
                _ if !request.has_prompt()
                    && withdrawal.is_err_and(|it| it.code() != Code::LeaseHeld) =>
                {
                    return Err(cause);
                }
                Ok(Fate::WithHolder) => doubt_since = None,
                Ok(Fate::Open) | Err(_) => {
                    if doubt_since.get_or_insert_with(Instant::now).elapsed() > DOUBT_PATIENCE {
                        let what = "cannot tell whether the prompt will run; look at the session before you send it again";
                        return Err(Error::caused(Code::CommitUnknown, what, cause));
                    }
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }

    /// Records a refusal in a worker's place.
    async fn withdraw(&self, command: CommandId, reason: Error) -> Result<(), Error> {
        let name = journal::stream(self.id());
        let held_lease =
            HeldLease::acquire(self.shared_store(), &name, HeldLease::DEFAULT_TIME).await?;
        let Loaded { state, mut writer, .. } = journal::load(self.store(), self.id()).await?;
        let mut commit = Commit::new();
        let waiting = inbox::waiting(self.store(), &state).await?;
        if let Some(&(position, _)) = waiting.iter().find(|(_, request)| request.id == command) {
            let response = Err(reason);
            writer.push(&mut commit, &Record::Handled { position, command, response })?;
        }
        Ok(commit.release(held_lease.lease()).apply(self.store()).await?)
    }

    /// The order matters: whoever takes the lease after the deadline refuses the command, and
    /// whoever had it earlier has replied by the time that it is vacant, or never will.
    async fn fate(&self, before: &State, request: &Request) -> Result<Fate, Error> {
        let is_past = |deadline: Timestamp| deadline + WATCH_INTERVAL < clock::wall();
        let has_expired = request.deadline.is_some_and(is_past);
        let is_vacant = HeldLease::is_vacant(self.store(), &journal::stream(self.id())).await?;
        Ok(match reply_in(&mut self.events(before.seq).reader, request.id).await? {
            Some(response) => Fate::Replied(response),
            None if has_expired && is_vacant => Fate::Lapsed,
            None if self.is_held().await? => Fate::WithHolder,
            None => Fate::Open,
        })
    }
}

enum Fate {
    Replied(Response),
    /// No holder can take it any more.
    Lapsed,
    /// A live holder will reply, or give up its lease.
    WithHolder,
    Open,
}

async fn reply_in(reader: &mut Reader, awaited: CommandId) -> Result<Option<Response>, Error> {
    while let Some(Read { record, .. }) = reader.next().await? {
        if let Record::Handled { command, response, .. } = record
            && command == awaited
        {
            return Ok(Some(response));
        }
    }
    Ok(None)
}
