//! How the tasks on a node share its slots: the oldest offer goes first.

use std::collections::BTreeMap;

use collab_core::task::TaskId;
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use super::NodeEvent;
use crate::machine::{Agenda, Batch, State};

/// The most refusals of one task that a node publishes.
const REFUSALS: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Demands {
    /// None, once the node drains.
    pub slots: usize,
    pub tasks: BTreeMap<TaskId, Demand>,
}

impl Demands {
    /// How many attempts the node attends to. A task that is not read yet may have one.
    pub(super) fn running(&self) -> usize {
        let is_unread = |demand: &Demand| demand.oldest_offer == Some(Timestamp::MIN);
        self.tasks.values().map(|demand| demand.attended + usize::from(is_unread(demand))).sum()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Demand {
    attended: usize,
    oldest_offer: Option<Timestamp>,
    /// The offers that the node cannot take, each with the reason.
    pub refusals: BTreeMap<String, String>,
}

/// One task's part. Dropping it frees that task's slots.
#[derive(Debug)]
pub(crate) struct Share {
    task: TaskId,
    demands: watch::Sender<Demands>,
    changes: watch::Receiver<Demands>,
    events: mpsc::Sender<NodeEvent>,
}

impl Share {
    /// Until the task is read, it may have the oldest offer and any number of attempts.
    pub(super) fn new(
        task: TaskId,
        demands: &watch::Sender<Demands>,
        events: mpsc::Sender<NodeEvent>,
    ) -> Self {
        let unread = Demand { oldest_offer: Some(Timestamp::MIN), ..Demand::default() };
        demands.send_modify(|all| _ = all.tasks.insert(task.clone(), unread));
        Self { task, demands: demands.clone(), changes: demands.subscribe(), events }
    }

    pub(crate) fn publish(&mut self, state: &State, agenda: &Agenda) {
        let named = |(&place, why): (&usize, &String)| {
            (state.attempt_id(place, state.subtasks[place].number()).to_string(), why.clone())
        };
        let demand = Demand {
            attended: agenda.attended(),
            oldest_offer: agenda.oldest_offer(state, &Batch::default()),
            refusals: agenda.refusals.iter().take(REFUSALS).map(named).collect(),
        };
        self.demands.send_if_modified(|all| {
            all.tasks.insert(self.task.clone(), demand.clone()) != Some(demand)
        });
        self.changes.mark_unchanged();
    }

    /// Takes a slot for an offer of this age, if one is free and no other task has an older offer.
    /// With `is_swap`, it is the slot of an attempt of this task that ends in the same commit.
    pub(crate) fn reserve(&mut self, offered: Timestamp, is_swap: bool) -> bool {
        self.demands.send_if_modified(|Demands { slots, tasks: all }| {
            let attended: usize = all.values().map(|demand| demand.attended).sum();
            let is_full = attended.saturating_sub(is_swap.into()) >= *slots;
            let is_older = |(task, demand): (&TaskId, &Demand)| {
                *task != self.task && demand.oldest_offer.is_some_and(|other| other < offered)
            };
            let is_turn = !is_full && !all.iter().any(is_older);
            all.entry(self.task.clone()).or_default().attended += usize::from(is_turn && !is_swap);
            is_turn
        })
    }

    pub(crate) async fn changed(&mut self) {
        // It holds a sender itself, so the channel stays open.
        let _ = self.changes.changed().await;
    }

    pub(crate) async fn tell(&self, event: NodeEvent) {
        // A node that no longer listens is about to drop this task's driver.
        let _ = self.events.send(event).await;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.demands.send_modify(|all| _ = all.tasks.remove(&self.task));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_needs_no_free_slot_but_heeds_a_drain_and_an_older_offer() {
        let demands = watch::Sender::new(Demands { slots: 1, ..Demands::default() });
        let share = |task: &str| Share::new(task.parse().unwrap(), &demands, mpsc::channel(1).0);
        let (mut own, now) = (share("own"), Timestamp::UNIX_EPOCH);
        assert!(own.reserve(now, false) && !own.reserve(now, false));
        assert!(own.reserve(now, true));
        assert_eq!(demands.borrow().tasks[&own.task].attended, 1);

        let older = share("older");
        assert!(!own.reserve(now, true));
        drop(older);
        demands.send_modify(|all| all.slots = 0);
        assert!(!own.reserve(now, true));
    }
}
