//! Codex's own troubles, as a session meets them.

use std::{fs, os::unix::fs::symlink};

use collab_core::{Code, store::Memory};
use collab_testkit::{McpServer, Sealed, eventually};
use harness_session::{Ending, Session, Settings, host::Host};

use crate::support::{codex, last_request, soon, unconfined};

async fn say(session: &Session, prompt: &str) -> String {
    soon(session.send(prompt).await.unwrap().outcome()).await.unwrap().text
}

#[tokio::test]
async fn a_thread_that_was_never_saved_starts_afresh_and_one_that_is_lost_does_not() {
    let sealed = Sealed::new();
    let builder = Session::builder(codex(&sealed), Memory::new()).cwd(sealed.project());
    let session = builder.open().await.unwrap();
    assert!(session.stop().await.unwrap().stopped());
    assert_eq!(say(&session, "@@say first").await, "first");
    assert!(session.stop().await.unwrap().stopped());

    let saved = codex(&sealed).conversations(2).await.unwrap();
    assert_eq!(saved.len(), 1);
    fs::remove_file(&saved[0].path).unwrap();
    let refusal = match session.send("@@say second").await {
        Ok(turn) => soon(turn.outcome()).await.unwrap_err(),
        Err(error) => error,
    };
    assert_eq!(refusal.code(), Code::ReconciliationRequired, "{refusal}");
    assert_eq!(sealed.model().times_prompted("@@say second"), 0);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_killed_hosts_turn_is_lost_its_servers_go_and_the_conversation_goes_on() {
    let (sealed, mcp) = (Sealed::new(), McpServer::start().ignoring_eof());
    let config = sealed.home().join("mcp.json");
    fs::write(&config, mcp.config("kit").to_string()).unwrap();
    let builder = Session::builder(codex(&sealed), Memory::new()).cwd(sealed.project());
    let session = builder.settings(Settings::new().mcp_config(config)).open().await.unwrap();
    say(&session, "@@say remember-this").await;
    let turn = session.send("@@hold killed").await.unwrap();
    sealed.model().wait_for_prompt("@@hold killed").await;

    let thread = codex(&sealed).conversations(1).await.unwrap().remove(0);
    let server = thread.owner.unwrap().pid.unwrap();
    let before = sealed.processes();
    assert!(before.iter().any(|process| process.pid() == server));
    assert!(before.iter().any(|process| process.command().ends_with("collab-testkit-mcp")));
    assert!(
        sealed.command("sh").args(["-c", &format!("kill -9 {server}")]).status().unwrap().success()
    );
    assert_eq!(soon(turn.outcome()).await.unwrap().ending, Ending::Lost);
    assert!(!sealed.processes().iter().any(|process| before.contains(process)));

    assert_eq!(say(&session, "@@say next").await, "next");
    assert!(last_request(&sealed).contains("remember-this"));
    assert_eq!(sealed.model().times_prompted("@@hold killed"), 1);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_close_waits_for_a_save_that_comes_after_the_end_of_input() {
    let (sealed, store) = (Sealed::new(), Memory::new());
    let late = sealed.wrapper(
        r#"{ cat; sleep 0.3; [ ! -e ~/unsaved ] || mv ~/unsaved "$(readlink ~/place)"; } | codex "$@""#,
    );
    let host = codex(&sealed).binary(late);
    let builder = || Session::builder(host.clone(), store.clone());
    let session = builder().cwd(sealed.project()).open().await.unwrap();
    say(&session, "@@say earlier").await;
    let file = host.conversations(1).await.unwrap().remove(0).path;
    symlink(&file, sealed.home().join("place")).unwrap();
    fs::rename(&file, sealed.home().join("unsaved")).unwrap();
    assert!(session.close().await.unwrap().stopped());

    let session = builder().resume(session.id()).open().await.unwrap();
    say(&session, "@@say later").await;
    let request = sealed.model().wait_for_prompt("@@say later").await;
    assert_eq!(request.directives(), ["@@say earlier", "@@say later"]);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_command_that_outlives_an_interrupt_writes_nothing_after_the_stop() {
    let sealed = Sealed::new();
    let builder = Session::builder(unconfined(&sealed), Memory::new());
    let session = builder.cwd(sealed.project()).open().await.unwrap();
    let file = sealed.project().join("late");
    let writer = "while touch late; do sleep 0.01; done";
    let command = format!("@@run (setsid sh -c '{writer}' >/dev/null 2>&1 &); sleep 600");
    let turn = session.send(command).await.unwrap();
    eventually("the command writes", || file.exists()).await;
    assert_eq!(session.interrupt(turn.id()).await.unwrap().ending, Ending::Interrupted);
    fs::remove_file(&file).unwrap();
    eventually("it writes after the interrupt", || file.exists()).await;

    assert!(session.stop().await.unwrap().stopped());
    fs::remove_file(&file).unwrap();
    say(&session, "@@say onward").await;
    session.close().await.unwrap();
    assert!(!file.exists());
}
