//! What outlives a fake host's connections: its conversations, and the test's orders.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use collab_core::{Code, Error, TurnId};
use harness_session::host::Recorded;
use proc_group::StopReport;
use tokio::sync::Notify;

use super::process::Process;
use super::{Call, Fault, Method, WeakStop};

#[derive(Debug, Default)]
pub(super) struct World {
    state: Mutex<State>,
    pub(super) called: Notify,
    released: Notify,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) calls: VecDeque<Call>,
    pub(super) faults: Vec<(Method, Fault)>,
    pub(super) weak_stops: VecDeque<WeakStop>,
    pub(super) next_native_id: Option<String>,
    pub(super) conversations: HashMap<String, Saved>,
    /// Those that run, by the order of their starts.
    pub(super) processes: BTreeMap<u64, Arc<Process>>,
    /// How many calls, and how many prompts of each conversation, are kept.
    pub(super) memory: Option<usize>,
    released: HashSet<String>,
    serial: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Saved {
    pub(super) cwd: PathBuf,
    pub(super) written: u64,
    pub(super) archived: bool,
    pub(super) prompts: VecDeque<Said>,
}

#[derive(Debug, Clone)]
pub(super) struct Said {
    pub(super) id: TurnId,
    pub(super) text: String,
    pub(super) recorded: Recorded,
}

impl State {
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn saved(&self, native_id: &str) -> Result<&Saved, Error> {
        self.conversations.get(native_id).ok_or_else(|| {
            Error::new(Code::UnknownConversation, format!("fake has no conversation {native_id}"))
        })
    }

    pub(super) fn stop_report(&mut self) -> StopReport {
        self.weak_stops.pop_front().map_or_else(StopReport::nothing_running, WeakStop::report)
    }
}

impl Saved {
    pub(super) fn rewrite(&mut self, id: TurnId, recorded: &Recorded) {
        if let Some(said) = self.prompts.iter_mut().rfind(|said| said.id == id) {
            said.recorded = recorded.clone();
        }
    }
}

impl World {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn release(&self, name: &str) {
        self.state().released.insert(name.to_owned());
        self.released.notify_waiters();
    }

    pub(super) async fn wait_for_release(&self, name: &str) {
        loop {
            let released = self.released.notified();
            if self.state().released.contains(name) {
                return;
            }
            released.await;
        }
    }

    pub(super) fn end_process(&self, id: u64) {
        let process = self.state().processes.remove(&id);
        if let Some(process) = process {
            process.end();
        }
    }

    /// Records a call and does its `work`, as far as the fault that waits for it allows. A call that can be ignored
    /// gives the result for that.
    pub(super) async fn serve<T>(
        &self,
        call: Call,
        ignored: Option<T>,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.note(call) {
            None => work(),
            Some(Fault::Fail(error)) => Err(error),
            Some(Fault::FailAfter(error)) => work().and(Err(error)),
            Some(Fault::Ignore) => ignored.map_or_else(work, Ok),
            Some(Fault::Hold(name)) => {
                self.wait_for_release(&name).await;
                work()
            }
            Some(Fault::HoldReply(name)) => {
                let result = work();
                self.wait_for_release(&name).await;
                result
            }
        }
    }

    fn note(&self, call: Call) -> Option<Fault> {
        let mut state = self.state();
        let due = state.faults.iter().position(|(method, _)| *method == call.method());
        let memory = state.memory;
        push_within(&mut state.calls, call, memory);
        self.called.notify_waiters();
        due.map(|index| state.faults.remove(index).1)
    }
}

pub(super) fn push_within<T>(items: &mut VecDeque<T>, item: T, limit: Option<usize>) {
    items.push_back(item);
    if limit.is_some_and(|limit| items.len() > limit) {
        items.pop_front();
    }
}
