//! The simulated agent: its process trees, its work, and the history that it saves.

use std::collections::VecDeque;

use collab_core::TurnId;
use harness_session::{
    Budget, Choice, Decision, Failure, FailureKind, Outcome, ReviewKind, SteerFate, Subject, Usage,
    host::{Activity, HostEvent, Recorded},
};
use tokio::sync::mpsc;

use crate::{
    schedule::{Fault, Point},
    world::{Pid, World},
};

#[derive(Default)]
pub struct Agent {
    pub trees: Vec<Tree>,
    /// What is on disk. A conversation with no row was never saved.
    pub conversations: Vec<Vec<(TurnId, Recorded)>>,
    /// Each turn that really ended, whether or not that was saved or heard.
    pub ended: Vec<(TurnId, Outcome)>,
    /// Whether the events were so garbled that only a stop may end a turn.
    pub has_garbled: bool,
}

#[derive(Default)]
pub struct Tree {
    pub owner: Pid,
    /// None once the tree is dead.
    pub output: Option<mpsc::Sender<HostEvent>>,
    pub conversation: Option<usize>,
    pub outbox: VecDeque<HostEvent>,
    pub prompts: VecDeque<TurnId>,
    pub steers: VecDeque<TurnId>,
    work: Option<Work>,
    written: Vec<HostEvent>,
    unsaved: VecDeque<(TurnId, Recorded)>,
    requests: usize,
}

struct Work {
    turn: TurnId,
    steps_left: usize,
    is_own_idea: bool,
    is_interrupted: bool,
    awaited: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Move {
    Work,
    Emit,
    Save,
}

impl Agent {
    pub fn saved(&self, id: TurnId) -> Recorded {
        let row = self.conversations.iter().flatten().rfind(|(row, _)| *row == id);
        row.map_or(Recorded::Absent, |(_, recorded)| recorded.clone())
    }
}

impl Tree {
    pub fn new(owner: Pid, output: mpsc::Sender<HostEvent>) -> Self {
        Self { owner, output: Some(output), ..Self::default() }
    }

    pub fn is_alive(&self) -> bool {
        self.output.is_some()
    }

    pub fn moves(&self) -> impl Iterator<Item = Move> {
        let can_work = match &self.work {
            Some(work) => work.awaited.is_none() || work.is_interrupted,
            None => !self.prompts.is_empty() || !self.steers.is_empty(),
        };
        let moves = [
            (can_work, Move::Work),
            (!self.outbox.is_empty(), Move::Emit),
            (!self.unsaved.is_empty(), Move::Save),
        ];
        moves.into_iter().filter_map(|(can, next)| (can && self.is_alive()).then_some(next))
    }

    pub fn interrupt(&mut self, turn: TurnId) {
        if let Some(work) = self.work.as_mut().filter(|work| work.turn == turn) {
            work.is_interrupted = true;
        }
    }

    /// Says whether it was waiting for this.
    pub fn take_decision(&mut self, request: &str, decision: &Decision) -> bool {
        let Some(work) = &mut self.work else { return false };
        let awaited = work.awaited.take_if(|awaited| awaited == request).is_some();
        work.is_interrupted |= awaited && *decision == Decision::Cancel;
        awaited
    }
}

/// What a review says, which is unique although each tree counts its requests from 1.
pub fn summary(tree: usize, request: &str) -> String {
    format!("request {request} of tree {tree}")
}

/// Each of the agent's model requests uses one token.
pub fn budget(requests: u64) -> Budget {
    let mut budget = Budget::default();
    budget.tokens = Some(requests);
    budget
}

impl World {
    pub fn move_agent(&mut self, tree: usize, next: Move) {
        self.note(format_args!("tree {tree} {next:?}"));
        match next {
            Move::Work => match self.agent.trees[tree].work.take() {
                Some(work) => self.work_on(tree, work),
                None => self.begin_turn(tree),
            },
            Move::Emit => self.emit(tree),
            Move::Save => {
                let rows = usize::from(self.one_in(8));
                self.save(tree, rows);
            }
        }
    }

    /// Its last words may or may not have been written, and what it had not saved is gone.
    pub fn kill_tree(&mut self, tree: usize) {
        let tree = &mut self.agent.trees[tree];
        let Some(output) = tree.output.take() else { return };
        let written = self.dice.usize(..=tree.outbox.len());
        for event in tree.outbox.drain(..written).chain([HostEvent::Exited("killed".to_owned())]) {
            let _ = output.try_send(event);
        }
        tree.unsaved.clear();
    }

    pub fn kill_trees_of(&mut self, owner: Pid) {
        for tree in 0..self.agent.trees.len() {
            if self.agent.trees[tree].owner == owner {
                self.kill_tree(tree);
            }
        }
    }

    pub fn save(&mut self, tree: usize, at_most: usize) {
        let tree = &mut self.agent.trees[tree];
        if let Some(conversation) = tree.conversation {
            let rows = tree.unsaved.drain(..at_most.min(tree.unsaved.len()));
            self.agent.conversations[conversation].extend(rows);
        }
    }

    fn record(&mut self, tree: usize, id: TurnId, recorded: Recorded) {
        self.agent.trees[tree].unsaved.push_back((id, recorded));
        if !self.setup.history_lags {
            self.save(tree, 1);
        }
    }

    fn say(&mut self, tree: usize, event: HostEvent) {
        self.agent.trees[tree].outbox.push_back(event);
    }

    fn begin_turn(&mut self, tree: usize) {
        let turn = if let Some(steer) = self.agent.trees[tree].steers.pop_front() {
            self.say(tree, HostEvent::SteerSettled(steer, SteerFate::OwnTurn));
            steer
        } else {
            self.agent.trees[tree].prompts.pop_front().expect("it had a move")
        };
        self.record(tree, turn, Recorded::Unfinished);
        self.say(tree, HostEvent::TurnBegan(turn));
        self.set_to_work(tree, turn, false);
    }

    fn set_to_work(&mut self, tree: usize, turn: TurnId, is_own_idea: bool) {
        let steps_left = if self.is_calm { 0 } else { self.dice.usize(..7) };
        let work = Work { turn, steps_left, is_own_idea, is_interrupted: false, awaited: None };
        self.agent.trees[tree].work = Some(work);
    }

    fn work_on(&mut self, tree: usize, mut work: Work) {
        let turn = work.turn;
        if work.is_interrupted || work.steps_left == 0 {
            return self.end_turn(tree, work);
        }
        work.steps_left -= 1;
        let event = if let Some(steer) = self.agent.trees[tree].steers.pop_front() {
            self.record(tree, steer, Recorded::Absorbed);
            HostEvent::SteerSettled(steer, SteerFate::Absorbed)
        } else if !work.is_own_idea && self.one_in(3) {
            self.agent.trees[tree].requests += 1;
            let request = self.agent.trees[tree].requests.to_string();
            let choices = [Choice::Accept, Choice::Decline, Choice::Cancel];
            let mut subject = Subject::new(ReviewKind::Command, summary(tree, &request), choices);
            subject.command =
                self.dice.choice(["good", "good; bad", "good; other"]).map(str::to_owned);
            work.awaited = Some(request.clone());
            HostEvent::Review { turn, request, subject: Box::new(subject) }
        } else if self.setup.is_unattended && self.one_in(2) {
            let mut usage = Usage::default();
            usage.output_tokens = 1;
            HostEvent::Activity(turn, Activity::Used(usage))
        } else if self.one_in(2) {
            HostEvent::Activity(turn, Activity::Text("so far".to_owned()))
        } else {
            let id = work.steps_left.to_string();
            HostEvent::Activity(turn, Activity::Message { text: format!("message {id}"), id })
        };
        self.say(tree, event);
        self.agent.trees[tree].work = Some(work);
    }

    fn end_turn(&mut self, tree: usize, work: Work) {
        let text = format!("answer {}", self.agent.ended.len());
        let outcome = if work.is_interrupted {
            if let Some(request) = work.awaited {
                self.say(tree, HostEvent::ReviewWithdrawn(request));
            }
            while let Some(steer) = self.agent.trees[tree].steers.pop_front() {
                self.say(tree, HostEvent::SteerSettled(steer, SteerFate::Dropped));
            }
            Outcome::interrupted(text)
        } else if !self.is_calm && self.one_in(10) {
            Outcome::failed(Failure::new(FailureKind::Overload, text))
        } else {
            Outcome::completed(text)
        };
        self.agent.ended.push((work.turn, outcome.clone()));
        if !work.is_own_idea {
            self.record(tree, work.turn, Recorded::Ended(Box::new(outcome.clone())));
        }
        self.say(tree, HostEvent::TurnEnded(work.turn, Box::new(outcome)));
        if !self.is_calm && self.one_in(12) {
            let turn = TurnId::random();
            self.say(tree, HostEvent::HostTurnBegan(turn));
            self.set_to_work(tree, turn, true);
        }
    }

    fn emit(&mut self, index: usize) {
        let fault = self.spring_trap(Point::Emit);
        let tree = &mut self.agent.trees[index];
        let event = match fault {
            Some(Fault::PowerCut) => return self.cut_power(),
            Some(Fault::HostDies) => return self.kill_tree(index),
            Some(Fault::Repeat) => self.dice.choice(&tree.written).cloned(),
            Some(Fault::Reorder) => tree.outbox.pop_back(),
            Some(Fault::Drop) => tree.outbox.pop_front().and(None),
            _ => tree.outbox.pop_front(),
        };
        self.agent.has_garbled |= matches!(fault, Some(Fault::Reorder | Fault::Drop));
        if let (Some(event), Some(output)) = (event, &tree.output) {
            tree.written.push(event.clone());
            // The channel has room for a whole run, so this fails only when nobody listens.
            let _ = output.try_send(event);
        }
    }
}
