use collab_core::{
    Code, Digest,
    task::{ResultSource, RunResult, RunState},
};

use super::{
    fakes::{FakeRunner, Fault},
    scene::{MINUTE, Scene, code},
};

#[tokio::test]
async fn a_confirmed_cancel_keeps_the_claims_and_a_respawn_does_not_block_it() {
    let (scene, target) = Scene::started().await;
    let runner = FakeRunner { respawned: true, ..FakeRunner::default() };
    let cancellation = scene.task.cancel(&runner, &target, MINUTE).await.unwrap();
    assert_eq!((cancellation.handshake, cancellation.stop), (Ok(()), None));
    assert_eq!(cancellation.trail.evidence, [Digest::of("a log"), Digest::of("a terminal event")]);
    assert_eq!(runner.calls(), ["observe", "interrupt"]);
    assert_eq!(scene.types_since_start().await, ["CANCEL", "STATUS"]);
    assert!(scene.holds_db().await && scene.attempt("a").await.respawned);
}

#[tokio::test]
async fn only_a_turn_seen_active_is_cancellable() {
    let (scene, target) = Scene::started().await;
    let idle = [RunState::Completed, RunState::Interrupted, RunState::Unknown]
        .map(|now| FakeRunner { now, ..FakeRunner::default() });
    for runner in idle.into_iter().chain([FakeRunner { failing: "observe", ..Default::default() }])
    {
        assert_eq!(code(scene.task.cancel(&runner, &target, MINUTE).await), Code::NotCancellable);
        let stopping = scene.task.cancel_and_stop(&runner, &target, MINUTE).await;
        assert_eq!(code(stopping), Code::NotCancellable);
        assert_eq!(runner.calls(), ["observe"; 2]);
    }
    assert!(scene.types_since_start().await.is_empty());
}

#[tokio::test]
async fn no_intent_on_record_and_no_snapshot_each_mean_no_stop() {
    let (scene, target) = Scene::started().await;
    scene.store.inject([Fault::Fail]);
    for (failing, expected) in [("", Code::StoreUnavailable), ("snapshot", Code::HostExited)] {
        let runner = FakeRunner { failing, ..FakeRunner::default() };
        assert_eq!(code(scene.task.cancel_and_stop(&runner, &target, MINUTE).await), expected);
        assert_eq!(runner.calls(), ["observe", "snapshot"]);
    }
    assert!(scene.types_since_start().await.is_empty());
}

#[tokio::test]
async fn a_turn_that_completes_first_is_no_confirmation_and_its_result_is_kept() {
    let (scene, target) = Scene::started().await;
    let result = Some(RunResult::new(ResultSource::AgentMessage, "42"));
    let after_interrupt = Some(RunState::Completed);
    let runner = FakeRunner { after_interrupt, result: result.clone(), ..FakeRunner::default() };
    let cancellation = scene.task.cancel_and_stop(&runner, &target, MINUTE).await.unwrap();
    assert_eq!(code(cancellation.handshake), Code::TerminalStateUnexpected);
    assert_eq!(cancellation.result, result);
    assert_eq!(runner.calls(), ["observe", "snapshot", "interrupt", "result", "stop"]);
    assert_eq!(scene.task.evidence().get(Digest::of("42")).await.unwrap(), b"42");
}

#[tokio::test(start_paused = true)]
async fn the_tree_is_stopped_even_if_the_host_never_confirms() {
    for (after_interrupt, failing, expected) in [
        (None, "", Code::HostTimeout),
        (None, "interrupt", Code::HostExited),
        (Some(RunState::Running), "", Code::ReconciliationRequired),
    ] {
        let (scene, target) = Scene::started().await;
        let runner = FakeRunner { after_interrupt, failing, ..FakeRunner::default() };
        let cancellation = scene.task.cancel_and_stop(&runner, &target, MINUTE).await.unwrap();
        let error = cancellation.handshake.unwrap_err();
        assert_eq!(error.code(), expected);
        assert!(error.message().contains("reconciliation is required"));
        assert!(cancellation.stop.unwrap().unwrap().stopped());
        assert!(scene.holds_db().await);
    }
}

#[tokio::test]
async fn a_failed_stop_and_a_failed_trail_do_not_hide_the_handshake() {
    let (scene, target) = Scene::started().await;
    let runner = FakeRunner { failing: "stop", ..FakeRunner::default() };
    scene.store.inject([Fault::Pass, Fault::Fail, Fault::Fail, Fault::Fail]);
    let cancellation = scene.task.cancel_and_stop(&runner, &target, MINUTE).await.unwrap();
    assert_eq!(cancellation.handshake, Ok(()));
    assert_eq!(code(cancellation.stop.unwrap()), Code::HostExited);
    assert_eq!(cancellation.trail.unrecorded.len(), 3);
}

#[tokio::test]
async fn an_earlier_cancel_can_be_followed_by_a_stop() {
    let (scene, target) = Scene::started().await;
    let first = scene.task.cancel(&FakeRunner::default(), &target, MINUTE).await.unwrap();
    assert!(first.reconciliation_required());
    let runner = FakeRunner { now: RunState::Interrupted, ..FakeRunner::default() };
    let second = scene.task.cancel_and_stop(&runner, &target, MINUTE).await.unwrap();
    assert_eq!(second.handshake, Ok(()));
    assert_eq!(runner.calls(), ["observe", "snapshot", "stop"]);

    scene.task.reconcile(&runner, &target).await.unwrap();
    let again = scene.task.cancel_and_stop(&runner, &target, MINUTE).await;
    assert_eq!(code(again), Code::NotCancellable);
}
