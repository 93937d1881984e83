//! Removing a task that has ended.

use std::{collections::HashSet, sync::Arc};

use collab_core::{
    Code, Digest, Error, SessionId,
    store::StreamState,
    task::{Body, Ledger, Task, TaskId},
};
use harness_session::{Catalog, HeldLease, SharedBudget};
use serde::Deserialize;
use serde_json::Value;

use crate::{PlanRunner, notifier, status};

/// What a task's entries name.
#[derive(Default)]
struct Belongings {
    sessions: HashSet<SessionId>,
    evidence: HashSet<Digest>,
}

impl PlanRunner {
    /// Removes a task that has ended, with its sessions and its evidence. Its id cannot be used again.
    pub async fn remove(&self, id: &TaskId) -> Result<(), Error> {
        let mut journal = self.journal(id).await?;
        let lease =
            match HeldLease::acquire(&self.store, journal.task().stream(), self.lease_time).await {
                Err(error) if error.code() == Code::LeaseHeld => {
                    return Err(self.has_coordinator(id).await?);
                }
                lease => lease?,
            };
        journal.catch_up(|_| ()).await?;
        let mut transaction = journal.ledger.begin();
        transaction.writes().release(lease.lease());
        if !status::has_ended(&journal.state) {
            transaction.commit().await?;
            return Err(Error::new(
                Code::AttemptOpen,
                format!("task {id} has not ended; let it end, or cancel it"),
            ));
        }
        let Belongings { sessions, evidence } = belongings(journal.task()).await?;
        for session in sessions {
            match Catalog::new(Arc::clone(&self.store)).remove(session).await {
                Err(error) if error.code() != Code::Removed => return Err(error),
                _ => {}
            }
        }
        for digest in self.unshared(journal.task(), evidence).await? {
            journal.task().evidence().remove(digest, transaction.writes()).await?;
        }
        let budget = SharedBudget::new(Arc::clone(&self.store), id.as_str());
        for stream in [budget.stream(), &notifier::stream(id)] {
            if let StreamState::Live { head, .. } = self.store.state(stream).await? {
                transaction.writes().stream(stream, head).remove();
            }
        }
        transaction.remove_task();
        let changed =
            || Error::new(Code::StoreConflict, format!("task {id} changed meanwhile; try again"));
        transaction.commit().await?.then_some(()).ok_or_else(changed)
    }

    /// Evidence is kept by its content, so another task may name the same piece.
    async fn unshared(
        &self,
        task: &Task,
        mut evidence: HashSet<Digest>,
    ) -> Result<HashSet<Digest>, Error> {
        let mut may_be_shared = false;
        for &digest in &evidence {
            let bytes = task.evidence().get(digest).await.unwrap_or_default();
            let content: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            may_be_shared |= ["attempt", "task"].iter().all(|name| content.get(name).is_none());
        }
        if may_be_shared {
            for other in
                self.tasks(usize::MAX).await?.into_iter().filter(|other| other != task.id())
            {
                // What a damaged task names cannot be known, nor read through it.
                let other = belongings(Ledger::new(Arc::clone(&self.store), other).task()).await;
                other
                    .unwrap_or_default()
                    .evidence
                    .iter()
                    .for_each(|digest| _ = evidence.remove(digest));
            }
        }
        Ok(evidence)
    }
}

async fn belongings(task: &Task) -> Result<Belongings, Error> {
    let (mut log, mut found) = (task.log(0), Belongings::default());
    while let page = log.next_page().await?
        && !page.is_empty()
    {
        for envelope in page.iter().map(|entry| &entry.envelope) {
            let parties = envelope.addressee().into_iter().chain([envelope.sender()]);
            found.sessions.extend(parties.filter_map(|party| party.session));
            match envelope.body() {
                Body::Assign(assign) => {
                    found.evidence.extend(Digest::deserialize(&assign.data["prompt"]).ok())
                }
                Body::Status(status) => found.evidence.extend(&status.note.evidence),
                Body::Note(note) => found.evidence.extend(&note.evidence),
                Body::Settle(settle) => found.evidence.extend([settle.stop.evidence]),
                Body::Cancelled(cancelled) => {
                    found.evidence.extend(cancelled.stop.map(|stop| stop.evidence))
                }
                _ => {}
            }
        }
    }
    Ok(found)
}
