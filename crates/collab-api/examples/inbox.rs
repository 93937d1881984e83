//! Prints all that waits for a person in the store that the first argument names.

use collab_api::Api;
use collab_plan::{Hosts, PlanRunner};
use harness_session::WorkerProgram;
use proc_group::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("usage: inbox STORE")?;
    let store = collab_store::open_existing(&address).await?.ok_or("there is no such store")?;
    let workers = WorkerProgram::new("collab").arg("worker").env("COLLAB_STORE", &address);
    let mut coordinator = Command::new("collab");
    coordinator.args(["task", "resume", "--"]).env("COLLAB_STORE", &address);

    let api = Api::new(PlanRunner::new(store, workers, Hosts::new()), coordinator);
    for it in api.inbox().await?.waiting {
        println!("{}: {:?}\n  {}", it.kind, it.summary, it.command);
    }
    Ok(())
}
