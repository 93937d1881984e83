//! Cost, counted in bytes through the store so that no clock is involved.

use collab_core::task::{Outcome, Submitted, Task};

use super::scene::{Scene, db};

async fn churn(scene: &Scene, subtask: &str) {
    let id = scene.assign(subtask, [db()]).await.unwrap();
    scene.lead.as_operator("test").resolve(&id, Outcome::Failed, "churn").await.unwrap();
}

/// The most that a fresh handle reads, over more than one checkpoint's span.
async fn worst_open(scene: &Scene) -> usize {
    let mut worst = 0;
    for _ in 0..50 {
        churn(scene, "a").await;
        scene.store.take_traffic();
        let task = Task::open(scene.store.clone(), scene.task.id().clone()).await.unwrap();
        task.board().openings().await.unwrap();
        worst = worst.max(scene.store.take_traffic());
        assert_eq!(task.status().await, scene.lead.status().await);
    }
    worst
}

#[tokio::test]
async fn opening_does_not_grow_with_closed_attempts_and_old_ids_are_still_known() {
    let scene = Scene::new().await;
    let first = scene.offer("old", []).await;
    scene.lead.submit(&first).await.unwrap();
    let early = worst_open(&scene).await;
    for _ in 0..400 {
        churn(&scene, "a").await;
    }
    let late = worst_open(&scene).await;
    assert!(late < early * 3 / 2, "{early} bytes grew to {late}");

    let fresh = Task::open(scene.store.clone(), scene.task.id().clone()).await.unwrap();
    assert_eq!(fresh.submit(&first).await, Ok(Submitted::Duplicate));
    assert_eq!(fresh.board().openings().await.unwrap().attempts.len(), 1);
}

#[tokio::test]
async fn checkpoints_keep_the_total_linear_in_the_subtasks() {
    let mut each = Vec::new();
    for subtasks in [100, 1000] {
        let scene = Scene::new().await;
        for index in 0..subtasks {
            churn(&scene, &format!("subtask {index}")).await;
        }
        each.push(scene.store.take_traffic() / subtasks);
    }
    assert!(each[1] < each[0] * 3 / 2, "bytes for each subtask: {each:?}");
}
