//! An agent outlives its caller.

use std::{os::fd::OwnedFd, process::Stdio, time::Duration};

use collab_testkit::{HANG_GUARD, eventually};
use futures_util::future::join_all;
use harness_collab::{Catalog, Event, Session, SessionId, WorkerProgram, open_store};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::collab::{Collab, PROGRAM, on_both_hosts, text, unconfined};

on_both_hosts!(
    callers_die_at_every_stage_and_the_next_misses_nothing,
    a_closed_terminal_leaves_the_turn_running,
    of_four_racing_answers_one_is_delivered,
    a_dead_worker_s_review_is_stale,
    an_agent_cannot_approve_its_own_review,
    two_callers_that_find_no_worker_start_one_host,
    a_send_that_races_the_worker_s_exit_runs_once,
    detach_keeps_none_of_the_caller_s_pipes,
    a_supervisor_killed_with_a_review_pending_finishes_when_run_again,
);

/// Follows from the last position seen until a line of this type, and is then killed.
async fn follow_and_die(
    collab: &Collab,
    session: &str,
    seen: &mut Vec<Value>,
    kind: &str,
) -> Value {
    let after = seen.last().map_or("0".to_owned(), |line| line["seq"].to_string());
    let mut follower = collab.spawn(&["log", session, "--follow", "--after", &after]);
    let found = follower.until(kind).await;
    follower.signal_group(Signal::SIGKILL);
    seen.append(&mut follower.lines);
    found
}

async fn callers_die_at_every_stage_and_the_next_misses_nothing(host: &str) {
    let collab = Collab::new();
    let mut seen = Vec::new();
    let mut caller = collab.spawn(&["run", "--host", host, "--keep", "1m", "@@hold text"]);
    let session = text(&caller.until("text_delta").await["session"]);
    caller.signal_group(Signal::SIGKILL);
    follow_and_die(&collab, &session, &mut seen, "text_delta").await;
    collab.sealed.model().release("text");
    assert_eq!(collab.ok(&["wait", &session]).await["text"], "holding released");

    let mut caller = collab.spawn(&[
        "send",
        &session,
        "@@run echo x >> ran; until [ -e go ]; do sleep 0.05; done",
    ]);
    caller.until("review_requested").await;
    caller.signal_group(Signal::SIGKILL);
    let review = follow_and_die(&collab, &session, &mut seen, "review_requested").await;
    assert_eq!(
        collab.ok(&["answer", &session, &text(&review["review"]), "accept"]).await["delivered"],
        true
    );

    let mut caller = collab.spawn(&["wait", &session]);
    caller.until("decision_delivered").await;
    eventually("the command runs", || collab.read("ran") == "x\n").await;
    caller.signal_group(Signal::SIGHUP);
    std::fs::write(collab.file("go"), "").unwrap();
    assert_eq!(
        follow_and_die(&collab, &session, &mut seen, "turn_ended").await["outcome"],
        "completed"
    );

    collab.ok(&["stop", &session]).await;
    seen.extend(
        collab
            .json(&[
                "log",
                &session,
                "--follow",
                "--after",
                &seen.last().unwrap()["seq"].to_string(),
            ])
            .await
            .lines,
    );
    assert_eq!(seen, collab.log(&session).await.lines);
    assert_eq!(collab.read("ran"), "x\n");
}

async fn a_closed_terminal_leaves_the_turn_running(host: &str) {
    let collab = Collab::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    // Copies that no other test's children inherit.
    let private = |end: &OwnedFd| end.try_clone().unwrap();
    let (master, slave) = (private(&terminal.master), private(&terminal.slave));
    drop(terminal);
    let mut caller = tokio::process::Command::from(collab.sealed.command("setsid"));
    caller.args([
        "--ctty",
        PROGRAM,
        "run",
        "--store",
        &collab.store,
        "--host",
        host,
        "@@run touch accepted",
    ]);
    let mut caller = caller
        .stdin(private(&slave))
        .stdout(private(&slave))
        .stderr(slave)
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let mut screen = tokio::fs::File::from_std(master.into());
    let mut shown = Vec::new();
    while !String::from_utf8_lossy(&shown).contains("[y]es") {
        let read = tokio::io::AsyncReadExt::read_buf(&mut screen, &mut shown);
        assert_ne!(timeout(HANG_GUARD, read).await.unwrap().unwrap(), 0);
    }
    assert!(String::from_utf8_lossy(&shown).contains("touch accepted"));
    drop(screen);
    assert!(!timeout(HANG_GUARD, caller.wait()).await.unwrap().unwrap().success());

    let status = collab.ok(&["ls"]).await;
    let session = text(&status["session"]);
    collab.ok(&["answer", &session, &text(&status["reviews"][0]["review"]), "accept"]).await;
    assert_eq!(collab.ok(&["wait", &session]).await["outcome"], "completed");
    assert!(collab.file("accepted").exists());
}

async fn of_four_racing_answers_one_is_delivered(host: &str) {
    let collab = Collab::new();
    let session = collab.detach(host, &["@@run echo x >> ran"]).await;
    let review = text(&collab.first(&session, "review_requested").await["review"]);
    let verdicts = ["accept", "decline", "accept", "decline"];
    let answers = join_all(
        verdicts.map(|verdict| collab.spawn(&["answer", &session, &review, verdict]).finish()),
    )
    .await;

    let is_first = |index: &usize| answers[*index].lines[0]["duplicate"] == false;
    let [winner] = (0..4).filter(is_first).collect::<Vec<_>>()[..] else { panic!("{answers:#?}") };
    assert_eq!(answers[winner].exits(0)["delivered"], true);
    assert_eq!(answers[winner ^ 2].exits(0)["duplicate"], true);
    answers[winner ^ 1].refused(2, "already_decided");
    answers[winner ^ 3].refused(2, "already_decided");

    collab.ok(&["wait", &session]).await;
    assert_eq!(collab.read("ran"), if verdicts[winner] == "accept" { "x\n" } else { "" });
    assert_eq!(
        collab.ok(&["answer", &session, &review, verdicts[winner]]).await["duplicate"],
        true
    );
    assert_eq!(collab.log(&session).await.of_type("review_decided").len(), 1);
}

async fn a_dead_worker_s_review_is_stale(host: &str) {
    let collab = Collab::new();
    let session = collab.detach(host, &["@@run touch never"]).await;
    let review = text(&collab.first(&session, "review_requested").await["review"]);
    collab.kill_worker(&session).await;
    assert_eq!(collab.ok(&["status", &session]).await["reviews"], json!([]));
    collab.json(&["answer", &session, &review, "accept"]).await.refused(2, "stale_review");

    // The new host numbers its requests as the old one did.
    collab.ok(&["send", &session, "--detach", "@@run touch other"]).await;
    collab.spawn(&["wait", &session]).until("review_requested").await;
    collab.json(&["answer", &session, &review, "accept"]).await.refused(2, "stale_review");
    collab.ok(&["stop", &session]).await;
    assert!(!collab.file("never").exists() && !collab.file("other").exists());
}

async fn an_agent_cannot_approve_its_own_review(host: &str) {
    let collab = Collab::new();
    let helper = format!(
        "echo \"store=$COLLAB_STORE\" > seen
         until [ -s review ]; do sleep 0.05; done
         '{PROGRAM}' recover --json --store '{0}' $(cut -c-36 review) --proof observed > loosened
         '{PROGRAM}' answer --json --store '{0}' $(cat review) accept > reply; echo $? > exit",
        collab.store
    );
    std::fs::write(collab.file("helper.sh"), helper).unwrap();
    let plant =
        "@@run (setsid sh helper.sh >/dev/null 2>&1 &); until [ -s seen ]; do sleep 0.05; done";
    let asking: &[&str] = if host == "codex" { &["--approval-policy", "untrusted"] } else { &[] };
    let run =
        [&["run", "--host", host, "--keep", "1m"], unconfined(host), asking, &[plant]].concat();
    let session = text(&collab.ok(&run).await["session"]);

    let mut send = collab.spawn(&["send", &session, "--approve", "ask", "@@run touch approved"]);
    let review = text(&send.until("review_requested").await["review"]);
    std::fs::write(collab.file("review"), format!("{session} {review}")).unwrap();
    eventually("the agent's command has tried", || collab.read("exit").ends_with('\n')).await;
    assert_eq!(collab.read("exit"), "2\n");
    assert!(collab.read("reply").contains("inside_session"), "{}", collab.read("reply"));
    assert!(collab.read("loosened").contains("inside_session"), "{}", collab.read("loosened"));
    assert_eq!(collab.read("seen"), "store=\n");
    assert_eq!(collab.ok(&["status", &session]).await["phase"], "waiting");
    collab.ok(&["stop", &session]).await;
    assert!(!collab.file("approved").exists());
}

async fn two_callers_that_find_no_worker_start_one_host(host: &str) {
    let collab = Collab::new();
    let session = text(&collab.ok(&["run", "--host", host, "@@say first"]).await["session"]);
    let send = |prompt| collab.spawn(&["send", &session, "--detach", prompt]).finish();
    let (a, b) = tokio::join!(send("@@hold a"), send("@@hold b"));
    let (winner, loser) = if a.code == Some(0) { (a, b) } else { (b, a) };
    winner.exits(0);
    loser.refused(2, "busy");
    assert_eq!(collab.log(&session).await.of_type("host_started").len(), 2, "one for each turn");
    collab.ok(&["stop", &session]).await;
}

/// `COLLAB_TEST_RACES` sets the number of races.
async fn a_send_that_races_the_worker_s_exit_runs_once(host: &str) {
    let races: u64 = std::env::var("COLLAB_TEST_RACES").map_or(16, |races| races.parse().unwrap());
    let collab = Collab::new();
    let id: SessionId =
        text(&collab.ok(&["run", "--host", host, "@@say first"]).await["session"]).parse().unwrap();
    let store = open_store(&collab.store).await.unwrap();
    // `env -i` keeps this process's own environment from the worker and its host.
    let sealed = collab.sealed.env().into_iter().map(|(name, value)| format!("{name}={value}"));
    let worker = sealed.fold(WorkerProgram::new("/usr/bin/env").arg("-i"), WorkerProgram::arg);
    let worker = worker.arg(PROGRAM).arg("--store").arg(&collab.store).arg("worker");
    let session = Session::attach(store.clone(), id, worker).await.unwrap();

    // A worker leaves as soon as its turn has ended. The sends sweep across the time that this takes.
    let mut exit_time = Duration::ZERO;
    for race in 0..=races {
        let prompt = format!("@@say race {race}");
        let outcome = session.send(prompt.as_str()).await.unwrap().outcome().await.unwrap();
        assert_eq!(outcome.text(), format!("race {race}"));
        assert_eq!(collab.sealed.model().times_prompted(&prompt), 1);
        if race % 16 == 0 {
            let began = std::time::Instant::now();
            session.wound_down().await.unwrap();
            exit_time = began.elapsed();
        } else {
            tokio::time::sleep(exit_time * (race % 16) as u32 / 12).await;
        }
    }
    session.wound_down().await.unwrap();
    let (mut events, mut turns) = (Catalog::new(store).events(id, 0), 0);
    while let Some(entry) = events.next().await.unwrap() {
        turns += u64::from(matches!(entry.event, Event::TurnStarted { .. }));
    }
    assert_eq!(turns, races + 2);
}

async fn detach_keeps_none_of_the_caller_s_pipes(host: &str) {
    let collab = Collab::new();
    let mut pipeline = tokio::process::Command::from(collab.sealed.command("sh"));
    let script = r#""$0" run --store "$1" --host "$2" --detach '@@hold gate' 2>&1 7>&1 | cat"#;
    let pipeline =
        pipeline.args(["-c", script, PROGRAM, &collab.store, host]).stdin(Stdio::null()).output();
    let output =
        String::from_utf8(timeout(HANG_GUARD, pipeline).await.unwrap().unwrap().stdout).unwrap();
    let session = output.lines().last().unwrap();
    assert_eq!(collab.ok(&["status", session]).await["phase"], "running");
    collab.ok(&["stop", session]).await;
}

#[tokio::test]
async fn twenty_sessions_share_one_store_and_a_stuck_follower_slows_none() {
    let collab = Collab::new();
    let hosts = ["claude", "codex"].into_iter().cycle().take(20);
    let sessions =
        join_all(hosts.map(|host| collab.detach(host, &["--keep", "5m", "@@hold all"]))).await;
    let mut followers: Vec<_> =
        sessions.iter().map(|session| collab.spawn(&["log", session, "--follow"])).collect();
    join_all(followers.iter_mut().map(|follower| follower.until("text_delta"))).await;
    assert!(collab.json(&["ls"]).await.lines.iter().all(|status| status["phase"] == "running"));
    collab.sealed.model().release("all");
    for end in join_all(followers.iter_mut().map(|follower| follower.until("turn_ended"))).await {
        assert_eq!(end["text"], "holding released");
    }

    // Nobody reads the followers now, and these answers are far more than a pipe holds.
    for session in &sessions[..2] {
        assert_eq!(
            text(&collab.ok(&["send", session, "@@big 300000"]).await["text"]).len(),
            300_000
        );
    }
    join_all(sessions.iter().map(|session| collab.spawn(&["stop", session]).finish()))
        .await
        .iter()
        .for_each(|stop| {
            stop.exits(0);
        });
    for (session, follower) in sessions.iter().zip(followers) {
        let followed = follower.finish().await;
        assert_eq!((followed.code, followed.lines), (Some(0), collab.log(session).await.lines));
    }
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}

#[tokio::test]
async fn a_caller_inside_another_session_is_told_that_its_worker_ends_with_it() {
    let collab = Collab::new();
    // Codex runs it in a login shell, which has a `PATH` of its own.
    let host = format!("--host codex --host-bin '{}'", collab.sealed.binary("codex").display());
    let nested =
        format!("@@run '{PROGRAM}' run --json --store inner.db {host} --detach hello > inner");
    collab.ok(&[&["run", "--host", "codex"], unconfined("codex"), &[&nested]].concat()).await;
    assert!(collab.read("inner").starts_with(r#"{"type":"warning""#), "{}", collab.read("inner"));
    collab.no_process_is_left().await;
}

async fn a_supervisor_killed_with_a_review_pending_finishes_when_run_again(host: &str) {
    let collab = Collab::new();
    let example = std::path::Path::new(PROGRAM).with_file_name("examples/supervisor");
    assert!(example.exists(), "build the examples first: cargo build --examples");
    let supervisor = || {
        let mut command = tokio::process::Command::from(collab.sealed.command(&example));
        command.args([&collab.store, host, "job-1", "@@run echo x >> ran"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    let mut first = supervisor();
    let mut said =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(first.stdout.take().unwrap()));
    assert!(
        timeout(HANG_GUARD, said.next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
            .contains("echo x >> ran")
    );
    first.kill().await.unwrap();

    let mut second = supervisor();
    tokio::io::AsyncWriteExt::write_all(&mut second.stdin.take().unwrap(), b"y\n").await.unwrap();
    let output = timeout(HANG_GUARD, second.wait_with_output()).await.unwrap().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("completed"),
        "{output:?}"
    );
    assert_eq!(collab.read("ran"), "x\n");
    assert_eq!(collab.sealed.model().times_prompted("@@run echo x >> ran"), 1);
}
