//! Observing and stopping one exact background session. Nothing here prompts, resumes or removes.

use std::time::Duration;

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    task::{
        Binding, Observation, ResultSource, RunResult, RunState, Runner, Snapshot, StopProof,
        Target,
    },
};
use harness_session::host::Recorded;
use proc_group::{Foreign, Grace, ProcessId, StopReport};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    BackgroundRunner,
    listing::{PATIENCE, Row},
    state::judge,
};
use crate::{
    diagnose::succeeded,
    files::{ConversationId, Job},
    link::lock,
};

const POLL: Duration = Duration::from_millis(100);
const LISTING_RETRIES: usize = 2;

/// One look at the host.
struct Sighting {
    /// The session's one row and its files, or why there is no such row.
    found: Result<(Row, Job), String>,
    listing: Result<Vec<u8>, Error>,
}

impl BackgroundRunner {
    /// Ties a binding to the session's present process.
    ///
    /// Should another process hold the session later, and the daemon not have respawned it, its
    /// state is unknown and it is not stopped.
    pub async fn pin(&self, binding: Binding) -> Result<Binding, Error> {
        let id = conversation(&binding)?;
        match self.claude.files()?.workers(id).await?.as_deref() {
            Some([worker]) => Ok(binding.with_data(json!({"worker": worker}))),
            _ => Err(Error::new(Code::NotRunning, format!("no one process is seen to run {id}"))),
        }
    }

    async fn look(&self, binding: &Binding) -> Result<Sighting, Error> {
        let id = conversation(binding)?;
        let mut listed = self.list(&binding.directory).await;
        for _ in 0..LISTING_RETRIES {
            if listed.as_ref().is_err_and(|error| error.code() != Code::HostTimeout) {
                sleep(POLL).await;
                listed = self.list(&binding.directory).await;
            }
        }
        let mut listing = match listed {
            Ok(listing) => listing,
            Err(error) => {
                return Ok(Sighting { found: Err(error.to_string()), listing: Err(error) });
            }
        };
        listing.rows.retain(|row| row.session_id.parse() == Ok(id));
        let found = match <[Row; 1]>::try_from(listing.rows) {
            Ok([row]) if Some(&row.id) == binding.run.as_ref() => {
                let job = self.claude.files()?.job(id, &row.id).await?;
                if row.pid.is_some() && !job.respawned && self.is_displaced(id, binding).await? {
                    Err("another process than the pinned one runs it".into())
                } else {
                    Ok((row, job))
                }
            }
            Ok([row]) => Err(format!("the host lists it under another key, {:?}", row.id)),
            Err(rows) => Err(format!("the host lists {} rows for it", rows.len())),
        };
        Ok(Sighting { found, listing: Ok(listing.raw) })
    }

    async fn is_displaced(&self, id: ConversationId, binding: &Binding) -> Result<bool, Error> {
        let Some(pin) = binding.data.get("worker") else { return Ok(false) };
        let pinned = ProcessId::deserialize(pin).ok();
        let workers = self.claude.files()?.workers(id).await?;
        Ok(workers.is_none_or(|all| all.iter().any(|worker| Some(worker) != pinned.as_ref())))
    }

    /// Has the host stop the session, and waits until its row says so. That also forestalls a respawn.
    async fn end(&self, binding: &Binding) -> Result<Sighting, Error> {
        let mut sighting = self.look(binding).await?;
        let Some(key) = sighting.live_key() else { return Ok(sighting) };
        let asked = succeeded("stop", self.run(["stop", key]).await?);
        // A command that failed may have worked, and the row may lag behind it.
        let deadline = Instant::now() + if asked.is_ok() { PATIENCE } else { PATIENCE / 4 };
        loop {
            sighting = self.look(binding).await?;
            if sighting.live_key().is_none() {
                return Ok(sighting);
            }
            if Instant::now() > deadline {
                return asked.map(|_| sighting);
            }
            sleep(POLL).await;
        }
    }

    /// The worker, and whatever its commands left: they carry the session's id in a variable.
    /// The flag says whether every holder of the session can be seen from here.
    async fn processes(
        &self,
        id: ConversationId,
        noted: Option<Foreign>,
    ) -> Result<(Foreign, bool), Error> {
        let earlier = noted.or_else(|| lock(&self.survivors).get(&id).cloned());
        let marked = || Foreign::marked("CLAUDE_CODE_SESSION_ID", &id.to_string());
        let mut processes = earlier.unwrap_or_else(marked);
        let workers = self.claude.files()?.workers(id).await?;
        workers.iter().flatten().for_each(|worker| processes.add(worker));
        Ok((processes, workers.is_some()))
    }

    /// The session's processes at this moment, unless it is in doubt which session is meant.
    async fn note(&self, binding: &Binding, noted: Option<Foreign>) -> Result<Foreign, Error> {
        if let Err(why) = self.look(binding).await?.found {
            let message =
                format!("cannot tell which processes are the background session's: {why}");
            return Err(Error::new(Code::ReconciliationRequired, message));
        }
        let (mut processes, _) = self.processes(conversation(binding)?, noted).await?;
        let seen = processes.look().await.into_report();
        if !seen.stopped() && seen.survivors().is_empty() {
            return Err(Error::new(Code::Io, "cannot read the process table"));
        }
        Ok(processes)
    }
}

impl Sighting {
    fn live_key(&self) -> Option<&str> {
        self.found.as_ref().ok().filter(|(row, _)| !row.is_over()).map(|(row, _)| row.id.as_str())
    }

    fn into_observation(self) -> Observation {
        let observation = match self.found {
            Ok((row, job)) => {
                let (state, detail) = judge(&row, &job.turn);
                Observation::new(state, detail).with_respawned(job.respawned)
            }
            Err(why) => Observation::new(RunState::Unknown, why),
        };
        self.listing.into_iter().fold(observation, Observation::with_raw)
    }

    /// Processes that are gone prove nothing while the daemon may start new ones.
    fn proof(&self, report: &StopReport, all_seen: bool) -> Result<StopProof, Error> {
        let doubt = match &self.found {
            Err(why) => Some(why.as_str()),
            Ok((row, _)) if !row.is_over() => Some("the host does not list it as ended"),
            Ok(_) => (!all_seen).then_some("a process that held it cannot be seen from here"),
        };
        Ok(StopProof::from_report(&report)?.unless(doubt))
    }
}

#[async_trait]
impl Runner for BackgroundRunner {
    fn name(&self) -> &str {
        Self::NAME
    }

    async fn observe(&self, target: &Target) -> Result<Observation, Error> {
        let sighting = self.look(&target.binding).await?;
        // The screen of a session that has ended is gone.
        let logs = match sighting.live_key() {
            Some(key) => self.run(["logs", key]).await.ok().filter(|logs| logs.success()),
            None => None,
        };
        let logs = logs.map(|logs| logs.stdout().to_vec());
        Ok(logs.into_iter().fold(sighting.into_observation(), Observation::with_raw))
    }

    async fn interrupt(&self, target: &Target) -> Result<Observation, Error> {
        Ok(self.end(&target.binding).await?.into_observation())
    }

    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error> {
        let Sighting { found, listing } = self.look(&target.binding).await?;
        // A list that failed does not show that there is no result.
        listing?;
        let Ok((row, job)) = found else { return Ok(None) };
        Ok(match (judge(&row, &job.turn).0, job.turn) {
            (RunState::Completed, Recorded::Ended(outcome)) => {
                Some(RunResult::new(ResultSource::AgentMessage, outcome.text))
            }
            _ => None,
        })
    }

    async fn snapshot(&self, target: &Target) -> Result<Option<Snapshot>, Error> {
        Ok(Some(Snapshot::new(self.note(&target.binding, None).await?)))
    }

    async fn stop(&self, target: &Target, snapshot: Option<Snapshot>) -> Result<StopProof, Error> {
        let (binding, id) = (&target.binding, conversation(&target.binding)?);
        let noted = self.note(binding, snapshot.and_then(Snapshot::into_inner)).await?;
        lock(&self.survivors).insert(id, noted);
        let sighting = self.end(binding).await?;
        let (mut processes, all_seen) = self.processes(id, None).await?;
        let ended = sighting.found.as_ref().is_ok_and(|(row, _)| row.is_over());
        // A worker that is killed while the daemon still wants it would only be respawned.
        let found =
            if ended { processes.stop(Grace::default()).await } else { processes.look().await };
        let proof = sighting.proof(found.report(), all_seen)?;
        let mut survivors = lock(&self.survivors);
        if proof.stopped() {
            survivors.remove(&id);
        } else {
            survivors.insert(id, processes);
        }
        Ok(proof)
    }

    async fn proof(&self, target: &Target) -> Result<StopProof, Error> {
        let sighting = self.look(&target.binding).await?;
        let (mut processes, all_seen) =
            self.processes(conversation(&target.binding)?, None).await?;
        sighting.proof(processes.look().await.report(), all_seen)
    }
}

fn conversation(binding: &Binding) -> Result<ConversationId, Error> {
    binding.conversation.as_deref().unwrap_or_default().parse()
}
