//! A session at one instant.

use std::{fmt, path::PathBuf};

use collab_core::{Error, SessionId, TurnId, store::Store};
use jiff::Timestamp;
use proc_group::{MachineId, StopReport};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Ending, HeldLease, Review, Settings, Spent, Unproven, Usage, death_note, host::Profile, journal,
};

/// What a session is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// No host is connected. A send resumes the conversation.
    Disconnected,
    /// The host waits for a prompt.
    Idle,
    /// A turn is open.
    Running,
    /// A review waits for a decision.
    Waiting,
    /// A turn is open and nobody holds the session, or recovery could not finish.
    ReconciliationRequired,
    /// This handle has ended.
    Closed,
}

/// A session's last prompt, in brief.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Gist {
    /// The start of the prompt, as one line.
    pub prompt: String,
    /// How the last turn since then ended.
    pub outcome: Option<Ending>,
}

/// A session as its journal and its lease describe it.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The session.
    pub session: SessionId,
    /// The host's name.
    pub host: String,
    /// The host's own id for the conversation, once it has opened one.
    pub native_id: Option<String>,
    /// What it is doing.
    pub phase: Phase,
    /// The process that holds it, on its machine.
    pub worker_pid: Option<u32>,
    /// The reviews that can be answered.
    pub reviews: Vec<Review>,
    /// The open turn.
    pub turn: Option<TurnId>,
    /// What recovery could not prove.
    pub unproven: Option<Unproven>,
    /// Why its last worker failed, if one has since the last prompt.
    pub failure: Option<Error>,
    /// The name that it was given.
    pub name: Option<String>,
    /// Its last prompt and what came of it.
    pub last: Option<Gist>,
    /// What its ended turns have used, apart from those that a store of format 1 held.
    pub usage: Usage,
    /// What it has spent while it had a budget.
    pub spent: Spent,
    /// The limit of its own budget that ended its last turn, in words.
    pub budget_spent: Option<String>,
    /// Why a notification is still unsent.
    pub notify_failure: Option<Error>,
    /// The report on its processes, once they have been stopped. If more than one host has run since
    /// the last prompt, a weaker report stands over a later proof.
    pub last_stop: Option<StopReport>,
    /// The real working directory.
    pub cwd: PathBuf,
    /// The only machine that can run it.
    pub machine: MachineId,
    /// How its host is started.
    pub profile: Profile,
    /// The settings that the next turn inherits.
    pub settings: Settings,
    /// The journal's position. Events after it are newer than this status.
    pub last_seq: u64,
    /// When its journal last grew.
    #[schemars(with = "String")]
    pub updated: Timestamp,
}

impl Status {
    pub(crate) async fn read(store: &dyn Store, session: SessionId) -> Result<Self, Error> {
        // A holder that comes or goes while the journal is read must not look like one that died.
        let lease = journal::stream(session);
        let before = HeldLease::holder(store, &lease).await?;
        let (state, updated) =
            journal::load(store, session).await.map(|it| (Box::new(it.state), it.updated))?;
        let holder = match before {
            None if !state.is_at_rest() => HeldLease::holder(store, &lease).await?,
            before => before,
        };
        let phase = match holder {
            _ if state.unproven.is_some() => Phase::ReconciliationRequired,
            None if state.has_open_work() => Phase::ReconciliationRequired,
            None => Phase::Disconnected,
            Some(_) if !state.reviews.is_empty() => Phase::Waiting,
            Some(_) if state.has_open_work() => Phase::Running,
            Some(_) if state.connected => Phase::Idle,
            Some(_) => Phase::Disconnected,
        };
        let (last_stop, budget_spent) = (state.known_stop().cloned(), state.spent_budget());
        let noted = if holder.is_none() { death_note::read(session) } else { None };
        Ok(Self {
            session,
            host: state.profile.host.clone(),
            native_id: state.native_id,
            phase,
            reviews: if holder.is_some() { state.reviews } else { Vec::new() },
            worker_pid: holder.map(|process| process.pid()),
            turn: state.turns.first().map(|open| open.mark.turn),
            unproven: state.unproven,
            failure: noted.or(state.failure),
            name: state.name,
            last: state.gist,
            usage: state.usage,
            spent: state.spent,
            budget_spent,
            notify_failure: state.notify_failure,
            last_stop,
            cwd: state.cwd,
            machine: state.machine,
            profile: state.profile,
            settings: state.settings,
            last_seq: state.seq,
            updated,
        })
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
