//! Task attempts that run as one turn on an app-server of their own.

mod history;
mod run;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    task::{Binding, Observation, RunResult, RunState, Runner, Snapshot, StopProof, Target},
};
use harness_session::{
    Settings,
    host::{Feature, Launch, Start},
};
use proc_group::{Grace, Scope, StopReport, TreeIdentity, TreeState};
use serde::Deserialize;
use serde_json::json;

pub use run::Run;

use crate::{
    Codex,
    app_server::{self, Client, Events, TurnState, protocol::TurnStatus},
    codex::NAME,
    lock,
    opening::Opening,
};

/// The [`Runner`] for attempts that a coordinator starts on Codex's app-server.
///
/// Each attempt has its own server, [pinned](Client::pin) and with [one thread](app_server::Options::one_thread),
/// so stopping it stops nothing else. The runner that opened an attempt sees it live. Any other, as
/// after the coordinator's crash, can read its history and stop its processes, and never says that
/// it is running. Dropping the runner's last clone, and its [`Run`]s, kills the servers.
#[derive(Debug, Clone)]
pub struct AppServerRunner {
    codex: Codex,
    /// By thread.
    attempts: Arc<Mutex<HashMap<String, Attempt>>>,
}

/// What this runner knows of an attempt at first hand.
#[derive(Debug, Clone, Default)]
struct Attempt {
    client: Option<Client>,
    stop: Option<StopReport>,
}

impl AppServerRunner {
    /// Its name in a [`Binding`].
    pub const NAME: &str = "codex-app-server";

    /// A runner that starts this Codex.
    pub fn new(codex: Codex) -> Self {
        Self { codex, attempts: Arc::default() }
    }

    /// Starts a server and an empty thread in `cwd`. No work begins: record the run's
    /// [binding](Run::binding) in an `ACK` first, then give it a prompt or a command.
    ///
    /// Of the settings, those that the host sees and the proof's scope count; background work,
    /// limits and automatic decisions are refused. Approvals come as requests among the events, and
    /// dropping the events declines them.
    pub async fn open(
        &self,
        cwd: impl AsRef<Path>,
        settings: Settings,
    ) -> Result<(Run, Events), Error> {
        let settings = settings.checked().await?;
        let asked = settings.for_runner(Self::NAME)?;
        if asked.background_work == Some(true) {
            return Err(Feature::BackgroundWork.refusal(Self::NAME));
        }
        let binding = Binding::new(Self::NAME, cwd).await?;
        let cwd = binding.directory.clone();
        if !tokio::fs::metadata(&cwd).await.is_ok_and(|found| found.is_dir()) {
            return Err(Error::new(Code::MissingDirectory, format!("{cwd:?} is not a directory")));
        }
        let launch = Launch::new(cwd, Start::New, asked.clone());
        let opening = Opening::new(&self.codex, &launch).await?;
        let options = opening.options().scope(settings.get_proof());
        let (client, events) = Client::connect(&self.codex, options).await?;
        let thread = match opening.open(&client).await {
            Ok((opened, _)) => opened.thread.id,
            Err(error) => {
                client.stop(Grace::none()).await;
                client.tree().identity().discard_receipt();
                return Err(opening.secrets().hidden(error));
            }
        };
        client.pin();
        let binding = binding.with_conversation(&thread).with_data(json!(client.tree().identity()));
        let attempt = Attempt { client: Some(client.clone()), ..Attempt::default() };
        lock(&self.attempts).insert(thread.clone(), attempt);
        let schema = asked.output_schema;
        Ok((Run { client, thread, binding, schema }, events))
    }

    /// Lets go of an attempt that is closed in the record. What still runs of it is killed, and
    /// its stop can no longer be proven `contained`.
    pub fn forget(&self, binding: &Binding) {
        if let Some(thread) = &binding.conversation {
            lock(&self.attempts).remove(thread);
        }
        if let Ok(tree) = tree(binding) {
            tree.discard_receipt();
        }
    }

    fn attempt(&self, target: &Target) -> Result<Attempt, Error> {
        Ok(lock(&self.attempts).get(thread(target)?).cloned().unwrap_or_default())
    }

    /// The attempt's client and turn, if this runner opened it. The turn's id may not be on record.
    fn live(&self, target: &Target) -> Result<Option<(Client, String)>, Error> {
        let (thread, client) = (thread(target)?, self.attempt(target)?.client);
        let turn = target.binding.run.clone().or_else(|| client.as_ref()?.oldest_turn(thread));
        Ok(client.zip(turn))
    }
}

#[async_trait]
impl Runner for AppServerRunner {
    fn name(&self) -> &str {
        Self::NAME
    }

    async fn observe(&self, target: &Target) -> Result<Observation, Error> {
        if let Some((client, turn)) = self.live(target)?
            && let Ok(state) = client.turn_state(thread(target)?, &turn)
        {
            return Ok(seen_live(&turn, &state));
        }
        Ok(history::read(&self.codex, None, target).await?.observation)
    }

    async fn interrupt(&self, target: &Target) -> Result<Observation, Error> {
        let thread = thread(target)?;
        let not_owned = || app_server::Error::NotOwned(format!("the turn of {}", target.attempt));
        let (client, turn) = self.live(target)?.ok_or_else(not_owned)?;
        client.interrupt(thread, &turn).await?;
        Ok(seen_live(&turn, &TurnState::Ended(client.turn_ended(thread, &turn).await?)))
    }

    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error> {
        let client = self.attempt(target)?.client.filter(|client| !client.has_exited());
        Ok(history::read(&self.codex, client, target).await?.result)
    }

    async fn snapshot(&self, target: &Target) -> Result<Option<Snapshot>, Error> {
        let observed = |client: &Client| client.tree().identity().scope() == Scope::Observed;
        let Some(client) = self.attempt(target)?.client.filter(observed) else { return Ok(None) };
        let snapshot = client.tree().snapshot().await.map_err(|error| {
            Error::new(Code::Io, format!("cannot list the processes of {NAME}: {error}"))
        })?;
        Ok(Some(Snapshot::new(snapshot)))
    }

    /// A tree remembers its own snapshots, so the one that is passed back adds nothing.
    async fn stop(&self, target: &Target, _: Option<Snapshot>) -> Result<StopProof, Error> {
        let proof = match self.attempt(target)?.client {
            Some(client) => client.stop(Grace::default()).await,
            None => tree(&target.binding)?.stop(Grace::default()).await,
        };
        let mut attempts = lock(&self.attempts);
        let attempt = attempts.entry(thread(target)?.to_owned()).or_default();
        StopProof::from_report(attempt.stop.insert(proof.into_report()))
    }

    async fn proof(&self, target: &Target) -> Result<StopProof, Error> {
        let (stopped, scope) = match self.attempt(target)?.stop {
            Some(report) if report.stopped() || report.scope() == Scope::Observed => {
                return StopProof::from_report(&report);
            }
            _ => match tree(&target.binding)?.check().await {
                TreeState::Gone(scope) => (true, scope),
                TreeState::Alive | TreeState::Unknown => (false, Scope::Observed),
            },
        };
        let tree = &target.binding.data;
        StopProof::from_report(
            &json!({"stopped": stopped, "scope": scope, "survivors": [], "tree": tree}),
        )
    }
}

fn thread(target: &Target) -> Result<&str, Error> {
    target.binding.conversation.as_deref().ok_or_else(|| {
        Error::new(Code::NotAcknowledged, format!("{} is bound to no thread", target.attempt))
    })
}

fn tree(binding: &Binding) -> Result<TreeIdentity, Error> {
    TreeIdentity::deserialize(&binding.data).map_err(|error| {
        Error::new(Code::ProofInsufficient, format!("the binding names no process tree: {error}"))
    })
}

fn ended(status: &TurnStatus) -> RunState {
    match status {
        TurnStatus::Completed => RunState::Completed,
        TurnStatus::Interrupted => RunState::Interrupted,
        TurnStatus::Failed => RunState::Failed,
        TurnStatus::InProgress | TurnStatus::Other(_) => RunState::Unknown,
    }
}

fn seen_live(turn: &str, state: &TurnState) -> Observation {
    let run_state = match state {
        TurnState::Starting | TurnState::Running => RunState::Running,
        TurnState::Waiting => RunState::NeedsInput,
        TurnState::Ended(status) => ended(status),
    };
    let detail = format!("live: the server that runs turn {turn} reports {state:?}");
    Observation::new(run_state, &detail).with_raw(detail)
}
