//! Watching streams: one query, repeated, for all that a process waits on.
//!
//! `NOTIFY` would be sooner. But it makes the server commit one transaction at a time and wake
//! every listener for each, and `LISTEN` does not pass a pooler.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use collab_core::store::{Commit, StoreError, StreamName};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{connection::lock, fault::Fault, read::Reader, schema::program};
use crate::watches::{Probe, REMOVED, position};

/// The pause between polls is a tenth of the time since the last news, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Poller(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// `None` while no task polls.
    positions: Mutex<Option<HashMap<StreamName, watch::Sender<u64>>>>,
    newcomer: Notify,
}

impl Poller {
    pub(super) fn probe(&self, reader: &Reader, stream: &StreamName) -> impl Probe + use<> {
        PollProbe {
            poller: self.clone(),
            reader: reader.clone(),
            stream: stream.clone(),
            polled: None,
        }
    }

    /// Spares this process's own watchers the wait for a poll.
    pub(super) fn announce(&self, commit: &Commit) {
        for append in commit.appends() {
            self.advance(
                append.name(),
                if append.removes() { REMOVED } else { append.head().position() },
            );
        }
    }

    /// Says whether that is news.
    fn advance(&self, stream: &StreamName, position: u64) -> bool {
        let positions = lock(&self.0.positions);
        positions.as_ref().and_then(|all| all.get(stream)).is_some_and(|sender| {
            sender
                .send_if_modified(|known| std::mem::replace(known, position.max(*known)) < position)
        })
    }

    /// Closed when a poll fails.
    fn watch(&self, reader: &Reader, stream: &StreamName, position: u64) -> watch::Receiver<u64> {
        let (sender, receiver) = watch::channel(position);
        let mut positions = lock(&self.0.positions);
        if positions.is_none() {
            tokio::spawn(self.clone().run(reader.clone()));
        }
        positions.get_or_insert_default().insert(stream.clone(), sender);
        self.0.newcomer.notify_one();
        receiver
    }

    async fn run(self, reader: Reader) {
        let mut last_news = Instant::now();
        loop {
            sleep(SHORTEST_PAUSE).await;
            let pause =
                (last_news.elapsed() / 10).min(LONGEST_PAUSE).saturating_sub(SHORTEST_PAUSE);
            if timeout(pause, self.0.newcomer.notified()).await.is_ok() {
                last_news = Instant::now();
            }
            let Some(names) = self.watched() else { return };
            match self.poll(&reader, &names).await {
                Ok(true) => last_news = Instant::now(),
                Ok(false) => {}
                // Each probe then looks for itself, with its caller's patience.
                Err(_) => return drop(lock(&self.0.positions).take()),
            }
        }
    }

    fn watched(&self) -> Option<Vec<String>> {
        let mut positions = lock(&self.0.positions);
        positions.as_mut()?.retain(|_, sender| !sender.is_closed());
        positions.take_if(|all| all.is_empty());
        let names = positions.as_ref()?.keys().map(StreamName::to_string);
        Some(names.filter(|name| !name.contains('\0')).collect())
    }

    async fn poll(&self, reader: &Reader, names: &[String]) -> Result<bool, Fault> {
        const SQL: &str = "
            SELECT name, position, removed FROM collab.streams
            WHERE collab.admits_reader($1) AND name = ANY ($2)";
        let rows = reader.link.attempt(reader.patience.silence(), |it| async move {
            it.query(SQL, &[&program(), &names]).await
        });
        let mut has_news = false;
        for row in rows.await? {
            let position =
                if row.try_get(2)? { REMOVED } else { row.try_get::<_, i64>(1)?.unsigned_abs() };
            has_news |= self.advance(&StreamName::from_stored(row.try_get(0)?), position);
        }
        Ok(has_news)
    }
}

struct PollProbe {
    poller: Poller,
    reader: Reader,
    stream: StreamName,
    polled: Option<watch::Receiver<u64>>,
}

impl Probe for PollProbe {
    async fn look(&mut self) -> Result<u64, StoreError> {
        if let Some(polled) = self.polled.as_mut().filter(|polled| polled.has_changed().is_ok()) {
            return Ok(*polled.borrow_and_update());
        }
        let position = position(self.reader.state(&self.stream).await?);
        self.polled = Some(self.poller.watch(&self.reader, &self.stream, position));
        Ok(position)
    }

    async fn wait(&mut self) {
        if let Some(polled) = &mut self.polled {
            let _ = polled.changed().await;
        }
    }
}
