//! One task for each stream that is being waited on.
//!
//! Callers drop and repeat `changed` for every event that they handle. The task outlives those
//! calls, so that repeating one costs no query.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use collab_core::store::{StoreError, StreamName, StreamState};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

/// How long a lost wake-up goes unnoticed. A task outlives its last caller by at most twice this.
pub(crate) const SLOW_POLL: Duration = Duration::from_secs(2);
/// How soon a caller that has had news is back, unless it is done with the stream.
const RETURN: Duration = Duration::from_millis(250);

/// A store's way to learn of one stream's commits.
pub(crate) trait Probe: Send + 'static {
    /// The stream's [`position`]. Any later commit ends the next `wait`, unless its wake-up is lost.
    fn look(&mut self) -> impl Future<Output = Progress> + Send;

    /// Returns on a wake-up.
    fn wait(&mut self) -> impl Future<Output = ()> + Send;
}

/// The position of a removed stream, which is beyond every other.
pub(crate) const REMOVED: u64 = u64::MAX;

type Progress = Result<u64, StoreError>;

pub(crate) fn position(state: StreamState) -> u64 {
    match state {
        StreamState::Absent => 0,
        StreamState::Live { head, .. } => head.position(),
        StreamState::Removed => REMOVED,
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Watches(Arc<Mutex<HashMap<StreamName, Entry>>>);

#[derive(Debug)]
struct Entry {
    progress: watch::Receiver<Progress>,
    asked: Instant,
    is_asked: Arc<Notify>,
}

impl Watches {
    pub(crate) async fn changed<P: Probe>(
        &self,
        stream: &StreamName,
        seen: u64,
        probe: impl FnOnce() -> P,
    ) -> Result<(), StoreError> {
        let mut progress = self.subscribe(stream, probe);
        let is_news = |progress: &Progress| {
            progress.as_ref().map_or(true, |&position| position > seen || position == REMOVED)
        };
        match progress.wait_for(is_news).await {
            Ok(progress) => progress.clone().map(drop),
            // The task's runtime has ended. The next call starts another.
            Err(_) => Ok(()),
        }
    }

    fn subscribe<P: Probe>(
        &self,
        stream: &StreamName,
        probe: impl FnOnce() -> P,
    ) -> watch::Receiver<Progress> {
        let mut entries = self.entries();
        if let Some(entry) = entries.get_mut(stream)
            && entry.progress.has_changed().is_ok()
        {
            entry.asked = Instant::now();
            entry.is_asked.notify_waiters();
            return entry.progress.clone();
        }
        let (sender, progress) = watch::channel(Ok(0));
        let is_asked = Arc::new(Notify::new());
        let run = self.clone().run(stream.clone(), probe(), sender, Arc::clone(&is_asked));
        // A task is over-aligned, and glibc seldom reuses such memory. So the task is kept small.
        tokio::spawn(Box::pin(run));
        let entry = Entry { progress: progress.clone(), asked: Instant::now(), is_asked };
        entries.insert(stream.clone(), entry);
        progress
    }

    async fn run(
        self,
        stream: StreamName,
        mut probe: impl Probe,
        sender: watch::Sender<Progress>,
        is_asked: Arc<Notify>,
    ) {
        // The entry itself holds one receiver.
        let is_awaited = || sender.receiver_count() > 1;
        loop {
            let position = match probe.look().await {
                Ok(position) => position,
                Err(error) => {
                    self.entries().remove(&stream);
                    sender.send_modify(|progress| *progress = Err(error));
                    return;
                }
            };
            let is_news =
                sender.send_if_modified(|old| std::mem::replace(old, Ok(position)) != Ok(position));
            let is_abandoned = async {
                sleep(RETURN).await;
                self.remove_unused(&stream, is_awaited, RETURN)
            };
            let is_woken = tokio::select! {
                woken = timeout(SLOW_POLL, probe.wait()) => woken.is_ok(),
                true = is_abandoned, if is_news => return,
            };
            // A look is of use only once somebody waits.
            let asked = {
                let _subscribing = self.entries();
                (is_woken && !is_awaited()).then(|| is_asked.notified())
            };
            if let Some(asked) = asked {
                let _ = timeout(SLOW_POLL, asked).await;
            }
            if self.remove_unused(&stream, is_awaited, SLOW_POLL) {
                return;
            }
        }
    }

    /// Removes the stream's entry if nobody waits or has asked within `time`, and says whether it did.
    fn remove_unused(
        &self,
        stream: &StreamName,
        is_awaited: impl Fn() -> bool,
        time: Duration,
    ) -> bool {
        let mut entries = self.entries();
        let is_used =
            is_awaited() || entries.get(stream).is_some_and(|entry| entry.asked.elapsed() < time);
        if !is_used {
            entries.remove(stream);
        }
        !is_used
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<StreamName, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
