//! Workers as tasks of the test's own runtime.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use collab_core::{Code, Error, SessionId};
use harness_session::{Launcher, Worker};
use tokio::task::AbortHandle;

#[derive(Clone)]
pub(crate) struct Workers {
    worker: Worker,
    tasks: Arc<Mutex<Vec<AbortHandle>>>,
}

impl Workers {
    pub(crate) fn new(worker: Worker) -> Self {
        Self { worker, tasks: Arc::default() }
    }

    pub(crate) fn launched(&self) -> usize {
        self.tasks.lock().unwrap().len()
    }

    pub(crate) fn alive(&self) -> usize {
        self.tasks.lock().unwrap().iter().filter(|task| !task.is_finished()).count()
    }

    /// Ends every worker where it stands, as `SIGKILL` would.
    pub(crate) async fn kill(&self) {
        self.tasks.lock().unwrap().iter().for_each(AbortHandle::abort);
        while self.alive() > 0 {
            tokio::task::yield_now().await;
        }
    }
}

#[async_trait]
impl Launcher for Workers {
    async fn run(&self, session: SessionId, _: &[(OsString, OsString)]) -> Result<(), Error> {
        let worker = self.worker.clone();
        let task = tokio::spawn(async move { worker.serve(session).await });
        self.tasks.lock().unwrap().push(task.abort_handle());
        task.await.unwrap_or_else(|end| Err(Error::new(Code::WorkerFailed, end.to_string())))
    }
}
