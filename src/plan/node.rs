//! Taking the attempts that plans offer to nodes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use collab_core::{
    Code, Error, SessionId,
    store::Commit,
    task::{AttemptId, Binding, Board, Envelope, OpenAttempt, Party, Task, TaskId},
};
use harness_session::{SessionRunner, Tenure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    PlanRunner, allow,
    assign::{Placement, stage},
    attempt_runner::Progress,
    attend::Attendant,
    roster::{Notice, own_stream},
    to_json,
};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// This machine's share in the plans of a store. A machine has one at a time.
///
/// Dropping the future of [`serve`](Self::serve) leaves its agents running. The machine's next
/// node adopts them.
#[derive(Debug, Clone)]
pub struct Node {
    plans: PlanRunner,
    slots: NonZeroUsize,
    labels: BTreeSet<String>,
    name: Option<String>,
}

/// What a node has done.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeEvent {
    /// It holds its lease, and takes attempts.
    Ready,
    /// It attends to an attempt that it has taken, now or earlier.
    #[non_exhaustive]
    Attending {
        /// The attempt.
        attempt: AttemptId,
        /// Its session.
        session: Option<SessionId>,
    },
    /// It has done its part in an attempt.
    #[non_exhaustive]
    Done {
        /// The attempt.
        attempt: AttemptId,
    },
    /// It cannot attend to an attempt, nor say so in its record. It goes on with the others.
    #[non_exhaustive]
    Failed {
        /// The attempt.
        attempt: AttemptId,
        /// The cause.
        error: Error,
    },
    /// It has lost the store or its lease, and is trying again.
    #[non_exhaustive]
    Away {
        /// The cause.
        error: Error,
    },
}

/// A node's work under one lease.
struct Term<'a> {
    node: &'a Node,
    tasks: HashMap<TaskId, Task>,
    attendants: JoinSet<(AttemptId, Result<(), Error>)>,
    /// Open attempts that have or had an attendant.
    attended: BTreeSet<AttemptId>,
    refusals: BTreeMap<AttemptId, String>,
}

impl Node {
    /// A node that attends to at most `slots` attempts at a time, through this runner's store and workers.
    pub fn new(plans: PlanRunner, slots: NonZeroUsize) -> Self {
        Self { plans, slots, labels: BTreeSet::new(), name: None }
    }

    /// Adds a label. The node takes a subtask only if it carries all the labels of its `on`.
    #[must_use]
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.labels.insert(label.into());
        self
    }

    /// Sets what a status calls it. The default is its machine's id.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Takes attempts and sees them through. It rides out any outage of the store, and returns
    /// only an error that waiting cannot mend, such as `lease_held` for a second node on a machine.
    pub async fn serve(
        &self,
        mut notify: impl FnMut(NodeEvent) + Send,
    ) -> Result<Infallible, Error> {
        let (store, name) = (&self.plans.store, own_stream());
        let mut tenure =
            Tenure::acquire(store, &name, self.plans.lease_time).await.map_err(|error| match error
                .code()
            {
                Code::LeaseHeld => {
                    Error::new(Code::LeaseHeld, "this machine already has a node for this store")
                }
                _ => error,
            });
        let mut has_served = false;
        loop {
            let error = match tenure {
                Ok(tenure) => {
                    has_served = true;
                    tokio::select! {
                        Err(error) = Term::new(self).serve(&tenure, &mut notify) => error,
                        error = tenure.lost() => error,
                    }
                }
                Err(error) => error,
            };
            if !(has_served && is_outage(&error)) {
                return Err(error);
            }
            notify(NodeEvent::Away { error });
            sleep(RECONNECT_PAUSE).await;
            tenure = Tenure::acquire(store, &name, self.plans.lease_time).await;
        }
    }
}

fn is_outage(error: &Error) -> bool {
    matches!(error.code(), Code::StoreUnavailable | Code::CommitUnknown | Code::LeaseLost)
}

impl<'a> Term<'a> {
    fn new(node: &'a Node) -> Self {
        let (tasks, attended, refusals) = Default::default();
        Self { node, tasks, attendants: JoinSet::new(), attended, refusals }
    }

    async fn serve(
        mut self,
        tenure: &Tenure,
        notify: &mut (impl FnMut(NodeEvent) + Send),
    ) -> Result<Infallible, Error> {
        let plans = &self.node.plans;
        let (board, mut posted) = (Board::new(Arc::clone(&plans.store)), self.notice());
        posted.post(&*plans.store, tenure.lease()).await?;
        notify(NodeEvent::Ready);
        let mut second_look = Instant::now() + plans.lease_time / 3;
        loop {
            let openings = board.openings().await?;
            self.look_over(&openings.attempts, tenure, notify).await?;
            if self.notice() != posted {
                posted = self.notice();
                posted.post(&*plans.store, tenure.lease()).await?;
            }
            tokio::select! {
                changed = board.changed(openings.position) => changed.map(drop)?,
                Some(joined) = self.attendants.join_next() => {
                    let (attempt, result) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    match result {
                        Ok(()) => notify(NodeEvent::Done { attempt }),
                        Err(error) if is_outage(&error) => return Err(error),
                        Err(error) => notify(NodeEvent::Failed { attempt, error }),
                    }
                }
                // A folder or a host that was missing may be there by now.
                () = sleep_until(second_look), if !self.refusals.is_empty() && self.has_room() => {
                    self.refusals.clear();
                    second_look = Instant::now() + plans.lease_time / 3;
                }
            }
        }
    }

    async fn look_over(
        &mut self,
        open: &[OpenAttempt],
        tenure: &Tenure,
        notify: &mut (impl FnMut(NodeEvent) + Send),
    ) -> Result<(), Error> {
        let find = |id: &AttemptId| {
            open.binary_search_by(|attempt| attempt.id.cmp(id)).ok().map(|index| &open[index])
        };
        self.attended.retain(|id| find(id).is_some());
        self.refusals.retain(|id, _| find(id).is_some_and(|attempt| attempt.assignee.is_none()));
        self.tasks.retain(|task, _| open.iter().any(|attempt| attempt.id.task == *task));

        let own_name = own_stream();
        for OpenAttempt { id, assignee, .. } in open {
            if let Some(taker) = assignee.as_ref().filter(|taker| taker.agent == own_name.as_str())
            {
                self.attend(id, taker.session, notify).await;
            }
        }
        for OpenAttempt { id, placement, .. } in
            open.iter().filter(|attempt| attempt.assignee.is_none())
        {
            // Offers of other coordinators are for other takers.
            let Ok(Placement { labels }) = Placement::deserialize(placement) else { continue };
            if let Some(label) = labels.difference(&self.node.labels).next() {
                self.refusals.insert(id.clone(), format!("it lacks the label {label:?}"));
            } else if self.has_room() && !self.refusals.contains_key(id) {
                match self.take(id, tenure).await {
                    Ok(session) => self.attend(id, session, notify).await,
                    Err(error) if is_outage(&error) => return Err(error),
                    Err(error)
                        if matches!(
                            error.code(),
                            Code::AttemptTaken | Code::AttemptClosed | Code::KeyTaken
                        ) => {}
                    Err(error) => _ = self.refusals.insert(id.clone(), error.to_string()),
                }
            }
        }
        Ok(())
    }

    /// The `ACK` that takes the offer, the session and its prompt are one commit.
    async fn take(&mut self, id: &AttemptId, tenure: &Tenure) -> Result<Option<SessionId>, Error> {
        let (plans, task) = (&self.node.plans, self.task(&id.task).await?);
        let Attendant { attempt, assignment, .. } = Attendant::new(plans, &task, id).await?;
        if attempt.assignee.is_some() {
            return Err(Error::new(Code::AttemptTaken, "another node was first"));
        }
        let (job, mut commit) = (&assignment.job, Commit::new());
        let party = Party::agent(own_stream().as_str()).on_harness(&job.terms.host);
        let party =
            stage(&plans.store, id, job, assignment.prompt(&task).await?, party, &mut commit)
                .await?;
        let binding = Binding::new(SessionRunner::NAME, &job.terms.cwd)
            .await?
            .with_data(to_json(&Progress::default())?);
        let session = party.session;
        task.submit_with(
            &Envelope::new(id, party, attempt.epoch, binding),
            commit.fence(tenure.lease()),
        )
        .await?;
        Ok(session)
    }

    async fn attend(
        &mut self,
        id: &AttemptId,
        session: Option<SessionId>,
        notify: &mut (impl FnMut(NodeEvent) + Send),
    ) {
        if self.attended.insert(id.clone()) {
            let (plans, task, id) =
                (self.node.plans.clone(), self.task(&id.task).await, id.clone());
            notify(NodeEvent::Attending { attempt: id.clone(), session });
            self.attendants.spawn(async move {
                let attended = async { see_through(&plans, &task?, &id).await }.await;
                (id, allow(Code::AttemptClosed, attended))
            });
        }
    }

    async fn task(&mut self, id: &TaskId) -> Result<Task, Error> {
        if let Some(task) = self.tasks.get(id) {
            return Ok(task.clone());
        }
        let task = self.node.plans.task(id).await?.as_operator(own_stream().as_str());
        Ok(self.tasks.entry(id.clone()).or_insert(task).clone())
    }

    fn has_room(&self) -> bool {
        self.attendants.len() < self.node.slots.get()
    }

    fn notice(&self) -> Notice {
        let name = self.node.name.clone().unwrap_or_else(|| own_stream().to_string());
        Notice {
            name,
            refusals: self.refusals.iter().map(|(id, why)| (id.to_string(), why.clone())).collect(),
        }
    }
}

/// Trouble with one attempt goes on its record, where its coordinator sees it, and the node goes on.
async fn see_through(plans: &PlanRunner, task: &Task, id: &AttemptId) -> Result<(), Error> {
    let attendant = Attendant::new(plans, task, id).await?;
    loop {
        match attendant.attend().await {
            // A new coordinator came between a read and a write.
            Err(error) if matches!(error.code(), Code::EpochMismatch | Code::StaleEpoch) => {}
            Err(error) if !is_outage(&error) => return attendant.lose(error.message()).await,
            attended => return attended,
        }
    }
}
