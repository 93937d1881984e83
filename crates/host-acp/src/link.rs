//! One running agent: its lines out, our lines in, and the replies to our requests.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use collab_core::{Code, Error, TurnId};
use harness_session::{
    Choice, Decision,
    host::{HostEvent, describe_exit, parse_line, with_stderr},
};
use proc_group::{Command, Grace, StopReport, Tree};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Acp,
    agents::Agent,
    lock::Lock,
    review::{Gate, Request, describe, likeness},
    turn::Turn,
    wire::{self, Ask, Fault, Greeting, Message},
};

/// The longest wait for a reply or for room in the pipe. An agent may replay a long history first.
const PATIENCE: Duration = Duration::from_secs(120);
const QUEUED_EVENTS: usize = 64;
const MOST_REQUESTS: usize = 256;

type Reply = Result<Value, Fault>;

/// Dropping it ends the process tree.
pub(crate) struct Link {
    shared: Arc<Shared>,
    _reader: AbortOnDropHandle<()>,
}

struct Shared {
    name: String,
    agent: &'static Agent,
    tree: Tree,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Held until the agent has greeted us or ended.
    starting: Option<Lock>,
    last_id: u64,
    waiters: HashMap<u64, oneshot::Sender<Reply>>,
    has_ended: bool,
    conversation: String,
    /// With the id of its prompt.
    turn: Option<(u64, Turn)>,
    requests: HashMap<String, Request>,
    gate: Gate,
    /// What the conversation has cost in dollars: before the turn, and by now.
    cost: (Option<f64>, Option<f64>),
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl Link {
    /// Starts the agent. The events must be received or dropped, or else it is held up.
    pub(crate) async fn start(
        host: &Acp,
        command: &mut Command,
        gate: Gate,
    ) -> Result<(Self, mpsc::Receiver<HostEvent>), Error> {
        let starting = Lock::on_starting(host).await?;
        let tree = command.spawn().await.map_err(|error| host.program.spawn_error(&error))?;
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let state = Mutex::new(State { starting, gate, ..State::default() });
        let shared = Arc::new(Shared { name: host.name.clone(), agent: host.agent, tree, state });
        let reader = tokio::spawn(Arc::clone(&shared).read(sender));
        Ok((Self { shared, _reader: AbortOnDropHandle::new(reader) }, events))
    }

    pub(crate) fn tree(&self) -> &Tree {
        &self.shared.tree
    }

    /// We offer no files and no terminal, so the agent uses its own.
    pub(crate) async fn initialize(&self) -> Result<Greeting, Error> {
        let client = json!({"name": "collab", "version": env!("CARGO_PKG_VERSION")});
        let offer = json!({"protocolVersion": wire::VERSION, "clientCapabilities": {}, "clientInfo": client});
        let reply = self.request("initialize", offer).await?;
        self.shared.state().starting = None;
        let greeting =
            Greeting::deserialize(reply.map_err(|fault| self.refusal("to start", &fault))?);
        greeting.ok().filter(|greeting| greeting.protocol_version == wire::VERSION).ok_or_else(
            || {
                let message = format!(
                    "{} does not speak version 1 of the Agent Client Protocol",
                    self.shared.name
                );
                Error::new(Code::HostProtocol, message)
            },
        )
    }

    pub(crate) async fn request(&self, method: &str, params: Value) -> Result<Reply, Error> {
        let (waiter, reply) = oneshot::channel();
        let id = {
            let mut state = self.shared.state();
            let id = state.next_id();
            let waiter = Some(waiter).filter(|_| !state.has_ended);
            state.waiters.extend(waiter.map(|waiter| (id, waiter)));
            id
        };
        self.shared.write(json!({"id": id, "method": method, "params": params})).await?;
        match timeout(PATIENCE, reply).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) => Err(self.shared.exited().await),
            Err(_) => Err(self.shared.silent(&format!("reply to {method}"))),
        }
    }

    pub(crate) fn refusal(&self, what: &str, fault: &Fault) -> Error {
        let name = &self.shared.name;
        let remedy =
            if fault.code == wire::NOT_SIGNED_IN { "; run it once by hand to sign in" } else { "" };
        Error::new(Code::HostRefused, format!("{name} refused {what}: {}{remedy}", fault.words()))
    }

    pub(crate) fn bind(&self, conversation: &str, is_new: bool) {
        let mut state = self.shared.state();
        state.conversation = conversation.to_owned();
        state.cost.0 = is_new.then_some(0.0);
    }

    pub(crate) async fn prompt(&self, turn: TurnId, content: Vec<Value>) -> Result<(), Error> {
        let line = {
            let mut state = self.shared.state();
            if state.turn.is_some() {
                // Agents queue, cancel or fail one of the two.
                return Err(Error::new(
                    Code::HostProtocol,
                    "the agent has not ended its last turn",
                ));
            }
            let id = state.next_id();
            state.turn = Some((id, Turn::new(turn, self.shared.agent)));
            state.cost = (state.cost.1.or(state.cost.0), None);
            let params = json!({"sessionId": state.conversation, "prompt": content});
            json!({"id": id, "method": "session/prompt", "params": params})
        };
        self.shared.write(line).await
    }

    /// A cancel names no turn, so a late one would end the next.
    pub(crate) async fn cancel(&self, only: Option<TurnId>) -> Result<(), Error> {
        let lines = {
            let state = &mut *self.shared.state();
            let turn = state.turn.as_mut().filter(|(_, turn)| only.is_none_or(|id| id == turn.id));
            let Some((_, turn)) = turn else { return Ok(()) };
            turn.is_cancelled = true;
            let mut lines = vec![
                json!({"method": "session/cancel", "params": {"sessionId": state.conversation}}),
            ];
            // An agent may wait for these before it heeds the cancel.
            for (name, request) in state.requests.drain() {
                turn.events.push(HostEvent::ReviewWithdrawn(name));
                lines.push(json!({"id": request.id, "result": request.result(None)}));
            }
            lines
        };
        for line in lines {
            self.shared.write(line).await?;
        }
        Ok(())
    }

    pub(crate) async fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        let line = {
            let mut state = self.shared.state();
            let stale = || Error::new(Code::StaleReview, "the agent no longer waits for this");
            let request = state.requests.remove(request).ok_or_else(stale)?;
            let option = match decision {
                Decision::Accept | Decision::AcceptForSession => Some("allow_once"),
                Decision::Decline(_) => Some("reject_once"),
                _ => None,
            };
            if *decision == Decision::AcceptForSession {
                state.gate.accepted.insert(request.likeness);
            }
            if let Some((_, turn)) = state.turn.as_mut().filter(|_| option != Some("allow_once")) {
                turn.note_refusal(&request.call);
            }
            json!({"id": request.id, "result": request.result(option)})
        };
        if *decision == Decision::Cancel {
            self.cancel(None).await?;
        }
        self.shared.write(line).await
    }

    pub(crate) async fn stop(&self, grace: Grace) -> StopReport {
        // At the end of its input, an agent may call the model once more and then say `end_turn`.
        let was_at_work =
            self.shared.state().turn.as_mut().map(|(_, turn)| turn.is_cancelled = true);
        self.shared.tree.stop(was_at_work.map_or(grace, |()| Grace::none())).await.into_report()
    }
}

impl Shared {
    /// It is valid after every step, so poisoning means nothing.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read(self: Arc<Self>, events: mpsc::Sender<HostEvent>) {
        let broken = self.relay(&events).await.err();
        self.state().has_ended = true;
        self.state().starting = None;
        self.state().waiters.clear();
        let why = match broken {
            Some(error) => error,
            None => self.exited().await,
        };
        let _ = events.send(HostEvent::Exited(why.to_string())).await;
    }

    async fn relay(&self, events: &mpsc::Sender<HostEvent>) -> Result<(), Error> {
        let Some(mut lines) = self.tree.take_stdout() else { return Ok(()) };
        while let Some(line) = lines.next().await {
            // A line that was skipped may have been the turn's end.
            let lost = |error| {
                Error::caused(Code::HostProtocol, format!("cannot follow {}", self.name), error)
            };
            let line = line.map_err(lost)?;
            let last = match parse_line(&line) {
                Ok(Message { id: Some(id), method: Some(method), params, .. }) => {
                    Box::pin(self.on_request(id, &method, params)).await?
                }
                Ok(Message { id: None, method: Some(method), params, .. }) => {
                    self.on_notification(&method, &params)
                }
                Ok(Message { id: Some(id), result, error, .. }) => {
                    self.on_reply(&id, error.map_or(Ok(result), Err))
                }
                _ if line.trim_ascii().is_empty() => Vec::new(),
                _ => vec![HostEvent::Diagnostic(String::from_utf8_lossy(&line).into_owned())],
            };
            drop(line);
            let first =
                self.state().turn.as_mut().map(|(_, turn)| std::mem::take(&mut turn.events));
            for event in first.into_iter().flatten().chain(last) {
                let _ = events.send(event).await;
            }
        }
        Ok(())
    }

    /// What comes outside a turn, such as the replay of a history, is dropped.
    fn on_notification(&self, method: &str, params: &Value) -> Vec<HostEvent> {
        let (mut state, update) = (self.state(), &params["update"]);
        if method == "session/update" && params["sessionId"] == *state.conversation {
            let cost =
                update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD");
            state.cost.1 = cost.or(state.cost.1);
            state.turn.iter_mut().for_each(|(_, turn)| turn.update(update));
        }
        Vec::new()
    }

    fn on_reply(&self, id: &Value, reply: Reply) -> Vec<HostEvent> {
        let mut state = self.state();
        if let Some((_, turn)) = state.turn.take_if(|(prompt, _)| id == prompt) {
            let cost = state.cost.0.zip(state.cost.1).map(|(before, now)| (now - before).max(0.0));
            let withdrawn =
                state.requests.drain().map(|(name, _)| HostEvent::ReviewWithdrawn(name));
            return withdrawn.chain(turn.end(&reply, cost)).collect();
        }
        if let Some(waiter) = id.as_u64().and_then(|id| state.waiters.remove(&id)) {
            let _ = waiter.send(reply);
        }
        Vec::new()
    }

    async fn on_request(
        &self,
        id: Value,
        method: &str,
        params: Value,
    ) -> Result<Vec<HostEvent>, Error> {
        let refusal =
            |code, message| json!({"id": id, "error": {"code": code, "message": message}});
        let line = match (method, Ask::deserialize(params)) {
            ("session/request_permission", Ok(ask)) => match self.on_ask(id.clone(), ask).await {
                Ok(review) => return Ok(vec![review]),
                Err(result) => json!({"id": id, "result": result}),
            },
            ("session/request_permission", Err(_)) => {
                refusal(wire::BAD_PARAMETERS, "Invalid params")
            }
            _ => refusal(wire::NO_SUCH_METHOD, "Method not found"),
        };
        match self.write(line).await {
            Err(error) if error.code() == Code::HostTimeout => Err(error),
            // With its input closed, the agent may have more to say.
            _ => Ok(Vec::new()),
        }
    }

    /// Gives the review, or else the result that needs none.
    async fn on_ask(&self, id: Value, Ask { tool_call, options }: Ask) -> Result<HostEvent, Value> {
        let (call, cwd) = {
            let state = &mut *self.state();
            let noted =
                state.turn.as_mut().map(|(_, turn)| turn.note_call(tool_call.clone(), true));
            (noted.unwrap_or(tool_call), state.gate.cwd.clone())
        };
        let name = call.tool_call_id.clone();
        let subject = Box::new(describe(self.agent, call, &options, &cwd).await);
        let request = Request { id, call: name, options, likeness: likeness(&subject) };
        let mut state = self.state();
        let turn = match &state.turn {
            Some((_, turn)) if !turn.is_cancelled && state.requests.len() < MOST_REQUESTS => {
                turn.id
            }
            _ => return Err(request.result(None)),
        };
        if subject.choices.contains(&Choice::Accept) && state.gate.allows(&subject) {
            return Err(request.result(Some("allow_once")));
        }
        // An agent may use an id again.
        let name = state.next_id().to_string();
        state.requests.insert(name.clone(), request);
        Ok(HostEvent::Review { turn, request: name, subject })
    }

    async fn write(&self, mut message: Value) -> Result<(), Error> {
        message["jsonrpc"] = "2.0".into();
        match timeout(PATIENCE, self.tree.write_line(message.to_string())).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(self.exited().await),
            Err(_) => Err(self.silent("read its input")),
        }
    }

    async fn exited(&self) -> Error {
        Error::new(Code::HostExited, describe_exit(&self.name, &self.tree).await)
    }

    fn silent(&self, what: &str) -> Error {
        let what = format!("{} did not {what} within {} s", self.name, PATIENCE.as_secs());
        Error::new(Code::HostTimeout, with_stderr(what, &self.tree))
    }
}
