//! Claude Code's own troubles, as a session meets them.

use std::{fs, os::unix::fs::symlink};

use collab_core::{Code, store::Memory};
use collab_testkit::{McpServer, Sealed, eventually};
use harness_session::{Approvals, Ending, Session, Settings, host::Host};

use crate::support::{claude, runs};

async fn open(sealed: &Sealed, store: &Memory, settings: Settings) -> Session {
    let builder = Session::builder(claude(sealed), store.clone());
    builder.cwd(sealed.project()).settings(settings).open().await.unwrap()
}

async fn say(session: &Session, word: &str) {
    let turn = session.send(format!("@@say {word}")).await.unwrap();
    assert_eq!(turn.outcome().await.unwrap().text(), word);
}

#[tokio::test]
async fn a_conversation_that_was_never_saved_starts_afresh_and_a_lost_one_does_not() {
    let (sealed, store) = (Sealed::new(), Memory::new());
    let session = open(&sealed, &store, Settings::new()).await;
    let unsaved = session.status().await.unwrap().native_id.unwrap();
    session.stop().await.unwrap();

    say(&session, "afresh").await;
    let saved = session.status().await.unwrap().native_id.unwrap();
    assert_eq!(saved, unsaved, "the id that its caller was told still holds");

    session.stop().await.unwrap();
    fs::remove_file(claude(&sealed).inspect(&saved).await.unwrap().path).unwrap();
    let refused = session.send("@@say lost").await;
    assert_eq!(refused.unwrap_err().code(), Code::ReconciliationRequired);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_killed_hosts_turn_is_lost_its_servers_go_and_the_conversation_goes_on() {
    let (sealed, store, server) = (Sealed::new(), Memory::new(), McpServer::start().ignoring_eof());
    let config = sealed.home().join("mcp.json");
    fs::write(&config, server.config("kit").to_string()).unwrap();
    let session = open(&sealed, &store, Settings::new().mcp_config(config)).await;
    say(&session, "before").await;
    let turn = session.send("@@run sleep 600 && true").await.unwrap();
    eventually("the command runs", || runs(&sealed, "sleep 600")).await;

    let before = sealed.processes();
    assert!(before.iter().any(|process| process.command().ends_with("collab-testkit-mcp")));
    let id = session.status().await.unwrap().native_id.unwrap();
    let host = claude(&sealed).inspect(&id).await.unwrap().owner.unwrap().pid.unwrap();
    assert!(before.iter().any(|process| process.pid() == host));
    assert!(
        sealed
            .command("sh")
            .args(["-c", &format!("kill -KILL {host}")])
            .status()
            .unwrap()
            .success()
    );

    assert_eq!(turn.outcome().await.unwrap().ending, Ending::Lost);
    assert!(!sealed.processes().iter().any(|process| before.contains(process)));
    say(&session, "after").await;
    assert_eq!(sealed.model().requests().last().unwrap().directives()[0], "@@say before");
    assert_eq!(sealed.model().times_prompted("@@run sleep 600 && true"), 1);
    assert!(session.close().await.unwrap().stopped());
}

#[tokio::test]
async fn a_close_waits_for_a_save_that_comes_after_the_end_of_input() {
    let (sealed, store) = (Sealed::new(), Memory::new());
    let late = sealed.wrapper(
        r#"{ cat; sleep 0.3; [ ! -e ~/unsaved ] || mv ~/unsaved "$(readlink ~/place)"; } | claude "$@""#,
    );
    let host = claude(&sealed).binary(late);
    let builder = || Session::builder(host.clone(), store.clone());
    let session = builder().cwd(sealed.project()).open().await.unwrap();
    say(&session, "earlier").await;
    let file = host.conversations(1).await.unwrap().remove(0).path;
    symlink(&file, sealed.home().join("place")).unwrap();
    fs::rename(&file, sealed.home().join("unsaved")).unwrap();
    assert!(session.close().await.unwrap().stopped());

    let session = builder().resume(session.id()).open().await.unwrap();
    say(&session, "later").await;
    let request = sealed.model().wait_for_prompt("@@say later").await;
    assert_eq!(request.directives(), ["@@say earlier", "@@say later"]);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_command_that_outlives_an_interrupt_writes_nothing_after_the_stop() {
    let sealed = Sealed::new();
    let session = open(&sealed, &Memory::new(), Settings::new().approvals(Approvals::All)).await;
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
    say(&session, "onward").await;
    session.close().await.unwrap();
    assert!(!file.exists());
}
