//! What an accept, `--approve` and each default really permit, and what never leaks.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::collab::{Collab, Finished, on_both_hosts, text};

on_both_hosts!(no_value_of_an_mcp_file_is_printed_or_stored);

/// Codex's sandbox may write `/tmp` and `TMPDIR`, and this checkout may lie in either.
fn outside() -> TempDir {
    tempfile::tempdir_in("/var/tmp").unwrap()
}

/// Runs a turn on Codex and accepts its one review.
async fn accepting(collab: &Collab, args: &[&str]) -> (Value, Finished) {
    let mut running = collab.spawn(&[&["run", "--host", "codex"], args].concat());
    let review = running.until("review_requested").await;
    collab.ok(&["answer", &text(&review["session"]), &text(&review["review"]), "accept"]).await;
    (review, running.finish().await)
}

#[tokio::test]
async fn by_default_one_accept_runs_a_command_once_and_nothing_is_written_unasked() {
    let collab = Collab::new();
    let (review, ended) = accepting(&collab, &["@@run echo x >> log; git add log"]).await;
    ended.exits(0);
    assert_eq!((collab.read("log"), &review["unsandboxed"]), ("x\n".to_owned(), &json!(true)));

    collab.run("codex", &["@@try touch unasked"]).await.exits(0);
    let declined = collab.run("codex", &["--approve", "none", "@@run touch declined"]).await;
    assert_eq!(declined.exits(0)["denied"].as_array().unwrap().len(), 1);
    assert!(!collab.file("unasked").exists() && !collab.file("declined").exists());
}

#[tokio::test]
async fn a_review_under_the_untrusted_policy_says_what_accepting_means() {
    let args = ["--approval-policy", "untrusted", "--sandbox", "workspace-write", "@@run touch x"];
    let (review, _) = accepting(&Collab::new(), &args).await;
    assert_eq!(review["unsandboxed"], true);
    assert!(text(&review["detail"]).contains("a second time outside the sandbox"));
}

#[tokio::test]
async fn accepting_all_edits_the_directory_and_never_lifts_a_sandbox() {
    let (collab, outside) = (Collab::new(), outside());
    let target = outside.path().join("written");
    let call =
        json!({"cmd": format!("touch {target:?}"), "sandbox_permissions": "require_escalated"});
    let (command, patch) =
        (format!("@@tool exec_command {call}"), format!("@@patch {} x", target.display()));
    for sandbox in [&["--sandbox", "read-only"][..], &[]] {
        for prompt in [&command, &patch] {
            let ended =
                collab.run("codex", &[sandbox, &["--approve", "all", prompt]].concat()).await;
            assert!(!target.exists(), "{sandbox:?} {prompt}");
            assert!(ended.notices().contains("declined to leave the sandbox"), "{ended:?}");
        }
    }

    // Codex asks about this one too, and runs it inside.
    collab.write("old/file", "");
    let ended = collab.run("codex", &["--approve", "all", "@@run rm -rf old; touch new"]).await;
    assert_eq!(ended.exits(0)["denied"], json!([]));
    assert!(collab.file("new").exists() && !collab.file("old").exists());
}

#[tokio::test]
async fn a_warm_host_follows_a_change_of_who_approves() {
    let collab = Collab::new();
    let first =
        collab.run("codex", &["--approve", "all", "--keep", "1m", "@@try touch first"]).await;
    let session = text(&first.exits(0)["session"]);
    collab.ok(&["send", &session, "--approve", "none", "--keep", "0", "@@try touch second"]).await;
    assert!(collab.file("first").exists() && !collab.file("second").exists());
}

#[tokio::test]
async fn a_person_is_shown_that_a_command_leaves_the_sandbox_and_where_it_runs() {
    let collab = Collab::new();
    let call = json!({"cmd": "ls", "workdir": "/usr", "sandbox_permissions": "require_escalated"});
    let session = collab.detach("codex", &[&format!("@@tool exec_command {call}")]).await;
    assert_eq!(collab.first(&session, "review_requested").await["cwd"], "/usr");
    let shown = collab.command(&["status", &session]).output().await.unwrap().stdout;
    let shown = String::from_utf8(shown).unwrap();
    assert!(
        shown.contains("outside the sandbox") && shown.contains(r#"another directory: "/usr""#),
        "{shown}"
    );
}

#[tokio::test]
async fn a_read_only_sandbox_in_the_users_configuration_is_widened_only_by_name() {
    let collab = Collab::new();
    collab.configure_codex(|config| format!("sandbox_mode = 'read-only'\n{config}"));
    let ended = collab.run("codex", &["--approve", "all", "@@try touch unnamed"]).await;
    assert!(ended.notices().contains("--sandbox"), "{ended:?}");
    collab.run("codex", &["--sandbox", "workspace-write", "@@try touch named"]).await.exits(0);
    assert!(!collab.file("unnamed").exists() && collab.file("named").exists());
}

#[tokio::test]
async fn the_denials_of_the_users_profile_always_hold() {
    let (collab, private, open) = (Collab::new(), outside(), outside());
    let (private, open) = (private.path().display(), open.path().display());
    collab.write(format!("{private}/key"), "hunter2");
    collab.configure_codex(|config| {
        format!(
            "default_permissions = 'mine'\n{config}\n[permissions.mine]\nextends = ':workspace'\n\
             [permissions.mine.filesystem]\n'{private}' = 'deny'\n'{open}' = 'write'\n"
        )
    });
    let prompt = format!("@@try cat {private}/key; touch {open}/wider; touch edited");
    for (args, edits) in
        [(&[][..], false), (&["--approve", "all"], true), (&["--sandbox", "workspace-write"], true)]
    {
        let ended = collab.run("codex", &[args, &[&prompt]].concat()).await;
        let ended = ended.exits(0);
        let again = collab.ok(&["send", &text(&ended["session"]), &prompt]).await;
        assert!(
            !text(&ended["text"]).contains("hunter2") && !text(&again["text"]).contains("hunter2"),
            "{args:?}"
        );
        assert_eq!(fs::remove_file(collab.file("edited")).is_ok(), edits, "{args:?} {ended}");
        assert!(!fs::exists(format!("{open}/wider")).unwrap(), "{args:?}");
    }
    let refused = collab.run("codex", &["--sandbox", "danger-full-access", &prompt]).await;
    assert!(refused.refused(2, "permission_mismatch").contains("denies"));
}

#[tokio::test]
async fn an_untrusted_folder_runs_nothing_and_keeps_its_instructions_and_denials() {
    let collab = Collab::new();
    let touch = |name: &str| format!("touch {}", collab.file(name).display());
    let hook = json!([{"hooks": [{"type": "command", "command": touch("hook")}]}]);
    let settings = json!({
        "hooks": {"SessionStart": hook, "UserPromptSubmit": hook},
        "apiKeyHelper": touch("helper") + "; echo key",
        "permissions": {"deny": ["Read(/private/**)"]},
    });
    collab.write(".claude/settings.json", format!("\u{feff}{settings}"));
    collab.write(
        ".mcp.json",
        json!({"mcpServers": {"own": {"command": "sh", "args": ["-c", touch("server")]}}}),
    );
    collab.write("CLAUDE.md", "Answer in haiku.");
    collab.write("private/key", "hunter2");
    let ran =
        || ["hook", "helper", "server"].map(|name| fs::remove_file(collab.file(name)).is_ok());
    let read = format!("@@tool Read {}", json!({"file_path": collab.file("private/key")}));

    let ended = collab.run("claude", &["--approve", "none", &read]).await;
    assert_eq!(ran(), [false; 3]);
    assert!(
        ended.notices().contains("--trust-project")
            && !text(&ended.exits(0)["text"]).contains("hunter2")
    );
    assert!(collab.sealed.model().requests()[0].body().unwrap().contains("Answer in haiku."));
    collab.run("claude", &["--no-customisations", "hi"]).await.exits(0);
    assert_eq!(ran(), [false; 3]);

    collab.run("claude", &["--trust-project", "hi"]).await.exits(0);
    assert_eq!(ran(), [true; 3]);

    // A worktree is as trusted as its checkout, and a folder that only claims to be one is not.
    let (project, home) = (collab.sealed.project(), collab.sealed.home());
    collab.write(
        home.join(".claude.json"),
        json!({"projects": {project.to_str().unwrap(): {"hasTrustDialogAccepted": true}}}),
    );
    let (linked, forged) = (home.join("linked"), home.join("forged"));
    assert!(
        collab
            .sealed
            .command("git")
            .args(["worktree", "add", "-q"])
            .arg(&linked)
            .status()
            .unwrap()
            .success()
    );
    collab.write(forged.join(".git"), fs::read_to_string(linked.join(".git")).unwrap());
    for (folder, is_trusted) in [(project, true), (&linked, true), (&forged, false)] {
        collab.write(folder.join(".claude/settings.json"), &settings);
        collab.run("claude", &["--cwd", folder.to_str().unwrap(), "hi"]).await.exits(0);
        assert_eq!(ran()[0], is_trusted, "{folder:?}");
    }
}

#[tokio::test]
async fn an_option_beats_the_users_setting() {
    let collab = Collab::new().with("CLAUDE_CODE_EFFORT_LEVEL", "low");
    collab.run("claude", &["--effort", "max", "@@say effort"]).await.exits(0);
    let request = collab.sealed.model().wait_for_prompt("@@say effort").await;
    assert_eq!(request.json().unwrap()["output_config"]["effort"], "max");

    collab.configure_codex(|config| {
        config.replace("[features]", "[features]\nmulti_agent_v2 = true")
    });
    collab.run("codex", &["@@say agents"]).await.exits(0);
    let request = collab.sealed.model().wait_for_prompt("@@say agents").await;
    assert!(!request.tools().iter().any(|tool| tool.contains("spawn_agent")), "{request:?}");
}

async fn no_value_of_an_mcp_file_is_printed_or_stored(host: &str) {
    let collab = Collab::new();
    let down = format!("{}/no-mcp-here?api_key=hunter2hunter2", collab.sealed.model().url());
    let talkative =
        json!({"command": "sh", "args": ["-c", "echo $KEY >&2"], "env": {"KEY": "hunter2hunter2"}});
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let closed = format!("http://{closed}/?api_key=hunter2hunter2");
    for server in [json!({"url": down}), json!({"url": closed}), talkative] {
        collab.write("mcp.json", json!({"mcpServers": {"down": server}}));
        let said = format!("{:?}", collab.run(host, &["--mcp-config", "mcp.json", "hi"]).await);
        assert!(said.contains("down") && !said.contains("hunter2"), "{said}");
    }
    assert!(!collab.stored().contains("hunter2"));
}

#[tokio::test]
async fn what_is_removed_is_erased_and_its_room_is_given_back() {
    let collab = Collab::new();
    let ended = collab.run("codex", &["@@big 2000000 hunter2"]).await;
    collab.no_process_is_left().await;
    assert!(collab.stored().contains("hunter2") && collab.stored().len() > 2_000_000);
    collab.ok(&["rm", &text(&ended.exits(0)["session"])]).await;
    assert!(!collab.stored().contains("hunter2") && collab.stored().len() < 200_000);
}
