//! What the fake host does beyond the conformance suite.

use collab_core::{Code, store::Memory};
use collab_testkit::{Call, FakeHost};
use harness_session::{Outcome, Session, host::Feature};

async fn run(session: &Session, prompt: &str) -> Outcome {
    session.send(prompt).await.unwrap().outcome().await.unwrap()
}

#[tokio::test]
async fn it_remembers_only_as_much_as_it_is_told_to() {
    let host = FakeHost::new().remembering(2);
    let session = Session::builder(host.clone(), Memory::new()).open().await.unwrap();
    for prompt in ["one", "two", "three"] {
        assert_eq!(run(&session, prompt).await.text(), "ok");
    }
    assert!(matches!(host.calls()[..], [Call::Send(..), Call::Send(..)]));
    let conversation = session.status().await.unwrap().native_id.unwrap();
    assert_eq!(host.transcript(&conversation), ["two", "three"]);
}

#[tokio::test]
async fn without_persistence_a_conversation_ends_with_its_process() {
    let host = FakeHost::new().without(Feature::Persistence);
    let session = Session::builder(host, Memory::new()).open().await.unwrap();
    run(&session, "one").await;
    session.stop().await.unwrap();
    assert_eq!(session.send("two").await.unwrap_err().code(), Code::ReconciliationRequired);
}

#[tokio::test]
async fn a_directive_with_bad_arguments_fails_its_turn_with_the_reason() {
    let session = Session::builder(FakeHost::new(), Memory::new()).open().await.unwrap();
    let failure = run(&session, "@@big lots").await.error.unwrap();
    assert!(failure.message.contains("whole number"), "{failure:?}");
}
