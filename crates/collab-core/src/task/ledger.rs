//! Reading a task's whole history once, and adding to it in transactions.

use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use super::{
    AttemptId, Body, Cancelled, Claim, Entry, Envelope, Record, Settle, Stop, StopProof, Task,
    TaskId, Verdict,
    board::{Held, Posting},
    claim::ClaimIndex,
    evidence,
    log::Event,
    replica::Replica,
    submit::posting,
};
use crate::{
    Code, Digest, Error,
    store::{Commit, Head, IntoStore, Lease, StoreError},
};

/// A task's history, for a program that keeps a state of its own.
///
/// It hands out each entry once, from the first. A [`Transaction`] commits only if the task has no
/// entry that was not handed out, so whatever the program decided from its state still holds.
#[derive(Debug)]
pub struct Ledger {
    task: Task,
    replica: Replica<Record>,
    fence: Option<Lease>,
}

/// Envelopes and other writes that take effect together or not at all.
#[derive(Debug)]
pub struct Transaction<'a> {
    ledger: &'a Ledger,
    /// The subtasks that it touches, as they will be.
    draft: Record,
    board: Option<OwnedMutexGuard<Replica<Held>>>,
    claimed: ClaimIndex,
    proofs: Vec<Digest>,
    commit: Commit,
}

impl Ledger {
    /// A ledger that has read nothing yet.
    pub fn new(store: impl IntoStore, id: TaskId) -> Self {
        let task = Task::new(store.into_store(), id.clone());
        let replica = Replica::from_start(task.stream.clone(), Record::new(id));
        Self { task, replica, fence: None }
    }

    /// Commits only while this lease stands. A coordinator's messages need the task's own.
    pub fn fence(&mut self, lease: Lease) {
        self.fence = Some(lease);
    }

    /// A handle on the same task.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The record, as far as it has been read.
    pub fn record(&self) -> &Record {
        self.replica.state()
    }

    /// How far it has read.
    pub fn position(&self) -> u64 {
        self.replica.position()
    }

    /// Reads on, and says whether that reached the end. Cancel-safe.
    pub async fn next_page(&mut self) -> Result<(Vec<Entry>, bool), Error> {
        let mut entries = Vec::new();
        let keep = |position, event| {
            if let Event::Message { envelope, verdict } = event {
                entries.push(Entry { position, envelope: *envelope, verdict });
            }
        };
        let at_end = self.replica.read_page(&*self.task.store, keep).await?;
        Ok((entries, at_end))
    }

    /// Returns once there may be more to read. Cancel-safe.
    pub async fn changed(&self) -> Result<(), Error> {
        Ok(self.task.store.changed(&self.task.stream, self.replica.position()).await?)
    }

    /// Begins a transaction on what has been read.
    pub fn begin(&self) -> Transaction<'_> {
        Transaction {
            ledger: self,
            draft: self.record().without_subtasks(),
            board: None,
            claimed: ClaimIndex::default(),
            proofs: Vec::new(),
            commit: Commit::new(),
        }
    }
}

impl Transaction<'_> {
    /// One of these claims that is excluded, with the attempt that excludes it. A claim that this
    /// transaction releases still counts as held.
    pub async fn conflict(
        &mut self,
        claims: &[Claim],
    ) -> Result<Option<(Claim, AttemptId)>, Error> {
        let board = lock(self.ledger, &mut self.board).await?;
        let found = board.state().conflict(claims).or_else(|| self.claimed.conflict(claims));
        Ok(found.map(|(claim, holder)| (claim.clone(), holder.clone())))
    }

    /// Keeps a runner's proof as evidence, for the message that closes `attempt` in this transaction.
    pub fn keep(&mut self, attempt: &AttemptId, proof: &StopProof) -> Result<Stop, Error> {
        if !proof.stopped() {
            let problem = format!("the processes of {attempt} are not proven gone");
            return Err(Error::new(Code::ProofInsufficient, problem));
        }
        // An attempt is closed once, so its name makes this evidence new to the store.
        let bytes = proof.clone().noting("attempt", attempt.to_string()).report().to_string();
        let evidence = Digest::of(&bytes);
        self.commit.stream(&evidence::stream(evidence), Head::EMPTY).push(bytes);
        self.proofs.push(evidence);
        Ok(Stop { scope: proof.scope(), evidence })
    }

    /// Adds an envelope that must take effect. After an error, drop the transaction.
    pub async fn add(&mut self, envelope: Envelope) -> Result<(), Error> {
        let Ledger { task, replica, fence } = self.ledger;
        envelope.validate()?;
        self.require_proof(&envelope)?;
        let has_lease = fence.as_ref().is_some_and(|lease| *lease.name() == task.stream);
        if matches!(envelope.body(), Body::Handoff)
            || self.draft.needs_lease(&envelope) && !has_lease
        {
            let problem = format!("this takes the lease on {}; take it over first", task.id());
            return Err(Error::new(Code::LeaseRequired, problem));
        }
        if let Some(attempt) = envelope.attempt() {
            self.draft.borrow_subtask(replica.state(), &attempt.subtask);
        }
        let step = self.draft.step(&envelope)?;
        match step.verdict() {
            Verdict::Applied => {}
            Verdict::Refused(refusal) => return Err(refusal),
            Verdict::Kept => return Err(Error::new(Code::AttemptClosed, "it comes too late")),
        }
        if let Some(posting) = posting(&self.draft, &envelope, &step) {
            if let Posting::Opened(opened) = &posting {
                if let Some((claim, holder)) = self.conflict(&opened.claims).await? {
                    return Err(claim.excluded_by(&holder));
                }
                self.claimed.insert(&opened.id, &opened.claims);
            }
            lock(self.ledger, &mut self.board).await?.append(&mut self.commit, &posting)?;
        }
        self.draft.take(step, &envelope);
        let key = task.message_key(envelope.id());
        let event = Event::Message { envelope: Box::new(envelope), verdict: Verdict::Applied };
        let position = replica.append_alone(&mut self.commit, &event)?;
        self.commit.key(key, position.to_string());
        Ok(())
    }

    /// The caller's own part of the commit, such as a session and its prompt.
    pub fn writes(&mut self) -> &mut Commit {
        &mut self.commit
    }

    /// Removes the task's stream. Its id cannot be used again.
    pub fn remove_task(&mut self) {
        self.commit.stream(&self.ledger.task.stream, self.ledger.replica.head()).remove();
    }

    /// Commits, and says whether it did. If another writer was first, read on and decide again.
    pub async fn commit(mut self) -> Result<bool, Error> {
        let Ledger { task, replica, fence } = self.ledger;
        self.commit.stream(&task.stream, replica.head());
        fence.iter().for_each(|lease| _ = self.commit.fence(lease));
        match self.commit.apply(&*task.store).await {
            Ok(()) => Ok(true),
            Err(StoreError::Conflict(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn require_proof(&self, envelope: &Envelope) -> Result<(), Error> {
        match envelope.body() {
            Body::Settle(Settle { stop, .. }) | Body::Cancelled(Cancelled { stop: Some(stop) })
                if !self.proofs.contains(&stop.evidence) =>
            {
                Err(Error::new(Code::ProofRequired, "its stop proof is not in this transaction"))
            }
            _ => Ok(()),
        }
    }
}

/// The board, read once for a transaction.
async fn lock<'a>(
    ledger: &Ledger,
    board: &'a mut Option<OwnedMutexGuard<Replica<Held>>>,
) -> Result<&'a Replica<Held>, Error> {
    Ok(match board {
        Some(board) => board,
        none => none.insert(ledger.task.board().lock().await?),
    })
}

/// Waits after a writer has lost this many races in a row, so that writers stop meeting.
pub async fn back_off(losses: u32) {
    if losses > 1 {
        let longest = 1u64 << losses.min(8);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest / 2))).await;
    }
}
