//! A node's work under one lease.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
};

use collab_core::{
    Code, Error, SessionId,
    store::Commit,
    task::{AttemptId, Binding, Board, Envelope, OpenAttempt, Party, Task, TaskId},
};
use harness_session::{Catalog, HeldLease, Phase, SessionRunner};
use serde::Deserialize;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{Node, NodeEvent, is_outage};
use crate::plan::{
    PlanRunner, allow,
    assign::{Placement, stage},
    attempt_runner::Progress,
    attend::Attendant,
    roster::{Notice, own_stream},
    to_json,
};

pub(super) struct Term<'a> {
    node: &'a Node,
    tasks: HashMap<TaskId, Task>,
    attendants: JoinSet<(AttemptId, Option<SessionId>, Result<(), Error>)>,
    /// Open attempts that have or had an attendant.
    attended: BTreeSet<AttemptId>,
    /// Those of them whose session was not at rest when their attendant left.
    stalled: BTreeMap<AttemptId, SessionId>,
    refusals: BTreeMap<AttemptId, String>,
}

impl<'a> Term<'a> {
    pub(super) fn new(node: &'a Node) -> Self {
        let (tasks, attended, stalled, refusals) = Default::default();
        Self { node, tasks, attendants: JoinSet::new(), attended, stalled, refusals }
    }

    pub(super) async fn serve(
        mut self,
        held_lease: &HeldLease,
        notify: &mut (impl FnMut(NodeEvent) + Send),
    ) -> Result<Infallible, Error> {
        let plans = &self.node.plans;
        let (board, mut posted) = (Board::new(Arc::clone(&plans.store)), self.notice());
        posted.post(&*plans.store, held_lease.lease()).await?;
        notify(NodeEvent::Ready);
        let mut second_look = Instant::now() + plans.lease_time / 3;
        loop {
            let openings = board.openings().await?;
            self.look_over(&openings.attempts, held_lease, notify).await?;
            if self.notice() != posted {
                posted = self.notice();
                posted.post(&*plans.store, held_lease.lease()).await?;
            }
            tokio::select! {
                changed = board.changed(openings.position) => changed.map(drop)?,
                Some(joined) = self.attendants.join_next() => {
                    let (attempt, session, result) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    if let Some(session) = session && self.is_stalled(session).await {
                        self.stalled.insert(attempt.clone(), session);
                    }
                    match result {
                        Ok(()) => notify(NodeEvent::Done { attempt }),
                        Err(error) if is_outage(&error) => return Err(error),
                        Err(error) => notify(NodeEvent::Failed { attempt, error }),
                    }
                }
                () = sleep_until(second_look), if !(self.refusals.is_empty() && self.stalled.is_empty()) => {
                    self.forget_what_may_be_mended().await;
                    second_look = Instant::now() + plans.lease_time / 3;
                }
            }
        }
    }

    /// A folder or a host that was missing may be there by now, and a session may have been recovered.
    async fn forget_what_may_be_mended(&mut self) {
        if self.has_room() {
            self.refusals.clear();
        }
        for (attempt, session) in self.stalled.clone() {
            if !self.is_stalled(session).await {
                self.stalled.remove(&attempt);
                self.attended.remove(&attempt);
            }
        }
    }

    async fn is_stalled(&self, session: SessionId) -> bool {
        let status = Catalog::new(Arc::clone(&self.node.plans.store)).status(session).await;
        !status.is_ok_and(|status| status.phase == Phase::Disconnected)
    }

    async fn look_over(
        &mut self,
        open: &[OpenAttempt],
        held_lease: &HeldLease,
        notify: &mut (impl FnMut(NodeEvent) + Send),
    ) -> Result<(), Error> {
        let find = |id: &AttemptId| {
            open.binary_search_by(|attempt| attempt.id.cmp(id)).ok().map(|index| &open[index])
        };
        self.attended.retain(|id| find(id).is_some());
        self.stalled.retain(|id, _| find(id).is_some());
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
            if labels.is_subset(&self.node.labels)
                && self.has_room()
                && !self.refusals.contains_key(id)
            {
                match self.take(id, held_lease).await {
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
    async fn take(
        &mut self,
        id: &AttemptId,
        held_lease: &HeldLease,
    ) -> Result<Option<SessionId>, Error> {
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
            commit.fence(held_lease.lease()),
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
                (id, session, allow(Code::AttemptClosed, attended))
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
            labels: self.node.labels.clone(),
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
