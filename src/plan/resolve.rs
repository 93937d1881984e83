//! Closing an attempt on a person's word.

use std::sync::Arc;

use collab_core::{
    Code, Error,
    task::{Outcome, Runner, Subtask, SubtaskId, Task, TaskId},
};
use harness_session::Catalog;
use proc_group::ProcessId;

use super::{PlanRunner, attempt_runner::Progress, attend::Attendant, control::latest, session_of};

impl PlanRunner {
    /// Closes the subtask's attempt on a person's word that its processes are gone. Whatever
    /// of it can still be reached is then stopped, since its claims are released.
    ///
    /// It fails with `reconciliation_required`, after closing the attempt, if the agent was seen at
    /// work and is not proven stopped, or cannot be looked at. The task's own agents and checks are
    /// refused with `inside_session`.
    pub async fn resolve(
        &self,
        task: &TaskId,
        subtask: &SubtaskId,
        outcome: Outcome,
        reason: &str,
    ) -> Result<(), Error> {
        let task = self.task(task).await?;
        let id = latest(&task, subtask).await?.id;
        self.require_outsider(&task).await?;
        let reachable = async {
            let attendant = Attendant::new(self, &task, &id).await?;
            Ok::<_, Error>((attendant.target().await?, attendant.runner))
        };
        let reachable = reachable.await;
        task.resolve(&id, outcome, reason).await?;
        let unproven = |problem: String| {
            let message = format!("{id} is resolved, but its agent {problem}");
            Err(Error::new(Code::ReconciliationRequired, message))
        };
        let (target, runner) = match reachable {
            Ok(reachable) => reachable,
            Err(error) if error.code() == Code::NotAcknowledged => return Ok(()),
            Err(error) => {
                return unproven(format!("could not be looked at, and may still work: {error}"));
            }
        };
        let at_work = runner.observe(&target).await.is_ok_and(|seen| seen.state.is_active());
        let problem = match runner.stop(&target, None).await {
            Ok(proof) if at_work && !proof.stopped() => proof.report().to_string(),
            Err(error) if at_work => error.to_string(),
            // A stop that cannot be proven is what the word was given for.
            _ => return Ok(()),
        };
        unproven(format!("was at work and is not proven stopped: {problem}"))
    }

    /// Refuses an agent or a check of this task, which must not vouch for its own work.
    async fn require_outsider(&self, task: &Task) -> Result<(), Error> {
        let (catalog, caller) = (Catalog::new(Arc::clone(&self.store)), ProcessId::current().ok());
        for Subtask { attempt, .. } in task.status().await?.subtasks() {
            let Some(binding) = attempt.binding.as_ref().filter(|_| !attempt.state.is_closed())
            else {
                continue;
            };
            let check = Progress::of(binding).ok().and_then(|progress| progress.check);
            let mut inside =
                check.zip(caller.as_ref()).is_some_and(|(tree, caller)| tree.contains(caller));
            if let Some(session) = session_of(attempt) {
                // A session that cannot be read is a reason to resolve, not an obstacle.
                let outside = catalog.require_outsider(session).await;
                inside |= outside.is_err_and(|error| error.code() == Code::InsideSession);
            }
            if inside {
                let message =
                    format!("the processes of {} cannot resolve its task's attempts", attempt.id);
                return Err(Error::new(Code::InsideSession, message));
            }
        }
        Ok(())
    }
}
