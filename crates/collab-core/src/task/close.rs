//! Closing an attempt, which releases its claims, and asking for another.

use super::{
    AttemptId, Body, Cancelled, Coordinator, Envelope, Note, Outcome, Resolve, Runner, Settle,
    Stop, Target, Task,
};
use crate::{Code, Error, store::Commit};

impl Task {
    /// Asks the runner for a stop proof and, if it is sufficient, records `CANCELLED`.
    ///
    /// Anything weaker is `proof_insufficient`, and waits for [`resolve`](Self::resolve).
    pub async fn reconcile(&self, runner: &dyn Runner, target: &Target) -> Result<Stop, Error> {
        self.close(runner, target, |stop| Body::Cancelled(Cancelled { stop: Some(stop) })).await
    }

    /// Cancels an open assignment that no one has taken. If someone has, it is `proof_required`.
    ///
    /// Given a subtask's latest attempt that failed or is to be retried, it calls off the next one:
    /// no `ASSIGN` follows without a `RETRY`. A failed attempt's state becomes cancelled, and its
    /// outcome still says how it was closed.
    pub async fn withdraw(&self, attempt: &AttemptId) -> Result<(), Error> {
        self.send(attempt, Body::Cancelled(Cancelled { stop: None })).await
    }

    /// Closes an attempt on an operator's word that its processes are gone.
    pub async fn resolve(
        &self,
        attempt: &AttemptId,
        outcome: Outcome,
        reason: &str,
    ) -> Result<(), Error> {
        self.send(attempt, Body::Resolve(Resolve { outcome, reason: reason.to_owned() })).await
    }

    /// Marks an attempt `unknown`, because how its turn ended cannot be known.
    pub async fn mark_lost(&self, attempt: &AttemptId, why: Note) -> Result<(), Error> {
        self.send(attempt, Body::Lost(why)).await
    }

    /// Asks the coordinator for another attempt after this one, which is the latest and closed.
    pub async fn retry(&self, attempt: &AttemptId, why: Note) -> Result<(), Error> {
        self.send(attempt, Body::Retry(why)).await
    }

    async fn send(&self, attempt: &AttemptId, body: Body) -> Result<(), Error> {
        let epoch = self.read(|record| self.epoch_in(record)).await?;
        self.submit(&Envelope::new(attempt, self.party.clone(), epoch, body)).await.map(drop)
    }

    async fn close(
        &self,
        runner: &dyn Runner,
        target: &Target,
        body: impl FnOnce(Stop) -> Body,
    ) -> Result<Stop, Error> {
        let (target, attempt) = self.check(runner, target).await?;
        if attempt.state.is_closed() {
            return Err(Error::new(Code::AttemptClosed, format!("{} is closed", attempt.id)));
        }
        let proof = runner.proof(&target).await?;
        // Kept first: no claim is released on evidence that the store does not hold.
        let evidence = self.evidence().put(proof.report().to_string()).await?;
        if !proof.stopped() {
            let problem = format!(
                "the processes of {} are not proven gone (evidence {evidence}); \
                 stop them, or check and resolve it",
                attempt.id
            );
            return Err(Error::new(Code::ProofInsufficient, problem));
        }
        let stop = Stop { scope: proof.scope(), evidence };
        self.commit(&self.message_about(&target, body(stop)), &Commit::new()).await?;
        Ok(stop)
    }
}

impl Coordinator {
    /// Accepts or rejects an attempt's work, if the runner proves that its processes are gone.
    ///
    /// It stops nothing: [stop](Runner::stop) the agent, check its work, then settle.
    /// [`Outcome::Completed`] needs a `REPORT`.
    pub async fn settle(
        &self,
        runner: &dyn Runner,
        target: &Target,
        outcome: Outcome,
        note: Note,
    ) -> Result<Stop, Error> {
        self.close(runner, target, |stop| Body::Settle(Settle { outcome, stop, note })).await
    }
}
