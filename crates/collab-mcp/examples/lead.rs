//! Serves a lead's tools on stdio: `lead STORE PLAN`. Register your hosts to have work delegated.

use collab_api::Api;
use collab_plan::{Hosts, PlanRunner};
use harness_session::WorkerProgram;
use proc_group::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, plan] = &arguments[..] else { return Err("usage: lead STORE PLAN".into()) };
    let workers = WorkerProgram::new("collab").arg("worker").env("COLLAB_STORE", address);
    let mut coordinator = Command::new("collab");
    coordinator.args(["task", "resume", "--"]).env("COLLAB_STORE", address);

    let plans = PlanRunner::new(collab_store::open(address).await?, workers, Hosts::new());
    let plan = plans.load_for_lead(plan).await?;
    let lead = Api::new(plans, coordinator).lead(plan);
    Ok(collab_mcp::serve_lead(lead, address, tokio::io::stdin(), tokio::io::stdout()).await?)
}
