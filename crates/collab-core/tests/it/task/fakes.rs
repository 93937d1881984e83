//! A runner and a store that do as a test says.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    store::{Commit, Memory, Page, Store, StoreError, StreamName},
    task::{Observation, RunResult, RunState, Runner, Snapshot, StopProof, Target},
};
use serde_json::{Value, json};

#[derive(Debug)]
pub(crate) struct FakeRunner {
    pub(crate) name: &'static str,
    pub(crate) now: RunState,
    /// With none, the host never answers an interrupt.
    pub(crate) after_interrupt: Option<RunState>,
    pub(crate) respawned: bool,
    pub(crate) result: Option<RunResult>,
    pub(crate) report: Value,
    pub(crate) failing: &'static str,
    pub(crate) calls: Mutex<Vec<&'static str>>,
}

pub(crate) fn stop_report(stopped: bool, scope: &str) -> Value {
    json!({"stopped": stopped, "scope": scope, "survivors": [], "signals": ["term"]})
}

impl Default for FakeRunner {
    fn default() -> Self {
        Self {
            name: "fake",
            now: RunState::Running,
            after_interrupt: Some(RunState::Interrupted),
            respawned: false,
            result: None,
            report: stop_report(true, "contained"),
            failing: "",
            calls: Mutex::default(),
        }
    }
}

impl FakeRunner {
    pub(crate) fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().unwrap().clone()
    }

    fn call(&self, name: &'static str) -> Result<(), Error> {
        self.calls.lock().unwrap().push(name);
        if self.failing == name { Err(Error::new(Code::HostExited, "it exited")) } else { Ok(()) }
    }
}

#[async_trait]
impl Runner for FakeRunner {
    fn name(&self) -> &str {
        self.name
    }

    async fn observe(&self, _: &Target) -> Result<Observation, Error> {
        self.call("observe")?;
        Ok(Observation::new(self.now, "seen").with_raw("a log").with_respawned(self.respawned))
    }

    async fn interrupt(&self, _: &Target) -> Result<Observation, Error> {
        self.call("interrupt")?;
        let Some(state) = self.after_interrupt else { return std::future::pending().await };
        Ok(Observation::new(state, "ended").with_raw("a terminal event"))
    }

    async fn result(&self, _: &Target) -> Result<Option<RunResult>, Error> {
        self.call("result").map(|()| self.result.clone())
    }

    async fn snapshot(&self, _: &Target) -> Result<Option<Snapshot>, Error> {
        self.call("snapshot").map(|()| Some(Snapshot::new(7_u8)))
    }

    async fn stop(&self, _: &Target, snapshot: Option<Snapshot>) -> Result<StopProof, Error> {
        assert_eq!(snapshot.and_then(Snapshot::into_inner), Some(7_u8));
        self.call("stop").and_then(|()| StopProof::from_report(&self.report))
    }

    async fn proof(&self, _: &Target) -> Result<StopProof, Error> {
        self.call("proof").and_then(|()| StopProof::from_report(&self.report))
    }
}

/// What happens to one commit.
pub(crate) enum Fault {
    Pass,
    Fail,
    /// It lands, and the reply is lost.
    LoseReply,
    /// It lands, and the reply never comes.
    Hang,
    /// This runs just before it.
    Race(Pin<Box<dyn Future<Output = ()> + Send>>),
}

#[derive(Clone, Default)]
pub(crate) struct FaultyStore {
    pub(crate) inner: Memory,
    faults: Arc<Mutex<VecDeque<Fault>>>,
    moved: Arc<AtomicUsize>,
}

impl FaultyStore {
    pub(crate) fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        self.faults.lock().unwrap().extend(faults);
    }

    /// The bytes read and written since the last call.
    pub(crate) fn take_traffic(&self) -> usize {
        self.moved.swap(0, Relaxed)
    }

    fn count(&self, records: &[collab_core::store::Record]) {
        self.moved.fetch_add(records.iter().map(|record| record.bytes().len()).sum(), Relaxed);
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        commit.appends().iter().for_each(|append| self.count(append.records()));
        let fault = self.faults.lock().unwrap().pop_front();
        match fault.unwrap_or(Fault::Pass) {
            Fault::Pass => self.inner.commit(commit).await,
            Fault::Fail => Err(StoreError::Unavailable("the disk is full".into())),
            Fault::LoseReply => {
                self.inner.commit(commit).await?;
                Err(StoreError::Unknown("the connection was cut".into()))
            }
            Fault::Hang => {
                self.inner.commit(commit).await?;
                std::future::pending().await
            }
            Fault::Race(rival) => {
                rival.await;
                self.inner.commit(commit).await
            }
        }
    }

    async fn read(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        self.inner.read(stream, after, limit).await.inspect(|page| self.count(page.records()))
    }

    collab_testkit::forward_to!(inner: reach, changed, newest, names, key, acquire, renew, holding);
}
