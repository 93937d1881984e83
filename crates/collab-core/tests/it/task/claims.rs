use std::{fs, os::unix::fs::symlink};

use collab_core::{
    Code,
    store::{Commit, Head, Store, StreamName, StreamState},
    task::{Access, Assign, Binding, Board, Claim, Envelope, Party, Submitted, Task, real_path},
};
use serde_json::json;

use super::{
    fakes::{FakeRunner, Fault},
    scene::{MINUTE, Scene, binding, code, db},
};

fn writes(name: &str) -> Commit {
    let mut commit = Commit::new();
    commit.key(name, "taken").stream(&StreamName::new("session", name), Head::EMPTY).push("prompt");
    commit
}

async fn is_written(scene: &Scene, name: &str) -> bool {
    scene.store.state(&StreamName::new("session", name)).await.unwrap() != StreamState::Absent
}

fn race(task: &Task, envelope: Envelope, writes: Commit) -> Fault {
    let task = task.clone();
    Fault::Race(Box::pin(async move { _ = task.submit_with(&envelope, &writes).await.unwrap() }))
}

#[tokio::test]
async fn real_paths_see_through_links_and_what_does_not_exist_yet() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("repo/src")).unwrap();
    symlink("repo/src", root.join("link")).unwrap();
    symlink(root.join("link/later"), root.join("dangling")).unwrap();
    symlink("loop", root.join("loop")).unwrap();
    for (given, real) in [
        ("link/new/file", "repo/src/new/file"),
        ("link/..", "repo"),
        ("dangling/file", "repo/src/later/file"),
        ("dangling/../x", "repo/src/x"),
        ("missing/../link/./x/", "repo/src/x"),
    ] {
        assert_eq!(real_path(root.join(given)).await.unwrap(), root.join(real), "{given}");
    }
    assert_eq!(code(real_path(root.join("loop/x")).await), Code::InvalidArgument);
    assert_eq!(code(real_path("").await), Code::InvalidArgument);

    let one = Scene::new().await;
    let two = Scene::on(&one.store, "two").await;
    let write = async |path| [Claim::write(root.join(path)).await.unwrap()];
    one.assign("a", write("repo/src/later").await).await.unwrap();
    for overlapping in ["dangling/file", "link", "repo"] {
        assert_eq!(code(two.assign("a", write(overlapping).await).await), Code::ClaimConflict);
    }
    two.assign("a", write("link/later.rs").await).await.unwrap();
}

#[tokio::test]
async fn claims_are_taken_all_or_none_and_a_release_can_be_awaited() {
    let (one, target) = Scene::started().await;
    let two = Scene::on(&one.store, "two").await;
    let wanted = [Claim::named(Access::Write, "port"), db()];
    let assign = two.offer("a", wanted.clone()).await;
    assert_eq!(code(two.lead.submit_with(&assign, &writes("s")).await), Code::ClaimConflict);
    assert_eq!(two.task.board().conflict(&wanted[..1]).await, Ok(None));
    assert!(!is_written(&two, "s").await);

    let waiting = async {
        two.task.board().released(&wanted).await.unwrap();
        two.lead.submit_with(&assign, &writes("s")).await
    };
    let runner = FakeRunner::default();
    let both = async { tokio::join!(biased; waiting, one.task.reconcile(&runner, &target)) };
    assert_eq!(tokio::time::timeout(MINUTE, both).await.unwrap().0, Ok(Submitted::Applied));
    assert!(is_written(&two, "s").await);
}

#[tokio::test]
async fn a_commit_that_loses_a_race_is_decided_again_with_the_callers_writes() {
    let one = Scene::new().await;
    let two = Scene::on(&one.store, "two").await;
    one.store.inject([race(&two.lead, two.offer("x", []).await, Commit::new())]);
    let assign = one.offer("a", []).await;
    assert_eq!(one.lead.submit_with(&assign, &writes("a")).await, Ok(Submitted::Applied));
    assert!(is_written(&one, "a").await);

    one.store.inject([race(&two.lead, two.offer("y", [db()]).await, Commit::new())]);
    let assign = one.offer("b", [db()]).await;
    assert_eq!(code(one.lead.submit_with(&assign, &writes("b")).await), Code::ClaimConflict);
    assert!(!is_written(&one, "b").await);

    let assign = one.offer("c", []).await;
    assert_eq!(code(one.lead.submit_with(&assign, &writes("a")).await), Code::StoreConflict);
    assert_eq!(one.task.status().await.unwrap().subtasks().len(), 1);
}

#[tokio::test]
async fn exactly_one_node_takes_an_open_assignment() {
    let scene = Scene::new().await;
    let board = Board::new(scene.store.clone());
    let id = scene.lead.next_attempt(&"a".parse().unwrap()).await.unwrap();
    let assign = scene.lead.envelope(&id, Assign::new([]).with_placement(json!(["gpu"])));
    let (woken, _) = tokio::join!(biased; board.changed(0), scene.lead.submit(&assign));
    let openings = board.openings().await.unwrap();
    assert_eq!(woken, Ok(openings.position));
    let open = &openings.attempts[0];
    assert_eq!((&open.id, &open.assignee, &open.placement), (&id, &None, &json!(["gpu"])));

    let ack = async |node| Envelope::new(&id, Party::agent(node), 1, binding().await);
    let rival = Task::open(scene.store.clone(), id.task.clone()).await.unwrap();
    scene.store.inject([race(&rival, ack("fast").await, writes("fast"))]);
    let slow = scene.task.submit_with(&ack("slow").await, &writes("slow")).await;
    assert_eq!(code(slow), Code::AttemptTaken);
    assert!(is_written(&scene, "fast").await && !is_written(&scene, "slow").await);
    assert_eq!(board.openings().await.unwrap().attempts[0].assignee, Some(Party::agent("fast")));
    assert_eq!(code(scene.task.withdraw(&id).await), Code::ProofRequired);
}

#[tokio::test]
async fn an_assignment_that_no_one_took_is_withdrawn_without_a_proof() {
    let scene = Scene::new().await;
    let assign = scene.offer("a", [db()]).await;
    scene.lead.submit(&assign).await.unwrap();
    let id = assign.attempt().unwrap();
    scene.task.withdraw(&id).await.unwrap();
    assert!(!scene.holds_db().await);
    assert_eq!(code(scene.say(&id, binding().await).await), Code::AttemptClosed);
}

#[tokio::test]
async fn a_takers_directory_may_be_a_link_on_the_coordinators_machine() {
    let (scene, folder) = (Scene::new().await, tempfile::tempdir().unwrap());
    let (offer, directory) = (scene.offer("a", []).await, folder.path().join("repo"));
    scene.lead.submit(&offer).await.unwrap();
    let id = offer.attempt().unwrap();
    scene.say(&id, Binding::new("fake", &directory).await.unwrap()).await.unwrap();

    std::os::unix::fs::symlink("/", &directory).unwrap();
    let target = scene.task.target(&id.subtask).await.unwrap();
    scene.task.reconcile(&FakeRunner::default(), &target).await.unwrap();
}
