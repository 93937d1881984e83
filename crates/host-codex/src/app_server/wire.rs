//! Writing to the server, and matching its replies to their requests.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use harness_session::host::EXIT_WAIT;
use proc_group::Tree;
use serde_json::{Value, value::RawValue};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};

use super::{
    Error, Events, Options, decode::Reply, error::OVERLOADED, ledger::Ledger, protocol::RequestId,
    reader,
};
use crate::lock;

const QUEUED_EVENTS: usize = 256;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const RETRIES: u32 = 6;

#[derive(Debug)]
pub(super) struct Wire {
    pub(super) tree: Tree,
    pub(super) ledger: watch::Sender<Ledger>,
    waiters: Mutex<HashMap<i64, oneshot::Sender<Result<Reply, Error>>>>,
    next_id: AtomicI64,
    pub(super) version: OnceLock<String>,
    pub(super) options: Options,
}

impl Wire {
    pub(super) fn open(tree: Tree, options: Options) -> Result<(Arc<Self>, Events), Error> {
        let no_output = || Error::Protocol("codex has no output to read".to_owned());
        let lines = tree.take_stdout().ok_or_else(no_output)?;
        let wire = Arc::new(Self {
            tree,
            ledger: watch::Sender::default(),
            waiters: Mutex::default(),
            next_id: AtomicI64::new(1),
            version: OnceLock::new(),
            options,
        });
        wire.update(|ledger| ledger.one_thread = wire.options.one_thread);
        let (sender, receiver) = mpsc::channel(QUEUED_EVENTS);
        tokio::spawn(reader::read(lines, Arc::downgrade(&wire), sender));
        Ok((wire, Events(receiver)))
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut result = None;
        self.ledger.send_modify(|ledger| result = Some(change(ledger)));
        result.expect("send_modify calls its argument")
    }

    pub(super) fn claim(&self, id: &RequestId, serial: u64) -> bool {
        self.update(|ledger| ledger.claim(id, serial))
    }

    pub(super) fn deliver(&self, id: &RequestId, reply: Reply) {
        if let RequestId::Number(id) = id
            && let Some(waiter) = lock(&self.waiters).remove(id)
        {
            let _ = waiter.send(Ok(reply));
        }
    }

    pub(super) fn fail_waiters(&self, error: &Error) {
        for (_, waiter) in lock(&self.waiters).drain() {
            let _ = waiter.send(Err(error.clone()));
        }
    }

    pub(super) async fn write(&self, message: &Value) -> Result<(), Error> {
        let write = async {
            let error = self.tree.write_line(message.to_string()).await.err()?;
            // The reader is about to learn the status and stderr, which say more than a broken pipe.
            let mut ledger = self.ledger.subscribe();
            let exit = timeout(EXIT_WAIT, ledger.wait_for(|now| now.exited.is_some()));
            let last_words = exit.await.ok().and_then(|ledger| ledger.ok()?.exited.clone());
            Some(last_words.unwrap_or_else(|| format!("cannot write to codex: {error}")))
        };
        let limit = self.options.timeout;
        let late = |_| Error::Timeout { awaited: "a sign that it reads".to_owned(), limit };
        timeout(limit, write).await.map_err(late)?.map_or(Ok(()), |why| Err(Error::Exited(why)))
    }

    pub(super) async fn exchange(
        &self,
        method: &str,
        mut message: Value,
    ) -> Result<Box<RawValue>, Error> {
        let mut retries = 0;
        loop {
            let waiter = Waiter { wire: self, id: self.next_id.fetch_add(1, Ordering::Relaxed) };
            let (sender, reply) = oneshot::channel();
            lock(&self.waiters).insert(waiter.id, sender);
            // Checked after the insertion, or an exit between the two would go unnoticed.
            if let Some(last_words) = self.ledger.borrow().exited.clone() {
                return Err(Error::Exited(last_words));
            }
            message["id"] = waiter.id.into();
            self.write(&message).await?;
            let unanswered = |_| Error::Exited("codex can no longer be heard".to_owned());
            match reply.await.map_err(unanswered)?? {
                Ok(result) => return Ok(result),
                Err(refusal) if refusal.code == OVERLOADED && retries < RETRIES => {
                    sleep(FIRST_BACKOFF * 2_u32.pow(retries)).await;
                    retries += 1;
                }
                Err(refusal) => {
                    let (method, code) = (method.to_owned(), refusal.code);
                    return Err(Error::Rejected { method, code, message: refusal.message });
                }
            }
        }
    }
}

/// Forgets a request whose caller gave up.
struct Waiter<'a> {
    wire: &'a Wire,
    id: i64,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        lock(&self.wire.waiters).remove(&self.id);
    }
}
