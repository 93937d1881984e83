//! A person's own agent as the lead of a plan.

use collab_core::{Code, Error};
use collab_plan::{Plan, Teammate, Tool};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::Api;

/// A lead's tools over a plan. They keep a coordinator running, so the work outlives the agent.
///
/// A host starts its servers for every conversation, so nothing is stored before the first call.
#[derive(Debug)]
pub struct Lead {
    api: Api,
    plan: Plan,
    teammate: OnceCell<Teammate>,
}

impl Api {
    /// Takes a plan from [`load_for_lead`](collab_plan::PlanRunner::load_for_lead).
    pub fn lead(&self, plan: Plan) -> Lead {
        Lead { api: self.clone(), plan, teammate: OnceCell::new() }
    }
}

impl Lead {
    /// What to tell the agent about its tools.
    pub fn instructions(&self) -> String {
        self.plan.lead_instructions()
    }

    /// The tools of an agent that calls itself `client`.
    pub fn tools(&self, client: &str) -> Result<Vec<Tool>, Error> {
        self.plan.lead_tools(client)
    }

    /// Calls a tool, as [`Teammate::call`] does.
    pub async fn call(
        &self,
        client: &str,
        tool: &str,
        arguments: Value,
        cancelled: impl Future<Output = ()>,
    ) -> Result<String, Error> {
        let opened = || self.api.plans.outside_lead(&self.plan, client);
        let teammate = self.teammate.get_or_try_init(opened).await?;
        if tool == "wait" {
            self.keep_going(teammate).await?;
        }
        let reply = teammate.call(tool, arguments, cancelled).await?;
        Ok(match tool {
            "status" | "wait" => reply,
            // The call has taken effect, so this is no error of its own.
            _ => match self.keep_going(teammate).await {
                Ok(()) => reply,
                Err(error) => format!("{reply} But nothing runs for now: {error}"),
            },
        })
    }

    async fn keep_going(&self, teammate: &Teammate) -> Result<(), Error> {
        if !teammate.lacks_coordinator().await? {
            return Ok(());
        }
        match self.api.detach(self.plan.id()).await {
            Err(error) if error.code() == Code::LeaseHeld => Ok(()),
            started => started,
        }
    }
}
