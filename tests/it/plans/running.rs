//! Order, checks, retries and limits.

use serde_json::json;

use super::{asking, in_order, row, standing, subtask};
use crate::collab::{Collab, on_both_hosts, text};

on_both_hosts!(a_review_is_a_block_that_anyone_can_answer);

#[tokio::test]
async fn both_hosts_work_side_by_side_and_a_dependant_gets_their_reports() {
    let collab = Collab::new();
    let model = collab.sealed.model();
    collab.plan(
        "t",
        &[
            "parallel = 2".into(),
            subtask("last", "claude", "@@say done", "after = ['left', 'third']\nreads = ['.']"),
            subtask("left", "codex", "@@hold left", "writes = ['left']"),
            subtask("right", "claude", "@@hold right", "writes = ['right']"),
            subtask("third", "codex", "@@json \"from third\"", "writes = ['third']"),
        ],
    );
    let run = collab.start_plan("t");
    model.wait_for_prompt("@@hold left").await;
    model.wait_for_prompt("@@hold right").await;
    let status = collab.ok(&["task", "status", "t", "--probe"]).await;
    assert_eq!(
        (&status["state"], &row(&status, "left")["observed"]),
        (&json!("running"), &json!("running"))
    );
    assert_eq!(standing(&status, "third"), ("pending", 0, false), "two is the limit");
    collab.run_plan("t").await.refused(2, "lease_held");

    model.release("left");
    model.release("right");
    let finished = run.finish().await;
    let status = finished.exits(0);
    assert_eq!(
        (&status["type"], &status["state"], &status["owner_epoch"]),
        (&json!("task"), &json!("completed"), &json!(1))
    );
    assert_eq!(standing(status, "last"), ("completed", 1, false));
    let story = collab.story("t").await;
    in_order(
        &story,
        &[
            "ASSIGN left",
            "ACK left",
            "STATUS_QUERY left",
            "REPORT left",
            "SETTLE left",
            "ASSIGN last",
        ],
    );
    in_order(&story, &["SETTLE third", "ASSIGN last"]);
    let [prompt] = &collab.prompts("@@say done")[..] else { panic!("the dependant runs once") };
    assert!(prompt.contains("holding released") && prompt.contains("from third"), "{prompt}");
    collab.no_process_is_left().await;

    let requests = model.requests().len();
    assert_eq!(collab.run_plan("t").await.exits(0)["owner_epoch"], 2);
    assert_eq!(model.requests().len(), requests, "a finished plan runs nothing");
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}

#[tokio::test]
async fn a_failed_check_is_retried_with_its_output() {
    let collab = Collab::new();
    let check = r#"check = 'test "$(wc -l < runs)" = 2 || { echo out-$((40+2)); echo err-$((40+3)) >&2; exit 7; }'"#;
    collab.plan(
        "t",
        &[subtask("a", "codex", "@@run echo x >> runs", &format!("retries = 3\n{check}"))],
    );
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "a"), ("completed", 2, false));
    let [first, second] = &collab.prompts("@@run echo x >> runs")[..] else {
        panic!("two attempts")
    };
    assert_eq!(first, "@@run echo x >> runs");
    assert!(second.contains("out-42\nerr-43") && second.contains("exit code 7"), "{second}");
}

#[tokio::test]
async fn a_failed_subtask_blocks_only_its_dependants_until_it_is_retried() {
    let collab = Collab::new();
    collab.plan(
        "t",
        &[
            subtask("bad", "codex", "@@flaky 2 400", "retries = 1"),
            subtask("child", "codex", "@@say child", "after = ['bad']"),
            subtask("other", "codex", "@@say other", ""),
        ],
    );
    let failed = collab.run_plan("t").await;
    let status = failed.exits(1);
    assert_eq!(status["state"], "failed");
    assert_eq!(standing(status, "bad"), ("failed", 2, false));
    assert_eq!(standing(status, "child"), ("pending", 0, false));
    assert_eq!(standing(status, "other"), ("completed", 1, false));
    assert!(collab.prompts("@@flaky 2 400")[1].contains("The turn failed"));
    assert_eq!(
        standing(collab.run_plan("t").await.exits(1), "bad").1,
        2,
        "running it again is no retry"
    );

    collab.json(&["task", "retry", "t", "other"]).await.refused(2, "attempt_closed");
    collab.ok(&["task", "retry", "t", "bad"]).await;
    assert_eq!(standing(collab.run_plan("t").await.exits(0), "bad"), ("completed", 3, false));
}

#[tokio::test]
async fn a_check_runs_alone_under_the_claims_and_leaves_nothing() {
    let collab = Collab::new();
    let daemon = "@@run setsid sleep 600 >/dev/null 2>&1 & echo $! > agent.pid";
    let check = format!(
        "check = '''test -s agent.pid && ! kill -0 $(cat agent.pid) && test -z \"$COLLAB_STORE\" || exit 1\n\
         setsid sleep 600 &\n{} --store {} --json task status t > seen'''",
        crate::collab::PROGRAM,
        collab.store,
    );
    collab.plan(
        "t",
        &[
            subtask("a", "claude", daemon, &check),
            subtask(
                "slow",
                "codex",
                "@@say slow",
                "check = 'echo begun; sleep 600'\ncheck-timeout = '1s'",
            ),
        ],
    );
    let finished = collab.run_plan("t").await;
    let status = finished.exits(1);
    assert_eq!(standing(status, "a"), ("completed", 1, false));
    assert_eq!(
        standing(&serde_json::from_str(&collab.read("seen")).unwrap(), "a"),
        ("running", 1, true)
    );
    assert!(text(&row(status, "slow")["note"]).contains("did not end within 1s"), "{status}");
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_rate_limit_waits_and_uses_up_no_retry() {
    let collab = Collab::new();
    collab.plan("short", &[subtask("a", "claude", "@@flaky 2 429", "rate-limit-wait = '200ms'")]);
    assert_eq!(standing(collab.run_plan("short").await.exits(0), "a"), ("completed", 3, false));

    collab.plan("long", &[subtask("a", "codex", "@@limit", "rate-limit-wait = '1ms'")]);
    let run = collab.start_plan("long");
    let resting = collab.until_note("long", "a", "goes on at 2100-01-01").await;
    assert_eq!((&resting["attempt"], &resting["claims_held"]), (&json!(1), &json!(false)));
    collab.ok(&["task", "retry", "long", "a"]).await;
    collab.until_row("long", "a", |row| row["attempt"] == 2 && row["state"] == "failed").await;

    let cancelled = collab.ok(&["task", "cancel", "long", "a"]).await;
    assert_eq!(standing(&cancelled, "a"), ("cancelled", 2, false));
    assert_eq!(standing(run.finish().await.exits(1), "a"), ("cancelled", 2, false));
}

#[tokio::test]
async fn a_turn_past_its_timeout_fails() {
    let collab = Collab::new();
    collab.plan("t", &[subtask("a", "codex", "@@hold never", "timeout = '500ms'")]);
    assert!(text(&row(collab.run_plan("t").await.exits(1), "a")["note"]).contains("timeout"));
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_host_that_is_missing_stops_the_plan_and_one_that_cannot_start_fails_its_subtask() {
    let collab = Collab::new();
    let first = subtask("first", "claude", "@@say first", "");
    collab.plan("missing", &[first, subtask("a", "codex", "hi", "host-bin = 'bin/absent'")]);
    collab.run_plan("missing").await.refused(3, "host_missing");
    assert!(collab.sealed.model().requests().is_empty());

    collab.plan("broken", &[subtask("a", "codex", "hi", "host-bin = 'false'")]);
    let finished = collab.run_plan("broken").await;
    assert_eq!(standing(finished.exits(1), "a"), ("failed", 1, false));
    assert!(text(&row(finished.exits(1), "a")["note"]).contains("did not start"));
}

async fn a_review_is_a_block_that_anyone_can_answer(host: &str) {
    let collab = Collab::new();
    let keys = if host == "codex" {
        "approval-policy = 'untrusted'\nsandbox = 'danger-full-access'"
    } else {
        ""
    };
    collab.plan("t", &[asking("a", host, "@@run touch made", keys)]);
    let mut run = collab.start_plan("t");
    let review = run.until("review_requested").await;
    let status = collab.ok(&["task", "status", "t"]).await;
    assert_eq!(
        (&status["state"], standing(&status, "a")),
        (&json!("needs_input"), ("needs_input", 1, true))
    );
    assert_eq!(row(&status, "a")["reviews"][0]["review"], review["review"]);

    collab.ok(&["answer", &text(&review["session"]), &text(&review["review"]), "accept"]).await;
    run.finish().await.exits(0);
    assert!(collab.file("made").exists());
    in_order(&collab.story("t").await, &["BLOCK a", "ANSWER a", "REPORT a", "SETTLE a"]);
}

#[tokio::test]
async fn a_question_is_an_ask_even_when_all_is_approved() {
    let collab = Collab::new();
    let options =
        json!([{"label": "red", "description": "r"}, {"label": "blue", "description": "b"}]);
    let input = json!({"questions": [{"question": "Colour?", "header": "c", "options": options, "multiSelect": false}]});
    collab.plan("t", &[subtask("a", "claude", &format!("@@tool AskUserQuestion {input}"), "")]);
    let mut run = collab.start_plan("t");
    let review = run.until("review_requested").await;
    collab
        .ok(&[
            "answer",
            &text(&review["session"]),
            &text(&review["review"]),
            "accept",
            "--text",
            "blue",
        ])
        .await;
    run.finish().await.exits(0);
    in_order(&collab.story("t").await, &["ASK a", "ANSWER a", "REPORT a"]);
}

#[tokio::test]
async fn a_report_attaches_no_file_to_an_interpreted_prompt() {
    let collab = Collab::new();
    for name in ["asked", "smuggled"] {
        std::fs::write(collab.file(name), format!("content of {name}")).unwrap();
    }
    let interpreted = subtask("b", "claude", "Read @asked", "after = 'a'\ninterpret = true");
    collab.plan("t", &[subtask("a", "codex", "@@say see @smuggled", ""), interpreted]);
    collab.run_plan("t").await.exits(0);
    let sent = collab.sealed.model().requests().last().unwrap().body().unwrap().to_string();
    assert!(sent.contains("content of asked") && sent.contains("@smuggled"));
    assert!(!sent.contains("content of smuggled"));
}
