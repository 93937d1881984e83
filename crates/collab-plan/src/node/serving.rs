//! A node's work under one lease: a driver for each task that has offers.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use collab_core::{
    Error,
    store::{Lease, StreamState},
    task::{AttemptId, Board, Party, TaskId},
};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval},
};

use super::{Node, NodeEvent, Share, share::Demands};
use crate::{
    TurnOptions,
    driver::{Driver, not_before},
    is_outage,
    journal::Journal,
    machine::Actor,
    roster::{Notice, drain_stream, own_stream},
};

const EVENTS: usize = 64;
/// The least time between two looks for new tasks, and between two notices.
const PAUSE: Duration = Duration::from_millis(100);

/// A task that has or had a driver.
struct Served {
    driver: AbortHandle,
    /// When it last had an open offer, or when its driver failed.
    needed_at: Instant,
}

pub(super) async fn serve(
    node: &Node,
    run: &str,
    lease: &Lease,
    notify: &mut (impl FnMut(NodeEvent) + Send),
) -> Result<Infallible, Error> {
    let (plans, board) = (&node.plans, Board::new(Arc::clone(&node.plans.store)));
    let drain = drain_stream(run);
    let mut is_draining = plans.store.state(&drain).await? != StreamState::Absent;
    let slots = if is_draining { 0 } else { node.slots.get() };
    let ((demands, mut demanded), (events, mut told)) =
        (watch::channel(Demands { slots, ..Demands::default() }), mpsc::channel(EVENTS));
    let (mut drivers, mut served) = (JoinSet::new(), HashMap::<TaskId, Served>::new());
    // Until the board is read, it may have attempts from before an outage.
    let mut posted = introduction(node, run);
    posted.post(&*plans.store, lease).await?;
    notify(NodeEvent::Ready);
    let (mut position, mut tidying) = (0, interval(plans.lease_time / 3));
    tidying.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut next_look, mut next_notice) = (Instant::now(), Instant::now());
    loop {
        let mut changed = Box::pin(not_before(next_look, board.changed(position)));
        loop {
            tokio::select! {
                changed = &mut changed => {
                    (position, next_look) = (changed?, Instant::now() + PAUSE);
                    break;
                }
                _ = tidying.tick() => break,
                asked = plans.store.changed(&drain, 0), if !is_draining => {
                    asked?;
                    is_draining = plans.store.state(&drain).await? != StreamState::Absent;
                    demands.send_modify(|all| all.slots *= usize::from(!is_draining));
                    is_draining.then(|| notify(NodeEvent::Draining));
                }
                Some(event) = told.recv() => notify(event),
                Ok(()) = not_before(next_notice, demanded.changed()) => {
                    let notice = updated(&posted, &demanded.borrow_and_update());
                    if notice != posted {
                        notice.post(&*plans.store, lease).await?;
                        (posted, next_notice) = (notice, Instant::now() + PAUSE);
                    }
                }
                Some(joined) = drivers.join_next() => match joined {
                    Ok((_, Err(error))) if is_outage(&error) => return Err(error),
                    Ok((attempt, Err(error))) => notify(NodeEvent::Failed { attempt, error }),
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    _ => {}
                },
            }
        }
        drop(changed);
        demanded.mark_changed();
        let mut new = Vec::new();
        for attempt in board.placed().await? {
            match served.get_mut(&attempt.task) {
                Some(task) if task.driver.is_finished() => {}
                Some(task) => task.needed_at = Instant::now(),
                None => {
                    new.push((Share::new(attempt.task.clone(), &demands, events.clone()), attempt))
                }
            }
        }
        // A driver is kept for a while, so that a plan is not read anew for each of its offers. One that
        // has failed is then replaced.
        for (_, idle) in served.extract_if(|_, task| task.needed_at.elapsed() > plans.lease_time) {
            idle.driver.abort();
        }
        for (share, attempt) in new {
            let task = attempt.task.clone();
            let driver = drivers.spawn(drive(node.clone(), lease.clone(), share, attempt));
            served.insert(task, Served { driver, needed_at: Instant::now() });
        }
    }
}

async fn drive(
    node: Node,
    lease: Lease,
    share: Share,
    attempt: AttemptId,
) -> (AttemptId, Result<(), Error>) {
    let name = own_stream().to_string();
    let driven = async {
        let mut journal = Journal::open(&node.plans.store, &attempt.task).await?;
        journal.ledger.fence(lease);
        journal.party = Party::operator(&name);
        Driver::new(&node.plans, journal, Actor::Node { name, labels: node.labels }, Some(share))
            .run()
            .await
    };
    let result = driven.await;
    (attempt, result)
}

fn introduction(node: &Node, run: &str) -> Notice {
    let hosts = &node.plans.hosts;
    let is_installed = |name: &&str| {
        hosts.host(name, &TurnOptions::default()).is_ok_and(|host| host.profile().is_ok())
    };
    Notice {
        name: node.name.clone().unwrap_or_else(|| own_stream().to_string()),
        run: run.to_owned(),
        labels: node.labels.clone(),
        hosts: hosts.names().filter(is_installed).map(str::to_owned).collect(),
        slots: node.slots.get(),
        lease_time: node.plans.lease_time,
        ..Notice::default()
    }
}

fn updated(posted: &Notice, demands: &Demands) -> Notice {
    Notice {
        running: demands.running(),
        is_draining: demands.slots == 0,
        refusals: demands.tasks.values().flat_map(|demand| demand.refusals.clone()).collect(),
        ..posted.clone()
    }
}
