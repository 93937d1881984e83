//! Full disks, pauses, floods and hangs lose no work, wedge nothing, and are named for what they are.

use std::{fs, time::Duration};

use collab_testkit::{SmallDisk, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::collab::{Collab, PROGRAM, Running, on_both_hosts, signal, text};

on_both_hosts!(a_host_that_hangs_at_its_start_is_held_to_the_limit);

fn on_disk(disk: &SmallDisk) -> Collab {
    let mut collab = Collab::new();
    collab.store = disk.path().join("collab.db").display().to_string();
    collab
}

#[tokio::test]
async fn a_prompt_whose_send_failed_on_a_full_disk_never_runs_and_the_cause_is_told() {
    let Some(disk) = SmallDisk::enter(8) else { return };
    let collab = on_disk(&disk);
    let session = text(&collab.run("codex", &["@@say first"]).await.exits(0)["session"]);
    let (mut failed, mut causes) = (Vec::new(), String::new());
    for kibibytes in [8, 16, 32, 48] {
        collab.no_process_is_left().await;
        disk.leave_free(kibibytes * 1024);
        let prompt = format!("@@say {kibibytes}");
        let sent = collab.json(&["send", &session, &prompt]).await;
        disk.make_room();
        if sent.of_type("turn_started").is_empty() {
            assert!(text(&sent.exits(3)["message"]).contains("full"), "{sent:?}");
            causes += &collab.ok(&["status", &session]).await["failure"].to_string();
            failed.push(prompt);
        }
        collab.ok(&["send", &session, "@@say next"]).await;
    }
    assert!(causes.contains("full"), "{causes}");
    assert!(failed.iter().all(|prompt| collab.sealed.model().times_prompted(prompt) == 0));
}

#[tokio::test]
async fn the_doctor_finds_a_full_disk_and_a_sandbox_that_cannot_start() {
    let Some(disk) = SmallDisk::enter(8) else { return };
    let collab = on_disk(&disk);
    collab.json(&["doctor"]).await.exits(0);

    disk.leave_free(0);
    let found = collab.json(&["doctor"]).await;
    assert!(
        found.code == Some(3)
            && text(&found.of_type("store")[0]["problem"]["message"]).contains("space")
    );
    disk.make_room();

    // This test has a user namespace of its own, and the limit is that one's.
    for limit in ["user", "mnt"] {
        fs::write(format!("/proc/sys/user/max_{limit}_namespaces"), "0").unwrap();
    }
    let found = collab.json(&["doctor", "--host", "codex"]).await;
    assert!(
        found.code == Some(3) && text(&found.lines[0]["hint"]).contains("user namespaces"),
        "{found:?}"
    );
}

#[tokio::test]
async fn a_pause_longer_than_the_lease_loses_no_review() {
    let collab = Collab::new().with("COLLAB_LEASE", "2s");
    let mut caller = collab.spawn(&["run", "--host", "claude", "@@run touch done"]);
    let review = caller.until("review_requested").await;
    let session = text(&review["session"]);
    let worker = collab.ok(&["status", &session]).await["worker_pid"].as_i64().unwrap() as i32;

    caller.signal_group(Signal::SIGSTOP);
    signal(worker, Signal::SIGSTOP);
    while collab.ok(&["status", &session]).await["phase"] == "waiting" {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    caller.signal_group(Signal::SIGCONT);
    signal(worker, Signal::SIGCONT);

    collab.ok(&["answer", &session, &text(&review["review"]), "accept"]).await;
    assert_eq!(caller.finish().await.exits(0)["outcome"], "completed");
    assert!(collab.file("done").exists());
}

#[tokio::test]
async fn a_conversation_that_ended_with_a_background_command_goes_on() {
    let collab = Collab::new();
    let call =
        format!("@@tool Bash {}", json!({"command": "sleep 600", "run_in_background": true}));
    let session = collab
        .detach("claude", &["--background-work", "--approve", "all", "--keep", "1m", &call])
        .await;
    collab.ok(&["wait", &session]).await;
    collab.kill_worker(&session).await;
    let fork = text(&collab.ok(&["fork", &session]).await["session"]);
    for (session, allowed) in [(session, "--background-work=false"), (fork, "--background-work")] {
        assert_eq!(
            collab.ok(&["send", &session, allowed, "--keep", "0", "@@say on"]).await["text"],
            "on"
        );
        assert!(
            collab
                .log(&session)
                .await
                .of_type("turn_started")
                .iter()
                .all(|turn| turn["origin"] == "prompt")
        );
    }
}

#[tokio::test]
async fn of_a_flood_of_output_only_the_start_and_the_end_are_stored() {
    let collab = Collab::new();
    let flood = "@@try echo START; yes 0123456789abcde 2>/dev/null | head -c 20000000; echo END";
    let ended = collab.run("codex", &[flood]).await;
    let result = ended.of_type("tool_ended")[0];
    let output = text(&result["output"]);
    assert!(
        output.starts_with("START") && output.ends_with("END\n"),
        "{output:.80} {:?}",
        output.lines().last()
    );
    assert_eq!(result["cut"].as_u64().unwrap() / 100_000, 198, "all but 128 KiB");
    collab.no_process_is_left().await;
    assert!(collab.stored().len() < 1_000_000);
}

#[tokio::test]
async fn a_service_that_is_out_of_reach_fails_the_turn_as_overload() {
    let collab = Collab::new();
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    collab.configure_codex(|config| {
        config.replace(&collab.sealed.model().url(), &format!("http://{dead}"))
    });
    assert_eq!(collab.run("codex", &["hi"]).await.exits(1)["error"]["code"], "overload");
}

#[tokio::test]
async fn an_agent_whose_store_is_replaced_is_stopped() {
    let collab = Collab::new().with("COLLAB_LEASE", "2s");
    let session = collab.detach("codex", &["@@hold never"]).await;
    collab.first(&session, "text_delta").await;
    let worker = collab.ok(&["status", &session]).await["worker_pid"].as_i64().unwrap() as i32;
    signal(worker, Signal::SIGSTOP);
    fs::remove_file(&collab.store).unwrap();
    let new = collab.run("codex", &["@@say new"]).await;
    signal(worker, Signal::SIGCONT);
    collab.no_process_is_left().await;
    assert_eq!(collab.ok(&["ls"]).await["session"], new.exits(0)["session"]);
}

#[tokio::test]
async fn after_a_clean_exit_the_one_file_is_the_whole_store() {
    let collab = Collab::new();
    let ended = collab.run("codex", &["@@say kept"]).await;
    collab.no_process_is_left().await;
    fs::copy(&collab.store, collab.file("copy.db")).unwrap();
    let session = text(&ended.exits(0)["session"]);
    assert_eq!(collab.ok(&["wait", &session, "--store", "copy.db"]).await["text"], "kept");
}

#[tokio::test]
async fn running_out_of_descriptors_is_not_a_missing_host() {
    let collab = Collab::new();
    let mut causes = String::new();
    for limit in 12.. {
        let mut command = tokio::process::Command::from(collab.sealed.command("sh"));
        let script = format!(
            r#"ulimit -n {limit}; exec "$0" run --host codex --host-bin /bin/false hi "$@" </dev/null"#
        );
        let ended = Running::start(command.args(["-c", &script, PROGRAM])).finish().await;
        let last = ended.lines.last().map(ToString::to_string).unwrap_or_default();
        assert!(!last.contains("host_missing") && !last.contains("exit code 3"), "{limit}: {last}");
        if last.contains("host_exited") {
            break;
        }
        causes += &last;
    }
    assert!(causes.contains("Too many open files"), "{causes}");
}

#[tokio::test]
async fn the_log_covers_callers_workers_hosts_and_the_store_and_holds_no_prompt() {
    let collab = Collab::new().with("COLLAB_LOG", "debug");
    let ended = collab.run("codex", &["@@say hunter2"]).await;
    let workers =
        fs::read_to_string(collab.sealed.home().join(".local/state/collab/workers.log")).unwrap();
    assert!(ended.stderr.contains("started a worker") && !workers.contains("hunter2"));
    assert!(
        ["harness_session", "host_codex", "store"].iter().all(|part| workers.contains(part)),
        "{workers}"
    );
}

#[tokio::test]
async fn after_a_kill_a_wait_that_races_a_stop_gets_the_outcome_without_the_temporary_folder() {
    let collab = Collab::new();
    let temporary = collab.file("temporary");
    fs::create_dir(&temporary).unwrap();
    let collab = collab.with("TMPDIR", temporary.to_str().unwrap());
    let host = collab
        .sealed
        .wrapper(r#"touch started; while [ -e hold ]; do sleep 0.05; done; exec codex "$@""#);
    let session =
        collab.detach("codex", &["--host-bin", host.to_str().unwrap(), "@@hold never"]).await;
    collab.first(&session, "text_delta").await;
    collab.kill_worker(&session).await;
    collab.no_process_is_left().await;
    fs::remove_dir_all(&temporary).unwrap();
    fs::remove_file(collab.file("started")).unwrap();

    collab.write("hold", "");
    let waiting = collab.spawn(&["wait", &session]);
    eventually("recovery starts the host", || collab.file("started").exists()).await;
    let stopping = collab.spawn(&["stop", &session]);
    eventually("the stop is posted", || collab.stored().contains(r#""command":"stop""#)).await;
    fs::remove_file(collab.file("hold")).unwrap();
    assert_eq!(waiting.finish().await.exits(3)["outcome"], "lost");
    assert_eq!(stopping.finish().await.exits(0)["scope"], "contained");
}

async fn a_host_that_hangs_at_its_start_is_held_to_the_limit(host: &str) {
    let collab = Collab::new();
    let hangs = collab.sealed.wrapper("exec sleep 600");
    let ended =
        collab.run(host, &["--host-bin", hangs.to_str().unwrap(), "--timeout", "1s", "hi"]).await;
    assert_eq!(ended.exits(1)["error"]["code"], "timeout");
    collab.no_process_is_left().await;
}

#[tokio::test]
async fn a_machine_under_a_new_name_is_told_how_to_be_the_old_one() {
    let collab = Collab::new().with("PROC_GROUP_MACHINE", "old");
    let session = text(&collab.run("codex", &["hi"]).await.exits(0)["session"]);
    let refused = collab.with("PROC_GROUP_MACHINE", "new").json(&["send", &session, "hi"]).await;
    assert!(refused.refused(2, "wrong_machine").contains("PROC_GROUP_MACHINE"));
}
