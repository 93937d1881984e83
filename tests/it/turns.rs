//! `run`, `send` and the commands around one turn.

use std::process::Stdio;

use collab_testkit::eventually;
use futures_util::future::join_all;
use harness_collab::{Claude, Codex, Event, Session, WorkerProgram, host::IntoHost, open_store};
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::collab::{Collab, Running, on_both_hosts, signal, text, unconfined};

on_both_hosts!(
    an_answer_streams_and_a_new_process_has_its_context,
    people_get_the_answer_on_stdout_and_no_control_character,
    an_accepted_command_runs_and_a_declined_one_does_not,
    a_steer_reaches_the_model_once,
    interrupt_ends_a_turn_also_right_after_the_send,
    ctrl_c_interrupts_the_turn,
    http_errors_are_typed_failures,
    one_key_three_times_at_once_reaches_the_model_once,
    a_time_limit_is_a_typed_failure_and_is_inherited,
    a_fork_and_an_adopted_conversation_have_the_history,
    one_connection_holds_200_turns_and_50_megabytes,
);

async fn an_answer_streams_and_a_new_process_has_its_context(host: &str) {
    let collab = Collab::new();
    let mut run = collab.spawn(&["run", "--host", host, "@@hold gate"]);
    assert_eq!(run.until("text_delta").await["text"], "holding ");
    collab.sealed.model().release("gate");
    let run = run.finish().await;
    let end = run.exits(0);
    assert_eq!((&end["type"], &end["outcome"]), (&json!("turn_ended"), &json!("completed")));
    assert_eq!(end["text"], "holding released");
    assert_eq!(
        (&end["usage"]["input_tokens"], &end["usage"]["output_tokens"]),
        (&json!(10), &json!(5))
    );

    let session = text(&end["session"]);
    let status = collab.ok(&["status", &session[..8].to_uppercase()]).await;
    assert_eq!((&status["phase"], &status["worker_pid"]), (&json!("disconnected"), &json!(null)));
    assert_eq!(
        (&status["last_stop"]["stopped"], &status["last_stop"]["scope"]),
        (&json!(true), &json!("contained"))
    );
    assert_eq!(collab.ok(&["ls"]).await, status);

    let log = collab.log(&session).await;
    assert!(
        run.lines.iter().all(|line| log.lines.contains(line)),
        "run and log print the same events"
    );
    assert!(log.lines.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()));
    assert_eq!(&collab.ok(&["wait", &session]).await, end);

    let mut send = collab.command(&["send", &session, "-", "--json"]);
    let mut send = send.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    send.stdin.take().unwrap().write_all("\u{feff}@@say second".as_bytes()).await.unwrap();
    assert!(send.wait().await.unwrap().success());
    let request = collab.sealed.model().wait_for_prompt("@@say second").await;
    assert_eq!(request.directives(), ["@@hold gate", "@@say second"]);

    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
    collab.no_process_is_left().await;
}

async fn people_get_the_answer_on_stdout_and_no_control_character(host: &str) {
    let collab = Collab::new();
    let output =
        collab.command(&["run", "--host", host, "@@say a\u{1b}[2Jb"]).output().await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "a\\u{1b}[2Jb\n");
    let session = text(&collab.ok(&["ls"]).await["session"]);
    assert!(stderr.contains(&session), "{stderr}");
    let log = collab.command(&["log", &session]).output().await.unwrap();
    assert!(log.status.success() && !log.stdout.contains(&0x1b));
}

async fn an_accepted_command_runs_and_a_declined_one_does_not(host: &str) {
    let collab = Collab::new();
    let mut run = collab.spawn(&["run", "--host", host, "@@run touch accepted"]);
    let review = run.until("review_requested").await;
    assert_eq!(review["kind"], "command");
    assert!(text(&review["summary"]).contains("touch accepted"));
    let session = text(&review["session"]);
    let status = collab.ok(&["status", &session]).await;
    assert_eq!(
        (&status["phase"], &status["reviews"][0]["review"]),
        (&json!("waiting"), &review["review"])
    );
    assert!(!collab.file("accepted").exists());

    let answered = collab.ok(&["answer", &session, &text(&review["review"])[..8], "accept"]).await;
    assert_eq!((&answered["duplicate"], &answered["delivered"]), (&json!(false), &json!(true)));
    run.finish().await.exits(0);
    assert!(collab.file("accepted").exists());

    let declined =
        collab.json(&["send", &session, "--approve", "none", "@@run touch declined"]).await;
    assert_eq!(declined.exits(0)["outcome"], "completed");
    assert_eq!(declined.of_type("review_requested").len(), 1);
    assert!(!collab.file("declined").exists());
}

async fn a_steer_reaches_the_model_once(host: &str) {
    let collab = Collab::new();
    let prompt = "@@run touch began; until [ -e go ]; do sleep 0.05; done";
    let session = collab.detach(host, &[unconfined(host), &[prompt]].concat()).await;
    eventually("the command runs", || collab.file("began").exists()).await;
    collab.json(&["send", &session, "@@say too early"]).await.refused(2, "busy");
    assert_eq!(collab.ok(&["steer", &session, "@@say steered"]).await["type"], "steer_sent");
    std::fs::write(collab.file("go"), "").unwrap();

    let log = collab.json(&["log", &session, "--follow"]).await;
    assert_ne!(log.of_type("steer_settled")[0]["fate"], "dropped");
    assert_eq!(log.of_type("turn_ended").last().unwrap()["text"], "steered");
    let requests = collab.sealed.model().requests();
    assert_eq!(requests.last().unwrap().directives(), [prompt, "@@say steered"]);
    collab.json(&["steer", &session, "late"]).await.refused(2, "not_running");
}

async fn interrupt_ends_a_turn_also_right_after_the_send(host: &str) {
    let collab = Collab::new();
    let session = collab.detach(host, &["--keep", "1m", "@@hold first"]).await;
    collab.first(&session, "text_delta").await;
    assert_eq!(collab.ok(&["interrupt", &session]).await["outcome"], "interrupted");
    assert_eq!(collab.json(&["wait", &session]).await.exits(1)["outcome"], "interrupted");
    collab.json(&["interrupt", &session]).await.refused(2, "not_running");

    collab.ok(&["send", &session, "--detach", "@@hold second"]).await;
    assert_eq!(collab.ok(&["interrupt", &session]).await["outcome"], "interrupted");
    assert_eq!(collab.ok(&["send", &session, "@@say after"]).await["text"], "after");
    assert_eq!(collab.ok(&["status", &session]).await["phase"], "idle");
    assert_eq!(collab.log(&session).await.of_type("host_started").len(), 1, "the host was kept");

    collab.json(&["rm", &session]).await.refused(2, "busy");
    assert_eq!(collab.ok(&["stop", &session]).await["stopped"], true);
    collab.ok(&["rm", &session]).await;
    collab.json(&["status", &session]).await.refused(2, "removed");
    assert!(collab.json(&["ls"]).await.lines.is_empty());
    collab.no_process_is_left().await;
}

async fn ctrl_c_interrupts_the_turn(host: &str) {
    let collab = Collab::new();
    let mut run = collab.spawn(&["run", "--host", host, "@@hold gate"]);
    run.until("text_delta").await;
    run.signal_group(Signal::SIGINT);
    assert_eq!(run.finish().await.exits(1)["outcome"], "interrupted");
    collab.no_process_is_left().await;
}

async fn http_errors_are_typed_failures(host: &str) {
    let collab = Collab::new();
    for (prompt, code) in [("@@fail 401", "auth"), ("@@fail 429", "rate_limit")] {
        let run = collab.json(&["run", "--host", host, prompt]).await;
        assert_eq!(
            (&run.exits(1)["outcome"], &run.exits(1)["error"]["code"]),
            (&json!("failed"), &json!(code))
        );
    }
}

async fn one_key_three_times_at_once_reaches_the_model_once(host: &str) {
    let collab = Collab::new();
    let args = ["run", "--host", host, "--key", "job-42", "@@say once"];
    let runs = join_all([collab.json(&args), collab.json(&args), collab.json(&args)]).await;
    let end = runs[0].exits(0);
    assert!(runs.iter().all(|run| run.exits(0) == end));
    assert_eq!(&collab.ok(&args).await, end);
    assert_eq!(collab.json(&["ls"]).await.lines.len(), 1);

    let other_host = if host == "claude" { "codex" } else { "claude" };
    let session = text(&end["session"]);
    let native_id = text(&collab.ok(&["status", &session]).await["native_id"]);
    for conflicting in [
        &["run", "--host", host, "--key", "job-42", "@@say twice"][..],
        &["run", "--host", other_host, "--key", "job-42", "@@say once"],
        &["run", "--host", host, "--cwd", "..", "--key", "job-42", "@@say once"],
        &["run", "--host", host, "--resume", &native_id, "--key", "job-42", "@@say once"],
        &["send", &session, "--key", "job-42", "@@say twice"],
    ] {
        collab.json(conflicting).await.refused(2, "key_conflict");
    }
    assert_eq!(collab.sealed.model().requests().len(), 1);
}

async fn a_time_limit_is_a_typed_failure_and_is_inherited(host: &str) {
    let collab = Collab::new();
    let run = collab.json(&["run", "--host", host, "--timeout", "300ms", "@@hold first"]).await;
    assert_eq!(run.exits(1)["error"]["code"], "timeout");
    let session = text(&run.exits(1)["session"]);
    assert_eq!(
        collab.json(&["send", &session, "@@hold second"]).await.exits(1)["error"]["code"],
        "timeout"
    );
    assert_eq!(
        collab.ok(&["send", &session, "--timeout", "0", "@@say free"]).await["text"],
        "free"
    );
}

async fn a_fork_and_an_adopted_conversation_have_the_history(host: &str) {
    let collab = Collab::new();
    let model = collab.sealed.model();
    let parent = text(&collab.ok(&["run", "--host", host, "@@say shared"]).await["session"]);
    let fork = collab.ok(&["fork", &parent]).await;
    assert_eq!(fork["type"], "status");
    collab.ok(&["send", &parent, "@@say parent"]).await;
    collab.ok(&["send", &text(&fork["session"]), "@@say fork"]).await;
    assert_eq!(
        model.wait_for_prompt("@@say fork").await.directives(),
        ["@@say shared", "@@say fork"]
    );
    assert_eq!(
        collab.ok(&["status", &text(&fork["session"])]).await["native_id"],
        fork["native_id"]
    );

    let native_id = text(&collab.ok(&["status", &parent]).await["native_id"]);
    let found = collab.ok(&["inspect", "--host", host, &native_id]).await;
    assert_eq!(found["cwd"], json!(collab.sealed.project()));
    let mut adopt =
        collab.command(&["run", "--host", host, "--resume", &native_id, "@@say adopted"]);
    Running::start(adopt.env("COLLAB_STORE", collab.sealed.home().join("other.db")))
        .finish()
        .await
        .exits(0);
    let seen = model.wait_for_prompt("@@say adopted").await;
    assert_eq!(seen.directives(), ["@@say shared", "@@say parent", "@@say adopted"]);
}

async fn one_connection_holds_200_turns_and_50_megabytes(host: &str) {
    const LAST_ANSWER: usize = 51_000_000;
    let collab = Collab::new();
    let host = match host {
        "claude" => Claude::new().env_clear().envs(collab.sealed.env()).into_host(),
        _ => Codex::new().env_clear().envs(collab.sealed.env()).into_host(),
    };
    let store = open_store(&collab.store).await.unwrap();
    let session = Session::builder(host, store).cwd(collab.sealed.project()).open().await.unwrap();
    for turn in 1..200 {
        let outcome = session.send(format!("@@say {turn}")).await.unwrap().outcome().await.unwrap();
        assert_eq!(outcome.text(), turn.to_string());
    }
    let mut events = session.events(0);
    let mut connections = 0;
    while let Some(entry) = events.next().await.unwrap() {
        connections += usize::from(matches!(entry.event, Event::HostStarted { .. }));
    }
    let outcome =
        session.send(format!("@@big {LAST_ANSWER}")).await.unwrap().outcome().await.unwrap();
    assert_eq!((outcome.text().len(), connections), (LAST_ANSWER, 1));
    assert_eq!(session.status().await.unwrap().phase, harness_collab::Phase::Idle);
    assert!(session.close().await.unwrap().stopped());
}

/// A Codex that starts only once the file `go` exists.
fn gated_host(collab: &Collab) -> &'static str {
    let script =
        "#!/bin/sh\ntouch starting\nuntil [ -e go ]; do sleep 0.05; done\nexec codex \"$@\"\n";
    let written = collab
        .sealed
        .command("sh")
        .args(["-c", r#"printf %s "$0" > gated; chmod +x gated"#, script])
        .status();
    assert!(written.unwrap().success());
    "./gated"
}

#[tokio::test]
async fn wait_follows_a_prompt_whose_host_is_still_starting() {
    let collab = Collab::new();
    let session = text(&collab.ok(&["run", "--host", "codex", "@@say first"]).await["session"]);
    let send = collab.spawn(&["send", &session, "--host-bin", gated_host(&collab), "@@say second"]);
    eventually("the host starts", || collab.file("starting").exists()).await;
    send.signal_group(Signal::SIGKILL);

    let store = open_store(&collab.store).await.unwrap();
    let handle = Session::attach(store, session.parse().unwrap(), WorkerProgram::new("false"))
        .await
        .unwrap();
    let open_gate = async { std::fs::write(collab.file("go"), "").unwrap() };
    let (turn, ()) = tokio::join!(handle.current_turn(), open_gate);
    assert_eq!(turn.unwrap().outcome().await.unwrap().text(), "second");
}

#[tokio::test]
async fn two_ctrl_cs_while_the_host_starts_drop_the_prompt() {
    let collab = Collab::new();
    let mut run =
        collab.command(&["run", "--host", "codex", "--host-bin", gated_host(&collab), "hi"]);
    let mut run = run.stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(run.stderr.take().unwrap()).lines();
    eventually("the host starts", || collab.file("starting").exists()).await;
    for heard in ["interrupting", "stopping"] {
        signal(run.id().unwrap() as i32, Signal::SIGINT);
        while !notes.next_line().await.unwrap().unwrap().starts_with(heard) {}
    }
    assert_eq!(run.wait().await.unwrap().code(), Some(2));
    collab.no_process_is_left().await;
    assert!(collab.sealed.model().requests().is_empty());
}

#[tokio::test]
async fn ctrl_c_works_while_nobody_reads_the_output() {
    let collab = Collab::new();
    // The prompt comes back in the first line, which is more than a pipe holds.
    let prompt = format!("@@hold gate\n{}", "x".repeat(120_000));
    let run = collab.spawn(&["run", "--host", "codex", &prompt]);
    collab.sealed.model().wait_for_prompt("@@hold gate").await;
    let session = text(&collab.ok(&["ls"]).await["session"]);
    run.signal_group(Signal::SIGINT);
    assert_eq!(collab.first(&session, "turn_ended").await["outcome"], "interrupted");
    run.finish().await.exits(1);
}
