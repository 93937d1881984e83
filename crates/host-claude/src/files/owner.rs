//! Who holds a conversation. Each process notes itself in `sessions/PID.json`, and a killed one
//! leaves its note behind.

use std::{io, path::Path};

use harness_session::host::Owner;
use proc_group::{Liveness, ProcessId};
use serde::Deserialize;

use super::{ConversationId, entries, read_small};
use crate::wire::tolerant;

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
        let mut paths = entries(&home.join("sessions"))?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
        Ok(Self(paths.iter().filter_map(|path| Note::read(path)).collect()))
    }

    /// Of several, the one that is most likely to run.
    pub(super) fn of(&self, id: ConversationId) -> Option<Owner> {
        let owners = self.notes(id).map(|note| {
            let mut owner = Owner::default();
            owner.pid = Some(note.pid);
            owner.alive = note.process().ok().map(|process| process.is_some());
            owner
        });
        owners.max_by_key(|owner| (owner.alive == Some(true), owner.alive.is_none()))
    }

    /// The holders that run, or `None` if that cannot be told of one.
    pub(super) fn processes(&self, id: ConversationId) -> Option<Vec<ProcessId>> {
        self.notes(id).filter_map(|note| note.process().transpose()).map(Result::ok).collect()
    }

    fn notes(&self, id: ConversationId) -> impl Iterator<Item = &Note> {
        self.0.iter().filter(move |note| note.session_id.parse() == Ok(id))
    }
}

impl Note {
    /// The host writes over its note and shortens the file afterwards, so the end of the last
    /// note may follow this one.
    fn read(path: &Path) -> Option<Self> {
        Self::deserialize(&mut serde_json::Deserializer::from_slice(&read_small(path)?)).ok()
    }

    /// The process that wrote it, if that still runs. An error if that cannot be told from here.
    fn process(&self) -> io::Result<Option<ProcessId>> {
        let here = ProcessId::current()?;
        if self.pid_domain.as_ref().is_some_and(|domain| !domain.ends_with(here.pid_namespace())) {
            return Err(io::Error::other("it is in another pid namespace"));
        }
        let process = match ProcessId::of(self.pid) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            process => process?,
        };
        // The pid may have passed to another process.
        let same =
            process.start_time() == self.proc_start.parse::<u64>().map_err(io::Error::other)?;
        Ok((same && process.liveness() == Liveness::Alive).then_some(process))
    }
}
