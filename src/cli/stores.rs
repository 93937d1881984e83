//! Finding the store, and the sessions and workers that go with it.

use std::{
    env,
    path::{self, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use collab_core::{Code, Error, SessionId, store::Store};
use directories::ProjectDirs;
use harness_session::{Catalog, Session, WorkerProgram};

use super::args::SessionArg;
use crate::options::Span;

pub(super) struct Stores {
    chosen: Option<String>,
    lease: Span,
    /// Kept to the very end, since the last user of a SQLite store tidies its files as it leaves.
    opened: OnceLock<Arc<dyn Store>>,
}

pub(super) fn state_folder() -> Option<PathBuf> {
    let folders = ProjectDirs::from("", "", "collab")?;
    path::absolute(folders.state_dir().unwrap_or(folders.data_local_dir())).ok()
}

impl Stores {
    pub(super) fn new(chosen: Option<String>, lease: Span) -> Self {
        Self {
            chosen: chosen.filter(|address| !address.is_empty()),
            lease,
            opened: OnceLock::new(),
        }
    }

    pub(super) fn lease_time(&self) -> Duration {
        self.lease.0
    }

    /// The address may hold a password, so it is never printed.
    pub(super) fn address(&self) -> Result<String, Error> {
        let default = || state_folder()?.join("collab.db").into_os_string().into_string().ok();
        let homeless =
            || Error::new(Code::StoreUnavailable, "there is no home folder to keep the store in");
        self.chosen.clone().or_else(default).ok_or_else(homeless)
    }

    /// Opens the store, and makes it on first use.
    pub(super) async fn open(&self) -> Result<Arc<dyn Store>, Error> {
        if let Some(store) = self.opened.get() {
            return Ok(Arc::clone(store));
        }
        Ok(self.keep(collab_store::open(&self.address()?).await?))
    }

    fn keep(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::clone(self.opened.get_or_init(|| store))
    }

    /// Opens the store if it was ever made.
    pub(super) async fn existing(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        if let Some(store) = self.opened.get() {
            return Ok(Some(Arc::clone(store)));
        }
        Ok(collab_store::open_existing(&self.address()?).await?.map(|store| self.keep(store)))
    }

    /// Opens the store for a command that only reads. The default store may be yet to come, but one
    /// that was named and is not there is more likely a slip.
    pub(super) async fn for_reading(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        match (self.existing().await?, &self.chosen) {
            (None, Some(address)) => {
                let place = if address.contains("://") { "this address" } else { address };
                Err(Error::new(Code::StoreUnavailable, format!("there is no store at {place}")))
            }
            (store, _) => Ok(store),
        }
    }

    /// This program as a worker. It starts in this directory, so a relative path means the same there.
    pub(super) fn launcher(&self) -> Result<WorkerProgram, Error> {
        let worker = WorkerProgram::new(program()?).arg("worker");
        Ok(self
            .variables()?
            .into_iter()
            .fold(worker, |worker, (name, value)| worker.env(name, value)))
    }

    /// This program, on the same store.
    pub(super) fn this_program(&self) -> Result<proc_group::Command, Error> {
        let mut command = proc_group::Command::new(program()?);
        command.envs(self.variables()?);
        Ok(command)
    }

    fn variables(&self) -> Result<[(&'static str, String); 2], Error> {
        Ok([("COLLAB_STORE", self.address()?), ("COLLAB_LEASE", self.lease.into())])
    }

    /// Opens the store in which a session is to be found, and makes none.
    pub(super) async fn holding(&self, session: &str) -> Result<Arc<dyn Store>, Error> {
        self.existing().await?.ok_or_else(|| {
            let message =
                format!("there is no store at this address, and so no session {session:?}");
            Error::new(Code::UnknownSession, message)
        })
    }

    pub(super) async fn find(
        &self,
        session: &SessionArg,
    ) -> Result<(Arc<dyn Store>, SessionId), Error> {
        let store = self.holding(&session.prefix).await?;
        let id = Catalog::new(Arc::clone(&store)).find(&session.prefix).await?;
        Ok((store, id))
    }

    pub(super) async fn attach(&self, session: &SessionArg) -> Result<Session, Error> {
        let (store, id) = self.find(session).await?;
        Session::attach(store, id, self.launcher()?).await
    }
}

pub(super) fn program() -> Result<path::PathBuf, Error> {
    env::current_exe()
        .map_err(|error| Error::caused(Code::WorkerFailed, "cannot find this program", error))
}
