//! Holding a lease: taking it over from the dead, renewing it, and knowing when it is no longer safe.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

use proc_group::{Liveness, ProcessId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Code, Error,
    store::{Holding, Lease, Store, StoreError, StreamName},
    task::{Coordinator, Party, Takeover, Task},
};

/// A lease that is renewed for as long as this value lives.
///
/// Dropping it does not release the lease, but lets anyone in this process take it over at once, as
/// anyone on this machine can once the process is dead. Release it in a
/// [`Commit`](crate::store::Commit).
#[derive(Debug)]
pub struct HeldLease {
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

/// Tells the held leases of this process that still exist from those that were dropped.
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

impl HeldLease {
    /// How long a lease lasts unless the caller chooses.
    pub const DEFAULT_TIME: Duration = Duration::from_secs(30);

    /// Takes the lease if it is free, has expired, or belongs to a holder that is provably dead.
    /// `time` is kept between a second and a day.
    ///
    /// A holder whose lease has expired may only have been paused, as in a laptop's sleep, so it is
    /// first given a fifth of `time` to renew.
    pub async fn acquire(
        store: &Arc<dyn Store>,
        name: &StreamName,
        time: Duration,
    ) -> Result<Self, Error> {
        let time = time.clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600));
        let token = Token::new();
        let holder = json!(Holder { process: this_process()?, token: token.0 }).to_string();
        let mut holding = store.holding(name).await?;
        for _ in 0..10 {
            if !holding.as_ref().is_some_and(|holding| holding.is_expired() && may_live(holding)) {
                break;
            }
            sleep(time / 50).await;
            holding = store.holding(name).await?;
        }
        // To ask the store would be to take it, should a pause come just now.
        if holding.as_ref().is_some_and(|holding| !holding.is_expired() && may_live(holding)) {
            return Err(StoreError::LeaseHeld(name.clone()).into());
        }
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

    /// [Acquires](Self::acquire) a task's lease, and makes `party` its coordinator. The held lease
    /// renews the lease, so keep it as long as the coordinator.
    pub async fn coordinate(
        store: &Arc<dyn Store>,
        task: &Task,
        party: Party,
        time: Duration,
    ) -> Result<(Self, Coordinator), Error> {
        let held_lease = Self::acquire(store, task.stream(), time).await?;
        let coordinator =
            task.take_over(Takeover::new(party, &held_lease.holder, held_lease.time)).await?;
        Ok((held_lease, coordinator))
    }

    /// The process that holds a lease, unless the lease has expired or the process is provably dead.
    /// A lease that no `HeldLease` took names no process.
    pub async fn holder(store: &dyn Store, name: &StreamName) -> Result<Option<ProcessId>, Error> {
        let holding = store.holding(name).await?.filter(|holding| !holding.is_expired());
        let holder = holding.as_ref().and_then(Holder::of).filter(|holder| !holder.is_dead());
        Ok(holder.map(|holder| holder.process))
    }

    /// Whether nobody has a fence that still stands, as a holder's does even past its expiry.
    pub async fn is_vacant(store: &dyn Store, name: &StreamName) -> Result<bool, Error> {
        Ok(!store.holding(name).await?.is_some_and(|holding| may_live(&holding)))
    }

    /// The lease, to fence commits with.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Resolves when the lease has passed to another, or has gone unrenewed for nine tenths of its
    /// time. The last tenth is for stopping whatever it protects. A pause of this process does not
    /// count: it tries to renew afterwards, and goes on if nobody has taken over.
    pub fn lost(&self) -> impl Future<Output = Error> + use<> {
        let mut lost = self.lost.clone();
        async move {
            let error = lost.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
            error.unwrap_or_else(|| Error::new(Code::LeaseLost, "the lease was given up"))
        }
    }

    /// Asks the store whether the lease is still ours.
    pub async fn confirm(&self, store: &dyn Store) -> Result<(), Error> {
        Ok(store.renew(&self.lease, self.time).await?)
    }
}

fn may_live(holding: &Holding) -> bool {
    Holder::of(holding).is_some_and(|holder| !holder.is_dead())
}

fn this_process() -> Result<ProcessId, Error> {
    ProcessId::current()
        .map_err(|error| Error::caused(Code::Io, "cannot identify this process", error))
}

/// Time is counted in ticks of a tenth of the lease, so a pause of any length costs one tick. It
/// runs from before each call, so ours ends before the store's does.
async fn keep_renewing(
    store: Arc<dyn Store>,
    lease: Lease,
    time: Duration,
    granted: Instant,
) -> Error {
    let mut clock = interval_at(granted + time / 10, time / 10);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (ticks, mut renewed, mut pause) = (AtomicU32::new(0), 0, time / 10);
    let mut trouble = "the store did not answer".to_owned();
    loop {
        let wait = sleep(pause);
        let mut attempt = pin!(async {
            wait.await;
            let asked = ticks.load(Ordering::Relaxed);
            store.renew(&lease, time).await.map(|()| asked)
        });
        let result = loop {
            tokio::select! {
                biased;
                _ = clock.tick() => if ticks.fetch_add(1, Ordering::Relaxed) + 1 - renewed >= 9 {
                    let name = lease.name();
                    let message = format!("the lease on {name} could not be renewed in time: {trouble}");
                    return Error::new(Code::LeaseLost, message);
                },
                result = &mut attempt => break result,
            }
        };
        match result {
            Ok(asked) => (renewed, pause) = (asked, time / 10),
            Err(error @ StoreError::LeaseLost(_)) => return error.into(),
            Err(error) => {
                tracing::warn!(lease = %lease.name(), %error, "a renewal failed");
                (trouble, pause) = (error.to_string(), time / 100);
            }
        }
    }
}
