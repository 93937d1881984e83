//! Refusals that both a caller and the holder can give, so that they read the same.

use collab_core::{Code, Error};
use proc_group::MachineId;

use crate::journal::State;

pub(crate) fn busy() -> Error {
    Error::new(Code::Busy, "a turn is running; wait for it, steer it or interrupt it")
}

pub(crate) fn not_running() -> Error {
    Error::new(Code::NotRunning, "the turn is not running; send a prompt to start one")
}

/// A transcript, a path and a stop proof mean something on one machine only.
pub(crate) fn check_machine(state: &State) -> Result<(), Error> {
    if state.machine == MachineId::current() {
        return Ok(());
    }
    let message = format!(
        "session {} belongs to machine {}, and only that one can run it",
        state.session, state.machine
    );
    Err(Error::new(Code::WrongMachine, message))
}
