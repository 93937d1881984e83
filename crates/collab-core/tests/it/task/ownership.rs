use collab_core::{
    Code,
    task::{Body, Envelope, Note, Party, Submitted, Verdict},
};

use super::{
    fakes::{FakeRunner, Fault},
    scene::{MINUTE, Scene, bid, code, db, report},
};

#[tokio::test(start_paused = true)]
async fn a_live_coordinator_is_not_displaced() {
    let scene = Scene::new().await;
    tokio::select! {
        lost = scene.lead.hold() => panic!("{lost}"),
        () = tokio::time::sleep(MINUTE * 10) => {}
    }
    assert_eq!(code(scene.task.take_over(bid("second")).await), Code::LeaseHeld);
    let handoff = Envelope::handoff(scene.task.id().clone(), Party::agent("rival"), 2);
    assert_eq!(code(scene.task.submit(&handoff).await), Code::LeaseRequired);

    tokio::time::sleep(MINUTE).await;
    assert_eq!(scene.task.take_over(bid("second")).await.unwrap().epoch(), 2);
    assert_eq!(scene.lead.hold().await.code(), Code::LeaseLost);
}

#[tokio::test]
async fn a_replaced_coordinator_changes_nothing_and_its_assignee_goes_on() {
    let (scene, target) = Scene::started().await;
    let dead = scene.task.holding().await.unwrap().unwrap().fence();
    let second = scene.task.take_over(bid("second").from_dead(dead)).await.unwrap();
    assert_eq!(code(scene.task.take_over(bid("third").from_dead(dead)).await), Code::LeaseHeld);

    assert_eq!(code(scene.assign("b", []).await), Code::StaleEpoch);
    let last = scene.history().await.pop().unwrap();
    assert!(matches!(last.verdict, Verdict::Refused(error) if error.code() == Code::StaleEpoch));
    let (runner, current) = (FakeRunner::default(), second.target(&target.attempt.subtask).await);
    assert_eq!(code(scene.lead.reconcile(&runner, &current.unwrap()).await), Code::EpochMismatch);
    assert_eq!(scene.say(&target.attempt, report()).await, Ok(Submitted::Applied));
}

#[tokio::test]
async fn the_fence_stops_a_coordinator_whose_successor_has_not_yet_written() {
    let scene = Scene::new().await;
    let lease = scene.lead.lease().clone();
    let store = scene.store.inner.clone();
    scene.store.inject([Fault::Race(Box::pin(async move {
        use collab_core::store::Store;
        store.acquire(lease.name(), "second", MINUTE, Some(lease.fence())).await.unwrap();
    }))]);
    assert_eq!(code(scene.assign("a", []).await), Code::LeaseLost);
    assert_eq!(scene.task.status().await.unwrap().subtasks().len(), 0);
}

#[tokio::test]
async fn the_coordinators_name_is_worth_nothing_without_the_lease() {
    let (scene, target) = Scene::started().await;
    let cancel = scene.lead.envelope(&target.attempt, Body::Cancel(Note::default()));
    for envelope in [scene.offer("b", []).await, cancel] {
        assert_eq!(code(scene.task.submit(&envelope).await), Code::LeaseRequired);
    }
}

#[tokio::test]
async fn a_release_or_a_failed_handoff_frees_the_lease() {
    let Scene { store, lead, task } = Scene::new().await;
    lead.release().await.unwrap();
    store.inject([Fault::Fail]);
    assert_eq!(code(task.take_over(bid("second")).await), Code::StoreUnavailable);
    assert_eq!(task.take_over(bid("third")).await.unwrap().epoch(), 2);
}

#[tokio::test]
async fn a_coordinator_hears_of_an_operators_cancel() {
    let (scene, target) = Scene::started().await;
    let mut log = scene.lead.log(scene.lead.position().await.unwrap());
    let (operator, runner) = (scene.task.as_operator("on call"), FakeRunner::default());
    let (heard, cancelled) = tokio::join!(log.follow(), operator.cancel(&runner, &target, MINUTE));
    assert_eq!(cancelled.unwrap().handshake, Ok(()));
    let first = heard.unwrap().remove(0).envelope;
    assert!(matches!(first.body(), Body::Cancel(_)));
    assert_eq!(*first.sender(), Party::operator("on call"));
}

#[tokio::test]
async fn a_coordinator_can_work_on_a_spawned_task() {
    let work = tokio::spawn(async {
        let (scene, target) = Scene::started().await;
        let runner = FakeRunner::default();
        scene.lead.query(&runner, &target).await?;
        scene.lead.cancel_and_stop(&runner, &target, MINUTE).await?.handshake?;
        scene.lead.reconcile(&runner, &target).await?;
        scene.lead.board().released(&[db()]).await
    });
    assert_eq!(work.await.unwrap(), Ok(()));
}
