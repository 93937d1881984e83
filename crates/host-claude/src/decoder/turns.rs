//! Which turn the host works on. Only the ids that it echoes say so: one result may answer several
//! prompts, a prompt may get none, and a result may answer nobody.

use std::{collections::HashMap, mem};

use collab_core::TurnId;
use harness_session::{Failure, FailureKind, Outcome, SteerFate, Usage, host::HostEvent};

use super::{Step, outcome::Clues};
use crate::wire::inbound::{Lifecycle, TurnResult};

/// What we sent under an id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sent {
    Prompt,
    Steer,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Sent, and not yet taken up by the host.
    waiting: HashMap<TurnId, Sent>,
    /// The turns of ours that the host works on. There are several when it merged their prompts.
    ours: Vec<TurnId>,
    /// The turn that the host began by itself.
    hosts: Option<TurnId>,
    /// The host has begun a turn before any of ours, and has not shown any work in it yet.
    is_idling: bool,
    /// The steers that the running turn took in. The result of a turn of the host's names only them.
    absorbed: Vec<TurnId>,
    latest: Option<TurnId>,
    /// The id of the last result, by which a repeat is known.
    last_result: String,
    /// A failure that named no prompt. It is a turn's only once the host gives that turn up.
    unclaimed: Option<Outcome>,
    pub(super) clues: Clues,
}

impl Turns {
    pub(super) fn expect(&mut self, id: TurnId, sent: Sent) {
        self.waiting.insert(id, sent);
    }

    pub(super) fn running(&self) -> Option<TurnId> {
        self.ours.last().copied().or(self.hosts)
    }

    /// The turn that runs, else the one that is about to, else the one that ran last.
    pub(super) fn nearest(&self) -> Option<TurnId> {
        let next = || self.waiting.iter().find(|(_, sent)| **sent == Sent::Prompt);
        self.running().or_else(|| next().map(|(id, _)| *id)).or(self.latest)
    }

    pub(super) fn is_open(&self, id: TurnId) -> bool {
        self.waiting.contains_key(&id) || self.ours.contains(&id) || self.hosts == Some(id)
    }

    /// The host announces each turn after it has named the prompts that start it.
    ///
    /// On a resume it may run an empty turn, only to note that its background commands are gone. So
    /// the first counts only once it [shows work](Self::show_work).
    pub(super) fn announce(&mut self, steps: &mut Vec<Step>) {
        self.is_idling = self.latest.is_none();
        if !self.is_idling {
            self.begin_hosts(steps);
        }
    }

    pub(super) fn show_work(&mut self, steps: &mut Vec<Step>) {
        if mem::take(&mut self.is_idling) {
            self.begin_hosts(steps);
        }
    }

    fn begin_hosts(&mut self, steps: &mut Vec<Step>) {
        if self.running().is_none() {
            let id = TurnId::random();
            (self.hosts, self.latest) = (Some(id), Some(id));
            steps.push(Step::Emit(HostEvent::HostTurnBegan(id)));
        }
    }

    /// The host names these prompts as taken up.
    pub(super) fn take_up(&mut self, ids: &[String], steps: &mut Vec<Step>) {
        for id in ids.iter().filter_map(|id| id.parse().ok()) {
            let Some(sent) = self.waiting.remove(&id) else { continue };
            if sent == Sent::Steer && self.running().is_some() {
                self.absorbed.push(id);
                steps.push(Step::Emit(HostEvent::SteerSettled(id, SteerFate::Absorbed)));
                continue;
            }
            if sent == Sent::Steer {
                steps.push(Step::Emit(HostEvent::SteerSettled(id, SteerFate::OwnTurn)));
            }
            self.ours.push(id);
            self.latest = Some(id);
            steps.push(Step::Emit(HostEvent::TurnBegan(id)));
        }
    }

    pub(super) fn advance(&mut self, lifecycle: &Lifecycle, steps: &mut Vec<Step>) {
        let Lifecycle { command_uuid, state } = lifecycle;
        if state == "started" {
            return self.take_up(std::slice::from_ref(command_uuid), steps);
        }
        let Ok(id) = command_uuid.parse() else { return };
        if !matches!(state.as_str(), "completed" | "cancelled" | "discarded" | "refused") {
            return;
        }
        let outcome = match self.waiting.remove(&id) {
            Some(Sent::Steer) => {
                return steps.push(Step::Emit(HostEvent::SteerSettled(id, SteerFate::Dropped)));
            }
            // A prompt that never started gets no result.
            Some(Sent::Prompt) if state == "cancelled" => Outcome::interrupted(""),
            Some(Sent::Prompt) => {
                let message = format!("Claude Code did not run the prompt, and calls it {state}");
                Outcome::failed(Failure::new(FailureKind::Other, message))
            }
            None => match self.unclaimed.take_if(|_| self.ours.contains(&id)) {
                Some(failure) => failure,
                None => return,
            },
        };
        self.ours.retain(|ours| *ours != id);
        steps.push(Step::Emit(HostEvent::TurnEnded(id, Box::new(outcome))));
    }

    /// Ends the turns that `result` is for. False if there are none.
    pub(super) fn end(&mut self, result: TurnResult, steps: &mut Vec<Step>) -> bool {
        if !result.uuid.is_empty() && result.uuid == self.last_result {
            return false;
        }
        self.last_result.clone_from(&result.uuid);
        if mem::take(&mut self.is_idling)
            && result.user_message_uuids.is_empty()
            && !result.is_error
        {
            return true;
        }
        self.take_up(&result.user_message_uuids, steps);
        let named: Vec<TurnId> =
            result.user_message_uuids.iter().filter_map(|id| id.parse().ok()).collect();
        let mut ended: Vec<_> = self.ours.extract_if(.., |id| named.contains(id)).collect();
        if named.is_empty()
            || !ended.is_empty()
            || self.absorbed.iter().any(|id| named.contains(id))
        {
            ended.splice(..0, self.hosts.take());
        }

        let Some(last) = ended.pop() else {
            if named.is_empty() && result.is_error && !self.ours.is_empty() {
                self.unclaimed = Some(mem::take(&mut self.clues).outcome(result));
            }
            return false;
        };
        self.unclaimed = None;
        self.absorbed.clear();
        let outcome = mem::take(&mut self.clues).outcome(result);
        for id in ended {
            // What the turns used together is counted once.
            let mut shared = outcome.clone();
            shared.usage = Usage::default();
            steps.push(Step::Emit(HostEvent::TurnEnded(id, Box::new(shared))));
        }
        steps.push(Step::Emit(HostEvent::TurnEnded(last, Box::new(outcome))));
        true
    }
}
