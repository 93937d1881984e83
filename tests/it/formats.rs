//! What a release stored opens, whole, in every later one. The fixtures are never regenerated.

use std::{fs, path::Path};

use crate::collab::{Collab, text};

/// Real turns on both hosts: a keyed session with an answered review and a checkpoint, a removed
/// one, a finished task, and a session whose worker was killed with a review pending.
#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    let collab = with_fixture("format-1.db");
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

/// Real turns on Claude Code, Codex and an ACP agent, with rules and budgets. One task has landed
/// the work of candidates, a judge and a lead, after an amendment. Another lost its coordinator
/// while `running` was in its turn.
#[tokio::test]
async fn a_store_of_format_2_opens_whole_and_its_task_goes_on() {
    let collab = with_fixture("format-2.db").with("PROC_GROUP_MACHINE", "fixture");
    let verified = collab.ok(&["verify"]).await;
    assert_eq!([&verified["streams"], &verified["records"], &verified["damaged"]], [41, 416, 0]);
    assert_eq!(collab.json(&["ls"]).await.lines.len(), 11);
    assert_eq!(collab.ok(&["wait", "acp"]).await["text"], "over ACP");
    assert_eq!(collab.ok(&["wait", "ruled"]).await["denied"][0]["summary"], "rm allowed");

    let team = collab.ok(&["task", "status", "team"]).await;
    let [contest, lead, amended, delegate] = &team["subtasks"].as_array().unwrap()[..] else {
        panic!("{team}")
    };
    assert_eq!(contest["verdict"]["candidate"], 2);
    assert_eq!([&lead["attempt"], &amended["attempt"]], [2, 2]);
    assert_eq!([&delegate["lead"], &team["state"]], ["lead", "completed"]);
    assert!(text(&delegate["commit"]).starts_with("d691782c55"));

    assert_eq!(collab.json(&["task", "resume", "half-run"]).await.exits(0)["state"], "completed");
    let prompts = ["@@say done early", "@@stream 3 2000", "@@say at last"];
    assert_eq!(prompts.map(|prompt| collab.sealed.model().times_prompted(prompt)), [0, 0, 1]);
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}

fn with_fixture(name: &str) -> Collab {
    let mut collab = Collab::new();
    collab.store = collab.file(name).display().to_string();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    fs::write(&collab.store, fs::read(fixture).unwrap()).unwrap();
    collab
}
