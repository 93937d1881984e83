//! How a command reaches the holder: over a channel, or through the inbox.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use collab_core::{
    Code, Error, SessionId,
    store::{Reach, Store},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::Session;
use crate::{
    HeldLease, Launcher,
    command::{Command, Request, Response},
    driver::{Driver, Mail},
    journal::{self, Reader},
};

/// How soon a caller notices that a worker has died.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// The same for a follower, of which one server may have a thousand.
pub(super) fn follow_interval(store: &dyn Store) -> Duration {
    WATCH_INTERVAL * if store.reach() == Reach::Network { 4 } else { 1 }
}

/// How long a worker that runs is given to take the lease before another is started.
const START_PATIENCE: Duration = Duration::from_secs(10);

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

    pub(super) fn launch(&self, session: SessionId) {
        let (launcher, variables) = (Arc::clone(&self.launcher), Arc::clone(&self.variables));
        let (report, ended) = watch::channel(None);
        let watcher = tokio::spawn(async move {
            report.send_replace(Some(launcher.run(session, &variables).await));
        });
        *self.latest() =
            Some(Launched { at: Instant::now(), ended, _watcher: AbortOnDropHandle::new(watcher) });
    }

    pub(super) fn is_starting(&self) -> bool {
        self.latest().as_ref().is_some_and(|worker| {
            worker.ended.borrow().is_none() && worker.at.elapsed() < START_PATIENCE
        })
    }

    pub(super) fn last_failure(&self) -> Error {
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
    pub(super) async fn submit(&self, request: Request) -> Response {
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
            Route::Inbox(_) => self.post(request).await,
        }
    }

    pub(super) async fn is_held(&self) -> Result<bool, Error> {
        match self.route() {
            Route::Local { ended, .. } => {
                Ok(ended.borrow().is_none() && ended.has_changed().is_ok())
            }
            Route::Inbox(_) => {
                Ok(HeldLease::holder(self.store(), &journal::stream(self.id())).await?.is_some())
            }
        }
    }

    /// Unlike one that is not held, such a session has no holder that may only have been paused.
    pub(super) async fn is_vacant(&self) -> Result<bool, Error> {
        match self.route() {
            Route::Local { .. } => Ok(!self.is_held().await?),
            Route::Inbox(_) => {
                HeldLease::is_vacant(self.store(), &journal::stream(self.id())).await
            }
        }
    }

    /// Waits a while for more records. False says that there are none, and nobody to write any.
    pub(super) async fn attend(&self, reader: &mut Reader) -> Result<bool, Error> {
        let found = match self.route() {
            Route::Inbox(_) => reader.wait(follow_interval(self.store())).await?,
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
            // Boxed, since it is rare and would be most of every follower's size.
            Box::pin(self.submit(Request::new(Command::Recover))).await?;
            reader.look().await?;
        }
        Ok(())
    }
}
