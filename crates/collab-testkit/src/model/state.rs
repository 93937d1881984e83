//! What the model's thread shares with the test.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

use super::{ModelApi, Request};

/// Each request repeats the whole conversation, so keeping every body would cost the square of its length.
const BODY_BUDGET: usize = 32 << 20;

#[derive(Debug, Default)]
pub(super) struct State {
    log: watch::Sender<Log>,
    released: watch::Sender<HashSet<String>>,
    attempts: Mutex<HashMap<(ModelApi, String), u64>>,
}

impl State {
    pub(super) fn log(&self) -> watch::Receiver<Log> {
        self.log.subscribe()
    }

    pub(super) fn record(&self, request: Request) {
        self.log.send_modify(|log| log.push(request));
    }

    pub(super) fn release(&self, name: &str) {
        self.released.send_if_modified(|names| names.insert(name.to_owned()));
    }

    pub(super) async fn released(&self, name: &str) {
        // The sender is `self`'s, so the channel cannot close.
        let _ = self.released.subscribe().wait_for(|names| names.contains(name)).await;
    }

    /// Counts a request with this directive, and returns its number, from 1.
    pub(super) fn attempt(&self, api: ModelApi, directive: &str) -> u64 {
        let mut attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = attempts.entry((api, directive.to_owned())).or_default();
        *count += 1;
        *count
    }
}

#[derive(Debug, Default)]
pub(super) struct Log {
    requests: Vec<Request>,
    oldest_body: usize,
    body_bytes: usize,
}

impl Log {
    pub(super) fn requests(&self) -> &[Request] {
        &self.requests
    }

    fn push(&mut self, request: Request) {
        self.body_bytes += request.body().map_or(0, str::len);
        while self.body_bytes > BODY_BUDGET
            && let Some(oldest) = self.requests.get_mut(self.oldest_body)
        {
            self.body_bytes -= oldest.forget_body();
            self.oldest_body += 1;
        }
        self.requests.push(request);
    }
}
