//! `collab mcp`, and the relay that connects a plan's agent with its worker.

use std::path::Path;

use collab_core::{Code, Error, store::Reach};
use tokio::io::{stdin, stdout};

use super::{Context, Exit, task};

pub(super) async fn lead(context: &mut Context, plan: &Path) -> Result<Exit, Error> {
    let store = context.stores.open().await?;
    // The address of a server may hold a password.
    let name = match store.reach() {
        Reach::Network => "the server that COLLAB_STORE or --store names".to_owned(),
        _ => context.stores.address()?,
    };
    let plans = task::runner(context, store)?.config(context.config().await?);
    let plan = plans.load_for_lead(plan).await?;
    // A plan that no lead could use is refused now, and not at the first call.
    plan.lead_tools("")?;
    let lead = context.api(plans.store())?.lead(plan);
    collab_mcp::serve_lead(lead, &name, stdin(), stdout()).await.map(|()| Exit::Done)
}

pub(super) async fn relay(socket: &str) -> Result<Exit, Error> {
    let relayed = harness_session::relay(socket, stdin(), stdout()).await;
    relayed
        .map(|()| Exit::Done)
        .map_err(|error| Error::caused(Code::Io, "cannot reach the worker", error))
}
