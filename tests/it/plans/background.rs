//! Subtasks that run as Claude Code's background sessions.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{asking, row, standing};
use crate::collab::{Collab, Running, text};

const BACKGROUND: &str = "background = true\nproof = 'observed'\npermission-mode = 'acceptEdits'";

/// Stops the daemon that the first background session starts.
struct Daemon<'a>(&'a Collab);

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        self.0.sealed.command("claude").args(["daemon", "stop", "--any"]).output().unwrap();
    }
}

#[tokio::test]
async fn a_background_session_is_adopted_checked_and_cancelled() {
    let collab = Collab::new().with("DECLARED", "1");
    let (sealed, _daemon) = (&collab.sealed, Daemon(&collab));
    collab.plan("untrusted", &[asking("a", "claude", "@@say never", BACKGROUND)]);
    let refused = collab.run_plan("untrusted").await;
    assert_eq!(standing(refused.exits(1), "a"), ("failed", 1, false));
    assert!(text(&row(refused.exits(1), "a")["note"]).contains("not trusted"));

    let (_, key) = sealed.env().into_iter().find(|(name, _)| name == "ANTHROPIC_API_KEY").unwrap();
    let config = json!({
        "projects": {sealed.project().to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        "customApiKeyResponses": {"approved": [&key[key.len() - 20..]]},
    });
    fs::write(sealed.home().join(".claude.json"), config.to_string()).unwrap();
    collab.plan(
        "t",
        &[
            asking("a", "claude", "@@hold gate", &format!("{BACKGROUND}\ncheck = 'touch checked'")),
            asking(
                "b",
                "claude",
                "@@hold never",
                &format!("{BACKGROUND}\nafter = 'a'\nenv = 'DECLARED'"),
            ),
        ],
    );
    let first = collab.start_plan("t");
    sealed.model().wait_for_prompt("@@hold gate").await;
    first.signal_group(Signal::SIGKILL);
    first.finish().await;

    let second = collab.start_plan("t");
    sealed.model().release("gate");
    // The host quotes the prompt in a request of its own, and is busy until that is answered too.
    sealed.model().release("gate\"");
    collab.until_row("t", "a", |row| row["state"] == "completed").await;
    sealed.model().wait_for_prompt("@@hold never").await;
    assert!(collab.file("checked").exists());
    assert!(collab.prompts("@@hold never")[0].contains("holding released"));
    let mut cancel = collab.command(&["--json", "task", "cancel", "t", "b"]);
    let cancelled = Running::start(cancel.env_remove("DECLARED")).finish().await;
    assert_eq!(standing(cancelled.exits(0), "b"), ("cancelled", 1, false));
    assert_eq!(standing(second.finish().await.exits(1), "a"), ("completed", 1, false));
    assert_eq!(sealed.model().times_prompted("@@hold gate"), 1);

    collab.plan("unseen", &[asking("a", "claude", "@@hold unseen", BACKGROUND)]);
    let run = collab.start_plan("unseen");
    sealed.model().wait_for_prompt("@@hold unseen").await;
    run.signal_group(Signal::SIGKILL);
    run.finish().await;
    let mut resolve = collab.command(&["--json", "task", "resolve", "unseen", "a"]);
    let resolved = Running::start(resolve.env("PATH", "")).finish().await;
    assert!(resolved.refused(3, "reconciliation_required").contains("may still work"));
}
