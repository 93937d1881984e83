//! What a task does next. Nothing in here has I/O or a clock.
//!
//! ```text
//! input ──▶ decide ──▶ events ──▶ commit ──▶ State::apply ──▶ due ──▶ an action, whose result is an input
//! ```
//!
//! Coordinators, nodes and a person's commands all run this one machine, each as an [`Actor`]. The
//! [`Agenda`] is what one of them remembers between steps, and losing it loses nothing.

mod agenda;
mod amend;
mod attempt;
mod batch;
mod calls;
mod decide;
mod due;
mod event;
mod judging;
mod mail;
mod queue;
mod refusal;
mod state;
mod work;

use std::collections::BTreeSet;

use proc_group::MachineId;

pub(crate) use self::{
    agenda::*, amend::*, attempt::*, batch::*, calls::*, decide::*, due::*, event::*, judging::*,
    mail::*, refusal::*, state::*, work::*,
};
pub use self::{amend::Amended, judging::Ruling};

/// A subtask's index in [`State::subtasks`]. An amendment never changes it.
pub(crate) type Place = usize;

/// Who runs the machine.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Actor {
    /// Opens and closes attempts, and runs those of its own machine.
    Coordinator(MachineId),
    /// Takes offers, and runs them.
    Node { name: String, labels: BTreeSet<String> },
    /// A person's command. It sees the cancel of this subtask through, or that of all.
    Operator(Option<Place>),
}

impl Actor {
    pub(crate) fn is_coordinator(&self) -> bool {
        matches!(self, Self::Coordinator(_))
    }
}
