//! Passing over the tasks that need nobody, without reading their records.
//!
//! A coordinator marks the position at which its task ended. Any later entry, such as a retry,
//! leaves that mark behind.

use collab_core::{
    Error,
    store::{Commit, StoreError, StreamName, StreamState},
    task::TaskId,
};

use crate::{PlanRunner, journal::Journal};

fn mark(task: &TaskId, position: u64) -> String {
    format!("settled/{task}/{position}")
}

impl PlanRunner {
    /// The tasks that may have work left or need a person, newest first. One that a coordinator saw
    /// to its end costs two lookups, however large it was.
    pub async fn unsettled(&self) -> Result<Vec<TaskId>, Error> {
        let mut found = Vec::new();
        for task in self.tasks(usize::MAX).await? {
            if let StreamState::Live { head, .. } =
                self.store.state(&StreamName::new("task", &task)).await?
                && self.store.key(&mark(&task, head.position())).await?.is_none()
            {
                found.push(task);
            }
        }
        Ok(found)
    }

    pub(crate) async fn mark_settled(&self, journal: &Journal) -> Result<(), Error> {
        let mark = mark(&journal.state.task, journal.ledger.position());
        match Commit::new().key(mark, "").unsynced().apply(&*self.store).await {
            Err(StoreError::KeyTaken(_)) => Ok(()),
            marked => Ok(marked?),
        }
    }
}
