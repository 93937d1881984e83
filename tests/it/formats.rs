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
    assert_eq!([&verified["streams"], &verified["records"], &verified["damaged"]], [43, 689, 0]);

    let (sessions, mut counts) = (collab.json(&["ls"]).await.lines, [0; 4]);
    for status in &sessions {
        let log = collab.log(&text(&status["session"])).await;
        let kinds = ["turn_started", "turn_ended", "review_requested", "review_decided"];
        counts.iter_mut().zip(kinds).for_each(|(count, kind)| *count += log.of_type(kind).len());
    }
    assert_eq!((sessions.len(), counts), (15, [24, 23, 3, 1]));

    let task = collab.ok(&["task", "status", "sample"]).await;
    assert_eq!([&task["state"], &task["subtasks"][1]["id"]], ["completed", "review"]);
    let last_turn = collab.ok(&["wait", "6fcaa35b"]).await;
    assert_eq!(last_turn["text"], "turn 9");
    for key in ["first", "gone"] {
        collab
            .json(&["run", "--host", "codex", "--key", key, "another"])
            .await
            .refused(2, "key_conflict");
    }

    // The first write migrates it.
    collab.ok(&["run", "--host", "codex", "@@say new"]).await;
    assert_eq!(collab.ok(&["wait", "6fcaa35b"]).await, last_turn);
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}
