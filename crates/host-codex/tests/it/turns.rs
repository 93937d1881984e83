//! Turns on the real Codex.

use collab_testkit::Sealed;
use harness_session::{Decision, ReviewKind};

use crate::support::{Link, codex};

#[tokio::test]
async fn the_defaults_ask_before_a_command_writes() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let turn = link.send("@@run touch x").await;
    let (request, subject) = link.review().await;
    assert_eq!(subject.kind, ReviewKind::Command);
    assert!(subject.command.unwrap().contains("touch x"));
    assert!(!sealed.project().join("x").exists());

    link.connection.answer(&request, &Decision::Accept).await.unwrap();
    assert!(link.outcome(turn).await.is_completed());
    assert!(sealed.project().join("x").exists());
}
