//! The line in which a process's writes wait to be done together.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use collab_core::store::StoreError;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

/// The most writes that wait in line, and so the most in one batch.
pub(crate) const CAPACITY: usize = 256;

/// A century: as long as any wait needs, and short enough for every clock.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The callers' end.
#[derive(Debug)]
pub(crate) struct Queue<W, T>(mpsc::Sender<Job<W, T>>);

/// A write, and the way back to its caller.
#[derive(Debug)]
pub(crate) struct Job<W, T> {
    pub(crate) write: W,
    claimed: Arc<AtomicBool>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<W, T> Queue<W, T> {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Job<W, T>>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    /// The write's outcome, or `None` if its turn did not come in time; then it never will.
    pub(crate) async fn submit(
        &self,
        write: W,
        patience: Duration,
    ) -> Option<Result<T, StoreError>> {
        let deadline = Instant::now() + patience.min(FOREVER);
        let claimed = Arc::new(AtomicBool::new(false));
        let (reply, mut outcome) = oneshot::channel();
        let job = Job { write, claimed: claimed.clone(), reply };
        timeout_at(deadline, self.0.send(job)).await.ok()?.ok()?;
        let outcome = match timeout_at(deadline, &mut outcome).await {
            Ok(outcome) => outcome,
            Err(_) if !claimed.swap(true, Ordering::AcqRel) => return None,
            Err(_) => outcome.await,
        };
        Some(outcome.unwrap_or_else(|_| Err(StoreError::Unknown("the writer stopped".into()))))
    }
}

impl<W, T> Job<W, T> {
    /// Takes the job on, unless its caller has given up. From here the caller waits for the outcome.
    pub(crate) fn claim(&self) -> bool {
        self.is_awaited() && !self.claimed.swap(true, Ordering::AcqRel)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        !self.reply.is_closed()
    }

    pub(crate) fn finish(self, outcome: Result<T, StoreError>) {
        // Freed first, so that the caller never finds a large record still held here.
        drop(self.write);
        let _ = self.reply.send(outcome);
    }
}
