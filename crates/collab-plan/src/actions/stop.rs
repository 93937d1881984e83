//! Stopping an attempt's agent and its check, with one proof for both.

use collab_core::{Error, task::StopProof};
use proc_group::{Grace, StopReport};

use super::Subject;
use crate::machine::CheckTree;

impl Subject {
    pub(crate) async fn stop(&self) -> Result<StopProof, Error> {
        let (check, agent) = (self.stop_check().await?, self.stop_agent().await?);
        let Some(check) = check else { return Ok(agent) };
        Ok(agent.with_check(StopProof::from_report(&check)?))
    }

    async fn stop_agent(&self) -> Result<StopProof, Error> {
        if self.is_unlaunched() || self.attempt.party().is_none() {
            return StopProof::from_report(&StopReport::nothing_running());
        }
        let (runner, target) = (self.runner(), self.target()?);
        if self.host.is_some() {
            // Its tree is only observed, and an interrupt would orphan what was not noted first.
            return runner.stop(&target, runner.snapshot(&target).await?).await;
        }
        // A worker stops its host by itself, and a stop that is not needed would start another.
        match runner.proof(&target).await? {
            proof if proof.stopped() => Ok(proof),
            _ => runner.stop(&target, None).await,
        }
    }

    pub(super) async fn stop_check(&self) -> Result<Option<StopReport>, Error> {
        Ok(match self.attempt.processes.check.as_deref() {
            None => None,
            Some(CheckTree::Stopped(report)) => Some(report.clone()),
            Some(CheckTree::Running(tree)) => {
                Some(tree.identity()?.stop(Grace::default()).await.into_report())
            }
        })
    }
}
