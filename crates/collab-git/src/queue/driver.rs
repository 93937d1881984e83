//! Taking turns at a queue, and carrying out what its machine says is due.

use std::{sync::Arc, time::Duration};

use collab_core::{Code, Error, HeldLease, store::Commit};
use proc_group::{Liveness, ProcessId};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::{
    Change, Queue,
    machine::{Input, Key, Step, Turn, Waiter},
};
use crate::{LandSettings, Repository, Result, target::Target, worktree::Pool};

const POLL: Duration = Duration::from_millis(25);
/// How long a free queue is left to a process with older work, which may be paused.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lands one owner's changes.
#[derive(Debug)]
pub(crate) struct Lander {
    pub repository: Repository,
    pub settings: LandSettings,
    pub target: Target,
    pub pool: Arc<Pool>,
    pub queue: Queue,
    pub owner: String,
    pub temporary: bool,
    pub signs: bool,
    pub lease_time: Duration,
    /// A move is seen through even if its caller is dropped, since it locks the user's index.
    pub moves: TaskTracker,
}

impl Lander {
    pub(crate) fn key(&self, id: &str) -> Key {
        Key { owner: self.owner.clone(), id: id.to_owned() }
    }

    pub(super) fn turn(&self) -> Turn {
        Turn { owner: self.owner.clone(), terms: self.settings.terms(), batch: self.settings.batch }
    }

    fn waiter(&self) -> Result<Waiter> {
        let process = ProcessId::current()
            .map_err(|error| Error::caused(Code::Io, "cannot identify this process", error))?;
        Ok(Waiter { process, temporary: self.temporary })
    }

    pub(crate) async fn submit(&self, changes: Vec<(Key, Change)>) -> Result {
        self.queue.feed(&Input::Submit { changes, waiter: self.waiter()? }, None).await
    }

    /// Lands the owner's changes as they come. It ends only with an error.
    pub(crate) async fn drive(self: &Arc<Self>) -> Result<std::convert::Infallible> {
        let turn = self.turn();
        let attend = Input::Attend { owner: self.owner.clone(), waiter: self.waiter()? };
        self.queue.feed(&attend, None).await?;
        loop {
            self.queue
                .until(|state| state.open.iter().any(|it| it.key.owner == self.owner))
                .await?;
            let Some(held) = self.wait_for_turn().await? else { continue };
            let played = tokio::select! {
                played = self.play_round(&turn, &held) => played,
                error = held.lost() => Err(error),
            };
            self.give_up(&held, played).await?;
        }
    }

    /// Finds out what became of an intended move that holds this change, and lands nothing else.
    pub(crate) async fn settle(self: &Arc<Self>, key: &Key) -> Result {
        while self.queue.is_open(key).await? {
            match self.acquire().await? {
                Some(held) => self.give_up(&held, self.make_move(&held).await).await?,
                None => sleep(POLL).await,
            }
        }
        Ok(())
    }

    /// The queue's lease, once no live process has older work. None if our own work is gone.
    async fn wait_for_turn(&self) -> Result<Option<Arc<HeldLease>>> {
        let (journal, mut free_since) = (&self.queue.0, Instant::now());
        loop {
            let view = journal.view().await?;
            let Some(ours) = view.open.iter().position(|it| it.key.owner == self.owner) else {
                return Ok(None);
            };
            let mut older: Vec<_> = view.open[..ours].iter().map(|it| &it.waiter.process).collect();
            older.dedup();
            let yields = older.iter().any(|process| process.liveness() == Liveness::Alive);
            drop(view);
            if HeldLease::holder(&*journal.store, &journal.name).await?.is_some() {
                free_since = Instant::now();
            } else if (!yields || free_since.elapsed() >= PATIENCE)
                && let Some(held) = self.acquire().await?
            {
                return Ok(Some(held));
            }
            sleep(POLL).await;
        }
    }

    async fn acquire(&self) -> Result<Option<Arc<HeldLease>>> {
        match HeldLease::acquire(&self.queue.0.store, &self.queue.0.name, self.lease_time).await {
            Err(error) if error.code() == Code::LeaseHeld => Ok(None),
            held => held.map(|held| Some(Arc::new(held))),
        }
    }

    /// Releases the lease. Having lost it is no error: the record says what is left to do.
    async fn give_up(&self, held: &HeldLease, result: Result) -> Result {
        let mut release = Commit::new();
        release.release(held.lease()).unsynced();
        // One that is not released is taken over, since it is dropped.
        let _ = release.apply(&*self.queue.0.store).await;
        result.or_else(|error| if error.code() == Code::LeaseLost { Ok(()) } else { Err(error) })
    }

    async fn play_round(self: &Arc<Self>, turn: &Turn, held: &Arc<HeldLease>) -> Result {
        self.cancel_abandoned().await?;
        let mut merged = false;
        loop {
            let Some(step) = self.queue.0.view().await?.due(turn) else { return Ok(()) };
            let input = match &step {
                Step::Merge { whole: false, .. } if merged => return Ok(()),
                Step::Move { .. } => {
                    self.make_move(held).await?;
                    continue;
                }
                Step::Merge { changes, whole } => {
                    merged = true;
                    self.merge(changes, *whole).await
                }
                Step::Check { base, commit, batch } => tokio::select! {
                    checked = self.check(base, commit, batch) => checked?,
                    // A cancel has made it pointless.
                    overtaken = self.queue.until(|it| it.due(turn).as_ref() != Some(&step)) => {
                        overtaken?;
                        continue;
                    }
                },
                Step::Conclude => Input::Conclude,
            };
            self.queue.feed(&input, Some(held.lease())).await?;
        }
    }

    async fn cancel_abandoned(&self) -> Result {
        let view = self.queue.0.view().await?;
        let is_gone = |it: &Waiter| it.temporary && it.process.liveness() == Liveness::Gone;
        let abandoned = view.open.iter().filter(|entry| is_gone(&entry.waiter));
        let cancels: Vec<_> = abandoned.map(|entry| Input::Cancel(entry.key.clone())).collect();
        drop(view);
        for cancel in &cancels {
            self.queue.feed(cancel, None).await?;
        }
        Ok(())
    }

    async fn make_move(self: &Arc<Self>, held: &Arc<HeldLease>) -> Result {
        let (this, held) = (Arc::clone(self), Arc::clone(held));
        let moving = self.moves.spawn(async move {
            // The lease and the intent are read under the guard, so a lander that was replaced
            // either stops here or finishes before its successor looks at the target.
            let guard = this.repository.guard("move").await?;
            held.confirm(&*this.queue.0.store).await?;
            let intent = this.queue.0.view().await?.intent();
            let Some(Step::Move { from, commits, withdrawn }) = intent else { return Ok(()) };
            let Some(to) = commits.last().cloned() else { return Ok(()) };
            let moved = this.target.advance(&guard, &from, &commits, withdrawn).await?;
            this.queue.feed(&Input::Moved { to, moved }, Some(held.lease())).await
        });
        moving.await.map_err(|error| Error::caused(Code::Io, "a move was cut short", error))?
    }
}
