//! The one loop that runs a task's machine: read the record, run what is due, commit what came of it.

mod commit;

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    time::Duration,
};

use collab_core::Error;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    NodeEvent, PlanRunner,
    actions::{Reply, Reporter, Subject, Submission, may_pass},
    briefing::{PIECE_BYTES, cut},
    is_outage,
    journal::Journal,
    machine::{Action, Actor, Agenda, News, Order, Place},
    node::Share,
};

/// A long sleep would not count the time that the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// The most subtasks that one transaction moves.
const BATCH: usize = 64;
/// How long a coordinator leaves the record to the nodes after it has moved one of their attempts.
/// It then closes many at once, and seldom makes a node lose a commit.
const RESTRAINT: Duration = Duration::from_millis(200);

type Joined = Result<(Id, (Place, Result<(), Error>)), JoinError>;

pub(crate) struct Driver {
    plans: PlanRunner,
    pub journal: Journal,
    agenda: Agenda,
    actions: JoinSet<(Place, Result<(), Error>)>,
    running: HashMap<Place, AbortHandle>,
    inbox: (mpsc::Sender<Submission>, mpsc::Receiver<Submission>),
    /// Each action waits for its reply, so there are no more of these than actions.
    undecided: VecDeque<Submission>,
    replies: Vec<(Reply, Result<bool, Error>)>,
    may_be_behind: bool,
    /// How many more of its recent commits were beaten by another writer than went through.
    losses: u32,
    /// Before then, it is not woken by another's commit.
    next_look: Instant,
    board_position: u64,
    /// Its share of a node's slots.
    node: Option<Share>,
    pub last_error: Option<Error>,
    /// Set after each reading of the record, to whether the task has a `[notify]`.
    pub changes: watch::Sender<bool>,
}

impl Driver {
    pub(crate) fn new(
        plans: &PlanRunner,
        journal: Journal,
        actor: Actor,
        node: Option<Share>,
    ) -> Self {
        Self {
            plans: plans.clone(),
            agenda: Agenda::new(actor, plans.lease_time, &journal.state),
            journal,
            actions: JoinSet::new(),
            running: HashMap::new(),
            inbox: mpsc::channel(BATCH),
            undecided: VecDeque::new(),
            replies: Vec::new(),
            may_be_behind: true,
            losses: 0,
            next_look: Instant::now(),
            board_position: 0,
            node,
            last_error: None,
            changes: watch::Sender::new(false),
        }
    }

    /// Returns when nothing more can happen without a person. On a node it never does.
    pub(crate) async fn run(&mut self) -> Result<(), Error> {
        self.may_be_behind = true;
        loop {
            if std::mem::take(&mut self.may_be_behind) {
                self.journal.catch_up(|place| self.agenda.touch(place)).await?;
                self.changes.send_replace(self.journal.state.tables.notify.is_some());
            }
            for order in self.agenda.review(&self.journal.state, Timestamp::now()) {
                self.obey(order).await?;
            }
            if let Some(node) = &mut self.node {
                node.publish(&self.journal.state, &self.agenda);
            }
            // Only now, so that an action ends after the agenda has seen what it caused.
            self.replies.drain(..).for_each(|(reply, result)| _ = reply.send(result));
            while let Some(joined) = self.actions.try_join_next_with_id() {
                self.finished(joined)?;
            }
            while let Ok(submission) = self.inbox.1.try_recv() {
                self.undecided.push_back(submission);
            }
            self.commit().await?;

            let has_work =
                self.may_be_behind || !self.replies.is_empty() || !self.undecided.is_empty();
            if has_work || self.agenda.has_news(&self.journal.state) {
                tokio::task::coop::consume_budget().await;
            } else if self.node.is_none() && self.agenda.is_idle(&self.journal.state) {
                return Ok(());
            } else {
                self.wait().await?;
            }
        }
    }

    async fn wait(&mut self) -> Result<(), Error> {
        let board = self.journal.task().board();
        let waits_for_others = self.agenda.other_holders().next().is_some();
        let slot_freed = async {
            match &mut self.node {
                Some(node) => node.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(submission) = self.inbox.1.recv() => self.undecided.push_back(submission),
            Some(joined) = self.actions.join_next_with_id() => self.finished(joined)?,
            () = alarm(self.agenda.next_timer()) => {}
            () = slot_freed => {}
            changed = not_before(self.next_look, self.journal.ledger.changed()) => {
                self.may_be_behind = changed.map(|()| true)?;
            }
            position = board.changed(self.board_position), if waits_for_others => {
                self.board_position = position?;
                for holder in self.agenda.other_holders().cloned().collect::<Vec<_>>() {
                    if board.attempt(&holder).await?.is_none() {
                        self.agenda.released(&holder);
                    }
                }
            }
        }
        Ok(())
    }

    async fn obey(&mut self, order: Order) -> Result<(), Error> {
        let state = &self.journal.state;
        match (order, &self.node) {
            (Order::Run(place, action), _) => {
                self.running.remove(&place).inspect(|earlier| earlier.abort());
                action.into_iter().for_each(|action| self.spawn(place, action));
            }
            (Order::Attending(place, number), Some(node)) => {
                let session =
                    state.subtasks[place].attempt.as_ref().and_then(|attempt| attempt.session());
                node.tell(NodeEvent::Attending {
                    attempt: state.attempt_id(place, number),
                    session,
                })
                .await;
            }
            (Order::Done(place, number), Some(node)) => {
                node.tell(NodeEvent::Done { attempt: state.attempt_id(place, number) }).await;
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn spawn(&mut self, place: Place, action: Action) {
        let subtask = &self.journal.state.subtasks[place];
        tracing::debug!(subtask = %subtask.step.id, ?action, "an action begins");
        let reporter = Reporter { place, number: subtask.number(), driver: self.inbox.0.clone() };
        let subject = Subject::of(&self.plans, &self.journal, place).map(Box::new);
        let performed = async move {
            let result = match (action, subject) {
                (Action::MarkStuck(reason), _) => {
                    reporter.tell(News::Stuck(reason)).await.map(drop)
                }
                (Action::Conclude, _) => reporter.tell(News::Conclude).await.map(drop),
                (Action::Abandon, Err(_)) => Ok(()),
                (_, Err(error)) => Err(error),
                (action, Ok(subject)) => subject.perform(action, &reporter).await,
            };
            (place, result)
        };
        // A task is over-aligned, and glibc seldom reuses such memory. So the task is kept small.
        self.running.insert(place, self.actions.spawn(Box::pin(performed)));
    }

    fn finished(&mut self, joined: Joined) -> Result<(), Error> {
        let (id, (place, result)) = match joined {
            Ok(joined) => joined,
            Err(error) if error.is_cancelled() => return Ok(()),
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        };
        // It may have been replaced just as it ended.
        if self.running.get(&place).is_none_or(|current| current.id() != id) {
            return Ok(());
        }
        self.running.remove(&place);
        match result {
            Ok(()) => self.agenda.finished(place),
            Err(error) => self.last_error = Some(fail(&mut self.agenda, place, error)?),
        }
        Ok(())
    }
}

/// Puts a subtask's error on the agenda, unless it is the end of the whole run.
fn fail(agenda: &mut Agenda, place: Place, error: Error) -> Result<Error, Error> {
    if is_outage(&error) {
        return Err(error);
    }
    tracing::warn!(%error, "a subtask's next step failed");
    agenda.failed(place, &cut(error.message(), PIECE_BYTES), may_pass(&error), Timestamp::now());
    Ok(error)
}

pub(crate) async fn not_before<T>(time: Instant, future: impl Future<Output = T>) -> T {
    // Even a timer that is due takes a tick.
    if time > Instant::now() {
        sleep_until(time).await;
    }
    future.await
}

async fn alarm(time: Option<Timestamp>) {
    let Some(time) = time else { return pending().await };
    sleep(LONGEST_SLEEP.min(Timestamp::now().duration_until(time).try_into().unwrap_or_default()))
        .await;
}
