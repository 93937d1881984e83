//! What a release stored opens, whole, in every later one. The fixtures are never regenerated.

use std::{fs, path::Path};

use crate::collab::{Collab, text};

/// Real turns on both hosts: a keyed session with an answered review and a checkpoint, a removed
/// one, a finished task, and a session whose worker was killed with a review pending.
#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    let mut collab = Collab::new();
    collab.store = collab.file("format-1.db").display().to_string();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1.db");
    fs::write(&collab.store, fs::read(fixture).unwrap()).unwrap();

    let verified = collab.ok(&["verify"]).await;
    assert_eq!([&verified["streams"], &verified["records"], &verified["damaged"]], [12, 144, 0]);

    let mut sessions = Vec::new();
    for status in collab.json(&["ls"]).await.lines {
        let log = collab.log(&text(&status["session"])).await;
        let counts = ["turn_started", "turn_ended", "review_requested", "review_decided"];
        sessions.push((text(&status["host"]), counts.map(|kind| log.of_type(kind).len())));
    }
    let expected = [
        ("codex", [1, 0, 1, 0]),
        ("claude", [1, 1, 0, 0]),
        ("codex", [1, 1, 0, 0]),
        ("claude", [10, 10, 1, 1]),
    ];
    assert_eq!(sessions, expected.map(|(host, counts)| (host.to_owned(), counts)));

    let task = collab.ok(&["task", "status", "sample"]).await;
    assert_eq!([&task["state"], &task["subtasks"][1]["id"]], ["completed", "review"]);
    let last_turn = collab.ok(&["wait", "c3c6d88b"]).await;
    assert_eq!(last_turn["text"], "turn 9");
    for key in ["first", "gone"] {
        collab
            .json(&["run", "--host", "codex", "--key", key, "another"])
            .await
            .refused(2, "key_conflict");
    }
}
