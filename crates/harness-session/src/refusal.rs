//! Refusals that both a caller and the holder can give, so that they read the same.

use collab_core::{Code, Error};
use proc_group::{MachineId, ProcessId};

use crate::journal::State;

pub(crate) fn busy() -> Error {
    Error::new(Code::Busy, "a turn is running; wait for it, steer it or interrupt it")
}

pub(crate) fn not_running() -> Error {
    Error::new(Code::NotRunning, "the turn is not running; send a prompt to start one")
}

pub(crate) fn overtaken() -> Error {
    Error::new(Code::SessionClosed, "a stop overtook this command; nothing was sent")
}

/// A transcript, a path and a stop proof mean something on one machine only.
pub(crate) fn check_machine(state: &State) -> Result<(), Error> {
    if state.machine == MachineId::current() {
        return Ok(());
    }
    let message = format!(
        "session {} belongs to machine {}, and only that one can run it; if this is that machine \
         under a new host name, as a container may be, set PROC_GROUP_MACHINE to its old name",
        state.session, state.machine
    );
    Err(Error::new(Code::WrongMachine, message))
}

/// Refuses a caller that runs inside the session's own process tree.
pub(crate) fn check_outsider(state: &State) -> Result<(), Error> {
    let Some(Ok(tree)) = state.tree.as_ref().map(|tree| tree.identity()) else { return Ok(()) };
    let this = ProcessId::current()
        .map_err(|error| Error::caused(Code::Io, "cannot identify this process", error))?;
    if tree.contains(&this) {
        let message = "a session's own processes cannot answer its reviews or change its settings";
        return Err(Error::new(Code::InsideSession, message));
    }
    Ok(())
}
