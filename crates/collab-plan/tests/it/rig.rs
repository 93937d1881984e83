//! A store, a fake host and workers, all in this process.

use std::{
    ffi::OsString,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use collab_core::{Code, Error, SessionId};
use collab_plan::{Hosts, Plan, PlanRunner, ReasonCode, SubtaskState, SubtaskStatus, TaskStatus};
use collab_store::Sqlite;
use collab_testkit::{FakeHost, HANG_GUARD};
use harness_session::{Launcher, Tools, Worker};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

pub(crate) struct Rig {
    pub folder: TempDir,
    pub store: Sqlite,
    pub host: FakeHost,
    pub hosts: Hosts,
    pub plans: PlanRunner,
    /// How many of the next workers fail to start.
    pub failing_workers: Arc<AtomicUsize>,
}

struct Workers(Worker, Arc<AtomicUsize>);

#[async_trait]
impl Launcher for Workers {
    async fn run(&self, session: SessionId, _: &[(OsString, OsString)]) -> Result<(), Error> {
        if self.1.try_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok()
        {
            return Err(Error::new(Code::WorkerFailed, "no free connection"));
        }
        let worker = self.0.clone();
        tokio::spawn(async move { worker.serve(session).await }).await.unwrap()
    }
}

/// The fake host starts no server, so a test calls its agent's tools for it.
struct NoTools;

#[async_trait]
impl Tools for NoTools {
    fn relay(&self) -> (String, Vec<String>) {
        ("false".to_owned(), Vec::new())
    }

    async fn serve(&self, _: SessionId, _: &str, _: tokio::net::UnixStream) {}
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with_hosts(|host| Hosts::new().with_host(host)).await
    }

    pub(crate) async fn with_hosts(hosts: impl FnOnce(FakeHost) -> Hosts) -> Self {
        let (folder, host) = (TempDir::new().unwrap(), FakeHost::new());
        let store = Sqlite::open(folder.path().join("collab.db")).await.unwrap();
        let (hosts, failing_workers) = (hosts(host.clone()), Arc::default());
        let known = hosts.clone();
        let worker =
            Worker::new(store.clone(), move |profile| known.from_profile(profile)).tools(NoTools);
        let plans = PlanRunner::new(
            store.clone(),
            Workers(worker, Arc::clone(&failing_workers)),
            hosts.clone(),
        );
        Self { folder, store, host, hosts, plans, failing_workers }
    }

    /// Each subtask is its id, its prompt and more keys. `top` follows the plan's id.
    pub(crate) async fn plan(&self, id: &str, top: &str, subtasks: &[(&str, &str, &str)]) -> Plan {
        let table = |(id, prompt, keys): &(&str, &str, &str)| {
            format!("[[subtask]]\nid = '{id}'\nprompt = '{prompt}'\n{keys}\n")
        };
        let subtasks: String = subtasks.iter().map(table).collect();
        let text =
            format!("id = '{id}'\n{top}\n[defaults]\nhost = 'fake'\nwrites = []\n{subtasks}");
        Plan::parse(&text, self.folder.path(), &self.hosts).await.unwrap()
    }

    pub(crate) async fn run(&self, plan: &Plan) -> TaskStatus {
        timeout(HANG_GUARD, self.plans.run(plan)).await.expect("the run ends").unwrap()
    }

    /// Coordinates beside the test.
    pub(crate) async fn spawn(&self, plan: &Plan) -> impl Future<Output = TaskStatus> + use<> {
        let run = tokio::spawn(self.plans.start(plan).await.unwrap().finish());
        async { timeout(HANG_GUARD, run).await.expect("the run ends").unwrap().unwrap() }
    }

    pub(crate) async fn until(
        &self,
        plan: &Plan,
        wanted: impl Fn(&[SubtaskStatus]) -> bool,
    ) -> TaskStatus {
        let seen = async {
            loop {
                match self.plans.status(plan.id()).await.unwrap() {
                    status if wanted(&status.subtasks) => return status,
                    _ => sleep(Duration::from_millis(20)).await,
                }
            }
        };
        timeout(HANG_GUARD, seen).await.expect("the awaited status comes")
    }
}

pub(crate) fn outline(subtask: &SubtaskStatus) -> (SubtaskState, u32, Option<ReasonCode>) {
    (subtask.state, subtask.attempt, subtask.reason.as_ref().map(|reason| reason.code))
}
