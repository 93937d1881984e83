//! A session that loses its Codex.

use collab_core::{Code, store::Memory};
use collab_testkit::Sealed;
use harness_session::{Ending, Session, host::Host};

use crate::support::{codex, last_request, soon};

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
    std::fs::remove_file(&saved[0].path).unwrap();
    let refusal = match session.send("@@say second").await {
        Ok(turn) => soon(turn.outcome()).await.unwrap_err(),
        Err(error) => error,
    };
    assert_eq!(refusal.code(), Code::ReconciliationRequired, "{refusal}");
    assert_eq!(sealed.model().times_prompted("@@say second"), 0);
    session.close().await.unwrap();
}

#[tokio::test]
async fn a_turn_whose_server_is_killed_is_lost_and_the_conversation_goes_on() {
    let sealed = Sealed::new();
    let builder = Session::builder(codex(&sealed), Memory::new()).cwd(sealed.project());
    let session = builder.open().await.unwrap();
    say(&session, "@@say remember-this").await;
    let turn = session.send("@@hold killed").await.unwrap();
    sealed.model().wait_for_prompt("@@hold killed").await;

    let thread = codex(&sealed).conversations(1).await.unwrap().remove(0);
    let server = thread.owner.unwrap().pid.unwrap();
    assert!(sealed.processes().iter().any(|process| process.pid() == server));
    assert!(
        sealed.command("sh").args(["-c", &format!("kill -9 {server}")]).status().unwrap().success()
    );
    assert_eq!(soon(turn.outcome()).await.unwrap().ending, Ending::Lost);

    assert_eq!(say(&session, "@@say next").await, "next");
    assert!(last_request(&sealed).contains("remember-this"));
    assert_eq!(sealed.model().times_prompted("@@hold killed"), 1);
    session.close().await.unwrap();
}
