//! What the files add to a background session's row.

use std::{collections::HashMap, path::Path};

use harness_session::host::Recorded;

use super::read_json;
use crate::wire::tolerant;

#[derive(Debug)]
pub(crate) struct Job {
    /// The turn that the launch began.
    pub(crate) turn: Recorded,
    pub(crate) respawned: bool,
}

tolerant! {
    struct Roster {
        workers: HashMap<String, Worker>,
    }

    struct Worker {
        attempt: u64,
    }
}

/// The daemon counts a worker's starts while it lives. The transcript shows a restart only later.
pub(super) fn is_respawned(home: &Path, key: &str) -> bool {
    let roster: Roster = read_json(&home.join("daemon/roster.json")).unwrap_or_default();
    roster.workers.get(key).is_some_and(|worker| worker.attempt > 1)
}
