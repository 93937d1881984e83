//! The operations.

use harness_collab::server::Server;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    collab::{Collab, on_both_hosts, text},
    plans::{row, subtask},
};

on_both_hosts!(
    a_session_is_driven_as_the_command_drives_it,
    a_stream_misses_and_repeats_nothing_when_the_server_is_killed,
);

async fn a_session_is_driven_as_the_command_drives_it(host: &str) {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let body = json!({"host": host, "name": "first", "prompt": "@@run touch made"});
    let start = async |body| served.call("POST", "/sessions", &["Idempotency-Key: k"], body).await;
    let started = start(body.clone()).await;
    assert_eq!((&started["type"], &start(body).await), (&json!("turn_started"), &started));
    let other = json!({"host": host, "prompt": "other"}).to_string();
    served
        .request("POST", "/sessions", &["Idempotency-Key: k"], &other)
        .await
        .refused(409, "key_conflict")
        .await;

    let mut events = served.request("GET", "/sessions/first/events", &[], "").await;
    let review = format!(
        "/sessions/first/reviews/{}",
        text(&events.until("review_requested").await["review"])
    );
    assert_eq!(served.get("/inbox").await["items"], json!(collab.json(&["inbox"]).await.lines));
    served
        .request("POST", "/sessions/first/prompts", &[], r#"{"prompt": "x"}"#)
        .await
        .refused(409, "busy")
        .await;
    assert_eq!(served.post(&review, json!({"decision": "accept"})).await["delivered"], true);
    assert_eq!(events.until("turn_ended").await["outcome"], "completed");
    assert!(collab.file("made").exists());
    assert_eq!(served.post(&review, json!({"decision": "accept"})).await["duplicate"], true);
    served
        .request("POST", &review, &[], r#"{"decision": "decline"}"#)
        .await
        .refused(409, "already_decided")
        .await;

    served.post("/sessions/first/prompts", json!({"prompt": "@@hold it", "keep": "5m"})).await;
    events.until("text_delta").await;
    assert_eq!(
        served.post("/sessions/first/steer", json!({"text": "more"})).await["type"],
        "steer_sent"
    );
    assert_eq!(
        served.post("/sessions/first/interrupt", Value::Null).await["outcome"],
        "interrupted"
    );
    assert_eq!(served.post("/sessions/first/stop", Value::Null).await["stopped"], true);
    let status = served.post("/sessions/first/recover", Value::Null).await;
    assert!(status["usage"]["output_tokens"].as_u64() > Some(0), "{status}");
    assert_eq!(served.get("/sessions/first").await, collab.ok(&["status", "first"]).await);

    let (mut log, mut next) = (Vec::new(), json!(0));
    while !next.is_null() {
        let page = served.get(&format!("/sessions/first/log?limit=7&next={next}")).await;
        log.extend(page["items"].as_array().unwrap().clone());
        next = page["next"].clone();
    }
    assert_eq!(log, collab.log("first").await.lines);

    collab.ok(&["rm", "first"]).await;
    assert_eq!(events.until("error").await["code"], "removed");
}

async fn a_stream_misses_and_repeats_nothing_when_the_server_is_killed(host: &str) {
    let collab = Collab::new();
    let mut served = collab.serve(&[]).await;
    let session = text(
        &served.post("/sessions", json!({"host": host, "prompt": "@@stream 30 20"})).await["session"],
    );
    let (mut seen, mut last) = (Vec::<Value>::new(), 0);
    while seen.last().is_none_or(|event| event["type"] != "released") {
        let path = format!("/sessions/{session}/events?after=0");
        let mut events =
            served.request("GET", &path, &[&format!("Last-Event-ID: {last}")], "").await;
        for _ in 0..7 {
            let (id, event) = events.event().await;
            assert_eq!(json!(id), event["seq"]);
            last = id.unwrap();
            seen.push(event);
            if seen[seen.len() - 1]["type"] == "released" {
                break;
            }
        }
        served.process.signal_group(Signal::SIGKILL);
        served = collab.serve(&[]).await;
    }
    let log = collab.log(&session).await;
    assert_eq!(
        (&seen, &log.of_type("turn_ended")[0]["outcome"]),
        (&log.lines, &json!("completed"))
    );
}

#[tokio::test]
async fn a_plan_is_run_amended_judged_and_read() {
    let collab = Collab::new();
    collab.repository(&[("test.sh", "echo looked at $(ls); test ! -e broken")]);
    let served = collab.serve(&[]).await;
    let plan = |bad: &str| {
        let judged = "judge = 'person'\ntitle = 'Judged'\nafter = ['good']";
        let subtasks = [
            subtask("good", "codex", "@@run echo fine > good", ""),
            subtask("bad", "claude", &format!("@@run rm -f broken; touch {bad}"), ""),
            subtask("a b", "codex", "@@run echo more >> judged", judged),
        ];
        format!(
            "id = 't'\n[land]\ncheck = 'sh test.sh'\n[budget]\ntokens = 1000000\n{}",
            subtasks.concat()
        )
    };
    collab.write("t.toml", plan("broken"));
    assert!(served.post("/tasks", json!({"path": "t.toml"})).await["coordinator_pid"].is_u64());
    served.request("POST", "/tasks/t/resume", &[], "").await.refused(409, "lease_held").await;
    let awaits = async |attempt: u64| {
        collab
            .until_row("t", "a b", |row| {
                row["attempt"] == attempt && row["reason"]["code"] == "verdict"
            })
            .await
    };
    awaits(1).await;
    collab.until_row("t", "bad", |row| row["state"] == "failed").await;
    served.post("/tasks/t/subtasks/a%20b/reject", json!({"reason": "again"})).await;
    awaits(2).await;
    let amended = served.post("/tasks/t/amend", json!({"plan": plan("mended")})).await;
    assert_eq!(amended["changed"], json!(["bad"]));
    let elsewhere = json!({"plan": plan("mended")}).to_string();
    served
        .request("POST", "/tasks/slip/amend", &[], &elsewhere)
        .await
        .refused(404, "unknown_task")
        .await;
    served.post("/tasks/t/subtasks/a%20b/accept", Value::Null).await;
    let status = collab.ok(&["task", "wait", "t"]).await;
    assert_eq!(
        (&served.get("/tasks/t").await, &row(&status, "a b")["after"]),
        (&status, &json!(["good"]))
    );
    assert!(status["budget"]["spent"]["tokens"].as_u64() > Some(0), "{status}");
    assert_eq!(
        served.get("/tasks/t/diff").await["items"],
        json!(collab.json(&["task", "diff", "t"]).await.lines)
    );
    assert!(
        text(&served.get("/tasks/t/subtasks/good/diff").await["items"][0]["patch"])
            .contains("+fine")
    );

    let attempts = served.get("/tasks/t/attempts").await["items"].as_array().unwrap().clone();
    let attempt = |id: &str, number: u32| {
        attempts.iter().find(|it| it["subtask"] == id && it["number"] == number).unwrap()
    };
    assert!(text(&attempt("bad", 1)["text"]).contains("looked at broken"));
    assert!(text(&attempt("bad", 2)["check_output"]).contains("mended"));
    assert_eq!(
        [&attempt("a b", 1)["verdict"]["reason"], &attempt("a b", 2)["commit"]],
        [&json!("again"), &row(&status, "a b")["commit"]]
    );
    let log = collab.json(&["task", "log", "t"]).await.lines;
    let mut events = served
        .request("GET", "/tasks/t/events", &[&format!("Last-Event-ID: {}", log[2]["position"])], "")
        .await;
    for entry in &log[3..] {
        assert_eq!(events.event().await, (entry["position"].as_u64(), entry.clone()));
    }
}

#[tokio::test]
async fn lists_are_paged_and_bad_requests_say_why() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let mut started = Vec::new();
    for _ in 0..3 {
        started.insert(
            0,
            served.post("/sessions", json!({"host": "codex", "prompt": "hi"})).await["session"]
                .clone(),
        );
    }
    let first = served.get("/sessions?limit=2").await;
    let second = served.get(&format!("/sessions?limit=2&next={}", first["next"])).await;
    let listed = [&first, &second].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    assert!(listed.map(|it| &it["session"]).eq(&started) && second["next"].is_null());

    let long = json!({"host": "codex", "prompt": "x".repeat(2 << 20)}).to_string();
    let huge = " ".repeat(Server::MAX_BODY_BYTES + 1);
    let deep = format!(r#"{{"prompt": "hi", "x": {}"#, "[".repeat(100_000));
    let refusals = [
        ("GET", "/sessions/nobody", "", 404, "unknown_session", "nobody"),
        ("GET", "/sessions/nobody/events", "", 404, "unknown_session", "nobody"),
        ("GET", "/tasks/%00", "", 404, "unknown_task", "control"),
        ("GET", "/sessions?limit=0", "", 400, "invalid_argument", "1 to 1000"),
        ("DELETE", "/sessions", "", 405, "invalid_argument", "method"),
        ("POST", "/sessions", "{", 400, "invalid_argument", "line 1"),
        ("POST", "/sessions", "{}", 400, "invalid_argument", "prompt"),
        ("POST", "/sessions", &deep, 400, "invalid_argument", "recursion"),
        ("POST", "/sessions", &long, 413, "prompt_too_large", "bytes"),
        ("POST", "/sessions", &huge, 413, "invalid_argument", "at most"),
        (
            "POST",
            "/sessions",
            "\u{feff}{\"host\": \"codex\", \"prompt\": \" \"}\r\n",
            409,
            "empty_prompt",
            "prompt",
        ),
        (
            "POST",
            "/sessions",
            r#"{"host": "codex", "prompt": "hi", "sandbx": "read-only"}"#,
            409,
            "unsupported",
            "sandbx",
        ),
        (
            "POST",
            "/sessions",
            r#"{"host": "codex", "prompt": "hi", "timeout": "soon"}"#,
            409,
            "invalid_argument",
            "soon",
        ),
        ("POST", "/tasks", r#"{"plan": "id = 't'\nparalel = 2"}"#, 409, "invalid_plan", "line 2"),
    ];
    for (method, path, body, status, code, words) in refusals {
        let message = served.request(method, path, &[], body).await.refused(status, code).await;
        assert!(message.contains(words), "{method} {path}: {message}");
    }
    assert_eq!(served.get("/sessions").await["items"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_rule_that_is_added_while_it_serves_holds() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let config = "[defaults]\nhost = 'claude'\n[rules.decline]\ncommands = ['touch *']";
    collab.write(collab.sealed.home().join(".config/collab/config.toml"), config);
    let started =
        served.post("/sessions", json!({"prompt": "@@run touch made", "approve": "all"})).await;
    let ended = collab.ok(&["wait", &text(&started["session"])]).await;
    assert!(ended["denied"][0].is_object() && !collab.file("made").exists(), "{ended}");
}

#[tokio::test]
async fn streams_past_the_limit_are_refused_until_one_closes() {
    let (_, most) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        most.min(8192),
        most,
    )
    .unwrap();
    let collab = Collab::new();
    let session = text(&collab.run("codex", &["hi"]).await.exits(0)["session"]);
    let (served, path) =
        (collab.serve(&[]).await, format!("/sessions/{session}/events?after=1000"));
    let mut open = Vec::new();
    for _ in 0..Server::MAX_STREAMS {
        open.push(served.request("GET", &path, &[], "").await);
    }
    assert!(open.iter().all(|stream| stream.status == 200));
    served.request("GET", &path, &[], "").await.refused(429, "busy").await;
    served.get("/inbox").await;
    open.pop();
    let reopened = async { while served.request("GET", &path, &[], "").await.status != 200 {} };
    tokio::time::timeout(collab_testkit::HANG_GUARD, reopened).await.unwrap();
}
