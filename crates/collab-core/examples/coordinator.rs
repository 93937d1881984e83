//! A coordinator of one's own: two subtasks want the same folder, and take turns.
//!
//! The agent here is a tokio task, so that the example needs no host. The host crates have runners
//! for real agents.

use std::time::Duration;

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    store::Memory,
    task::{
        Assign, Binding, Claim, Coordinator, Envelope, Note, Observation, Outcome, Party, Report,
        RunResult, RunState, Runner, Snapshot, StopProof, Takeover, Target, Task,
    },
};
use serde_json::{Value, json};
use tokio::task::{AbortHandle, yield_now};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let task = Task::create(Memory::new(), "tidy".parse()?, Value::Null).await?;
    let bid = Takeover::new(Party::agent("lead"), "this process", Duration::from_secs(30));
    let lead = task.take_over(bid).await?;

    tokio::select! {
        lost = lead.hold() => return Err(lost),
        done = async { tokio::try_join!(run(&lead, "format"), run(&lead, "lint")) } => done?,
    };
    for subtask in lead.status().await?.subtasks() {
        println!("{} is {}", subtask.attempt.id, subtask.attempt.state);
    }
    lead.release().await
}

async fn run(lead: &Coordinator, subtask: &str) -> Result<(), Error> {
    let id = lead.next_attempt(&subtask.parse()?).await?;
    let (agent, claims) = (Party::agent(subtask), [Claim::write("src").await?]);
    let assign = lead.envelope(&id, Assign::new(claims.clone())).addressed_to(agent.clone());
    while let Err(error) = lead.submit(&assign).await {
        if error.code() != Code::ClaimConflict {
            return Err(error);
        }
        println!("{subtask} waits: {error}");
        lead.board().released(&claims).await?;
    }

    let binding = Binding::new("in-process", ".").await?;
    lead.submit(&Envelope::new(&id, agent.clone(), lead.epoch(), binding)).await?;
    let work = tokio::spawn(async { Note::new("nothing to change") });
    let runner = InProcess(work.abort_handle());
    let result = work.await.map_err(|error| Error::new(Code::HostExited, error.to_string()))?;
    lead.submit(&Envelope::new(&id, agent, lead.epoch(), Report::success(result))).await?;

    let target = lead.target(&id.subtask).await?;
    lead.settle(&runner, &target, Outcome::Completed, Note::default()).await.map(drop)
}

#[derive(Debug)]
struct InProcess(AbortHandle);

#[async_trait]
impl Runner for InProcess {
    fn name(&self) -> &str {
        "in-process"
    }

    async fn observe(&self, _: &Target) -> Result<Observation, Error> {
        // A handle cannot tell how a task ended, and what is not proven is unknown.
        let state = if self.0.is_finished() { RunState::Unknown } else { RunState::Running };
        Ok(Observation::new(state, "by its handle"))
    }

    async fn interrupt(&self, _: &Target) -> Result<Observation, Error> {
        Err(Error::new(Code::Unsupported, "this agent can only be stopped"))
    }

    async fn result(&self, _: &Target) -> Result<Option<RunResult>, Error> {
        Ok(None)
    }

    async fn stop(&self, target: &Target, _: Option<Snapshot>) -> Result<StopProof, Error> {
        self.0.abort();
        yield_now().await;
        self.proof(target).await
    }

    async fn proof(&self, _: &Target) -> Result<StopProof, Error> {
        let stopped = self.0.is_finished();
        StopProof::from_report(&json!({"stopped": stopped, "scope": "contained", "survivors": []}))
    }
}
