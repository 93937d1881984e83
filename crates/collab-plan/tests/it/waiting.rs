//! What waits, what is tried again, and what is stuck.

use std::{fs, sync::atomic::Ordering, time::Duration};

use collab_core::{Code, Error};
use collab_plan::{ReasonCode, SubtaskState::*, TaskState};
use collab_testkit::{Fault, Method};
use harness_session::Catalog;

use crate::rig::{Rig, outline};

#[tokio::test]
async fn a_worker_or_a_host_that_cannot_start_for_a_moment_uses_no_retry() {
    let rig = Rig::new().await;
    rig.failing_workers.store(6, Ordering::SeqCst);
    let status = rig.run(&rig.plan("worker", "", &[("a", "@@say a", "")]).await).await;
    assert_eq!(
        (outline(&status.subtasks[0]), rig.host.times_prompted("@@say a")),
        ((Completed, 1, None), 1)
    );

    rig.host
        .fault(Method::Start, Fault::Fail(Error::new(Code::HostMissing, "it is being replaced")));
    let status = rig.run(&rig.plan("host", "", &[("a", "@@say b", "")]).await).await;
    assert_eq!(outline(&status.subtasks[0]), (Completed, 2, None));
}

#[tokio::test]
async fn a_worker_that_never_starts_leaves_the_subtask_stuck_until_the_next_run() {
    let mut rig = Rig::new().await;
    rig.plans = rig.plans.clone().lease_time(Duration::from_secs(1));
    let plan = rig.plan("t", "", &[("a", "@@say a", "")]).await;
    rig.failing_workers.store(usize::MAX, Ordering::SeqCst);
    let status = rig.run(&plan).await;
    assert_eq!(
        (status.state, outline(&status.subtasks[0])),
        (TaskState::NeedsInput, (Stuck, 1, Some(ReasonCode::CannotStart)))
    );
    assert!(status.subtasks[0].note.as_ref().unwrap().contains("no free connection"));

    rig.failing_workers.store(0, Ordering::SeqCst);
    assert_eq!(outline(&rig.run(&plan).await.subtasks[0]), (Completed, 1, None));
}

#[tokio::test]
async fn a_check_that_cannot_be_spawned_is_stuck_and_one_that_is_not_found_fails() {
    let rig = Rig::new().await;
    let folder = rig.folder.path().join("work");
    fs::create_dir(&folder).unwrap();
    let subtasks = [
        ("a", "@@hold gate", "cwd = 'work'\ncheck = 'true'"),
        ("b", "@@say b", "check = 'no-such-program'"),
    ];
    let plan = rig.plan("t", "parallel = 1", &subtasks).await;
    let run = rig.spawn(&plan).await;
    rig.host.wait_for_prompt("@@hold gate").await;
    fs::remove_dir(&folder).unwrap();
    rig.host.release("gate");
    let outlines: Vec<_> = run.await.subtasks.iter().map(outline).collect();
    assert_eq!(
        outlines,
        [(Stuck, 1, Some(ReasonCode::CannotCheck)), (Failed, 1, Some(ReasonCode::CheckFailed))]
    );

    fs::create_dir(&folder).unwrap();
    assert_eq!(outline(&rig.run(&plan).await.subtasks[0]), (Completed, 1, None));
}

#[tokio::test]
async fn endless_rate_limits_stay_in_one_session_and_end_as_stuck() {
    let rig = Rig::new().await;
    let plan = rig
        .plan(
            "t",
            "",
            &[("a", "@@fail 429", "rate-limit-wait = '10ms'\nrate-limit-patience = '1s'")],
        )
        .await;
    let first = rig.run(&plan).await.subtasks.remove(0);
    assert_eq!((first.state, outline(&first).2), (Stuck, Some(ReasonCode::RateLimit)));
    let second = rig.run(&plan).await.subtasks.remove(0);
    assert!(second.attempt > first.attempt && second.state == Stuck, "{second:?}");
    assert_eq!(Catalog::new(rig.store.clone()).newest(9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_overload_waits_before_its_retry_and_a_refused_login_has_none() {
    let rig = Rig::new().await;
    let plan = rig
        .plan(
            "t",
            "",
            &[("busy", "@@fail 529", "retries = 3"), ("login", "@@fail 401", "retries = 3")],
        )
        .await;
    let run = rig.spawn(&plan).await;
    let waits = |note: &String| note.contains("goes on at");
    let status = rig
        .until(&plan, |rows| rows[0].note.as_ref().is_some_and(waits) && rows[1].ended.is_some())
        .await;
    assert_eq!(outline(&status.subtasks[0]).2, Some(ReasonCode::Overload));
    assert_eq!(outline(&status.subtasks[1]), (Failed, 1, Some(ReasonCode::Auth)));
    rig.plans.cancel_all(plan.id()).await.unwrap();
    assert_eq!(run.await.subtasks[0].state, Cancelled);
}

#[tokio::test]
async fn reviews_and_offers_that_nobody_takes_starve_nothing() {
    let rig = Rig::new().await;
    let offer = |id| (id, "@@say never", "on = ['gpu']");
    let asks = |id| (id, "@@run work", "");
    let subtasks = [
        offer("o1"),
        offer("o2"),
        offer("o3"),
        asks("r1"),
        asks("r2"),
        ("free", "@@say free", ""),
        asks("r3"),
        asks("r4"),
        asks("r5"),
    ];
    let plan = rig.plan("t", "parallel = 2", &subtasks).await;
    let run = rig.spawn(&plan).await;
    let asking = |rows: &[collab_plan::SubtaskStatus]| {
        rows.iter().filter(|row| row.state == NeedsInput).count()
    };
    let status = rig.until(&plan, |rows| rows[5].state == Completed && asking(rows) == 4).await;
    assert_eq!(
        outline(&status.subtasks[8]),
        (Pending, 0, Some(ReasonCode::Slot)),
        "twice `parallel` may wait"
    );

    rig.plans.cancel_all(plan.id()).await.unwrap();
    assert_eq!((run.await.state, rig.host.running()), (TaskState::Cancelled, 0));
}

#[tokio::test]
async fn a_lost_turn_can_go_on_in_its_conversation() {
    let rig = Rig::new().await;
    let plan = rig.plan("t", "", &[("a", "@@hold gate", "lost = 'continue'\nretries = 1")]).await;
    let run = rig.spawn(&plan).await;
    let before = rig.until(&plan, |rows| rows[0].state == Running).await.subtasks.remove(0);
    rig.host.wait_for_prompt("@@hold gate").await;
    rig.host.crash().await;
    rig.host.release("gate");
    let after = run.await.subtasks.remove(0);
    assert_eq!((outline(&after), after.session), ((Completed, 2, None), before.session));
}
