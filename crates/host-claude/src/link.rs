//! One running `claude`: its lines out, our lines in, and the replies to our requests.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use collab_core::{Code, Error, TurnId};
use harness_session::host::{
    Activity, EXIT_WAIT, HostEvent, describe_exit, parse_line, with_stderr,
};
use proc_group::{Lines, Tree};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    decoder::{Decoder, Step},
    review::{Gate, describe},
    wire::{
        inbound::{Inbound, Reply},
        outbound,
    },
};

/// The longest wait for a reply or for room in the pipe. A resume first reads the whole transcript.
const PATIENCE: Duration = Duration::from_secs(120);
const QUEUED_EVENTS: usize = 64;
/// The host says an answer three times. After a line this long, the next waits until it is handled.
const LONG_LINE: usize = 1024 * 1024;

/// Dropping it ends the process tree.
pub(crate) struct Link {
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    tree: Tree,
    gate: Gate,
    decoder: Mutex<Decoder>,
    /// Who waits for which reply. `None` once no more will come.
    waiters: Mutex<Option<HashMap<String, oneshot::Sender<Reply>>>>,
}

impl Link {
    /// Starts to read. The events must be received or dropped, or else the host is held up.
    pub(crate) fn new(
        tree: Tree,
        decoder: Decoder,
        gate: Gate,
        cwd: PathBuf,
    ) -> (Self, mpsc::Receiver<HostEvent>) {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let waiters = Mutex::new(Some(HashMap::new()));
        let shared = Arc::new(Shared { tree, gate, decoder: Mutex::new(decoder), waiters });
        let reader = tokio::spawn(Arc::clone(&shared).read(cwd, sender));
        (Self { shared, _reader: AbortOnDropHandle::new(reader) }, events)
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.shared.tree
    }

    pub(crate) fn decoder(&self) -> MutexGuard<'_, Decoder> {
        lock(&self.shared.decoder)
    }

    pub(crate) async fn write(&self, line: &Value) -> Result<(), Error> {
        self.shared.write(line).await
    }

    /// Sends a request whose reply would prove nothing.
    pub(crate) async fn tell(&self, request: Value) -> Result<(), Error> {
        self.write(&outbound::request(&Uuid::new_v4().to_string(), request)).await
    }

    pub(crate) async fn request<T: DeserializeOwned>(&self, request: Value) -> Result<T, Error> {
        let (id, name) = (Uuid::new_v4().to_string(), request["subtype"].to_string());
        let (waiter, reply) = oneshot::channel();
        lock(&self.shared.waiters).as_mut().map(|waiters| waiters.insert(id.clone(), waiter));
        // If the write fails, the reader has yet to find out why. Its end fails the wait.
        let written = self.write(&outbound::request(&id, request)).await;
        let patience = if written.is_ok() { PATIENCE } else { EXIT_WAIT };
        let reply = match timeout(patience, reply).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(_)) => return Err(self.shared.exited().await),
            Err(_) => {
                written?;
                return Err(self.shared.silent(&format!("reply to {name}")));
            }
        };
        tracing::debug!(request = name, reply = reply.subtype, "asked Claude Code");
        if reply.subtype != "success" {
            let message = format!("Claude Code refused {name}: {}", reply.error);
            return Err(Error::new(Code::HostRefused, message));
        }
        let response = reply.response.as_ref().map_or("{}", |response| response.get());
        parse_line(response.as_bytes()).map_err(|error| {
            Error::new(
                Code::HostProtocol,
                format!("cannot read Claude Code's reply to {name}: {error}"),
            )
        })
    }
}

impl Shared {
    async fn read(self: Arc<Self>, cwd: PathBuf, events: mpsc::Sender<HostEvent>) {
        let mut broken = None;
        if let Some(lines) = self.tree.take_stdout() {
            broken = self.relay(lines, cwd, &events).await.err();
        }
        lock(&self.waiters).take();
        let why = match broken {
            Some(error) => error,
            None => self.exited().await,
        };
        let _ = events.send(HostEvent::Exited(why.to_string())).await;
    }

    async fn relay(
        &self,
        mut lines: Lines,
        cwd: PathBuf,
        events: &mpsc::Sender<HostEvent>,
    ) -> Result<(), Error> {
        let mut steps = Vec::new();
        while let Some(line) = lines.next().await {
            // A line that was skipped may have been the result, or a request that waits for ever.
            let line = line.map_err(|error| {
                Error::new(Code::HostProtocol, format!("cannot follow Claude Code: {error}"))
            })?;
            let message = Inbound::parse(&line);
            lock(&self.decoder).decode(message, &line, &mut steps);
            let is_long = line.len() > LONG_LINE;
            drop(line);
            for step in steps.drain(..) {
                let event = match step {
                    Step::Emit(event) => event,
                    Step::Review { turn, request, ask } => {
                        let subject = Box::new(Box::pin(describe(*ask, &cwd)).await);
                        HostEvent::Review { turn, request, subject }
                    }
                    Step::Gate { id, call } => {
                        let answer = Box::pin(self.gate.answer(&call, &cwd)).await;
                        Box::pin(self.respond(&outbound::reply(&id, answer))).await?;
                        continue;
                    }
                    Step::Write(line) => {
                        Box::pin(self.respond(&line)).await?;
                        continue;
                    }
                    Step::Reply(reply) => {
                        let waiter = lock(&self.waiters)
                            .as_mut()
                            .and_then(|all| all.remove(&reply.request_id));
                        if let Some(waiter) = waiter {
                            let _ = waiter.send(reply);
                        }
                        continue;
                    }
                };
                let long_activity = match &event {
                    HostEvent::Activity(turn, _) if is_long => Some(*turn),
                    _ => None,
                };
                let _ = events.send(event).await;
                if let Some(turn) = long_activity {
                    wait_until_handled(events, turn).await;
                }
            }
        }
        Ok(())
    }

    async fn write(&self, line: &Value) -> Result<(), Error> {
        match timeout(PATIENCE, self.tree.write_line(line.to_string())).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(self.exited().await),
            Err(_) => Err(self.silent("read its input")),
        }
    }

    async fn respond(&self, line: &Value) -> Result<(), Error> {
        match self.write(line).await {
            Err(error) if error.code() == Code::HostTimeout => Err(error),
            // With stdin closed the host gives up its requests, and has more to say.
            _ => Ok(()),
        }
    }

    async fn exited(&self) -> Error {
        Error::new(Code::HostExited, describe_exit("Claude Code", &self.tree).await)
    }

    fn silent(&self, what: &str) -> Error {
        let what = format!("Claude Code did not {what} within {} s", PATIENCE.as_secs());
        Error::new(Code::HostTimeout, with_stderr(what, &self.tree))
    }
}

/// A session comes back for another event only after it has committed those that it took.
async fn wait_until_handled(events: &mpsc::Sender<HostEvent>, turn: TurnId) {
    let _ = events.reserve_many(QUEUED_EVENTS).await;
    let _ = events.send(HostEvent::Activity(turn, Activity::Working)).await;
    let _ = events.reserve_many(QUEUED_EVENTS).await;
}

/// The state behind these locks is valid after every step, so poisoning means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
