//! Holding a lease: taking it over from the dead, renewing it, and knowing when it is no longer safe.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use collab_core::{
    Code, Error,
    store::{Holding, Lease, Store, StoreError, StreamName},
    task::{Coordinator, Party, Takeover, Task},
};
use proc_group::{Liveness, ProcessId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

/// A lease that is renewed for as long as this value lives.
///
/// Dropping it does not release the lease, but lets anyone in this process take it over at once, as
/// anyone on this machine can once the process is dead. Release it in a
/// [`Commit`](collab_core::store::Commit).
#[derive(Debug)]
pub struct Tenure {
    lease: Lease,
    holder: String,
    time: Duration,
    lost: watch::Receiver<Option<Error>>,
    _renewal: AbortOnDropHandle<()>,
    _token: Token,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    process: ProcessId,
    token: u64,
}

/// Tells the tenures of this process that still exist from those that were dropped.
#[derive(Debug)]
struct Token(u64);

impl Token {
    fn live() -> MutexGuard<'static, BTreeSet<u64>> {
        static LIVE: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
        LIVE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let token = NEXT.fetch_add(1, Ordering::Relaxed);
        Self::live().insert(token);
        Self(token)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        Self::live().remove(&self.0);
    }
}

impl Holder {
    fn of(holding: &Holding) -> Option<Self> {
        serde_json::from_str(holding.holder()).ok()
    }

    fn is_dead(&self) -> bool {
        if ProcessId::current().is_ok_and(|this| this == self.process) {
            return !Token::live().contains(&self.token);
        }
        self.process.liveness() == Liveness::Gone
    }
}

impl Tenure {
    /// How long a lease lasts unless the caller chooses.
    pub const DEFAULT_TIME: Duration = Duration::from_secs(30);

    /// Takes the lease if it is free, has expired, or belongs to a holder that is provably dead.
    /// `time` is kept between a second and a day.
    pub async fn acquire(
        store: &Arc<dyn Store>,
        name: &StreamName,
        time: Duration,
    ) -> Result<Self, Error> {
        let time = time.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600));
        let token = Token::new();
        let holder = json!(Holder { process: this_process()?, token: token.0 }).to_string();
        let holding = store.holding(name).await?;
        let dead =
            holding.filter(|holding| Holder::of(holding).is_some_and(|holder| holder.is_dead()));
        let asked = Instant::now();
        let lease = store.acquire(name, &holder, time, dead.map(|holding| holding.fence())).await?;

        let (report, lost) = watch::channel(None);
        let renewal = keep_renewing(Arc::clone(store), lease.clone(), time, asked);
        let renewal = tokio::spawn(async move {
            report.send_replace(Some(renewal.await));
        });
        let _renewal = AbortOnDropHandle::new(renewal);
        Ok(Self { lease, holder, time, lost, _renewal, _token: token })
    }

    /// [Acquires](Self::acquire) a task's lease, and makes `party` its coordinator. The tenure
    /// renews the lease, so keep it as long as the coordinator.
    pub async fn coordinate(
        store: &Arc<dyn Store>,
        task: &Task,
        party: Party,
        time: Duration,
    ) -> Result<(Self, Coordinator), Error> {
        let tenure = Self::acquire(store, task.stream(), time).await?;
        let coordinator = task.take_over(Takeover::new(party, &tenure.holder, tenure.time)).await?;
        Ok((tenure, coordinator))
    }

    /// The process that holds a lease, unless the lease has expired or the process is provably dead.
    /// A lease that no `Tenure` took names no process.
    pub async fn holder(store: &dyn Store, name: &StreamName) -> Result<Option<ProcessId>, Error> {
        let holding = store.holding(name).await?.filter(|holding| !holding.is_expired());
        let holder = holding.as_ref().and_then(Holder::of).filter(|holder| !holder.is_dead());
        Ok(holder.map(|holder| holder.process))
    }

    /// The lease, to fence commits with.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Resolves when the lease has passed to another, or has gone unrenewed for nine tenths of its
    /// time. The last tenth is for stopping whatever it protects.
    pub fn lost(&self) -> impl Future<Output = Error> + use<> {
        let mut lost = self.lost.clone();
        async move {
            let error = lost.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
            error.unwrap_or_else(|| Error::new(Code::LeaseLost, "the lease was given up"))
        }
    }

    /// Asks the store whether the lease is still ours.
    pub(crate) async fn confirm(&self, store: &dyn Store) -> Result<(), Error> {
        Ok(store.renew(&self.lease, self.time).await?)
    }
}

pub(crate) fn this_process() -> Result<ProcessId, Error> {
    ProcessId::current()
        .map_err(|error| Error::new(Code::Io, format!("cannot identify this process: {error}")))
}

/// Times run from before each call, so ours ends before the store's does.
async fn keep_renewing(
    store: Arc<dyn Store>,
    lease: Lease,
    time: Duration,
    mut renewed: Instant,
) -> Error {
    let mut pause = time / 10;
    let mut trouble = "the store did not answer".to_owned();
    loop {
        let attempt = async {
            sleep(pause).await;
            let asked = Instant::now();
            store.renew(&lease, time).await.map(|()| asked)
        };
        match timeout_at(renewed + time * 9 / 10, attempt).await {
            Ok(Ok(asked)) => (renewed, pause) = (asked, time / 10),
            Ok(Err(error @ StoreError::LeaseLost(_))) => return error.into(),
            Ok(Err(error)) => (trouble, pause) = (error.to_string(), time / 100),
            Err(_) => {
                let message = format!(
                    "the lease on {} could not be renewed in time: {trouble}",
                    lease.name()
                );
                return Error::new(Code::LeaseLost, message);
            }
        }
    }
}
