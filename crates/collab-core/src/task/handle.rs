//! A task in a store: opening it and reading it.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::to_raw_value};
use tokio::sync::Mutex;

use super::{
    AttemptId, Board, Entry, Evidence, Log, Party, Record, Subtask, SubtaskId, TaskId,
    envelope::check_depth,
    log::Event,
    replica::{Replica, decode, encode, read_one},
};
use crate::{
    Code, Error, MessageId,
    store::{Commit, Cursor, Head, Holding, IntoStore, Lease, Store, StoreError, StreamName},
};

/// A task in a store. Any number of processes may have it open. Clones share what they have read.
///
/// It needs no lease to read, to submit an assignee's messages, or to act as an operator.
#[derive(Debug, Clone)]
pub struct Task {
    id: TaskId,
    pub(super) store: Arc<dyn Store>,
    pub(super) stream: StreamName,
    pub(super) replica: Arc<Mutex<Replica<Record>>>,
    board: Board,
    /// Who the messages are from that the handle writes itself.
    pub(super) party: Party,
    pub(super) held_lease: Option<HeldLease>,
}

/// What a coordinator's handle has beyond any other.
#[derive(Debug, Clone)]
pub(super) struct HeldLease {
    pub(super) lease: Lease,
    pub(super) epoch: u64,
}

impl Task {
    /// Makes the task with a plan in the caller's own JSON, or opens it if it has that same plan.
    pub async fn create(store: impl IntoStore, id: TaskId, plan: Value) -> Result<Self, Error> {
        check_depth(&plan).map_err(|problem| Error::new(Code::InvalidArgument, problem))?;
        Self::create_typed(store, id, &plan).await
    }

    /// Like [`create`](Self::create), for a plan of the caller's own type.
    pub async fn create_typed<P>(store: impl IntoStore, id: TaskId, plan: &P) -> Result<Self, Error>
    where
        P: Serialize + DeserializeOwned + PartialEq,
    {
        let task = Self::new(store.into_store(), id);
        let mut commit = Commit::new();
        let json = to_raw_value(plan).map_err(|error| {
            Error::caused(Code::InvalidArgument, "cannot store the plan", error)
        })?;
        let created = encode(&Event::Created { plan: json })?;
        commit.stream(&task.stream, Head::EMPTY).push(created);
        match commit.apply(&*task.store).await {
            Ok(()) => Ok(task),
            Err(StoreError::Conflict(_)) if task.plan_typed::<P>().await? == *plan => Ok(task),
            Err(StoreError::Conflict(_)) => {
                Err(Error::new(Code::TaskExists, format!("the task {} has another plan", task.id)))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Opens a task that exists.
    pub async fn open(store: impl IntoStore, id: TaskId) -> Result<Self, Error> {
        let task = Self::new(store.into_store(), id);
        if task.position().await? == 0 {
            return Err(Error::new(Code::UnknownTask, format!("there is no task {}", task.id)));
        }
        Ok(task)
    }

    pub(super) fn new(store: Arc<dyn Store>, id: TaskId) -> Self {
        let stream = StreamName::new("task", &id);
        let replica = Arc::new(Mutex::new(Replica::new(stream.clone(), Record::new(id.clone()))));
        let (board, party) = (Board::new(store.clone()), Party::operator("operator"));
        Self { id, store, stream, replica, board, party, held_lease: None }
    }

    /// A handle without the lease that queries, cancels, retries and resolves under this name.
    #[must_use]
    pub fn as_operator(&self, name: impl Into<String>) -> Self {
        Self { party: Party::operator(name), held_lease: None, ..self.clone() }
    }

    /// The task's id.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// The name of its stream, and of its lease.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// The board of its store.
    pub fn board(&self) -> &Board {
        &self.board
    }

    /// The evidence in its store.
    pub fn evidence(&self) -> Evidence {
        Evidence::new(self.store.clone())
    }

    /// The plan that it was made with.
    pub async fn plan(&self) -> Result<Value, Error> {
        self.plan_typed().await
    }

    /// Like [`plan`](Self::plan), as the caller's own type. Any other plan is `unsupported`.
    pub async fn plan_typed<P: DeserializeOwned>(&self) -> Result<P, Error> {
        let first = read_one(&*self.store, &self.stream, 1).await?;
        match first.map(|record| decode(&self.stream, &record)).transpose()? {
            Some(Event::Created { plan }) => serde_json::from_str(plan.get()).map_err(|error| {
                let what =
                    format!("the plan of task {} is not one that this program can run", self.id);
                Error::caused(Code::Unsupported, what, error)
            }),
            Some(_) => Err(StoreError::damaged(&self.stream, 1, "the plan is missing").into()),
            None => Err(Error::new(Code::UnknownTask, format!("there is no task {}", self.id))),
        }
    }

    /// The entry at a position of its history.
    pub async fn entry(&self, position: u64) -> Result<Option<Entry>, Error> {
        let record = read_one(&*self.store, &self.stream, position).await?;
        Ok(record.map(|record| Entry::decode(&self.stream, &record)).transpose()?.flatten())
    }

    /// Looks at the current record without copying it.
    pub async fn read<T>(&self, view: impl FnOnce(&Record) -> T) -> Result<T, Error> {
        let mut replica = self.replica.lock().await;
        replica.catch_up(&*self.store).await?;
        Ok(view(replica.state()))
    }

    /// A copy of the current record, which takes time in proportion to the number of subtasks.
    pub async fn status(&self) -> Result<Record, Error> {
        self.read(Record::clone).await
    }

    /// One subtask as it stands now, unless it has had no attempt.
    pub async fn subtask(&self, id: &SubtaskId) -> Result<Option<Subtask>, Error> {
        self.read(|record| record.subtask(id).cloned()).await
    }

    /// The attempt that the subtask's next `ASSIGN` must name.
    pub async fn next_attempt(&self, subtask: &SubtaskId) -> Result<AttemptId, Error> {
        self.read(|record| record.next_attempt(subtask)).await
    }

    /// Where its stream ends now.
    pub async fn position(&self) -> Result<u64, Error> {
        let mut replica = self.replica.lock().await;
        replica.catch_up(&*self.store).await?;
        Ok(replica.position())
    }

    /// Its history after a position; all of it after 0.
    pub fn log(&self, after: u64) -> Log {
        Log { store: self.store.clone(), cursor: Cursor::after(self.stream.clone(), after) }
    }

    /// The recorded envelope that has this id, however old.
    pub async fn message(&self, id: MessageId) -> Result<Option<Entry>, Error> {
        let Some(position) = self.store.key(&self.message_key(id)).await? else { return Ok(None) };
        let position = position.parse().unwrap_or(0);
        if let Some(entry) = self.entry(position).await?
            && entry.envelope.id() == id
        {
            return Ok(Some(entry));
        }
        let problem = format!("message {id} is not where its key says");
        Err(StoreError::damaged(&self.stream, position, problem).into())
    }

    /// Who has the task's lease.
    pub async fn holding(&self) -> Result<Option<Holding>, Error> {
        Ok(self.store.holding(&self.stream).await?)
    }

    pub(super) fn message_key(&self, id: MessageId) -> String {
        format!("message/{}/{id}", self.id)
    }

    /// The epoch that the handle acts in. An operator always acts in the current one.
    pub(super) fn epoch_in(&self, record: &Record) -> u64 {
        self.held_lease.as_ref().map_or(record.epoch(), |held_lease| held_lease.epoch)
    }
}
