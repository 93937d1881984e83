//! A task's state, kept current from its record, and the transactions that add to that record.

mod decode;
mod encode;

use std::sync::Arc;

use collab_core::{
    Code, Error,
    store::{Store, StoreError},
    task::{self, Body, Ledger, Party, Task, TaskId, back_off},
};
use harness_session::host::TreeRecord;
use jiff::Timestamp;

#[cfg(test)]
pub(crate) use self::{decode::decode, encode::encode};
use crate::{
    definition::Definition,
    landing::SharedLanding,
    machine::{Actor, Change, CheckTree, Event, Fact, Input, Place, State, Text, decide},
};

#[derive(Debug)]
pub(crate) struct Journal {
    pub ledger: Ledger,
    pub state: State,
    /// The name under which this process speaks for itself.
    pub party: Party,
    pub landing: SharedLanding,
}

pub(crate) struct Transaction<'a> {
    journal: &'a Journal,
    pub inner: task::Transaction<'a>,
    /// Trees whose stop it records, so that their receipts are no longer needed.
    stopped: Vec<TreeRecord>,
    pub is_empty: bool,
    /// Whether a power cut may take it.
    is_expendable: bool,
}

impl Journal {
    pub(crate) async fn open(store: &Arc<dyn Store>, id: &TaskId) -> Result<Self, Error> {
        Self::replay(store, id, |_, _, _| ()).await
    }

    /// Opens a task, and shows each event with its time and the state before it.
    pub(crate) async fn replay(
        store: &Arc<dyn Store>,
        id: &TaskId,
        seen: impl FnMut(&State, &Event, Timestamp),
    ) -> Result<Self, Error> {
        let ledger = Ledger::new(Arc::clone(store), id.clone());
        let plan = ledger.task().plan_typed().await.map_err(|error| match error.code() {
            Code::Removed => Error::new(
                Code::Removed,
                format!("task {id} was removed, and its id cannot be used again"),
            ),
            _ => error,
        })?;
        let mut journal = Self::unread(store, id, plan)?;
        journal.read(seen, |_| ()).await.map(|()| journal)
    }

    /// Opens a task that is known to have been made with this plan.
    pub(crate) async fn with_plan(
        store: &Arc<dyn Store>,
        id: &TaskId,
        plan: Definition,
    ) -> Result<Self, Error> {
        let mut journal = Self::unread(store, id, plan)?;
        journal.catch_up(|_| ()).await.map(|()| journal)
    }

    fn unread(store: &Arc<dyn Store>, id: &TaskId, plan: Definition) -> Result<Self, Error> {
        let ledger = Ledger::new(Arc::clone(store), id.clone());
        let state = State::new(id.clone(), plan)
            .map_err(|problem| Error::new(Code::InvalidPlan, problem))?;
        Ok(Self {
            ledger,
            state,
            party: Party::operator("operator"),
            landing: SharedLanding::default(),
        })
    }

    pub(crate) fn task(&self) -> &Task {
        self.ledger.task()
    }

    /// Applies each new entry, once. It is not cancel-safe.
    pub(crate) async fn catch_up(&mut self, touched: impl FnMut(Place)) -> Result<(), Error> {
        self.read(|_, _, _| (), touched).await
    }

    async fn read(
        &mut self,
        mut seen: impl FnMut(&State, &Event, Timestamp),
        mut touched: impl FnMut(Place),
    ) -> Result<(), Error> {
        loop {
            let (entries, at_end) = self.ledger.next_page().await?;
            for entry in entries.iter().filter(|entry| entry.verdict == task::Verdict::Applied) {
                let task = self.ledger.task();
                let events = match decode::amendment(&entry.envelope) {
                    Some(digest) => decode::amended(&task.evidence().get(digest).await?),
                    None => decode::decode(&self.state, entry.position, &entry.envelope),
                };
                let events = events.map_err(|error| {
                    let what =
                        format!("task {} has an entry that this release cannot read", task.id());
                    Error::caused(Code::Unsupported, what, error)
                })?;
                for event in events {
                    seen(&self.state, &event, entry.envelope.time());
                    self.state.apply(event, entry.envelope.time(), &mut touched).map_err(
                        |problem| StoreError::damaged(task.stream(), entry.position, problem),
                    )?;
                }
            }
            if at_end {
                self.landing.follow(&self.state).await;
                return Ok(());
            }
        }
    }

    pub(crate) fn begin(&self) -> Transaction<'_> {
        Transaction {
            journal: self,
            inner: self.ledger.begin(),
            stopped: Vec::new(),
            is_empty: true,
            is_expendable: true,
        }
    }

    /// Commits what a person's input causes. The state is left as the one that it was decided on.
    pub(crate) async fn submit(&mut self, input: Input) -> Result<(), Error> {
        for losses in 0.. {
            back_off(losses).await;
            self.catch_up(|_| ()).await?;
            let events = decide(&self.state, &Actor::Operator(None), input.clone())?;
            let mut transaction = self.begin();
            transaction.add(events).await?;
            if transaction.is_empty || transaction.commit().await? {
                break;
            }
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// After an error, drop the transaction.
    pub(crate) async fn add(&mut self, events: Vec<Event>) -> Result<(), Error> {
        let Journal { state, party, ledger, .. } = self.journal;
        for event in events {
            self.is_empty = false;
            self.is_expendable &= is_expendable(state, &event);
            let envelopes = match event {
                Event::Subtask { place, number, change } => {
                    if let Change::Noted(Fact::CheckStarted(_) | Fact::CheckStopped(_))
                    | Change::Closed(_, Some(_)) = &*change
                        && let Some(CheckTree::Running(tree)) = state.subtasks[place]
                            .open()
                            .and_then(|open| open.processes.check.as_deref())
                    {
                        self.stopped.push(tree.clone());
                    }
                    encode::encode(state, party, place, number, *change, |id, proof| {
                        self.inner.keep(id, proof)
                    })?
                }
                Event::Amended(amendment) => {
                    let digest =
                        ledger.task().evidence().put(encode::amendment(state, &amendment)?).await?;
                    vec![encode::amended(state, party, &amendment, digest)]
                }
                // Taking the lease records it.
                Event::TakenOver(_) => Vec::new(),
            };
            for envelope in envelopes {
                self.inner.add(envelope).await?;
            }
        }
        Ok(())
    }

    /// Says whether it committed. If another writer was first, catch up and decide again.
    pub(crate) async fn commit(mut self) -> Result<bool, Error> {
        if self.is_expendable && !self.is_empty {
            self.inner.writes().unsynced();
        }
        let is_committed = self.inner.commit().await?;
        for tree in self.stopped.iter().filter(|_| is_committed) {
            tree.identity().iter().for_each(|tree| tree.discard_receipt());
        }
        Ok(is_committed)
    }
}

/// Whether the event needs no sync of its own, because its attempt's session vouches for it.
fn is_expendable(state: &State, event: &Event) -> bool {
    let Event::Subtask { place, change, .. } = event else { return false };
    let terms = &state.subtasks[*place].step.job.terms;
    match &**change {
        _ if terms.background => false,
        // These are one commit with a new session, which syncs its journal before it does anything.
        Change::Opened { to, .. } => to.is_some(),
        Change::Accepted(agent) => agent.follows.is_none(),
        // These would follow again from that journal.
        Change::Started { .. } | Change::Reported(_) => true,
        Change::Checked(verdict) | Change::Closed(verdict, Some(_)) => {
            verdict.is_completed() && terms.check.is_none() && state.land.is_none()
        }
        _ => false,
    }
}

/// All of a text.
pub(crate) async fn whole(task: &Task, text: &Text) -> Result<String, Error> {
    let entry = if text.is_cut { task.entry(text.position).await? } else { None };
    Ok(match entry.as_ref().map(|entry| entry.envelope.body()) {
        Some(Body::Report(report)) => report.note.text.clone(),
        Some(Body::Settle(settle)) => settle.note.text.clone(),
        Some(Body::Resolve(resolve)) => resolve.reason.clone(),
        _ => text.start.clone(),
    })
}
