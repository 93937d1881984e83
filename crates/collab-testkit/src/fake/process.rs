//! What a real host would keep in its process: the conversation that it has open, and the turn that runs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use collab_core::{Code, Error, TurnId};
use harness_session::host::{HostEvent, Launch, Opened, Recorded, Start};
use harness_session::{Decision, Outcome, Prompt, SteerFate};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::AbortHandle;

use super::script::Player;
use super::world::{Said, Saved, World, push_within};

#[derive(Debug)]
pub(super) struct Process {
    pub(super) launch: Launch,
    pub(super) persistent: bool,
    native_id: OnceLock<String>,
    inner: Mutex<Inner>,
}

#[derive(Debug)]
struct Inner {
    /// Gone once the process has ended.
    events: Option<mpsc::Sender<HostEvent>>,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running {
    turn: TurnId,
    task: AbortHandle,
    interrupt: Arc<Notify>,
    steers: VecDeque<(TurnId, Prompt)>,
    review: Option<(String, oneshot::Sender<Decision>)>,
}

impl Process {
    pub(super) fn new(launch: Launch, persistent: bool, events: mpsc::Sender<HostEvent>) -> Self {
        let inner = Mutex::new(Inner { events: Some(events), running: None });
        Self { launch, persistent, native_id: OnceLock::new(), inner }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn native_id(&self) -> &str {
        self.native_id.get().map_or("", String::as_str)
    }

    pub(super) fn events(&self) -> Result<mpsc::Sender<HostEvent>, Error> {
        self.inner().events.clone().ok_or_else(|| Error::new(Code::HostExited, "fake has exited"))
    }

    pub(super) async fn emit(&self, event: HostEvent) {
        if let Ok(events) = self.events() {
            let _ = events.send(event).await;
        }
    }

    pub(super) fn end(&self) {
        let mut inner = self.inner();
        inner.events = None;
        if let Some(running) = inner.running.take() {
            running.task.abort();
        }
    }

    pub(super) fn open(&self, world: &World) -> Result<Opened, Error> {
        self.events()?;
        let mut state = world.state();
        let new_id = || uuid::Uuid::new_v4().to_string();
        let native_id = match &self.launch.start {
            Start::New => new_id(),
            Start::Resume(id) => {
                if state.processes.values().any(|other| other.native_id() == id) {
                    let message = format!("another fake process holds conversation {id}");
                    return Err(Error::new(Code::ConversationInUse, message));
                }
                if state.saved(id)?.archived {
                    return Err(Error::new(
                        Code::ConversationArchived,
                        format!("conversation {id} is archived"),
                    ));
                }
                id.clone()
            }
            Start::Fork { parent, .. } => {
                let (id, copy) = (new_id(), state.saved(parent)?.clone());
                state.conversations.insert(id.clone(), copy);
                id
            }
        };
        let native_id =
            self.native_id.get_or_init(|| state.next_native_id.take().unwrap_or(native_id));
        let permissions = self.launch.settings.permissions.clone();
        Ok(Opened::new(native_id, env!("CARGO_PKG_VERSION"), permissions))
    }

    /// Starts a turn, in place of any that the test has ended with an event of its own.
    pub(super) fn begin(
        self: &Arc<Self>,
        world: &Arc<World>,
        turn: TurnId,
        prompt: &Prompt,
        is_steer: bool,
    ) -> Result<(), Error> {
        self.events()?;
        self.save(world, turn, prompt, Recorded::Unfinished);
        let interrupt = Arc::new(Notify::new());
        let player = Player { world: Arc::clone(world), process: Arc::clone(self), turn };
        // Locked first, so that the task finds itself running.
        let mut inner = self.inner();
        let task = tokio::spawn(player.run(prompt.clone(), is_steer, Arc::clone(&interrupt)));
        let running = Running {
            turn,
            task: task.abort_handle(),
            interrupt,
            steers: VecDeque::new(),
            review: None,
        };
        if let Some(replaced) = inner.running.replace(running) {
            replaced.task.abort();
        }
        Ok(())
    }

    pub(super) fn steer(
        self: &Arc<Self>,
        world: &Arc<World>,
        steer: TurnId,
        prompt: &Prompt,
    ) -> Result<(), Error> {
        if let Some(running) = &mut self.inner().running {
            running.steers.push_back((steer, prompt.clone()));
            return Ok(());
        }
        self.begin(world, steer, prompt, true)
    }

    pub(super) fn interrupt(&self, turn: TurnId) {
        if let Some(running) = self.inner().running.as_ref().filter(|running| running.turn == turn)
        {
            running.interrupt.notify_one();
        }
    }

    pub(super) fn await_decision(&self, request: &str) -> oneshot::Receiver<Decision> {
        let (sender, decision) = oneshot::channel();
        if let Some(running) = &mut self.inner().running {
            running.review = Some((request.to_owned(), sender));
        }
        decision
    }

    /// A decision on a request that the test injected has nowhere to go, and counts as delivered.
    pub(super) fn answer(&self, request: &str, decision: &Decision) -> Result<(), Error> {
        self.events()?;
        if let Some(running) = &mut self.inner().running
            && let Some((_, waiting)) = running.review.take_if(|(name, _)| name == request)
        {
            let _ = waiting.send(decision.clone());
        }
        Ok(())
    }

    /// The next steer that waits. With none, the turn is over, and a later steer gets a turn of its own.
    pub(super) fn next_steer(&self) -> Option<(TurnId, Prompt)> {
        let mut inner = self.inner();
        let steer = inner.running.as_mut()?.steers.pop_front();
        if steer.is_none() {
            inner.running = None;
        }
        steer
    }

    /// Saves a turn's end, drops the steers that still wait, and says so.
    pub(super) async fn finish(&self, world: &World, turn: TurnId, outcome: Outcome) {
        let running = self.inner().running.take_if(|running| running.turn == turn);
        let outcome = Box::new(outcome);
        if let Some(saved) = world.state().conversations.get_mut(self.native_id()) {
            saved.rewrite(turn, &Recorded::Ended(outcome.clone()));
        }
        for (steer, _) in running.into_iter().flat_map(|running| running.steers) {
            self.emit(HostEvent::SteerSettled(steer, SteerFate::Dropped)).await;
        }
        self.emit(HostEvent::TurnEnded(turn, outcome)).await;
    }

    /// As on the real hosts, a conversation is first saved with its first prompt.
    pub(super) fn save(&self, world: &World, id: TurnId, prompt: &Prompt, recorded: Recorded) {
        if !self.persistent {
            return;
        }
        let mut state = world.state();
        let (written, memory) = (state.next_serial(), state.memory);
        let new = || Saved {
            cwd: self.launch.cwd.clone(),
            written,
            archived: false,
            prompts: VecDeque::new(),
        };
        let saved = state.conversations.entry(self.native_id().to_owned()).or_insert_with(new);
        saved.written = written;
        push_within(
            &mut saved.prompts,
            Said { id, text: prompt.text().to_owned(), recorded },
            memory,
        );
    }

    pub(super) fn history(&self, world: &World, ids: &[TurnId]) -> Vec<Recorded> {
        let state = world.state();
        let saved = state.conversations.get(self.native_id());
        let find = |id: &TurnId| saved?.prompts.iter().rfind(|said| said.id == *id);
        ids.iter()
            .map(|id| find(id).map_or(Recorded::Absent, |said| said.recorded.clone()))
            .collect()
    }
}
