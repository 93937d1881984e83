//! The task that sends a process's commits, many to a round trip.

use std::{sync::Arc, time::Duration};

use collab_core::store::{Commit, StoreError};
use tokio::{sync::mpsc, time::sleep};

use super::{
    batch,
    fault::Fault,
    link::{Link, PAUSE, Patience},
};
use crate::queue::{self, CAPACITY, Queue};

/// The slowest upload that is not taken for silence.
const BYTES_PER_SECOND: usize = 512 * 1024;

#[derive(Debug)]
pub(super) struct Write {
    pub(super) commit: Commit,
    pub(super) patience: Patience,
}

type Job = queue::Job<Write, ()>;

/// The task ends when the queue is dropped.
pub(super) fn spawn(link: Arc<Link>) -> Queue<Write, ()> {
    let (queue, jobs) = Queue::new();
    tokio::spawn(run(link, jobs));
    queue
}

async fn run(link: Arc<Link>, mut jobs: mpsc::Receiver<Job>) {
    let mut waiting: Vec<Job> = Vec::new();
    while !waiting.is_empty() || jobs.recv_many(&mut waiting, CAPACITY).await > 0 {
        // Jobs are claimed only once there is a connection, so that an outage leaves no doubt.
        let silence = waiting[0].write.patience.silence();
        match link.attempt(silence, |_| async { Ok(()) }).await {
            Ok(()) => {
                let room = CAPACITY - waiting.len();
                waiting.extend(std::iter::from_fn(|| jobs.try_recv().ok()).take(room));
                let count = batch::independent(waiting.iter().map(|job| &job.write.commit));
                send(&link, waiting.drain(..count).filter(Job::claim).collect()).await;
            }
            Err(fault) if fault.may_pass() => {
                sleep(PAUSE).await;
                waiting.retain(Job::is_awaited);
            }
            Err(fault) => {
                let error = fault.explain(&link.server.name);
                waiting.drain(..).for_each(|job| job.finish(Err(error.clone())));
            }
        }
    }
}

async fn send(link: &Link, jobs: Vec<Job>) {
    let Some(silence) = jobs.iter().map(|job| job.write.allowance()).max() else { return };
    let commits: &[_] = &jobs.iter().map(|job| &job.write.commit).collect::<Vec<_>>();
    let sent = link.attempt(silence, |it| async move { batch::send(&it, commits).await }).await;
    let outcomes = match sent {
        Ok(outcomes) => outcomes,
        // One commit that the server cannot take must not fail the others.
        Err(Fault::Fatal(_)) if jobs.len() > 1 => {
            for job in jobs {
                Box::pin(send(link, vec![job])).await;
            }
            return;
        }
        // A claimed job cannot wait in line again; `Commit::apply` offers it anew.
        Err(fault) if fault.may_pass() => {
            vec![Err(StoreError::Unknown(fault.explain(&link.server.name).to_string())); jobs.len()]
        }
        Err(fault) => vec![Err(fault.explain(&link.server.name)); jobs.len()],
    };
    jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| job.finish(outcome));
}

impl Write {
    /// How long the server may take to answer.
    fn allowance(&self) -> Duration {
        let removes = self.commit.appends().iter().any(|append| append.removes());
        let work = if removes { self.patience.0 } else { self.patience.silence() };
        work.saturating_add(Duration::from_secs((self.commit.size() / BYTES_PER_SECOND) as u64))
    }
}
