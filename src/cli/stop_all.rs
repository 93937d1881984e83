//! `collab stop --all`.

use std::sync::Arc;

use collab_core::{Code, Error};
use harness_session::Doubt;
use tokio::task::JoinSet;

use super::{Context, Exit, describe, line::Line, task};

/// One that cannot be stopped is reported, and does not spare the others.
pub(super) async fn stop_all(context: &mut Context) -> Result<Exit, Error> {
    let Some(store) = context.stores.for_reading().await? else { return Ok(Exit::Done) };
    let (plans, mut problems) = (task::runner(context, Arc::clone(&store))?, Vec::new());

    // Tasks go first, or their coordinators would start new sessions.
    for id in plans.unsettled().await? {
        let cancelled = async {
            if plans.watch(&id).await?.status().await?.ended.is_some() {
                return Ok(None);
            }
            plans.cancel_all(&id).await?;
            plans.status(&id).await.map(Some)
        };
        match cancelled.await {
            Ok(Some(status)) => {
                context
                    .console
                    .result(Line::Task(&status), || format!("task {id}: {}", status.state))
                    .await?;
            }
            Ok(None) => {}
            // It is another program's task, or gone.
            Err(error) if matches!(error.code(), Code::Unsupported | Code::Removed) => {}
            Err(error) => problems.push(error),
        }
    }

    let (api, mut stops) = (context.api(Arc::clone(&store))?, JoinSet::new());
    for id in api.catalog().unsettled().await? {
        let api = api.clone();
        stops.spawn(async move {
            let stopped = api.stop(id).await?;
            match api.catalog().status(id).await?.unproven.filter(|it| it.doubt == Doubt::Stop) {
                Some(unproven) => Err(Error::caused(
                    Code::ReconciliationRequired,
                    format!("session {id}"),
                    unproven.error(),
                )),
                None => Ok(stopped),
            }
        });
    }
    for stopped in stops.join_all().await {
        match stopped {
            Ok(it) => {
                let words = || format!("session {}: {}", it.session, describe::stop(&it.report));
                context.console.result(Line::Stopped(&it), words).await?;
            }
            Err(error) => problems.push(error),
        }
    }

    for problem in &problems {
        context.console.error(problem).await?;
    }
    Ok(if problems.is_empty() { Exit::Done } else { Exit::Unproven })
}
