//! Who holds a conversation. Each process notes itself in `sessions/PID.json`, and a killed one
//! leaves its note behind.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use harness_session::host::{Owner, parse_line};
use proc_group::{Liveness, ProcessId};

use super::{ConversationId, entries, modified};
use crate::wire::tolerant;

const NOTE_BYTES: u64 = 64 * 1024;

tolerant! {
    #[serde(rename_all = "camelCase")]
    struct Note {
        pid: u32,
        session_id: String,
        /// On Linux, the start time from the process table.
        proc_start: String,
        /// On Linux, it ends with the pid namespace.
        pid_domain: Option<String>,
    }
}

pub(super) struct Holders(Vec<Note>);

impl Holders {
    pub(super) fn read(home: &Path) -> io::Result<Self> {
        let paths = entries(&home.join("sessions"))?;
        Ok(Self(paths.iter().filter_map(|path| Note::read(path)).collect()))
    }

    /// Of several, the one that is most likely to run.
    pub(super) fn of(&self, id: ConversationId) -> Option<Owner> {
        let notes = self.0.iter().filter(|note| note.session_id.parse() == Ok(id));
        let owners = notes.map(|note| {
            let mut owner = Owner::default();
            (owner.pid, owner.alive) = (Some(note.pid), note.alive());
            owner
        });
        owners.max_by_key(|owner| (owner.alive == Some(true), owner.alive.is_none()))
    }
}

impl Note {
    fn read(path: &Path) -> Option<Self> {
        modified(path).filter(|_| path.extension().is_some_and(|extension| extension == "json"))?;
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(NOTE_BYTES).read_to_end(&mut bytes).ok()?;
        parse_line(&bytes).ok()
    }

    fn alive(&self) -> Option<bool> {
        let here = ProcessId::current().ok()?;
        if self.pid_domain.as_ref().is_some_and(|domain| !domain.ends_with(here.pid_namespace())) {
            return None;
        }
        match ProcessId::of(self.pid) {
            // The pid may have passed to another process.
            Ok(process) => Some(
                process.start_time() == self.proc_start.parse::<u64>().ok()?
                    && process.liveness() == Liveness::Alive,
            ),
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(false),
        }
    }
}
