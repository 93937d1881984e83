//! Bad input gets a clear error and the right exit code, and loses nothing.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use harness_collab::Prompt;

use crate::collab::{Collab, PROGRAM, Running, text};

#[tokio::test]
async fn a_bad_run_leaves_no_session_and_uses_up_no_key() {
    let collab = Collab::new();
    fs::write(collab.file("broken.json"), "{").unwrap();
    fs::write(collab.file("no-schema.json"), r#"{"type": 7}"#).unwrap();
    fs::write(
        collab.file("off.json"),
        r#"{"mcpServers": {"a": {"command": "x", "disabledTools": ["rm"]}}}"#,
    )
    .unwrap();
    let cases: [(&[&str], i32, &str, &str); 14] = [
        (&["--host-bin", "/no/such/claude", "hi"], 3, "host_missing", "/no/such/claude"),
        (&["--cwd", "nowhere", "hi"], 2, "missing_directory", "nowhere"),
        (&["--cwd", "broken.json", "hi"], 2, "missing_directory", "not a directory"),
        (&[""], 2, "empty_prompt", "empty"),
        (&[" \r\n"], 2, "empty_prompt", "empty"),
        (&["--image", "gone.png", "hi"], 2, "invalid_argument", "gone.png"),
        (&["--image", "broken.json", "hi"], 2, "invalid_argument", "not a PNG"),
        (&["--mcp-config", "off.json", "hi"], 2, "invalid_argument", "\"disabledTools\""),
        (&["--schema", "broken.json", "hi"], 2, "invalid_argument", "broken.json"),
        (&["--schema", "no-schema.json", "hi"], 2, "invalid_argument", "schema"),
        (&["--mcp-config", "broken.json", "hi"], 2, "invalid_argument", "broken.json"),
        (&["--sandbox", "read-only", "hi"], 2, "unsupported", "sandbox"),
        (&["--env", "UNSET_NAME", "hi"], 2, "invalid_argument", "UNSET_NAME"),
        (
            &["--resume", "00000000-0000-4000-8000-000000000000", "hi"],
            2,
            "unknown_conversation",
            "00000000",
        ),
    ];
    for (args, exit, code, cause) in cases {
        let message = collab
            .json(&[&["run", "--host", "claude", "--key", "k"], args].concat())
            .await
            .refused(exit, code);
        assert!(message.contains(cause), "{args:?}: {message}");
    }
    assert!(collab.json(&["ls"]).await.of_type("status").is_empty());
    assert!(collab.sealed.model().requests().is_empty());
    assert_eq!(
        collab.ok(&["run", "--host", "Claude", "--key", "k", "@@say fine"]).await["text"],
        "fine"
    );
}

#[tokio::test]
async fn a_prompt_over_the_limit_is_refused_without_reading_it_all() {
    let collab = Collab::new();
    let mut endless = collab.command(&["run", "--host", "codex", "-"]);
    endless.stdin(Stdio::from(fs::File::open("/dev/zero").unwrap()));
    let message = Running::start(&mut endless).finish().await.refused(2, "prompt_too_large");
    assert!(message.contains(&Prompt::MAX_BYTES.to_string()), "{message}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stdout_that_cannot_be_written_is_named_on_stderr() {
    let collab = Collab::new();
    for args in [&["schema"][..], &["schema", "--json"]] {
        let full = fs::File::create("/dev/full").unwrap();
        let output = collab.sealed.command(PROGRAM).args(args).stdout(full).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("cannot write to stdout: No space left"), "{args:?}: {said}");
        assert_eq!(output.status.code(), Some(3));
    }
}

#[tokio::test]
async fn an_unknown_session_is_refused_by_every_command() {
    let collab = Collab::new();
    collab.json(&["status", "abc"]).await.refused(2, "unknown_session");
    assert!(!fs::exists(&collab.store).unwrap(), "reading makes no store");
    harness_collab::Sqlite::open(&collab.store).await.unwrap();
    for command in ["status", "log", "wait", "interrupt", "stop", "recover", "fork", "rm"] {
        collab.json(&[command, "0123abcd"]).await.refused(2, "unknown_session");
    }
    for odd in ["", "%", "../x"] {
        collab.json(&["send", odd, "hi"]).await.refused(2, "unknown_session");
    }
}

#[tokio::test]
async fn a_file_that_is_no_store_is_left_as_it_is() {
    let collab = Collab::new();
    fs::write(collab.file("notes.txt"), "my notes\n".repeat(200)).unwrap();
    for args in [&["run", "--host", "codex", "hi"][..], &["ls"], &["verify"]] {
        let message = collab
            .json(&[args, &["--store", "notes.txt"]].concat())
            .await
            .refused(3, "not_a_store");
        assert!(message.contains("notes.txt"), "{message}");
    }
    assert_eq!(collab.read("notes.txt"), "my notes\n".repeat(200));
}

#[tokio::test]
async fn an_unwritable_store_is_refused_before_anything_is_sent() {
    let collab = Collab::new();
    // Neither can be written by root either.
    for store in ["/proc/collab.db", "/dev/null/collab.db"] {
        let run = collab.json(&["run", "--host", "codex", "--store", store, "hi"]).await;
        assert!(run.refused(3, "store_unavailable").contains(store));
    }
    assert!(collab.sealed.model().requests().is_empty());
}

#[tokio::test]
async fn a_host_that_dies_at_once_is_reported_with_its_words_and_can_be_replaced() {
    let collab = Collab::new();
    fs::write(collab.file("bad-host"), "#!/bin/sh\necho 'cannot load libfoo' >&2\nexit 7\n")
        .unwrap();
    fs::set_permissions(collab.file("bad-host"), fs::Permissions::from_mode(0o755)).unwrap();
    let run = collab
        .json(&["run", "--host", "codex", "--host-bin", "./bad-host", "--key", "k", "@@say hi"])
        .await;
    let message = run.refused(3, "host_exited");
    assert!(message.contains("cannot load libfoo") && message.contains('7'), "{message}");
    assert_eq!(
        collab.ok(&["run", "--host", "codex", "--key", "k", "@@say hi"]).await["text"],
        "hi"
    );
}

#[tokio::test]
async fn a_resume_needs_the_same_home_and_the_declared_variables() {
    let collab = Collab::new();
    let mut run = collab.command(&["run", "--host", "codex", "--env", "TOKEN", "@@say one"]);
    let session =
        text(&Running::start(run.env("TOKEN", "s3cr3t-value")).finish().await.exits(0)["session"]);
    let send = || collab.command(&["send", &session, "@@say two"]);

    assert!(
        Running::start(&mut send()).finish().await.refused(2, "profile_mismatch").contains("TOKEN")
    );
    let elsewhere =
        Running::start(send().env("TOKEN", "x").env("CODEX_HOME", collab.sealed.project()))
            .finish()
            .await;
    assert!(elsewhere.refused(2, "profile_mismatch").contains("home"));
    Running::start(send().env("TOKEN", "another")).finish().await.exits(0);
    assert!(!format!("{:?}", collab.log(&session).await.lines).contains("s3cr3t"));
}

#[tokio::test]
async fn the_default_store_is_private_and_doctor_names_what_is_missing() {
    let collab = Collab::new();
    let mut run = collab.command(&["run", "--host", "codex", "@@say hi"]);
    Running::start(run.env_remove("COLLAB_STORE")).finish().await.exits(0);
    let store = collab.sealed.home().join(".local/state/collab/collab.db");
    assert_eq!(fs::metadata(&store).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::metadata(store.parent().unwrap()).unwrap().permissions().mode() & 0o777, 0o700);

    let doctor = collab.json(&["doctor"]).await;
    assert_eq!(doctor.exits(0)["scope"], "contained");
    assert_eq!(doctor.of_type("host").iter().filter(|host| host["version"].is_string()).count(), 2);
    let missing = collab.json(&["doctor", "--host", "codex", "--host-bin", "/no/codex"]).await;
    missing.exits(3);
    assert!(text(&missing.of_type("host")[0]["hint"]).contains("npm install"));
}

#[tokio::test]
async fn a_refused_send_changes_nothing_and_a_warm_session_takes_a_new_variable() {
    let collab = Collab::new();
    let session = collab.detach("codex", &["--keep", "1m", "@@hold gate"]).await;
    let bad_send = ["send", &session, "--host-bin", "/bin/false", "--model", "other", "hi"];
    collab.json(&bad_send).await.refused(2, "busy");
    collab.sealed.model().release("gate");
    collab.ok(&["wait", &session]).await;

    let mut send = collab.command(&["send", &session, "--env", "TOKEN", "@@say declared"]);
    Running::start(send.env("TOKEN", "x")).finish().await.exits(0);
    Running::start(collab.command(&bad_send).env("TOKEN", "x"))
        .finish()
        .await
        .refused(3, "host_exited");
    let log = collab.log(&session).await;
    assert_eq!(
        (log.of_type("profile_changed").len(), log.of_type("settings_changed").len()),
        (1, 0)
    );
}
