//! Starting, detaching, amending, listing and removing tasks.

use std::{fs, path::Path};

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{asking, row, standing, subtask};
use crate::collab::{Collab, PROGRAM, text};

#[tokio::test]
async fn a_new_plan_is_checked_run_again_listed_and_removed() {
    let collab = Collab::new();
    collab.ok(&["task", "new"]).await;
    collab.json(&["task", "new"]).await.refused(2, "invalid_argument");
    let order = collab.ok(&["task", "run", "plan.toml", "--dry-run"]).await;
    assert_eq!(order["rounds"].as_array().unwrap().len(), 2);
    assert!(
        collab.store.contains("://") || !Path::new(&collab.store).exists(),
        "a dry run stores nothing"
    );

    let first = collab.ok(&["task", "run", "plan.toml", "--id", "monday"]).await;
    assert_eq!([&first["state"], &first["replayed"]], [&json!("completed"), &json!(false)]);
    let tokens = |of: &serde_json::Value| of["usage"]["output_tokens"].as_u64().unwrap();
    let rows = first["subtasks"].as_array().unwrap();
    assert!(tokens(&rows[0]) > 0 && tokens(&first) == rows.iter().map(tokens).sum::<u64>());
    assert!(rows[0]["text"].is_string() && text(&rows[0]["started"]) < text(&rows[0]["ended"]));
    let again = collab.json(&["task", "run", "plan.toml", "--id", "monday"]).await;
    assert_eq!(again.exits(0)["replayed"], true);
    assert!(text(&again.of_type("warning")[0]["message"]).contains("this task ended at 20"));

    collab.ok(&["task", "run", "plan.toml", "--id", "tuesday"]).await;
    let tasks = async || {
        collab
            .json(&["task", "ls"])
            .await
            .lines
            .iter()
            .map(|line| text(&line["task"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(tasks().await, ["tuesday", "monday"]);
    collab.ok(&["task", "rm", "monday"]).await;
    assert_eq!((tasks().await.len(), collab.json(&["ls"]).await.lines.len()), (1, 2));
    collab.json(&["task", "run", "plan.toml", "--id", "monday"]).await.refused(2, "removed");
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}

#[tokio::test]
async fn defaults_reach_only_the_hosts_that_have_them_and_a_check_gets_the_report() {
    let collab = Collab::new();
    fs::write(collab.file("b.md"), "\u{feff}Two lines.\r\n@@say from a file\r\n").unwrap();
    let plan = r#"id = "t"
        [defaults]
        host = "codex"
        sandbox = "read-only"
        permission-mode = "plan"
        check = 'cp "$COLLAB_REPORT" "$COLLAB_TASK-$COLLAB_SUBTASK"'
        [[subtask]]
        id = "a"
        prompt = "@@say inline"
        [[subtask]]
        id = "b"
        host = "claude"
        prompt-file = "b.md""#;
    let run = async |plan: &str| {
        fs::write(collab.file("t.toml"), plan).unwrap();
        collab.run_plan("t").await
    };
    for (good, bad, expected) in [
        ("sandbox =", "sandbx =", "line 4: unknown key \"sandbx\"; did you mean sandbox?"),
        (
            "prompt-file",
            "depends_on = 'a'\nprompt-file",
            "unknown key \"depends-on\"; did you mean after?",
        ),
        ("sandbox = \"read-only\"", "after = 'a'", "line 4: after belongs to one subtask"),
        ("read-only", "none", "line 4: "),
        ("b.md", "absent.md", "line 13: cannot read "),
    ] {
        let message = run(&plan.replace(good, bad)).await.refused(2, "invalid_plan");
        assert!(message.contains(expected), "{message}");
    }
    run(plan).await.exits(0);
    assert_eq!([collab.read("t-a"), collab.read("t-b")], ["inline", "from a file"]);
    fs::remove_file(collab.file("b.md")).unwrap();
    run(plan).await.exits(0);
}

#[tokio::test]
async fn a_detached_task_is_amended_while_it_runs_and_waited_for() {
    let collab = Collab::new();
    let model = collab.sealed.model();
    let step =
        |id, prompt, keys: &str| subtask(id, "codex", prompt, &format!("writes = []\n{keys}"));
    let after = "after = 'held'";
    collab.plan(
        "t",
        &[
            step("held", "@@hold gate", ""),
            step("bad", "@@say bad", "check = 'false'"),
            step("later", "@@say old", after),
            step("gone", "@@say gone", after),
        ],
    );
    assert!(collab.ok(&["task", "run", "t.toml", "--detach"]).await["coordinator_pid"].is_u64());
    model.wait_for_prompt("@@hold gate").await;
    collab.until_row("t", "bad", |row| row["state"] == "failed").await;
    collab.json(&["task", "rm", "t"]).await.refused(2, "lease_held");

    collab.plan(
        "t",
        &[
            step("held", "@@say other", ""),
            step("bad", "@@say bad", "check = 'true'"),
            step("later", "@@say new", after),
            step("added", "@@say added", ""),
        ],
    );
    assert!(collab.run_plan("t").await.refused(2, "task_exists").contains("--amend"));
    let amended = collab.json(&["task", "run", "t.toml", "--amend"]).await;
    amended.exits(0);
    let kinds = ["added", "changed", "removed", "left_alone"]
        .map(|kind| amended.of_type("amended")[0][kind].clone());
    assert_eq!(json!(kinds), json!([["added"], ["bad", "later"], ["gone"], ["held"]]));

    let waiting = collab.spawn(&["task", "wait", "t"]);
    model.release("gate");
    let finished = waiting.finish().await;
    assert_eq!(standing(finished.exits(0), "bad"), ("completed", 2, false));
    assert_eq!(standing(finished.exits(0), "gone"), ("cancelled", 0, false));
    let prompts = ["@@say old", "@@say gone", "@@say other", "@@say new", "@@say added"];
    assert_eq!(prompts.map(|prompt| model.times_prompted(prompt)), [0, 0, 0, 1, 1]);
    assert_eq!(collab.run_plan("t").await.exits(0)["replayed"], true);
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_signal_cancels_the_whole_task_if_asked_to_and_a_retry_brings_it_back() {
    let collab = Collab::new();
    collab.plan(
        "t",
        &[subtask("a", "claude", "@@hold gate", ""), subtask("b", "codex", "@@say b", "")],
    );
    let run = collab.spawn(&["task", "run", "t.toml", "--cancel-on-exit"]);
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    run.signal_group(Signal::SIGTERM);
    let finished = run.finish().await;
    assert_eq!(
        ["a", "b"].map(|id| standing(finished.exits(1), id)),
        [("cancelled", 1, false), ("cancelled", 0, false)]
    );
    collab.no_process_is_left().await;

    collab.sealed.model().release("gate");
    collab.ok(&["task", "retry", "t"]).await;
    assert_eq!(
        collab.json(&["task", "wait", "t"]).await.exits(3)["reason"]["code"],
        "no_coordinator"
    );
    collab.ok(&["task", "resume", "t"]).await;
}

#[tokio::test]
async fn a_plan_behind_an_abandoned_claim_is_told_what_frees_it() {
    let collab = Collab::new();
    collab.plan("holder", &[subtask("a", "codex", "@@hold gate", "")]);
    collab.plan("waiter", &[subtask("a", "codex", "@@say hi", "")]);
    let holder = collab.start_plan("holder");
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    holder.signal_group(Signal::SIGKILL);
    holder.finish().await;
    collab.sealed.model().release("gate");

    let mut waiter = collab.start_plan("waiter");
    assert!(
        text(&waiter.until("warning").await["message"]).contains("`collab task resume holder`")
    );
    collab.ok(&["task", "resume", "holder"]).await;
    waiter.finish().await.exits(0);
}

#[tokio::test]
async fn a_tasks_own_processes_decide_nothing_for_its_person() {
    let collab = Collab::new();
    let script = format!(
        "c() {{ '{PROGRAM}' --json --store '{}' \"$@\"; }}\n\
         until [ -s review ]; do sleep 0.05; done\n\
         c answer $(cat review) accept > answered\n\
         c task run t.toml --amend > amended\n\
         c task run inner.toml > nested\n\
         touch tried",
        collab.store
    );
    fs::write(collab.file("try.sh"), script).unwrap();
    collab.plan("inner", &[subtask("a", "codex", "@@say inner", "")]);
    collab.plan(
        "t",
        &[
            subtask("sly", "codex", "@@run sh try.sh", ""),
            asking("asks", "claude", "@@run touch made", "writes = []"),
        ],
    );
    let mut run = collab.start_plan("t");
    let review = run.until("review_requested").await;
    let (session, review) = (text(&review["session"]), text(&review["review"]));
    fs::write(collab.file("review"), format!("{session} {review}")).unwrap();
    eventually("it has tried", || collab.file("tried").exists()).await;
    for (file, code) in [
        ("answered", "inside_session"),
        ("amended", "inside_session"),
        ("nested", "claim_conflict"),
    ] {
        assert!(collab.read(file).contains(code), "{file}: {}", collab.read(file));
    }

    collab.ok(&["answer", &session, &review, "decline"]).await;
    let finished = run.finish().await;
    assert!(text(&row(finished.exits(0), "asks")["denied"][0]["summary"]).contains("touch made"));
}

#[tokio::test]
async fn the_attempt_after_a_rate_limit_still_learns_why_a_check_failed() {
    let collab = Collab::new();
    // The failed check's output has the model refuse the next prompt once.
    let check = r#"check = 'test -e once || { touch once; echo "because-$((40+2))"; echo "@@flaky 1 429"; false; }'"#;
    collab.plan(
        "t",
        &[subtask(
            "a",
            "codex",
            "Work.",
            &format!("{check}\nretries = 1\nrate-limit-wait = '10ms'"),
        )],
    );
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 3, false));
    assert!(collab.sealed.model().requests().last().unwrap().prompt().contains("because-42"));
    assert_eq!(
        collab.json(&["ls"]).await.lines.len(),
        2,
        "the third attempt has the second's session"
    );
}

#[tokio::test]
async fn a_dry_run_refuses_a_missing_branch_and_makes_none() {
    let collab = Collab::new();
    let dry_run = async |into: &str| {
        collab.plan(
            "t",
            &[format!("[land]\ncheck = 'true'\n{into}\n"), subtask("a", "codex", "Work.", "")],
        );
        collab.json(&["task", "run", "t.toml", "--dry-run"]).await
    };
    dry_run("into = 'mian'").await.refused(2, "unknown_branch");
    dry_run("").await.exits(0);
    assert_eq!(collab.git(&["branch", "--list", "collab/*"]), "");
}
