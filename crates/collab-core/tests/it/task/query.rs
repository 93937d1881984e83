use collab_core::{
    Code, Digest, SessionId,
    task::{AttemptState, Body, Note, Outcome, ResultSource, RunResult, RunState, Target},
};

use super::{
    fakes::{FakeRunner, Fault},
    scene::{MINUTE, Scene, code},
};

#[tokio::test]
async fn each_target_mismatch_has_its_own_code_and_touches_nothing() {
    let (scene, exact) = Scene::started().await;
    type Change = fn(&mut Target);
    let cases: [(Code, &str, Change); 12] = [
        (Code::TaskMismatch, "fake", |t| t.attempt.task = "other".parse().unwrap()),
        (Code::UnknownSubtask, "fake", |t| t.attempt.subtask = "other".parse().unwrap()),
        (Code::EpochMismatch, "fake", |t| t.epoch += 1),
        (Code::AttemptMismatch, "fake", |t| t.attempt.number += 1),
        (Code::AssigneeMismatch, "fake", |t| t.assignee.agent.push('x')),
        (Code::AssigneeMismatch, "fake", |t| t.assignee.session = Some(SessionId::random())),
        (Code::HarnessMismatch, "fake", |t| t.assignee.harness = Some("claude".into())),
        (Code::RunnerMismatch, "fake", |t| t.binding.runner.push('x')),
        (Code::RunnerMismatch, "other", |_| ()),
        (Code::ConversationMismatch, "fake", |t| t.binding.conversation = None),
        (Code::RunMismatch, "fake", |t| t.binding.run = Some("other".into())),
        (Code::DirectoryMismatch, "fake", |t| t.binding.directory.push("elsewhere")),
    ];
    let lead = &scene.lead;
    for (expected, name, change) in cases {
        let (runner, mut target) = (FakeRunner { name, ..FakeRunner::default() }, exact.clone());
        change(&mut target);
        let codes = [
            code(lead.query(&runner, &target).await),
            code(lead.cancel(&runner, &target, MINUTE).await),
            code(lead.cancel_and_stop(&runner, &target, MINUTE).await),
            code(lead.recover(&runner, &target).await),
            code(lead.reconcile(&runner, &target).await),
            code(lead.settle(&runner, &target, Outcome::Failed, Note::default()).await),
        ];
        assert_eq!(codes, [expected; 6]);
        assert!(runner.calls().is_empty() && scene.types_since_start().await.is_empty());
    }

    let mut spelt_otherwise = exact;
    spelt_otherwise.binding.directory.push("elsewhere/..");
    lead.query(&FakeRunner::default(), &spelt_otherwise).await.unwrap();
}

#[tokio::test]
async fn a_query_is_recorded_with_its_answer_and_is_never_a_result() {
    let (scene, target) = Scene::started().await;
    let runner = FakeRunner { now: RunState::Completed, respawned: true, ..FakeRunner::default() };
    let queried = scene.task.query(&runner, &target).await.unwrap();
    assert_eq!(queried.trail.evidence, [Digest::of("a log")]);

    let history = scene.history().await;
    let [.., query, status] = &history[..] else { panic!() };
    assert_eq!(*query.envelope.body(), Body::StatusQuery);
    assert_eq!(status.envelope.reply_to(), Some(query.envelope.id()));
    let Body::Status(status) = status.envelope.body() else { panic!() };
    assert_eq!(
        (status.state, &status.note.evidence),
        (RunState::Completed, &queried.trail.evidence)
    );
    let attempt = scene.attempt("a").await;
    assert_eq!((attempt.state, attempt.respawned), (AttemptState::Accepted, true));
}

#[tokio::test]
async fn a_query_needs_its_first_write_and_survives_the_others() {
    let (scene, target) = Scene::started().await;
    let runner = FakeRunner::default();
    scene.store.inject([Fault::Fail]);
    assert_eq!(code(scene.task.query(&runner, &target).await), Code::StoreUnavailable);
    assert!(runner.calls().is_empty());

    scene.store.inject([Fault::Pass, Fault::Fail, Fault::Fail]);
    let queried = scene.task.query(&runner, &target).await.unwrap();
    assert_eq!(queried.observation.state, RunState::Running);
    assert_eq!((queried.trail.evidence.len(), queried.trail.unrecorded.len()), (0, 2));
    assert_eq!(scene.types_since_start().await, ["STATUS_QUERY"]);
}

#[tokio::test]
async fn recovery_gives_the_real_result_or_an_error() {
    let (scene, target) = Scene::started().await;
    let giving = |text: Option<&str>| FakeRunner {
        result: text.map(|text| RunResult::new(ResultSource::AgentMessage, text)),
        ..FakeRunner::default()
    };
    for unusable in [None, Some(" \n")] {
        assert_eq!(code(scene.task.recover(&giving(unusable), &target).await), Code::NoResult);
    }
    let runner = giving(Some("42"));
    scene.store.inject([Fault::Fail]);
    let unkept = scene.task.recover(&runner, &target).await.unwrap();
    assert_eq!((&*unkept.unvalidated.text, unkept.trail.unrecorded.len()), ("42", 1));

    let recovered = scene.task.recover(&runner, &target).await.unwrap();
    assert_eq!(scene.task.evidence().get(recovered.trail.evidence[0]).await.unwrap(), b"42");
    assert!(scene.holds_db().await && scene.attempt("a").await.report.is_none());
}
