//! Runs a plan on a host of this program's own, with its workers as tasks of this process.

use std::ffi::OsString;

use async_trait::async_trait;
use collab_core::{Error, SessionId};
use collab_plan::{Hosts, Plan, PlanRunner};
use collab_store::Sqlite;
use collab_testkit::FakeHost;
use harness_session::{Launcher, Worker};

const PLAN: &str = r#"
id = "greeting"

[defaults]
host = "fake"

[[subtask]]
id = "write"
prompt = "@@say Hello."
check = 'grep -q Hello "$COLLAB_REPORT"'

[[subtask]]
id = "reply"
after = ["write"]
prompt = "@@say Hello to you too."
"#;

/// Workers that end with this process. A `WorkerProgram` starts ones that outlive it.
struct InProcess(Worker);

#[async_trait]
impl Launcher for InProcess {
    async fn run(&self, session: SessionId, _: &[(OsString, OsString)]) -> Result<(), Error> {
        let worker = self.0.clone();
        tokio::spawn(async move { worker.serve(session).await }).await.unwrap_or(Ok(()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let store = Sqlite::open(folder.path().join("collab.db")).await?;
    let hosts = Hosts::new().with_host(FakeHost::new());
    let plan = Plan::parse(PLAN, folder.path(), &hosts).await?;

    let workers_hosts = hosts.clone();
    let worker = Worker::new(store.clone(), move |profile| workers_hosts.from_profile(profile));
    let status = PlanRunner::new(store, InProcess(worker), hosts).run(&plan).await?;

    for subtask in status.subtasks {
        println!("{} {}: {}", subtask.id, subtask.state, subtask.text.unwrap_or_default());
    }
    Ok(())
}
