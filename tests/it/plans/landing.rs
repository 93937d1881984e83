//! Plans with `[land]`, under default permissions.

use std::fs;

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{asking, row, standing};
use crate::collab::{Collab, on_both_hosts, text};

on_both_hosts!(six_fixes_end_as_they_should_and_the_target_is_always_green);

/// It fails for a broken file, for a conflict marker, and for `left` with `right` until that is mended.
const TEST: &str = "! grep -qE '^(broken|<<<<<<<)' -- *.txt && ! { test -e left.txt -a -e right.txt -a ! -e mended.txt; }";

/// What an agent does at first, and when its work comes back. Both hosts run these commands unasked.
fn fix(id: &str) -> String {
    match id {
        "good" | "bad" => format!("@@run cp {id} {id}.txt"),
        "one" | "two" => {
            format!("@@run cp {id} shared.txt\n@@if conflicts @@run cp both shared.txt")
        }
        _ => format!("@@run touch {id}.txt\n@@if check fails @@run touch mended.txt"),
    }
}

/// An agent's edit, in the way that its host allows unasked in a worktree.
fn edit(host: &str, id: &str, command: &str, keys: &str) -> String {
    // Claude Code asks before any command but the simplest, whatever it may edit.
    let approve = if host == "claude" { "approve = 'all'" } else { "" };
    asking(id, host, &format!("@@run {command}"), &format!("{approve}\n{keys}"))
}

async fn six_fixes_end_as_they_should_and_the_target_is_always_green(host: &str) {
    let collab = Collab::new();
    collab.repository(&[
        ("test.sh", TEST),
        ("shared.txt", "start\n"),
        ("good", "fixed\n"),
        ("bad", "broken\n"),
        ("one", "one\n"),
        ("two", "two\n"),
        ("both", "one and two\n"),
    ]);
    // No work is offered for landing until all six have started from the same tip.
    let begun = collab.sealed.home().join("begun");
    fs::create_dir(&begun).unwrap();
    let together = format!(
        "check = 'touch {0}/$COLLAB_SUBTASK; until [ $(ls {0} | wc -l) = 6 ]; do sleep 0.05; done'",
        begun.display()
    );
    let fix = |id: &str| {
        asking(
            id,
            host,
            &fix(id),
            &format!("title = 'Fix {id}'\nretries = {}\n{together}", u8::from(id.len() > 3)),
        )
    };
    let top = "parallel = 6\n[land]\ninto = 'main'\ncheck = 'sh test.sh'\n".to_owned();
    collab.plan(
        "t",
        &[top]
            .into_iter()
            .chain(["good", "bad", "one", "two", "left", "right"].map(fix))
            .collect::<Vec<_>>(),
    );

    let finished = collab.run_plan("t").await;
    let status = finished.exits(1);
    assert_eq!(
        (standing(status, "bad"), &row(status, "bad")["reason"]["code"]),
        (("failed", 1, false), &json!("land_check_failed"))
    );
    assert_eq!(
        collab.git(&["show", &format!("{}:bad.txt", text(&row(status, "bad")["work"]))]),
        "broken"
    );
    assert!(text(&collab.ok(&["task", "diff", "t", "bad"]).await["patch"]).contains("+broken"));
    for pair in [["one", "two"], ["left", "right"]] {
        let mut ends = pair.map(|id| standing(status, id));
        ends.sort();
        assert_eq!(ends, [("completed", 1, false), ("completed", 2, false)]);
    }
    assert_eq!(collab.json(&["ls"]).await.lines.len(), 6, "work goes back to its conversation");
    assert_eq!(
        (collab.read("shared.txt"), collab.file("mended.txt").exists()),
        ("one and two\n".to_owned(), true)
    );
    assert_eq!(
        (&row(status, "good")["changed"], collab.git(&["status", "--porcelain"])),
        (&json!(["good.txt"]), String::new())
    );

    let message = collab.git(&[
        "log",
        "-1",
        "--format=%s%n%(trailers)",
        &text(&row(status, "good")["commit"]),
    ]);
    assert_eq!(message, "Fix good\nCollab-Task: t\nCollab-Subtask: good");
    assert_eq!(collab.git(&["rev-list", "--count", "main"]), "6");
    for tip in
        collab.git(&["log", "--walk-reflogs", "--format=%H", "--grep=Collab-Task", "main"]).lines()
    {
        collab.git(&["checkout", "--quiet", "--detach", tip]);
        assert!(
            collab.sealed.command("sh").arg("test.sh").status().unwrap().success(),
            "{tip} is red"
        );
    }

    assert!(collab.json(&["gc"]).await.lines.iter().all(|line| line["removed"] == true));
    assert_eq!(collab.git(&["worktree", "list"]).lines().count(), 1);
    collab.no_process_is_left().await;
}

on_both_hosts!(an_agent_edits_its_worktree_unasked_and_a_dependant_sees_what_landed);

async fn an_agent_edits_its_worktree_unasked_and_a_dependant_sees_what_landed(host: &str) {
    let collab = Collab::new();
    collab.repository(&[]);
    fs::write(collab.file("draft"), "uncommitted").unwrap();
    let first = asking("first", host, "@@patch made.txt hello", "");
    let second = asking(
        "second",
        host,
        "@@say seen",
        "after = 'first'\ncheck = 'test -e made.txt && test ! -e draft'",
    );
    collab.plan("t", &["[land]\ncheck = 'true'\n".to_owned(), first, second]);
    let finished = collab.run_plan("t").await;
    let status = finished.exits(0);
    assert!(text(&finished.of_type("warning")[0]["message"]).contains("draft"));
    assert_eq!(
        (&status["branch"], &row(status, "second")["note"]),
        (&json!("collab/t"), &json!("it changed nothing"))
    );
    assert_eq!(
        (collab.git(&["show", "collab/t:made.txt"]), collab.file("made.txt").exists()),
        ("hello".to_owned(), false)
    );
}

#[tokio::test]
async fn work_that_leaves_its_bounds_or_was_denied_does_not_land() {
    let collab = Collab::new();
    collab.repository(&[]);
    collab.plan(
        "t",
        &[
            "[land]\ncheck = 'true'\nprotect = 'ci'\n".to_owned(),
            edit("codex", "outside", "touch mine other", "writes = 'mine'"),
            edit("codex", "protected", "mkdir ci && touch ci/run", ""),
            asking("denied", "claude", "@@run sh -c 'touch made'", "approve = 'none'"),
            edit("claude", "reader", "touch notes", "reads = 'docs'"),
        ],
    );
    let finished = collab.run_plan("t").await;
    let status = finished.exits(1);
    for (id, code, words) in [
        ("outside", "out_of_bounds", ": other."),
        ("protected", "out_of_bounds", "ci/run"),
        ("denied", "denied", "touch made"),
    ] {
        let reason = &row(status, id)["reason"];
        assert!(reason["code"] == code && text(&reason["message"]).contains(words), "{reason}");
    }
    assert_eq!(
        (standing(status, "reader").0, collab.git(&["rev-list", "--count", "collab/t"]).as_str()),
        ("completed", "1")
    );
}

#[tokio::test]
async fn a_failed_setup_and_a_red_target_are_stuck_until_they_are_mended() {
    let collab = Collab::new();
    collab.repository(&[]);
    let run = async |land: &str| {
        collab.plan("t", &[format!("[land]\n{land}\n"), edit("codex", "a", "touch made", "")]);
        collab.json(&["task", "run", "t.toml", "--amend"]).await
    };
    assert!(
        run("setup = 'true'")
            .await
            .refused(2, "invalid_plan")
            .contains("line 2: [land] has no check")
    );
    assert!(run("check = 'true'\nbatch = 0").await.refused(2, "invalid_plan").contains("line 4: "));
    let reason = row(
        run("check = 'false'\nsetup = 'echo no-$((40+2)); false'").await.exits(3),
        "a",
    )["reason"]
        .clone();
    assert!(
        reason["code"] == "setup_failed" && text(&reason["message"]).contains("no-42"),
        "{reason}"
    );
    assert!(collab.sealed.model().requests().is_empty());

    assert_eq!(row(run("check = 'false'").await.exits(3), "a")["reason"]["code"], "cannot_land");
    run("check = 'true'\ninto = 'main'").await.refused(2, "task_exists");
    assert_eq!(standing(run("check = 'true'").await.exits(0), "a"), ("completed", 1, false));
    assert_eq!(collab.git(&["rev-list", "--count", "collab/t"]), "2");
}

#[tokio::test]
async fn cancelled_work_is_saved_and_never_lands() {
    let collab = Collab::new();
    collab.repository(&[]);
    let [begun, go] = ["begun", "go"].map(|name| collab.sealed.home().join(name));
    let land = format!(
        "[land]\ncheck = 'touch {}; until [ -e {} ]; do sleep 0.05; done'\n",
        begun.display(),
        go.display()
    );
    collab.plan(
        "t",
        &[
            land,
            edit("codex", "queued", "touch queued", ""),
            edit("claude", "busy", "touch busy; tail -f /dev/null", ""),
        ],
    );
    let run = collab.start_plan("t");
    eventually("the merged commit is being checked", || begun.exists()).await;
    let session =
        text(&collab.until_row("t", "busy", |row| row["state"] == "running").await["session"]);
    let worktree = text(&collab.ok(&["status", &session]).await["cwd"]);
    eventually("the agent has written", || std::path::Path::new(&worktree).join("busy").exists())
        .await;
    assert!(
        collab.json(&["gc"]).await.lines.iter().all(|line| line["removed"] == false),
        "all are in use"
    );
    run.signal_group(Signal::SIGKILL);
    run.finish().await;

    let status = collab.ok(&["task", "cancel", "t"]).await;
    fs::write(go, "").unwrap();
    for id in ["queued", "busy"] {
        assert_eq!(
            (standing(&status, id), &row(&status, id)["changed"]),
            (("cancelled", 1, false), &json!([id]))
        );
    }
    collab.run_plan("t").await.exits(1);
    assert_eq!(collab.git(&["rev-list", "--count", "collab/t"]), "1");

    collab.ok(&["task", "retry", "t", "queued"]).await;
    assert_eq!(standing(collab.run_plan("t").await.exits(1), "queued"), ("completed", 2, false));
    collab.no_process_is_left().await;
}
