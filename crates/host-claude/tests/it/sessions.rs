//! Claude Code's own troubles, as a session meets them.

use std::fs;

use collab_core::{Code, store::Memory};
use collab_testkit::{McpServer, Sealed, eventually};
use harness_session::{Ending, Session, Settings, host::Host};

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
    assert_ne!(saved, unsaved);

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
