//! The coordinator's part in one attempt: waiting for its end, and settling it.

use std::sync::Arc;

use collab_core::{
    Code, Error,
    task::{Attempt, AttemptId, Body, Coordinator, Note, Runner},
};
use harness_session::{Catalog, Phase};
use tokio::time::{Instant, timeout};

use super::{
    PlanRunner, allow,
    assign::message_id,
    attend::{Attendant, SILENT},
    session_of,
    standing::Judgement,
};

/// Returns once the attempt is closed or unknown.
pub(super) async fn supervise(
    plans: &PlanRunner,
    coordinator: &Coordinator,
    id: &AttemptId,
) -> Result<(), Error> {
    let supervised = async {
        let attendant = Attendant::new(plans, coordinator, id).await?;
        if attendant.attempt.unaddressed {
            await_node(&attendant, coordinator).await?;
        } else {
            attendant.attend().await?;
        }
        attendant.conclude(settle(&attendant, coordinator).await).await
    };
    allow(Code::AttemptClosed, supervised.await)
}

async fn settle(attendant: &Attendant, coordinator: &Coordinator) -> Result<(), Error> {
    let Some(verdict) = attendant.wound_up().await? else { return Ok(()) };
    if attendant.current().await?.cancel.is_some() {
        return attendant.give_up().await;
    }
    let (runner, target, outcome) =
        (&attendant.runner, attendant.target().await?, Judgement::of(&verdict)?.outcome);
    match coordinator.settle(runner, &target, outcome, verdict.clone()).await {
        // Someone has woken the session since it was stopped.
        Err(error) if error.code() == Code::ProofInsufficient => {
            runner.stop(&target, None).await?;
            coordinator.settle(runner, &target, outcome, verdict).await.map(drop)
        }
        settled => settled.map(drop),
    }
}

/// Waits until a node has wound the attempt up, or it is unknown.
async fn await_node(attendant: &Attendant, coordinator: &Coordinator) -> Result<(), Error> {
    let lease_time = attendant.plans.lease_time;
    let mut log = coordinator.log(coordinator.position().await?);
    let mut last_served = Instant::now();
    loop {
        let attempt = attendant.current().await?;
        if attempt.lost || attendant.wound_up().await?.is_some() {
            return Ok(());
        }
        // A node that is there has a dead worker replaced well within this time.
        if !is_unserved(&attendant.plans, &attempt).await? {
            last_served = Instant::now();
        } else if last_served.elapsed() > lease_time / 2 {
            let why = Note::new("its turn is open, and its machine has stopped renewing the lease");
            let lost = coordinator
                .envelope(&attempt.id, Body::Lost(why))
                .with_id(message_id(&attempt, SILENT));
            return coordinator.submit(&lost).await.map(drop);
        }
        let news = async {
            while !log
                .follow()
                .await?
                .iter()
                .any(|entry| entry.envelope.attempt().as_ref() == Some(&attempt.id))
            {}
            Ok::<_, Error>(())
        };
        timeout(lease_time / 6, news).await.unwrap_or(Ok(()))?;
    }
}

/// Whether the attempt's turn is open while no worker holds its session.
async fn is_unserved(plans: &PlanRunner, attempt: &Attempt) -> Result<bool, Error> {
    let Some(session) = session_of(attempt) else {
        return Ok(false);
    };
    let status = Catalog::new(Arc::clone(&plans.store)).status(session).await?;
    Ok(status.phase == Phase::ReconciliationRequired && status.worker_pid.is_none())
}
