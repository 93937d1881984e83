use collab_core::{
    Code,
    task::{
        Answer, Assign, AttemptId, AttemptState, Binding, Body, Decision, Envelope, Note, Outcome,
        Party, Scope, Submitted, Verdict,
    },
};
use serde_json::json;

use super::{
    fakes::{FakeRunner, Fault, stop_report},
    scene::{Scene, binding, code, coder, db, report},
};

#[tokio::test]
async fn a_report_completes_the_attempt_only_once_it_is_accepted() {
    let (scene, target) = Scene::started().await;
    let runner = FakeRunner::default();
    let accept = || scene.lead.settle(&runner, &target, Outcome::Completed, Note::default());
    assert_eq!(code(accept().await), Code::NoReport);
    scene.say(&target.attempt, report()).await.unwrap();
    assert_eq!(scene.attempt("a").await.state, AttemptState::Running);
    assert!(scene.holds_db().await);

    let stop = accept().await.unwrap();
    assert_eq!(scene.attempt("a").await.state, AttemptState::Completed);
    assert!(!scene.holds_db().await);
    let kept = scene.task.evidence().get(stop.evidence).await.unwrap();
    assert_eq!(kept, runner.report.to_string().as_bytes());
}

#[tokio::test]
async fn a_deferred_attempt_uses_up_no_retry() {
    let scene = Scene::new().await;
    for (outcome, failures) in [(Outcome::Failed, 1), (Outcome::Deferred, 1), (Outcome::Failed, 2)]
    {
        let target = scene.start("a", [db()]).await;
        let why = Note::new("the check's output");
        scene.lead.settle(&FakeRunner::default(), &target, outcome, why.clone()).await.unwrap();
        let subtask = scene.task.subtask(&target.attempt.subtask).await.unwrap().unwrap();
        assert_eq!((subtask.attempt.state, subtask.failures), (AttemptState::Failed, failures));
        let closing =
            scene.task.message(subtask.attempt.closed_by.unwrap()).await.unwrap().unwrap();
        assert!(matches!(closing.envelope.body(), Body::Settle(settle) if settle.note == why));
    }
}

#[tokio::test]
async fn a_withdrawal_between_attempts_holds_until_a_retry() {
    let (scene, target) = Scene::started().await;
    let (id, runner) = (&target.attempt, FakeRunner::default());
    scene.lead.settle(&runner, &target, Outcome::Deferred, Note::default()).await.unwrap();
    for _ in 0..2 {
        scene.task.withdraw(id).await.unwrap();
        let attempt = scene.attempt("a").await;
        assert_eq!(
            (attempt.state, attempt.outcome),
            (AttemptState::Cancelled, Some(Outcome::Deferred))
        );
        assert_eq!(code(scene.assign("a", []).await), Code::RetryRequired);
        assert_eq!(code(scene.task.withdraw(id).await), Code::AttemptClosed);
        scene.task.retry(id, Note::default()).await.unwrap();
    }
    scene.assign("a", []).await.unwrap();
    assert_eq!(code(scene.task.withdraw(id).await), Code::AttemptClosed);
}

#[tokio::test]
async fn a_lost_turn_runs_again_only_after_a_close_and_an_explicit_retry() {
    let (scene, target) = Scene::started().await;
    let id = &target.attempt;
    scene.lead.mark_lost(id, Note::new("the worker died")).await.unwrap();
    scene.task.query(&FakeRunner::default(), &target).await.unwrap();
    assert_eq!(scene.attempt("a").await.state, AttemptState::Unknown);
    assert_eq!(code(scene.assign("a", []).await), Code::AttemptOpen);
    assert_eq!(code(scene.task.retry(id, Note::default()).await), Code::AttemptOpen);
    assert_eq!(code(scene.lead.resolve(id, Outcome::Failed, "trust me").await), Code::WrongSender);
    assert_eq!(code(scene.task.resolve(id, Outcome::Failed, " ").await), Code::InvalidEnvelope);
    assert!(scene.holds_db().await);

    scene.task.resolve(id, Outcome::Failed, "the machine is off").await.unwrap();
    assert!(!scene.holds_db().await);
    assert_eq!(code(scene.assign("a", []).await), Code::RetryRequired);
    scene.task.retry(id, Note::default()).await.unwrap();
    assert_eq!(scene.assign("a", []).await.unwrap().number, 2);
}

#[tokio::test]
async fn a_weak_made_up_or_unkept_proof_releases_nothing() {
    let (scene, target) = Scene::started().await;
    let survivor = json!({"stopped": true, "scope": "contained", "survivors": [{"pid": 7}]});
    let weak =
        [stop_report(false, "contained"), stop_report(true, "observed"), survivor, json!({})];
    for report in weak {
        let runner = FakeRunner { report, ..FakeRunner::default() };
        assert_eq!(code(scene.task.reconcile(&runner, &target).await), Code::ProofInsufficient);
    }
    let stop = json!({"scope": "contained", "evidence": "0".repeat(64)});
    for made_up in [
        json!({"type": "CANCELLED", "body": {"stop": stop}}),
        json!({"type": "CANCELLED", "body": {}}),
        json!({"type": "SETTLE", "body": {"stop": stop, "outcome": "failed", "note": {"text": ""}}}),
    ] {
        let body: Body = serde_json::from_value(made_up).unwrap();
        let submitted = scene.lead.submit(&scene.lead.envelope(&target.attempt, body)).await;
        assert_eq!(code(submitted), Code::ProofRequired);
    }
    let runner = FakeRunner::default();
    scene.store.inject([Fault::Fail]);
    assert_eq!(code(scene.task.reconcile(&runner, &target).await), Code::StoreUnavailable);
    assert!(scene.holds_db().await);

    scene.task.reconcile(&runner, &target).await.unwrap();
    assert_eq!(scene.types_since_start().await, ["CANCELLED"]);
    assert!(!scene.holds_db().await);
}

#[tokio::test]
async fn an_observed_proof_is_enough_where_the_assignment_says_so() {
    let scene = Scene::new().await;
    let id = scene.lead.next_attempt(&"a".parse().unwrap()).await.unwrap();
    let assign = scene.lead.envelope(&id, Assign::new([db()]).with_proof(Scope::Observed));
    scene.lead.submit(&assign).await.unwrap();
    scene.say(&id, binding().await).await.unwrap();
    let runner = FakeRunner { report: stop_report(true, "observed"), ..FakeRunner::default() };
    let target = scene.task.target(&id.subtask).await.unwrap();
    assert_eq!(scene.task.reconcile(&runner, &target).await.unwrap().scope, Scope::Observed);
}

#[tokio::test]
async fn only_the_one_asked_answers_and_never_the_assignee() {
    let (scene, target) = Scene::started().await;
    let id = &target.attempt;
    let ask = |body| Envelope::new(id, coder(), 1, body);
    let block = ask(Body::Block(Note::new("rm -r?")));
    let question = ask(Body::Ask(Note::new("which?"))).addressed_to(Party::agent("expert"));
    let withdrawn = ask(Body::Block(Note::new("push?")));
    for envelope in [&block, &question, &withdrawn] {
        scene.task.submit(envelope).await.unwrap();
    }
    let answer = async |from: Party, to: &Envelope, decision| {
        let answer = Envelope::new(id, from, 1, Answer::new(decision, Note::default()));
        scene.lead.submit(&answer.in_reply_to(to.id())).await
    };
    let (lead, expert) = (|| Party::agent("lead"), || Party::agent("expert"));
    assert_eq!(code(answer(coder(), &block, Decision::Accept).await), Code::SelfApproval);
    assert_eq!(code(answer(expert(), &block, Decision::Accept).await), Code::WrongSender);
    assert_eq!(code(answer(lead(), &question, Decision::Accept).await), Code::WrongSender);
    answer(lead(), &block, Decision::Accept).await.unwrap();
    assert_eq!(code(answer(lead(), &block, Decision::Decline).await), Code::UnknownMessage);
    answer(coder(), &withdrawn, Decision::Withdraw).await.unwrap();
    assert_eq!(scene.attempt("a").await.state, AttemptState::NeedsInput);
    answer(expert(), &question, Decision::Accept).await.unwrap();
    assert_eq!(scene.attempt("a").await.state, AttemptState::Running);
}

#[tokio::test]
async fn a_later_ack_fills_in_native_ids_and_changes_none() {
    let scene = Scene::new().await;
    let id = scene.assign("a", []).await.unwrap();
    assert_eq!(code(scene.task.target(&id.subtask).await), Code::NotAcknowledged);
    scene.say(&id, Binding::new("fake", "/").await.unwrap()).await.unwrap();
    scene.say(&id, binding().await).await.unwrap();
    assert_eq!(code(scene.say(&id, binding().await.with_run("other")).await), Code::RunMismatch);
    let moved = binding().await.with_conversation("other");
    assert_eq!(code(scene.say(&id, moved).await), Code::ConversationMismatch);
    assert_eq!(scene.attempt("a").await.binding, Some(binding().await));
}

#[tokio::test]
async fn a_late_report_is_kept_and_changes_nothing() {
    let (scene, first) = Scene::started().await;
    scene.task.reconcile(&FakeRunner::default(), &first).await.unwrap();
    for superseded in [false, true] {
        if superseded {
            scene.start("a", []).await;
        }
        let before = scene.task.status().await.unwrap();
        assert_eq!(scene.say(&first.attempt, report()).await, Ok(Submitted::Kept));
        assert_eq!(scene.task.status().await.unwrap(), before);
        assert_eq!(scene.history().await.pop().unwrap().verdict, Verdict::Kept);
    }
    for number in [0, 3] {
        let never = AttemptId::new(first.attempt.task.clone(), "a".parse().unwrap(), number);
        assert_eq!(code(scene.say(&never, report()).await), Code::AttemptMismatch);
    }
}
