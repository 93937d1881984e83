//! A task's rules, budget, notifications and report.

use collab_testkit::eventually;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::collab::{Collab, on_both_hosts, text};

on_both_hosts!(
    a_task_that_loops_is_stopped_by_its_budget_with_no_coordinator_and_goes_on_after_an_amendment
);

fn notified(collab: &Collab) -> Vec<Value> {
    let lines = std::fs::read_to_string(collab.sealed.home().join("notified")).unwrap_or_default();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn a_task_that_loops_is_stopped_by_its_budget_with_no_coordinator_and_goes_on_after_an_amendment(
    host: &str,
) {
    let collab = Collab::new();
    collab.repository(&[("README", "")]);
    let config = format!(
        "[defaults]\nhost = '{host}'\napprove = 'all'\n[notify]\ncommand = 'cat >> ~/notified'\non = ['needs_input', 'landed', 'task_ended']"
    );
    collab.write(collab.sealed.home().join(".config/collab/config.toml"), config);
    let plan = |tokens: u32| {
        let plan = format!(
            "id = 't'\n[budget]\ntokens = {tokens}\n[land]\ncheck = 'true'\n\
             [[subtask]]\nid = 'a'\nprompt = '@@loop echo x >> work; sleep 1'\n\
             [[subtask]]\nid = 'b'\nafter = ['a']\nprompt = '@@say no'"
        );
        collab.write("plan.toml", plan);
    };
    plan(45);
    let coordinator = collab.spawn(&["task", "run", "plan.toml"]);
    eventually("a request", || !collab.sealed.model().requests().is_empty()).await;
    coordinator.signal_group(Signal::SIGKILL);
    collab.no_process_is_left().await;
    let requests = collab.sealed.model().requests().len();
    assert!((3..=5).contains(&requests), "three requests spend it, and there were {requests}");

    let stopped = collab.json(&["task", "run", "plan.toml"]).await;
    let (task, first) = (stopped.exits(1), &stopped.exits(1)["subtasks"][0]);
    assert_eq!([&task["reason"]["code"], &first["changed"][0]], ["budget", "work"], "{task}");
    assert_eq!(collab.ok(&["inbox"]).await["kind"], "budget");
    assert_eq!(collab.sealed.model().requests().len(), requests);
    let told = notified(&collab);
    assert_eq!(
        told.iter().map(|it| &it["type"]).collect::<Vec<_>>(),
        ["needs_input", "task_ended"]
    );

    plan(90);
    let again = collab.json(&["task", "run", "plan.toml", "--amend"]).await;
    let [second, later] = [0, 1].map(|place| &again.exits(1)["subtasks"][place]);
    assert_eq!((&second["session"], &second["attempt"]), (&first["session"], &2.into()));
    assert!(collab.sealed.model().requests().len() > requests && later["attempt"] == 0);
    assert!(second["work"] != first["work"] && text(&second["work"]).starts_with("refs/"));
}

#[tokio::test]
async fn a_plan_has_rules_tells_of_its_end_once_that_works_and_reports_it() {
    let collab = Collab::new();
    collab.repository(&[("README", "")]);
    collab.write(
        "plan.toml",
        "id = 't'\n[defaults]\nhost = 'codex'\n[land]\ncheck = 'test ! -e bad'\n\
         [rules.decline]\ncommands = ['touch bad']\n\
         [notify]\ncommand = 'test -e works && cat >> ~/notified'\non = ['landed', 'failed', 'task_ended']\n\
         [[subtask]]\nid = 'a'\nprompt = '''@@try touch bad\n@@then @@try touch good'''\n\
         [[subtask]]\nid = 'b'\nbudget-tokens = 1\nretries = 3\nprompt = '@@loop sleep 1'",
    );
    let ended = collab.json(&["task", "run", "plan.toml"]).await;
    let [landed, failed] = [0, 1].map(|place| &ended.exits(1)["subtasks"][place]);
    assert_eq!((&failed["reason"]["code"], &failed["attempt"]), (&"budget".into(), &1.into()));
    assert!(ended.exits(1)["notify_failure"].is_string() && notified(&collab).is_empty());

    collab.write("works", "");
    for _ in 0..2 {
        assert!(collab.json(&["task", "resume", "t"]).await.exits(1)["notify_failure"].is_null());
    }
    let told = notified(&collab);
    assert_eq!(
        told.iter().map(|it| &it["type"]).collect::<Vec<_>>(),
        ["landed", "failed", "task_ended"]
    );

    let report = collab.command(&["task", "report", "t"]).output().await.unwrap().stdout;
    let report = String::from_utf8(report).unwrap();
    let parts = [
        "1 of 2 subtasks",
        "passed `test ! -e bad`",
        "- `b` is `failed`",
        "Files: `good`",
        "Denied",
        &text(&landed["commit"]),
    ];
    assert!(parts.iter().all(|part| report.contains(part)), "{report}");
}

#[tokio::test]
async fn a_task_ends_when_its_time_is_spent() {
    let collab = Collab::new();
    let plan = "id = 't'\n[budget]\ntime = '1s'\n[[subtask]]\nid = 'a'\nhost = 'codex'\nprompt = '@@hold a'";
    collab.write("plan.toml", plan);
    let ended = collab.json(&["task", "run", "plan.toml"]).await;
    assert_eq!(ended.exits(1)["reason"]["code"], "budget");
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_task_that_has_ended_is_left_alone_until_it_is_retried() {
    let collab = Collab::new();
    let plan = "id = 't'\n[defaults]\nhost = 'codex'\n[[subtask]]\nid = 'a'\nprompt = '@@fail 401'\n\
                [[subtask]]\nid = 'b'\nafter = 'a'\nprompt = '@@say no'";
    collab.write("plan.toml", plan);
    collab.json(&["task", "run", "plan.toml"]).await.exits(1);
    assert_eq!(collab.json(&["stop", "--all"]).await.lines, [Value::Null; 0]);
    assert_eq!(collab.json(&["inbox"]).await.lines, [Value::Null; 0]);
    let for_people = collab.command(&["inbox"]).output().await.unwrap().stderr;
    assert_eq!(for_people, b"task t: failed, 0 of 2 completed\n  collab task status t\n");
    let mistaken = collab.json(&["task", "run", "t"]).await.refused(2, "invalid_argument");
    assert!(mistaken.contains("`collab task resume t`"), "{mistaken}");
    collab.ok(&["task", "retry", "t"]).await;
    assert_eq!(collab.ok(&["inbox"]).await["kind"], "no_coordinator");
}
