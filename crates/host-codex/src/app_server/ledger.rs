//! What a client knows at first hand: its threads, their latest turns, and the server's open requests.

use std::collections::{HashMap, VecDeque};

use super::{
    Error, TurnState,
    protocol::{RequestId, Turn, TurnStatus},
};

const TURNS_KEPT: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) exited: Option<String>,
    pub(super) pinned: bool,
    pub(super) one_thread: bool,
    /// Requests to open a thread, less those that the server refused.
    pub(super) openings: usize,
    threads: HashMap<String, Thread>,
    asks: HashMap<RequestId, OpenAsk>,
    serial: u64,
}

#[derive(Debug)]
struct OpenAsk {
    serial: u64,
    thread: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Thread {
    /// A turn can start before the reply that makes its thread ours.
    owned: bool,
    /// Requests to start a turn that have no reply yet.
    pub(super) starting: usize,
    /// The next turn to start is a shell turn.
    pub(super) shell_requested: bool,
    turns: VecDeque<LiveTurn>,
}

#[derive(Debug)]
struct LiveTurn {
    id: String,
    serial: u64,
    shell: bool,
    state: TurnState,
}

impl Thread {
    pub(super) fn is_idle(&self) -> bool {
        self.starting == 0 && !self.shell_requested && self.running().is_none()
    }

    pub(super) fn runs_shell(&self) -> bool {
        self.shell_requested || self.running().is_some_and(|turn| turn.shell)
    }

    fn running(&self) -> Option<&LiveTurn> {
        self.turns.back().filter(|turn| !matches!(turn.state, TurnState::Ended(_)))
    }
}

impl Ledger {
    pub(super) fn own(&mut self, thread: &str) {
        self.threads.entry(thread.to_owned()).or_default().owned = true;
    }

    pub(super) fn disown(&mut self, thread: &str) {
        self.threads.remove(thread);
    }

    pub(super) fn owned(&mut self, thread: &str) -> Result<&mut Thread, Error> {
        let found = self.threads.get_mut(thread).filter(|thread| thread.owned);
        found.ok_or_else(|| Error::NotOwned(format!("thread {thread:?}")))
    }

    pub(super) fn turn_accepted(&mut self, thread: &str, turn: &str) {
        self.turn(thread, turn);
    }

    pub(super) fn turn_started(&mut self, thread: &str, turn: &str) {
        let state = self.turn(thread, turn);
        if *state == TurnState::Starting {
            *state = TurnState::Running;
        }
    }

    pub(super) fn turn_ended(&mut self, thread: &str, turn: &Turn) {
        if self.owned(thread).is_err() {
            return self.disown(thread);
        }
        let state = self.turn(thread, &turn.id);
        if !matches!(state, TurnState::Ended(_)) {
            *state = TurnState::Ended(turn.status.clone());
        }
    }

    fn turn(&mut self, thread: &str, id: &str) -> &mut TurnState {
        let thread = self.threads.entry(thread.to_owned()).or_default();
        let at = thread.turns.iter().position(|turn| turn.id == id).unwrap_or_else(|| {
            if thread.turns.len() == TURNS_KEPT {
                thread.turns.pop_front();
            }
            self.serial += 1;
            thread.turns.push_back(LiveTurn {
                id: id.to_owned(),
                serial: self.serial,
                shell: std::mem::take(&mut thread.shell_requested),
                state: TurnState::Starting,
            });
            thread.turns.len() - 1
        });
        &mut thread.turns[at].state
    }

    pub(super) fn state(&self, thread: &str, id: &str) -> Result<TurnState, Error> {
        let turns = self.threads.get(thread).filter(|thread| thread.owned);
        let turn = turns.and_then(|thread| thread.turns.iter().find(|turn| turn.id == id));
        let asks = || self.asks.values().any(|ask| ask.thread.as_deref() == Some(thread));
        match (turn.map(|turn| &turn.state), &self.exited) {
            (None, _) => Err(Error::NotOwned(format!("turn {id:?} of thread {thread:?}"))),
            (Some(ended @ TurnState::Ended(_)), _) => Ok(ended.clone()),
            (Some(_), Some(last_words)) => Err(Error::Exited(last_words.clone())),
            (Some(_), None) if asks() => Ok(TurnState::Waiting),
            (Some(state), None) => Ok(state.clone()),
        }
    }

    pub(super) fn ending(&self, thread: &str, id: &str) -> Option<Result<TurnStatus, Error>> {
        match self.state(thread, id) {
            Ok(TurnState::Ended(status)) => Some(Ok(status)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        }
    }

    pub(super) fn oldest_turn(&self, thread: &str) -> Option<String> {
        Some(self.threads.get(thread)?.turns.front()?.id.clone())
    }

    /// A mark that every later turn is after.
    pub(super) fn mark(&self) -> u64 {
        self.serial
    }

    pub(super) fn shell_turn_after(&self, thread: &str, mark: u64) -> Option<String> {
        let mut turns = self.threads.get(thread)?.turns.iter();
        turns.find(|turn| turn.shell && turn.serial > mark).map(|turn| turn.id.clone())
    }

    /// The request's serial number, or none for a repeat of one that is open.
    pub(super) fn asked(&mut self, id: &RequestId, thread: Option<&str>) -> Option<u64> {
        if self.asks.contains_key(id) {
            return None;
        }
        self.serial += 1;
        let ask = OpenAsk { serial: self.serial, thread: thread.map(str::to_owned) };
        self.asks.insert(id.clone(), ask);
        Some(self.serial)
    }

    pub(super) fn resolved(&mut self, id: &RequestId) {
        self.asks.remove(id);
    }

    /// Takes the one right to reply to a request.
    pub(super) fn claim(&mut self, id: &RequestId, serial: u64) -> bool {
        self.asks.get(id).is_some_and(|ask| ask.serial == serial) && self.asks.remove(id).is_some()
    }
}
