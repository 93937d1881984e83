//! The runner of a plan's attempt: its agent and its check, taken together.

use std::sync::Arc;

use async_trait::async_trait;
use collab_core::{
    Error,
    task::{Binding, Observation, RunResult, RunState, Runner, Scope, Snapshot, StopProof, Target},
};
use harness_session::SessionRunner;
use proc_group::{Grace, StopReport, TreeIdentity, TreeState};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{PlanRunner, definition::Job, from_json};

/// The data of an attempt's `ACK`. Whatever starts processes is written here first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// Whether it is a background session that certainly has not been launched.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unlaunched: bool,
    /// The tree of its latest check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<TreeIdentity>,
    /// The report on that tree's stop, for those who are on another machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_stop: Option<StopReport>,
}

impl Progress {
    pub(super) fn of(binding: &Binding) -> Result<Self, Error> {
        from_json("the attempt's binding", &binding.data)
    }

    /// Adds what is known of the check's tree to the proof for the agent's.
    async fn widen(&self, agent: StopProof) -> Result<StopProof, Error> {
        let Some(tree) = &self.check else { return Ok(agent) };
        let state = match &self.check_stop {
            Some(report) if report.stopped() => TreeState::Gone(report.scope()),
            _ => tree.check().await,
        };
        let scope = match state {
            TreeState::Gone(proc_group::Scope::Contained) => agent.scope(),
            _ => Scope::Observed,
        };
        let gone = matches!(state, TreeState::Gone(_));
        StopProof::from_report(&json!({
            "stopped": agent.stopped() && gone,
            "scope": scope,
            "survivors": agent.report()["survivors"],
            "agent": agent.report(),
            "check": { "tree": tree, "gone": gone, "stop": self.check_stop },
        }))
    }
}

#[derive(Debug)]
pub(super) struct AttemptRunner {
    agent: Box<dyn Runner>,
}

impl AttemptRunner {
    pub(super) fn new(plans: &PlanRunner, job: &Job) -> Result<Self, Error> {
        #[cfg(feature = "claude")]
        if job.terms.background {
            return Ok(Self { agent: Box::new(super::attend::background::runner(job)?) });
        }
        #[cfg(not(feature = "claude"))]
        let _ = job;
        Ok(Self {
            agent: Box::new(SessionRunner::new(
                Arc::clone(&plans.store),
                Arc::clone(&plans.launcher),
            )),
        })
    }
}

#[async_trait]
impl Runner for AttemptRunner {
    fn name(&self) -> &str {
        self.agent.name()
    }

    async fn observe(&self, target: &Target) -> Result<Observation, Error> {
        if Progress::of(&target.binding)?.unlaunched {
            return Ok(Observation::new(RunState::Unknown, "it has not been launched"));
        }
        self.agent.observe(target).await
    }

    async fn interrupt(&self, target: &Target) -> Result<Observation, Error> {
        self.agent.interrupt(target).await
    }

    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error> {
        if Progress::of(&target.binding)?.unlaunched {
            Ok(None)
        } else {
            self.agent.result(target).await
        }
    }

    async fn snapshot(&self, target: &Target) -> Result<Option<Snapshot>, Error> {
        if Progress::of(&target.binding)?.unlaunched {
            Ok(None)
        } else {
            self.agent.snapshot(target).await
        }
    }

    async fn stop(&self, target: &Target, snapshot: Option<Snapshot>) -> Result<StopProof, Error> {
        let progress = Progress::of(&target.binding)?;
        if progress.unlaunched {
            return self.proof(target).await;
        }
        if let Some(tree) = &progress.check
            && !progress.check_stop.as_ref().is_some_and(StopReport::stopped)
        {
            tree.stop(Grace::default()).await;
        }
        progress.widen(self.agent.stop(target, snapshot).await?).await
    }

    async fn proof(&self, target: &Target) -> Result<StopProof, Error> {
        let progress = Progress::of(&target.binding)?;
        if progress.unlaunched {
            return StopProof::from_report(&StopReport::nothing_running());
        }
        progress.widen(self.agent.proof(target).await?).await
    }
}
