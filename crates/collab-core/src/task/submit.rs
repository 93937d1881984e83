//! Committing an envelope.

use super::{
    Board, Body, Cancelled, Envelope, OpenAttempt, Record, Task, Verdict, back_off, board::Posting,
    log::Event, record::Step,
};
use crate::{
    Code, Error,
    store::{Commit, StoreError, StreamName},
};

/// What became of an envelope that was not refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Submitted {
    /// It took effect, and so did the writes that came with it.
    Applied,
    /// It came too late to change anything, and is kept as evidence.
    Kept,
    /// It was recorded before.
    Duplicate,
}

impl Task {
    /// Records an envelope. Submitting the same one again is safe, also after a dropped future.
    ///
    /// A refusal for a stale epoch or a wrong sender is recorded, and is given again for a repeat.
    /// Any other leaves no trace, so an `ASSIGN` that met `claim_conflict` can be submitted later.
    /// Messages that carry a stop proof are made by [`reconcile`](Self::reconcile) and
    /// [`settle`](super::Coordinator::settle) alone.
    pub async fn submit(&self, envelope: &Envelope) -> Result<Submitted, Error> {
        self.submit_with(envelope, &Commit::new()).await
    }

    /// Like [`submit`](Self::submit), with the caller's own writes in the same commit.
    ///
    /// They are made if and only if this call applies the envelope. A race for the task or the
    /// board is retried with them; one for a stream or key of the caller's is the caller's error.
    pub async fn submit_with(
        &self,
        envelope: &Envelope,
        writes: &Commit,
    ) -> Result<Submitted, Error> {
        if writes.appends().iter().any(|append| self.is_own(append.name())) {
            let problem = "the writes touch the task's own stream or the board";
            return Err(Error::new(Code::InvalidArgument, problem));
        }
        if !writes.is_synced() {
            return Err(Error::new(Code::InvalidArgument, "an envelope is always synced to disk"));
        }
        if writes.keys().iter().any(|(key, _)| *key == self.message_key(envelope.id())) {
            return Err(Error::new(Code::InvalidArgument, "the writes take the message's own key"));
        }
        match envelope.body() {
            Body::Settle(_) | Body::Cancelled(Cancelled { stop: Some(_) }) => {
                let problem = "a stop proof comes from a runner; use reconcile or settle";
                Err(Error::new(Code::ProofRequired, problem))
            }
            Body::Handoff => Err(Error::new(Code::LeaseRequired, "a handoff is made by take_over")),
            _ => self.commit(envelope, writes).await,
        }
    }

    pub(super) async fn commit(
        &self,
        envelope: &Envelope,
        writes: &Commit,
    ) -> Result<Submitted, Error> {
        envelope.validate()?;
        let key = self.message_key(envelope.id());
        let (mut replica, mut losses) = (self.replica.lock().await, 0);
        // Each further round means that another writer got through, so the store as a whole does.
        loop {
            replica.catch_up(&*self.store).await?;
            // Asked after reading, so that a message that the record holds is always found.
            if let Some(earlier) = self.repeat(envelope).await? {
                return Ok(earlier);
            }
            let record = replica.state();
            let step = record.step(envelope)?;
            let verdict = step.verdict();
            let mut commit =
                if verdict == Verdict::Applied { writes.clone() } else { Commit::new() };
            // A displaced coordinator has no fence left, and its refusal is recorded all the same.
            if !matches!(verdict, Verdict::Refused(_)) {
                self.fence(record, envelope, &mut commit)?;
            }
            if let Some(posting) = posting(record, envelope, &step)
                && let Err(error) = self.board().post(&mut commit, &posting).await
            {
                // The claim in the way may be this same message's, from another process.
                return self.repeat(envelope).await?.ok_or(error);
            }
            let event =
                Event::Message { envelope: Box::new(envelope.clone()), verdict: verdict.clone() };
            let position = replica.append(&mut commit, &event)?;
            commit.key(&key, position.to_string());
            match (commit.apply(&*self.store).await, verdict) {
                (Ok(()), Verdict::Applied) => return Ok(Submitted::Applied),
                (Ok(()), Verdict::Kept) => return Ok(Submitted::Kept),
                (Ok(()), Verdict::Refused(refusal)) => return Err(refusal),
                (Err(StoreError::Conflict(stream)), _) if self.is_own(&stream) => {
                    losses += 1;
                    back_off(losses).await;
                }
                // The caller's own writes conflict too if this same message got there first.
                (Err(error @ (StoreError::Conflict(_) | StoreError::KeyTaken(_))), _) => {
                    return self.repeat(envelope).await?.ok_or(error.into());
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
    }

    /// The answer to an envelope whose id is already recorded.
    async fn repeat(&self, envelope: &Envelope) -> Result<Option<Submitted>, Error> {
        let Some(earlier) = self.message(envelope.id()).await? else { return Ok(None) };
        if earlier.envelope.digest() != envelope.digest() {
            let problem = format!("message {} is recorded with other content", envelope.id());
            return Err(Error::new(Code::MessageConflict, problem));
        }
        match earlier.verdict {
            Verdict::Refused(refusal) => Err(refusal),
            Verdict::Applied | Verdict::Kept => Ok(Some(Submitted::Duplicate)),
        }
    }

    fn fence(&self, record: &Record, sent: &Envelope, commit: &mut Commit) -> Result<(), Error> {
        match &self.held_lease {
            Some(held_lease) => _ = commit.fence(&held_lease.lease),
            None if record.needs_lease(sent) => {
                let problem = format!("this takes the lease on {}; take it over first", self.id());
                return Err(Error::new(Code::LeaseRequired, problem));
            }
            None => {}
        }
        Ok(())
    }

    fn is_own(&self, stream: &StreamName) -> bool {
        *stream == self.stream || *stream == Board::stream()
    }
}

/// What the board must learn of a step.
pub(super) fn posting(record: &Record, envelope: &Envelope, step: &Step) -> Option<Posting> {
    let Step::Update(subtask) = step else { return None };
    let (after, id) = (&subtask.attempt, subtask.attempt.id.clone());
    if let Body::Assign(assign) = envelope.body() {
        let (claims, placement) = (assign.claims.clone(), assign.placement.clone());
        let assignee = after.assignee.clone();
        return Some(Posting::Opened(OpenAttempt { id, assignee, claims, placement }));
    }
    let before = &record.subtask(&id.subtask)?.attempt;
    if after.state.is_closed() && !before.state.is_closed() {
        Some(Posting::Closed(id))
    } else if before.assignee.is_none() {
        Some(Posting::Taken(id, after.assignee.clone()?))
    } else {
        None
    }
}
