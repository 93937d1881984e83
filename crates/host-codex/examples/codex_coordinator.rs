//! A coordinator of your own, made of the task record and the app-server runner alone.
//!
//! It assigns two subtasks, accepts the result of one and cancels the other. The real Codex runs
//! against a scripted model. For your own Codex and account, use `Codex::new()`.

use std::{path::Path, time::Duration};

use collab_core::store::Memory;
use collab_core::task::{
    Assign, Claim, Coordinator, Envelope, Note, Outcome, Party, Report, Runner, Takeover, Target,
    Task,
};
use collab_testkit::Sealed;
use host_codex::{AppServerRunner, ApprovalPolicy, Codex};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let sealed = Sealed::new();
    let codex = Codex::new().env_clear().envs(sealed.env()).approval_policy(ApprovalPolicy::Never);
    let runner = AppServerRunner::new(codex);

    let task = Task::create(Memory::new(), "release".parse()?, Default::default()).await?;
    let lead = task.take_over(Takeover::new(Party::agent("lead"), "example", 10 * MINUTE)).await?;
    let notes =
        start(&lead, &runner, sealed.project(), "notes", "@@say The notes are done.").await?;
    let audit = start(&lead, &runner, sealed.project(), "audit", "@@hold for-ever").await?;

    while lead.query(&runner, &notes).await?.observation.state.is_active() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let result = lead.recover(&runner, &notes).await?.unvalidated;
    println!("notes: {}", result.text);
    let report = Report::success(Note::new(result.text));
    lead.submit(&Envelope::new(&notes.attempt, notes.assignee.clone(), lead.epoch(), report))
        .await?;
    runner.stop(&notes, None).await?;
    lead.settle(&runner, &notes, Outcome::Completed, Note::default()).await?;
    runner.forget(&notes.binding);

    lead.cancel_and_stop(&runner, &audit, MINUTE).await?.handshake?;
    let stop = lead.reconcile(&runner, &audit).await?;
    println!("audit: cancelled, with a {:?} proof that its processes are gone", stop.scope);
    runner.forget(&audit.binding);
    Ok(lead.release().await?)
}

/// Each step is on record before the next has any effect.
async fn start(
    lead: &Coordinator,
    runner: &AppServerRunner,
    project: &Path,
    name: &str,
    prompt: &str,
) -> Result<Target> {
    let (subtask, agent) = (name.parse()?, Party::agent(name).on_harness("codex"));
    let attempt = lead.next_attempt(&subtask).await?;
    let assign = Assign::new([Claim::write(project.join(name)).await?]);
    lead.submit(&lead.envelope(&attempt, assign).addressed_to(agent.clone())).await?;

    let ack = |binding| Envelope::new(&attempt, agent.clone(), lead.epoch(), binding);
    let (run, _) = runner.open(project, Default::default()).await?;
    lead.submit(&ack(run.binding().clone())).await?;
    lead.submit(&ack(run.prompt(prompt).await?)).await?;
    Ok(lead.target(&subtask).await?)
}
