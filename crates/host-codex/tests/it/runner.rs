//! The task record's query, cancel, recover and reconcile, on the real Codex.

use async_trait::async_trait;
use collab_core::{
    Code, Error,
    store::Memory,
    task::{
        self, Assign, AttemptState, Binding, Claim, Coordinator, Envelope, Observation, Party,
        ResultSource, RunResult, RunState, Runner, StopProof, Takeover, Target, Task,
    },
};
use collab_testkit::{HANG_GUARD, Sealed, eventually};
use harness_session::{Approvals, Prompt, Settings};
use host_codex::{
    AppServerRunner, Run,
    app_server::{Client, Event, Events},
};
use proc_group::{Grace, Scope};

use crate::support::{codex, drop_index, soon, unconfined};

struct Job {
    lead: Coordinator,
    runner: AppServerRunner,
    client: Client,
    sealed: Sealed,
}

impl Job {
    /// An attempt that is assigned and acknowledged, and has no turn yet.
    async fn open(sealed: Sealed, runner: AppServerRunner, scope: Scope) -> (Self, Run, Events) {
        let task =
            Task::create(Memory::new(), "job".parse().unwrap(), Default::default()).await.unwrap();
        let lead = task
            .take_over(Takeover::new(Party::agent("lead"), "test", 10 * HANG_GUARD))
            .await
            .unwrap();
        let attempt = lead.next_attempt(&"work".parse().unwrap()).await.unwrap();
        let proof =
            if scope == Scope::Observed { task::Scope::Observed } else { task::Scope::Contained };
        let assign = Assign::new([Claim::write(sealed.project()).await.unwrap()]).with_proof(proof);
        lead.submit(&lead.envelope(&attempt, assign).addressed_to(Party::agent("coder")))
            .await
            .unwrap();
        let (run, events) =
            runner.open(sealed.project(), Settings::new().proof(scope)).await.unwrap();
        let job = Self { lead, runner, client: run.client().clone(), sealed };
        job.ack(run.binding().clone()).await;
        (job, run, events)
    }

    async fn unconfined(scope: Scope) -> (Self, Run) {
        let sealed = Sealed::new();
        let runner = AppServerRunner::new(unconfined(&sealed));
        let (job, run, _) = Self::open(sealed, runner, scope).await;
        (job, run)
    }

    async fn prompted(prompt: &str) -> (Self, Target) {
        let (job, run) = Self::unconfined(Scope::best()).await;
        let target = job.ack(run.prompt(prompt).await.unwrap()).await;
        job.sealed.model().wait_for_prompt(prompt).await;
        (job, target)
    }

    async fn ack(&self, binding: Binding) -> Target {
        let subtask = "work".parse().unwrap();
        let attempt = self.lead.subtask(&subtask).await.unwrap().unwrap().attempt.id;
        let ack = Envelope::new(&attempt, Party::agent("coder"), self.lead.epoch(), binding);
        self.lead.submit(&ack).await.unwrap();
        self.lead.target(&subtask).await.unwrap()
    }

    async fn ended(&self, binding: &Binding) {
        let (thread, turn) =
            (binding.conversation.as_ref().unwrap(), binding.run.as_ref().unwrap());
        self.client.turn_ended(thread, turn).await.unwrap();
    }

    async fn query(&self, runner: &dyn Runner, target: &Target) -> Observation {
        self.lead.query(runner, target).await.unwrap().observation
    }

    async fn recover(&self, runner: &dyn Runner, target: &Target) -> Result<RunResult, Code> {
        self.lead
            .recover(runner, target)
            .await
            .map(|found| found.unvalidated)
            .map_err(|error| error.code())
    }

    async fn holds_claims(&self) -> bool {
        let claim = Claim::read(self.sealed.project()).await.unwrap();
        self.lead.board().conflict(&[claim]).await.unwrap().is_some()
    }

    /// The runner of a coordinator that came later.
    fn stranger(&self) -> AppServerRunner {
        AppServerRunner::new(codex(&self.sealed))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.client.tree().identity().discard_receipt();
    }
}

#[tokio::test]
async fn a_running_turn_is_queried_and_its_cancel_is_confirmed_but_releases_nothing() {
    let (job, target) = Job::prompted("@@hold work").await;
    assert_eq!(job.query(&job.runner, &target).await.state, RunState::Running);
    assert_eq!(job.recover(&job.runner, &target).await, Err(Code::NoResult));

    let cancelled = job.lead.cancel(&job.runner, &target, HANG_GUARD).await.unwrap();
    assert_eq!(cancelled.handshake, Ok(()));
    assert_eq!(job.query(&job.runner, &target).await.state, RunState::Interrupted);
    assert_eq!(
        job.lead.reconcile(&job.runner, &target).await.unwrap_err().code(),
        Code::ProofInsufficient
    );
    assert!(job.holds_claims().await);
}

#[tokio::test]
async fn a_turn_whose_start_was_not_waited_for_can_be_cancelled() {
    let (job, run) = Job::unconfined(Scope::best()).await;
    let target = job.ack(run.binding().clone()).await;
    let start = serde_json::json!({
        "threadId": target.binding.conversation,
        "input": [{"type": "text", "text": "@@hold work"}],
    });
    run.client().request_raw("turn/start", start).await.unwrap();
    job.sealed.model().wait_for_prompt("@@hold work").await;
    let cancelled = job.lead.cancel(&job.runner, &target, HANG_GUARD).await.unwrap();
    assert_eq!(cancelled.handshake, Ok(()));
}

#[tokio::test]
async fn a_turn_that_waits_for_approval_needs_input() {
    let sealed = Sealed::new();
    let runner = AppServerRunner::new(codex(&sealed));
    let (job, run, mut events) = Job::open(sealed, runner, Scope::best()).await;
    let target = job.ack(run.prompt("@@run touch x").await.unwrap()).await;
    let request = loop {
        if let Event::Request(request) = soon(events.next()).await.unwrap() {
            break request;
        }
    };
    assert_eq!(job.query(&job.runner, &target).await.state, RunState::NeedsInput);
    request.respond(serde_json::json!({"decision": "accept"})).await.unwrap();
    job.ended(&target.binding).await;
    assert!(job.sealed.project().join("x").exists());
}

/// Lets the turn complete between the record's look at it and the interrupt.
#[derive(Debug)]
struct Late<'a>(&'a AppServerRunner, &'a Sealed, &'a Client);

#[async_trait]
impl Runner for Late<'_> {
    fn name(&self) -> &str {
        self.0.name()
    }
    async fn observe(&self, target: &Target) -> Result<Observation, Error> {
        self.0.observe(target).await
    }
    async fn interrupt(&self, target: &Target) -> Result<Observation, Error> {
        self.1.model().release("work");
        let Binding { conversation, run, .. } = &target.binding;
        self.2.turn_ended(conversation.as_ref().unwrap(), run.as_ref().unwrap()).await?;
        self.0.interrupt(target).await
    }
    async fn result(&self, target: &Target) -> Result<Option<RunResult>, Error> {
        self.0.result(target).await
    }
    async fn stop(
        &self,
        target: &Target,
        seen: Option<task::Snapshot>,
    ) -> Result<StopProof, Error> {
        self.0.stop(target, seen).await
    }
    async fn proof(&self, target: &Target) -> Result<StopProof, Error> {
        self.0.proof(target).await
    }
}

#[tokio::test]
async fn a_cancel_that_loses_the_race_keeps_the_result() {
    let (job, target) = Job::prompted("@@hold work").await;
    let late = Late(&job.runner, &job.sealed, &job.client);
    let cancelled = job.lead.cancel(&late, &target, HANG_GUARD).await.unwrap();
    assert_eq!(cancelled.handshake.unwrap_err().code(), Code::TerminalStateUnexpected);
    assert_eq!(cancelled.result.unwrap().text, "holding released");
}

#[tokio::test]
async fn cancel_and_stop_leaves_no_survivor_and_can_be_reconciled() {
    // An observed tree cannot see a process that has already lost its parent and its session.
    for (scope, escape) in
        [(Scope::best(), "(setsid sleep 300 &);"), (Scope::Observed, "setsid sleep 300 &")]
    {
        let (job, run) = Job::unconfined(scope).await;
        let prompt = format!("@@run {escape} touch began; sleep 300");
        let target = job.ack(run.prompt(prompt).await.unwrap()).await;
        eventually("the command", || job.sealed.project().join("began").exists()).await;

        let cancelled = job.lead.cancel_and_stop(&job.runner, &target, HANG_GUARD).await.unwrap();
        assert_eq!(cancelled.handshake, Ok(()));
        assert!(cancelled.stop.unwrap().unwrap().stopped());
        assert_eq!(job.sealed.processes(), []);

        assert!(job.holds_claims().await);
        job.lead.reconcile(&job.runner, &target).await.unwrap();
        let subtask = job.lead.subtask(&target.attempt.subtask).await.unwrap().unwrap();
        assert_eq!(subtask.attempt.state, AttemptState::Cancelled);
        assert!(!job.holds_claims().await);
    }
}

#[tokio::test]
async fn an_answer_and_a_shell_turns_output_are_recovered_even_if_the_index_missed_them() {
    for source in [ResultSource::AgentMessage, ResultSource::CommandOutput] {
        let (job, run) = Job::unconfined(Scope::best()).await;
        let unbound = job.ack(run.binding().clone()).await;
        let binding = match source {
            ResultSource::AgentMessage => run.prompt("@@say result").await,
            _ => run.shell("printf result", HANG_GUARD).await,
        };
        let (binding, result) = (binding.unwrap(), Ok(RunResult::new(source, "result")));
        job.ended(&binding).await;
        assert_eq!(
            job.recover(&job.stranger(), &unbound).await,
            result,
            "with no turn id on record"
        );
        let target = job.ack(binding).await;
        assert_eq!(job.recover(&job.runner, &target).await, result);

        job.client.stop(Grace::none()).await;
        drop_index(&job.sealed);
        let found = job.stranger().result(&unbound).await.unwrap();
        assert_eq!(found.ok_or(Code::NoResult), result, "with no turn id anywhere but in the file");
        drop_index(&job.sealed);
        assert_eq!(job.recover(&job.stranger(), &target).await, result);
        assert!(job.sealed.model().requests().len() <= 1);
    }
}

#[tokio::test]
async fn a_fresh_server_claims_nothing_about_a_turn_that_runs_elsewhere() {
    let (job, target) = Job::prompted("@@hold work").await;
    let stranger = job.stranger();
    let seen = job.query(&stranger, &target).await;
    assert_eq!(seen.state, RunState::Unknown);
    assert!(seen.detail.starts_with("history only"), "{seen:?}");
    assert_eq!(
        job.lead.cancel(&stranger, &target, HANG_GUARD).await.unwrap_err().code(),
        Code::NotCancellable
    );
    assert_eq!(
        job.lead.reconcile(&stranger, &target).await.unwrap_err().code(),
        Code::ProofInsufficient
    );
    assert_eq!(job.query(&job.runner, &target).await.state, RunState::Running);

    // Killed, it is as unknown to its own runner, and any runner can prove its processes gone.
    job.client.stop(Grace::none()).await;
    job.client
        .turn_ended(
            target.binding.conversation.as_ref().unwrap(),
            target.binding.run.as_ref().unwrap(),
        )
        .await
        .unwrap_err();
    assert_eq!(job.query(&job.runner, &target).await.state, RunState::Unknown);
    job.lead.reconcile(&stranger, &target).await.unwrap();
}

#[tokio::test]
async fn an_attempt_that_never_got_its_prompt_is_unknown_and_a_stranger_can_stop_it() {
    let (job, run) = Job::unconfined(Scope::best()).await;
    let (target, stranger) = (job.ack(run.binding().clone()).await, job.stranger());
    assert_eq!(job.query(&stranger, &target).await.state, RunState::Unknown);
    assert!(stranger.stop(&target, None).await.unwrap().stopped());
    assert_eq!(job.sealed.processes(), []);
}

#[tokio::test]
async fn what_only_a_session_would_honour_is_refused() {
    let (job, run) = Job::unconfined(Scope::best()).await;
    let keyed = run.prompt(Prompt::new("@@say hi").key("once")).await;
    assert_eq!(keyed.unwrap_err().code(), Code::Unsupported);
    for settings in
        [Settings::new().silence_limit(HANG_GUARD), Settings::new().approvals(Approvals::All)]
    {
        let opened = job.runner.open(job.sealed.project(), settings).await;
        assert_eq!(opened.unwrap_err().code(), Code::Unsupported);
    }
    job.client.stop(Grace::none()).await;
}
