//! How a command reaches the holder: over a channel, or through the inbox.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use collab_core::{Code, CommandId, Error, store::Commit};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::Session;
use crate::{
    Launcher, Tenure,
    command::{Command, Request, Response},
    driver::{Driver, Mail},
    journal::{self, Loaded, Read, Reader, Record, State, inbox},
    refusal,
};

/// How soon a caller notices that a worker has died.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// A command that no worker has taken by then must not surprise anyone later.
const COMMAND_LIFE: SignedDuration = SignedDuration::from_secs(60);
/// How long a worker that runs is given to take the lease before another is started.
const START_PATIENCE: Duration = Duration::from_secs(10);
const MAX_LAUNCHES: usize = 4;

pub(super) enum Route {
    Local { mailbox: mpsc::Sender<Mail>, ended: Ended },
    Inbox(Workers),
}

/// Why a driver of this process ended, once it has.
pub(super) type Ended = watch::Receiver<Option<Error>>;

pub(super) struct Workers {
    launcher: Arc<dyn Launcher>,
    variables: Arc<[(OsString, OsString)]>,
    latest: Mutex<Option<Launched>>,
}

struct Launched {
    at: Instant,
    ended: watch::Receiver<Option<Result<(), Error>>>,
    _watcher: AbortOnDropHandle<()>,
}

impl Route {
    pub(super) fn local(driver: Driver, mailbox: mpsc::Sender<Mail>) -> Self {
        let (report, ended) = watch::channel(None);
        tokio::spawn(async move {
            report.send_replace(Some(driver.run().await.err().unwrap_or_else(closed)));
        });
        Self::Local { mailbox, ended }
    }

    pub(super) fn inbox(launcher: impl Launcher, variables: Vec<(OsString, OsString)>) -> Self {
        Self::Inbox(Workers {
            launcher: Arc::new(launcher),
            variables: variables.into(),
            latest: Mutex::new(None),
        })
    }
}

pub(super) fn command_deadline() -> Option<Timestamp> {
    Timestamp::now().checked_add(COMMAND_LIFE).ok()
}

pub(super) fn closed() -> Error {
    Error::new(Code::SessionClosed, "this handle has ended; resume the session to go on")
}

pub(super) async fn end_of(ended: &Ended) -> Error {
    ended
        .clone()
        .wait_for(Option::is_some)
        .await
        .ok()
        .and_then(|error| error.clone())
        .unwrap_or_else(closed)
}

impl Workers {
    fn latest(&self) -> MutexGuard<'_, Option<Launched>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_starting(&self) -> bool {
        self.latest().as_ref().is_some_and(|worker| {
            worker.ended.borrow().is_none() && worker.at.elapsed() < START_PATIENCE
        })
    }

    fn last_failure(&self) -> Error {
        let failure =
            self.latest().as_ref().and_then(|worker| worker.ended.borrow().clone()?.err());
        failure.unwrap_or_else(|| {
            Error::new(Code::WorkerFailed, "workers keep ending without a reply")
        })
    }

    /// Gives a worker that has released its lease a moment to exit, so that it is not left behind.
    pub(super) async fn let_exit(&self) {
        let ended = self.latest().as_ref().map(|worker| worker.ended.clone());
        if let Some(mut ended) = ended {
            let _ = timeout(Duration::from_secs(1), ended.wait_for(Option::is_some)).await;
        }
    }
}

impl Session {
    /// Hands a request to the holder, and waits for its reply.
    pub(super) async fn submit(&self, mut request: Request) -> Response {
        match self.route() {
            Route::Local { mailbox, ended } => {
                let (caller, reply) = oneshot::channel();
                // If the driver is gone, the reply's channel closes too.
                let _ = mailbox.send((request, caller)).await;
                match reply.await {
                    Ok(response) => response,
                    Err(_) => Err(end_of(ended).await),
                }
            }
            Route::Inbox(_) => {
                let state = self.state().await?;
                if request.takes_authority() {
                    refusal::check_outsider(&state)?;
                }
                if !self.is_held().await? {
                    refusal::check_machine(&state)?;
                }
                request.deadline = command_deadline();
                inbox::post(self.store(), self.id(), &request).await?;
                self.await_reply(&state, request.id).await
            }
        }
    }

    /// Follows the journal from `before` to a command's reply, starting a worker whenever there is none.
    pub(super) async fn await_reply(&self, before: &State, awaited: CommandId) -> Response {
        let mut reader = self.events(before.seq).reader;
        let (mut launches, mut withdrawn) = (0, false);
        let mut held = self.is_held().await?;
        loop {
            while let Some(Read { record, .. }) = reader.next().await? {
                if let Record::Handled { command, response, .. } = record
                    && command == awaited
                {
                    return response;
                }
            }
            if let Route::Inbox(workers) = self.route()
                && !held
                && !workers.is_starting()
            {
                refusal::check_machine(before)?;
                launches += 1;
                if launches <= MAX_LAUNCHES {
                    self.launch(workers);
                } else if withdrawn {
                    return Err(workers.last_failure());
                } else {
                    // The reply is read next, be it this refusal or a worker's at the last moment.
                    match self.withdraw(awaited, workers.last_failure()).await {
                        Ok(()) => withdrawn = true,
                        Err(error) if error.code() == Code::LeaseHeld => {}
                        Err(_) => return Err(workers.last_failure()),
                    }
                }
            }
            held = self.attend(&mut reader).await?;
        }
    }

    /// Records a refusal in a worker's place, so that a command whose caller is told that it failed
    /// does not run when the next worker starts.
    async fn withdraw(&self, command: CommandId, reason: Error) -> Result<(), Error> {
        let name = journal::stream(self.id());
        let tenure = Tenure::acquire(self.shared_store(), &name, Tenure::DEFAULT_TIME).await?;
        let Loaded { state, mut writer } = journal::load(self.store(), self.id()).await?;
        let mut commit = Commit::new();
        let waiting = inbox::waiting(self.store(), &state).await?;
        if let Some(&(position, _)) = waiting.iter().find(|(_, request)| request.id == command) {
            writer
                .push(&mut commit, &Record::Handled { position, command, response: Err(reason) })?;
        }
        Ok(commit.release(tenure.lease()).apply(self.store()).await?)
    }

    fn launch(&self, workers: &Workers) {
        let (launcher, variables, session) =
            (Arc::clone(&workers.launcher), Arc::clone(&workers.variables), self.id());
        let (report, ended) = watch::channel(None);
        let watcher = tokio::spawn(async move {
            report.send_replace(Some(launcher.run(session, &variables).await));
        });
        *workers.latest() =
            Some(Launched { at: Instant::now(), ended, _watcher: AbortOnDropHandle::new(watcher) });
    }

    pub(super) async fn is_held(&self) -> Result<bool, Error> {
        match self.route() {
            Route::Local { ended, .. } => {
                Ok(ended.borrow().is_none() && ended.has_changed().is_ok())
            }
            Route::Inbox(_) => {
                Ok(Tenure::holder(self.store(), &journal::stream(self.id())).await?.is_some())
            }
        }
    }

    /// Waits a while for more records. False says that there are none, and nobody to write any.
    pub(super) async fn attend(&self, reader: &mut Reader) -> Result<bool, Error> {
        let found = match self.route() {
            Route::Inbox(_) => reader.wait(WATCH_INTERVAL).await?,
            Route::Local { ended, .. } => tokio::select! {
                biased;
                found = reader.wait(Duration::MAX) => found?,
                _ = end_of(ended) => false,
            },
        };
        Ok(found || self.is_held().await? || reader.look().await?)
    }

    /// Waits for more records, and has the session recovered if that is what it takes to get them.
    pub(super) async fn attend_or_recover(&self, reader: &mut Reader) -> Result<(), Error> {
        if !self.attend(reader).await? {
            self.submit(Request::new(Command::Recover)).await?;
            reader.look().await?;
        }
        Ok(())
    }
}
