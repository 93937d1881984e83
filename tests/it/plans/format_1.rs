//! A task that the release of format 1 left half run.

use std::{fs, path::Path};

use super::{row, standing};
use crate::collab::{Collab, text};

/// `running` had ended its turn and was not settled. `waiting` had a review, and its worker was killed.
#[tokio::test]
async fn it_finishes_with_nothing_run_twice() {
    let mut collab = Collab::new().with("PROC_GROUP_MACHINE", "fixture");
    collab.store = collab.file("format-1.db").display().to_string();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for name in ["format-1.db", "half-run.toml"] {
        fs::write(collab.file(name), fs::read(fixtures.join(name)).unwrap()).unwrap();
    }
    let before = collab.ok(&["task", "status", "half-run"]).await;
    assert_eq!(standing(&before, "running"), ("running", 1, true));

    let finished = collab.run_plan("half-run").await;
    let status = finished.exits(3);
    for id in ["done", "running", "pending"] {
        assert_eq!(standing(status, id), ("completed", 1, false));
    }
    assert_eq!(standing(status, "waiting"), ("unknown", 1, true));
    assert_eq!(standing(status, "failed"), ("failed", 1, false));
    assert!(text(&row(status, "failed")["note"]).contains("the old check failed"));
    assert!(collab.prompts("@@say at last")[0].contains("done early"));

    // Its host's files are not in the fixture, so only a person can say what became of its turn.
    collab.ok(&["task", "resolve", "half-run", "waiting", "--outcome", "completed"]).await;
    assert_eq!(collab.run_plan("half-run").await.exits(1)["state"], "failed");
    let prompts = [
        "@@say done early",
        "@@stream 3 2000",
        "@@run touch $HOME/approved",
        "@@say not good enough",
        "@@say at last",
    ];
    assert_eq!(prompts.map(|prompt| collab.sealed.model().times_prompted(prompt)), [0, 0, 0, 0, 1]);

    collab.ok(&["task", "retry", "half-run", "failed"]).await;
    assert_eq!(
        standing(collab.run_plan("half-run").await.exits(1), "failed"),
        ("failed", 2, false)
    );
    assert!(collab.prompts("@@say not good enough")[0].contains("the old check failed"));
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}
