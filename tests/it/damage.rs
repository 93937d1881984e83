//! A store that is damaged, or full.

use nix::sys::signal::Signal;

use crate::{
    collab::{Collab, PROGRAM, Running, text},
    plans::{row, standing, subtask},
};

#[tokio::test]
async fn damage_is_reported_with_its_place_and_spares_other_sessions() {
    let collab = Collab::new();
    let mut sessions = Vec::new();
    for _ in 0..4 {
        sessions
            .push(text(&collab.ok(&["run", "--host", "codex", "@@say original"]).await["session"]));
    }
    let database = rusqlite::Connection::open(&collab.store).unwrap();
    let mut expected = Vec::new();
    for (session, damage) in sessions.iter().zip([
        "UPDATE records SET bytes = CAST(replace(CAST(bytes AS TEXT), 'original', 'Original') AS BLOB) WHERE stream = ?1 AND position = ?2",
        "DELETE FROM records WHERE stream = ?1 AND position = ?2",
        "DELETE FROM records WHERE stream = ?1 AND position >= ?2",
    ]) {
        let position = collab.log(session).await.of_type("turn_ended")[0]["seq"].as_i64().unwrap();
        assert_ne!(database.execute(damage, (format!("session/{session}"), position)).unwrap(), 0);
        expected.push(format!("stream session/{session}, position {position}"));
    }

    let verify = collab.json(&["verify"]).await;
    verify.refused(3, "store_damaged");
    assert_eq!(verify.of_type("verified")[0]["damaged"], 3);
    for (session, place) in sessions.iter().zip(&expected) {
        assert!(
            verify.of_type("error").iter().any(|error| text(&error["message"]).contains(place)),
            "{place}"
        );
        for args in [&["status", session][..], &["log", session], &["send", session, "@@say no"]] {
            assert!(collab.json(args).await.refused(3, "store_damaged").contains(place));
        }
    }
    assert_eq!(collab.json(&["ls"]).await.of_type("status").len(), 1);
    assert_eq!(collab.ok(&["send", &sessions[3], "@@say sound"]).await["text"], "sound");
    assert_eq!(collab.sealed.model().times_prompted("@@say no"), 0);
}

/// A limit of zero on file size stands in for the full disk, since it needs no root.
#[tokio::test]
async fn a_full_disk_sends_nothing_unrecorded_and_the_session_recovers() {
    let collab = Collab::new();
    let through_shell = |setup: &str, args: &[&str]| {
        let mut command = tokio::process::Command::from(collab.sealed.command("sh"));
        let script = format!(r#"trap '' XFSZ; {setup}; exec "$0" "$@""#);
        Running::start(command.args(["-c", &script, PROGRAM, "--store", &collab.store]).args(args))
            .finish()
    };
    let started =
        through_shell(":", &["run", "--host", "codex", "--detach", "@@run touch approved"]).await;
    let session = text(&started.exits(0)["session"]);
    let review = text(&collab.first(&session, "review_requested").await["review"]);

    // The caller can still write its answer, but the worker cannot journal the decision.
    let worker = collab.ok(&["status", &session]).await["worker_pid"].to_string();
    assert!(
        collab
            .sealed
            .command("prlimit")
            .args(["--fsize=0", "--pid", &worker])
            .status()
            .unwrap()
            .success()
    );
    collab.json(&["answer", &session, &review, "accept"]).await.refused(2, "stale_review");
    assert!(!collab.file("approved").exists());
    collab.no_process_is_left().await;

    through_shell("ulimit -f 0", &["send", &session, "@@say no room"])
        .await
        .refused(3, "store_unavailable");
    assert_eq!(collab.ok(&["send", &session, "@@say room"]).await["text"], "room");
    assert_eq!(collab.sealed.model().times_prompted("@@say no room"), 0);
    assert_eq!(collab.log(&session).await.of_type("turn_ended")[0]["outcome"], "lost");
    assert_eq!(collab.ok(&["verify"]).await["damaged"], 0);
}

#[tokio::test]
async fn a_damaged_task_does_not_stop_a_node() {
    let collab = Collab::new();
    for (task, prompt) in [("damaged", "@@hold never"), ("sound", "@@say hi")] {
        collab.plan(task, &[subtask("a", "codex", prompt, "on = []\nwrites = []")]);
    }
    let earlier = [collab.spawn(&["node"]), collab.start_plan("damaged")];
    collab.sealed.model().wait_for_prompt("@@hold never").await;
    for process in earlier {
        process.signal_group(Signal::SIGKILL);
        process.finish().await;
    }
    let database = rusqlite::Connection::open(&collab.store).unwrap();
    database.execute("UPDATE records SET bytes = x'00' WHERE stream = 'task/damaged'", ()).unwrap();

    let mut node = collab.spawn(&["node"]);
    while node.until("node").await["error"]["code"] != "store_damaged" {}
    collab.run_plan("sound").await.exits(0);
}

#[tokio::test]
async fn a_damaged_session_holds_up_only_its_own_subtask() {
    let collab = Collab::new();
    let steps = [("a", "@@hold never"), ("b", "@@say hi")]
        .map(|(id, prompt)| subtask(id, "codex", prompt, "writes = []"));
    collab.plan("t", &["parallel = 1".to_owned(), steps.concat()]);
    let run = collab.start_plan("t");
    collab.sealed.model().wait_for_prompt("@@hold never").await;
    run.signal_group(Signal::SIGKILL);
    run.finish().await;
    let session = text(&row(&collab.ok(&["task", "status", "t"]).await, "a")["session"]);
    collab.kill_worker(&session).await;
    let database = rusqlite::Connection::open(&collab.store).unwrap();
    database
        .execute(
            "UPDATE records SET bytes = x'00' WHERE stream = ?",
            [format!("session/{session}")],
        )
        .unwrap();

    let for_people = collab.command(&["task", "run", "t.toml"]).output().await.unwrap();
    assert_eq!(for_people.status.code(), Some(3));
    let status = collab.ok(&["task", "status", "t"]).await;
    assert_eq!(
        [standing(&status, "a"), standing(&status, "b")],
        [("unknown", 1, true), ("completed", 1, false)]
    );
    assert_eq!(
        standing(&collab.ok(&["task", "resolve", "t", "a"]).await, "a"),
        ("cancelled", 1, false)
    );
}
