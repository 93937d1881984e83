//! Shows a store in a browser: `serve STORE`. Register your hosts to start work from there too.

use collab_api::Api;
use collab_plan::{Hosts, PlanRunner};
use collab_server::{Server, Token};
use harness_session::WorkerProgram;
use proc_group::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("usage: serve STORE")?;
    let workers = WorkerProgram::new("collab").arg("worker").env("COLLAB_STORE", &address);
    let mut coordinator = Command::new("collab");
    coordinator.args(["task", "resume", "--"]).env("COLLAB_STORE", &address);
    let plans = PlanRunner::new(collab_store::open(&address).await?, workers, Hosts::new());

    let token = Token::random();
    let server = Server::bind("127.0.0.1:0", None, token.clone()).await?;
    println!("{}", server.link(&token.for_reading()));
    Ok(server.serve(Api::new(plans, coordinator).with_user_config()).await?)
}
