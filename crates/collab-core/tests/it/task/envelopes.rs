use std::{env, fs, path::Path};

use collab_core::{
    Code, Digest, MessageId,
    store::{Commit, Cursor, Store, StreamName, StreamState},
    task::{Access, Claim, Envelope, Evidence, Note, Report, Submitted, Task, TaskId},
};
use serde_json::{Value, json};

use super::{
    fakes::Fault,
    scene::{Scene, code, coder, db, report},
};

#[test]
fn the_checked_in_schema_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../schemas/envelope.json");
    let schema = serde_json::to_string_pretty(&schemars::schema_for!(Envelope)).unwrap() + "\n";
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(&path, &schema).unwrap();
    }
    let current = fs::read_to_string(&path).unwrap() == schema;
    assert!(current, "{path:?} is out of date; run this test with UPDATE_GENERATED=1");
}

#[tokio::test]
async fn the_digest_is_that_of_the_canonical_content() {
    let (scene, target) = Scene::started().await;
    let note = Note::new("é").with_data(json!({"b": 0.1, "a": [u64::MAX, null]}));
    let envelope = Envelope::new(&target.attempt, coder(), 1, Report::success(note));
    let mut json = serde_json::to_value(&envelope).unwrap();
    assert_eq!(serde_json::from_value::<Envelope>(json.clone()).unwrap(), envelope);

    let mut altered = json.clone();
    altered["body"]["success"] = false.into();
    let altered = serde_json::from_value(altered).unwrap();
    assert_eq!(code(scene.task.submit(&altered).await), Code::InvalidEnvelope);

    json.as_object_mut().unwrap().retain(|key, _| !["id", "time", "digest"].contains(&&**key));
    assert_eq!(Digest::of_json(&json).unwrap(), envelope.digest());
}

#[tokio::test]
async fn a_message_built_again_is_a_duplicate_and_other_content_a_conflict() {
    let (scene, target) = Scene::started().await;
    let id = MessageId::derived(Digest::of("report"));
    let build = |report: Report| Envelope::new(&target.attempt, coder(), 1, report).with_id(id);
    assert_eq!(scene.task.submit(&build(report())).await, Ok(Submitted::Applied));
    assert_eq!(scene.task.submit(&build(report())).await, Ok(Submitted::Duplicate));
    let other = build(Report::failure(Note::new("no")));
    assert_eq!(code(scene.task.submit(&other).await), Code::MessageConflict);
    assert_eq!(scene.types_since_start().await, ["REPORT"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_lost_or_dropped_commit_takes_effect_once_or_not_at_all() {
    let scene = Scene::new().await;
    let first = scene.offer("a", [db()]).await;
    scene.store.inject([Fault::Fail, Fault::LoseReply, Fault::Hang]);
    assert_eq!(code(scene.lead.submit(&first).await), Code::StoreUnavailable);
    assert!(!scene.holds_db().await);
    assert_eq!(scene.lead.submit(&first).await, Ok(Submitted::Applied));

    let second = scene.offer("b", []).await;
    let dropped = tokio::time::timeout(super::scene::MINUTE, scene.lead.submit(&second)).await;
    assert!(dropped.is_err());
    assert_eq!(scene.lead.submit(&second).await, Ok(Submitted::Duplicate));
    assert_eq!(scene.history().await.len(), 3);
}

#[tokio::test]
async fn what_could_not_be_loaded_again_is_refused() {
    let (scene, target) = Scene::started().await;
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| json!([inner]));
    let say = |note| scene.say(&target.attempt, Report::success(note));
    assert_eq!(code(say(Note::default().with_data(nested(65))).await), Code::InvalidEnvelope);
    assert_eq!(code(say(Note::new("x".repeat(Envelope::MAX_BYTES))).await), Code::InvalidEnvelope);
    say(Note::default().with_data(nested(64))).await.unwrap();
    assert_eq!(scene.types_since_start().await, ["REPORT"]);

    let deep = Task::create(scene.store.clone(), "deep".parse().unwrap(), nested(200)).await;
    assert_eq!(code(deep), Code::InvalidArgument);
    for name in ["", "a/b", "a\n", &"x".repeat(129)] {
        assert_eq!(code(name.parse::<TaskId>()), Code::InvalidArgument);
    }
    let claim = json!({"access": Access::Write, "resource": {"path": "/a/../b"}});
    let claim: Claim = serde_json::from_value(claim).unwrap();
    assert_eq!(code(scene.assign("b", [claim]).await), Code::InvalidEnvelope);
}

#[tokio::test]
async fn a_task_keeps_its_plan() {
    let store = Scene::new().await.store;
    let id: TaskId = "planned".parse().unwrap();
    assert_eq!(code(Task::open(store.clone(), id.clone()).await), Code::UnknownTask);
    for _ in 0..2 {
        let task = Task::create(store.clone(), id.clone(), json!({"n": 1})).await.unwrap();
        assert_eq!(task.plan().await.unwrap(), json!({"n": 1}));
    }
    assert_eq!(code(Task::create(store, id, json!({"n": 2})).await), Code::TaskExists);
}

#[tokio::test]
async fn a_record_that_cannot_be_replayed_is_damage_every_time() {
    let (scene, _) = Scene::started().await;
    let stream = StreamName::new("task", "t");
    let assign = Cursor::after(stream.clone(), 2).next_page(&scene.store).await.unwrap().remove(0);
    let StreamState::Live { head, .. } = scene.store.state(&stream).await.unwrap() else {
        panic!()
    };
    let mut commit = Commit::new();
    commit.stream(&stream, head).push(assign.bytes());
    commit.apply(&scene.store).await.unwrap();
    for _ in 0..2 {
        assert_eq!(code(scene.task.status().await), Code::StoreDamaged);
    }
}

#[tokio::test]
async fn evidence_is_found_by_its_digest() {
    let evidence = Evidence::new(Scene::new().await.store);
    assert_eq!(code(evidence.get(Digest::of("log")).await), Code::UnknownEvidence);
    for _ in 0..2 {
        assert_eq!(evidence.put("log").await, Ok(Digest::of("log")));
    }
    assert_eq!(evidence.get(Digest::of("log")).await.unwrap(), b"log");
    assert_eq!(code(evidence.put(vec![0; Evidence::MAX_BYTES + 1]).await), Code::InvalidArgument);
}
