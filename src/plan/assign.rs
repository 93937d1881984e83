//! Opening an attempt: what its `ASSIGN` holds, and the session that goes with it.

use std::{collections::BTreeSet, sync::Arc};

use collab_core::{
    Code, Digest, Error, MessageId,
    store::{Commit, Store},
    task::{Assign, Attempt, AttemptId, Body, Claim, Coordinator, Party, Scope, Task},
};
use harness_session::Session;
use proc_group::MachineId;
use serde::{Deserialize, Serialize};

use super::{
    briefing,
    definition::{Job, Step},
    from_json, to_json,
};
use crate::hosts;

/// The data of an `ASSIGN`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub job: Job,
    /// The coordinator's machine, unless the attempt is offered to nodes.
    pub machine: Option<MachineId>,
    /// The prompt as evidence, unless it was staged with a session.
    prompt: Option<Digest>,
}

/// The placement of an `ASSIGN` that is offered to nodes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Placement {
    pub labels: BTreeSet<String>,
}

impl Assignment {
    pub(super) async fn of(task: &Task, attempt: &Attempt) -> Result<Self, Error> {
        match task.message(attempt.assignment).await?.as_ref().map(|entry| entry.envelope.body()) {
            Some(Body::Assign(assign)) => from_json("the assignment", &assign.data),
            _ => Err(Error::new(
                Code::StoreDamaged,
                format!("the ASSIGN of {} is missing", attempt.id),
            )),
        }
    }

    pub(super) async fn prompt(&self, task: &Task) -> Result<String, Error> {
        let digest = self
            .prompt
            .ok_or_else(|| Error::new(Code::UnknownEvidence, "the assignment has no prompt"))?;
        Ok(String::from_utf8_lossy(&task.evidence().get(digest).await?).into_owned())
    }
}

/// Opens the step's next attempt. Its claims, its session and its prompt are one commit.
pub(super) async fn assign(
    store: &Arc<dyn Store>,
    coordinator: &Coordinator,
    step: &Step,
    claims: Vec<Claim>,
) -> Result<(), Error> {
    let Job { terms, options } = &step.job;
    let id = coordinator.next_attempt(&step.id).await?;
    let prompt = briefing::prompt(coordinator, step).await?;
    let machine = terms.on.is_none().then(MachineId::current);
    let mut assignment = Assignment { job: step.job.clone(), machine, prompt: None };
    let mut assignee = Party::agent(step.id.as_str()).on_harness(&terms.host);
    let mut writes = Commit::new();
    if terms.on.is_some() || terms.background {
        assignment.prompt = Some(coordinator.evidence().put(prompt).await?);
    } else {
        assignee = stage(store, &id, &step.job, prompt, assignee, &mut writes).await?;
    }
    let proof = match options.proof {
        Some(proc_group::Scope::Observed) => Scope::Observed,
        Some(_) => Scope::Contained,
        None => Scope::default(),
    };
    let assign = Assign::new(claims).with_proof(proof).with_data(to_json(&assignment)?);
    let envelope = match terms.on.clone() {
        Some(labels) => {
            coordinator.envelope(&id, assign.with_placement(to_json(&Placement { labels })?))
        }
        None => coordinator.envelope(&id, assign).addressed_to(assignee),
    };
    coordinator.submit_with(&envelope, &writes).await.map(drop)
}

/// Adds the attempt's session on this machine to a commit, and puts the party in it.
pub(super) async fn stage(
    store: &Arc<dyn Store>,
    id: &AttemptId,
    Job { terms, options }: &Job,
    prompt: String,
    party: Party,
    commit: &mut Commit,
) -> Result<Party, Error> {
    let builder = Session::builder(hosts::new(&terms.host, options)?, Arc::clone(store))
        .cwd(&terms.cwd)
        .settings(options.settings(&terms.host).await?);
    let builder = terms.resume.iter().fold(builder, |builder, native_id| builder.adopt(native_id));
    let key = format!("task/{}/{}/{}", id.task, id.subtask, id.number);
    Ok(party.in_session(builder.stage(commit, options.prompt(prompt).key(key)).await?))
}

/// The id of a message that an attempt has at most one of, so that a successor can send it again.
pub(super) fn message_id(attempt: &Attempt, purpose: &str) -> MessageId {
    MessageId::derived(Digest::of(format!("{} {purpose}", attempt.assignment)))
}
