//! Refusing what a task's own agents and checks must not do.

use std::{collections::BTreeSet, sync::Arc};

use collab_core::{
    Code, Error, SessionId,
    task::{Board, Party},
};
use harness_session::Catalog;
use proc_group::ProcessId;

use crate::{
    PlanRunner,
    definition::Step,
    machine::{Attempt, CheckTree, State},
};

impl PlanRunner {
    /// Fails with `inside_session` if an attempt runs in this session, and this process belongs to
    /// any agent or check of that attempt's task. Call it before answering a review for a person.
    pub async fn require_outsider_of(&self, session: SessionId) -> Result<(), Error> {
        let open = Board::new(Arc::clone(&self.store)).openings().await?.attempts;
        let runs_in_it = |party: &Party| party.session == Some(session);
        let Some(attempt) = open.iter().find(|it| it.assignee.as_ref().is_some_and(runs_in_it))
        else {
            return Ok(());
        };
        match self.journal(&attempt.id.task).await {
            // It is the task of some other coordinator.
            Err(error) if error.code() == Code::Unsupported => Ok(()),
            journal => self.require_outsider(&journal?.state).await,
        }
    }

    pub(crate) async fn require_outsider(&self, state: &State) -> Result<(), Error> {
        for (place, subtask) in state.subtasks.iter().enumerate() {
            if let Some(attempt) = subtask.open()
                && self.is_inside(attempt).await
            {
                let id = state.attempt_id(place, attempt.number);
                let message =
                    format!("the processes of {id} cannot decide for their task's person");
                return Err(Error::new(Code::InsideSession, message));
            }
        }
        Ok(())
    }

    /// Refuses steps that would wait for a claim of the attempt that this process runs in.
    pub(crate) async fn require_no_own_claim(
        &self,
        steps: &[&Step],
        in_worktrees: bool,
    ) -> Result<(), Error> {
        if !proc_group::inside_tree() {
            return Ok(());
        }
        let open = Board::new(Arc::clone(&self.store)).openings().await?.attempts;
        let holders = open.iter().filter(|holder| !holder.claims.is_empty());
        for task in holders.clone().map(|holder| &holder.id.task).collect::<BTreeSet<_>>() {
            let Ok(journal) = self.journal(task).await else { continue };
            for holder in holders.clone().filter(|holder| holder.id.task == *task) {
                let place = journal.state.graph.place(&holder.id.subtask);
                let Some(attempt) = place.and_then(|place| journal.state.subtasks[place].open())
                else {
                    continue;
                };
                if !self.is_inside(attempt).await {
                    continue;
                }
                for step in steps {
                    let wanted = step.claims(in_worktrees).await?;
                    if let Some(held) = holder
                        .claims
                        .iter()
                        .find(|held| wanted.iter().any(|claim| claim.excludes(held)))
                    {
                        let message = format!(
                            "this runs inside {}, which holds a claim on {}; subtask {} would wait for it for ever",
                            holder.id,
                            held.resource(),
                            step.id
                        );
                        return Err(Error::new(Code::ClaimConflict, message));
                    }
                }
            }
        }
        Ok(())
    }

    async fn is_inside(&self, attempt: &Attempt) -> bool {
        if let Some(CheckTree::Running(tree)) = attempt.processes.check.as_deref()
            && let (Ok(tree), Ok(caller)) = (tree.identity(), ProcessId::current())
            && tree.contains(&caller)
        {
            return true;
        }
        let Some(session) = attempt.session() else { return false };
        // A session that cannot be read is a reason to resolve, not an obstacle.
        let outside = Catalog::new(Arc::clone(&self.store)).require_outsider(session).await;
        outside.is_err_and(|error| error.code() == Code::InsideSession)
    }
}
