//! Stopping an attempt. None of this releases a claim.

use std::time::Duration;

use super::{Body, Note, Observation, RunResult, RunState, Runner, StopProof, Target, Task, Trail};
use crate::{Code, Error};

/// What followed once the intent to cancel was on record.
///
/// Whatever it says, the attempt is still open and holds its claims: it must be
/// [reconciled](Task::reconcile), settled or resolved.
#[derive(Debug, Clone, PartialEq)]
#[must_use = "the host may not have confirmed, and reconciliation is required either way"]
#[non_exhaustive]
pub struct Cancellation {
    /// `Ok` only if the host showed the turn interrupted. A turn that ended in another way gives
    /// `terminal_state_unexpected`.
    pub handshake: Result<(), Error>,
    /// The result of a turn that completed before the interrupt reached it. No one has checked it.
    pub result: Option<RunResult>,
    /// What [`Task::cancel_and_stop`] found out about the processes.
    pub stop: Option<Result<StopProof, Error>>,
    /// What was written down of all this.
    pub trail: Trail,
}

impl Cancellation {
    /// Always true, for callers that pass the outcome on.
    pub fn reconciliation_required(&self) -> bool {
        true
    }
}

impl Task {
    /// Sees the turn active, records `CANCEL`, and asks the host to interrupt it. Each of the
    /// host's answers is awaited for at most `wait`.
    ///
    /// After an error the host was not asked to stop anything.
    pub async fn cancel(
        &self,
        runner: &dyn Runner,
        target: &Target,
        wait: Duration,
    ) -> Result<Cancellation, Error> {
        self.interrupt(runner, target, wait, false).await
    }

    /// Like [`cancel`](Self::cancel), and then stops the attempt's processes, even if the host
    /// never confirmed. If an earlier `CANCEL` is on record, the turn need not be active any more.
    pub async fn cancel_and_stop(
        &self,
        runner: &dyn Runner,
        target: &Target,
        wait: Duration,
    ) -> Result<Cancellation, Error> {
        self.interrupt(runner, target, wait, true).await
    }

    async fn interrupt(
        &self,
        runner: &dyn Runner,
        target: &Target,
        wait: Duration,
        stops: bool,
    ) -> Result<Cancellation, Error> {
        let (target, attempt) = self.check(runner, target).await?;
        let not_cancellable = |why: &str| {
            Error::new(Code::NotCancellable, format!("{} cannot be cancelled: {why}", attempt.id))
        };
        if attempt.state.is_closed() {
            return Err(not_cancellable("it is closed"));
        }
        let before = within(wait, runner.observe(&target)).await;
        let is_active = before.as_ref().is_ok_and(|seen| seen.state.is_active());
        let is_intended = stops && attempt.cancel.is_some();
        if !is_active && !is_intended {
            let detail = before.map_or_else(|error| error.to_string(), |seen| seen.detail);
            return Err(not_cancellable(&format!("it is not seen active ({detail})")));
        }
        let snapshot = if stops { within(wait, runner.snapshot(&target)).await? } else { None };
        let intent = self.message_about(&target, Body::Cancel(Note::default()));
        self.submit(&intent).await?;

        let after =
            if is_active { within(wait, runner.interrupt(&target)).await } else { before.clone() };
        let handshake = confirm(&after);
        let mut seen =
            after.unwrap_or_else(|error| Observation::new(RunState::Unknown, error.message()));
        let mut trail = Trail::default();
        // Fetched before the stop, which may end the only process that can tell.
        let mut result = None;
        if seen.state == RunState::Completed {
            match within(wait, runner.result(&target)).await {
                Ok(found) => result = found,
                Err(error) => trail.unrecorded.push(error),
            }
        }
        let stop = if stops { Some(runner.stop(&target, snapshot).await) } else { None };

        if let Ok(before) = before {
            seen.respawned |= before.respawned;
            seen.raw.splice(..0, before.raw);
        }
        seen.raw.extend(result.iter().map(|result| result.text.clone().into_bytes()));
        seen.raw.extend(stop.iter().flatten().map(|proof| proof.report().to_string().into_bytes()));
        self.record_status(&target, Some(intent.id()), &seen, &mut trail).await;
        let stop =
            stop.map(|stop| stop.map_err(|error| unreconciled(error.code(), error.message())));
        Ok(Cancellation { handshake, result, stop, trail })
    }
}

fn confirm(after: &Result<Observation, Error>) -> Result<(), Error> {
    let seen = after.as_ref().map_err(|error| unreconciled(error.code(), error.message()))?;
    let (code, problem) = match seen.state {
        RunState::Interrupted => return Ok(()),
        RunState::Completed => (Code::TerminalStateUnexpected, "the turn completed first"),
        RunState::Failed => (Code::TerminalStateUnexpected, "the turn failed first"),
        RunState::Running | RunState::NeedsInput | RunState::Unknown => {
            (Code::ReconciliationRequired, "the host did not show the turn interrupted")
        }
    };
    Err(unreconciled(code, problem))
}

fn unreconciled(code: Code, problem: &str) -> Error {
    Error::new(code, format!("{problem}; the claims are held, and reconciliation is required"))
}

async fn within<T>(
    wait: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(wait, call).await.unwrap_or_else(|_| {
        Err(Error::new(Code::HostTimeout, format!("the host did not answer within {wait:?}")))
    })
}
