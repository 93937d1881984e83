//! What history says of a prompt after each kind of end.

use std::fs;

use collab_core::{Code, TurnId};
use collab_testkit::Sealed;
use harness_session::{
    Ending, FailureKind, Prompt, SteerFate,
    host::{Host, HostEvent, Recorded},
};
use host_codex::app_server::protocol::StartTurn;
use proc_group::Grace;
use serde_json::json;

use crate::support::{Link, client, codex, drop_index};

fn ending(recorded: &Recorded) -> Option<Ending> {
    if let Recorded::Ended(outcome) = recorded { Some(outcome.ending) } else { None }
}

#[tokio::test]
async fn each_kind_of_end_is_told_apart() {
    let sealed = Sealed::new();
    let codex = codex(&sealed);
    let mut link = Link::new(&codex, &sealed).await;
    assert_eq!(link.recorded(TurnId::random()).await, Recorded::Absent);

    let completed = link.send("@@hold steered").await;
    link.text().await;
    let steer = TurnId::random();
    link.connection.steer(completed, steer, &Prompt::new("@@say done")).await.unwrap();
    sealed.model().release("steered");
    let live = link.outcome(completed).await;
    assert!(link.seen.contains(&HostEvent::SteerSettled(steer, SteerFate::Absorbed)));
    let failed = link.send("@@fail 401").await;
    link.outcome(failed).await;
    let interrupted = link.send("@@hold interrupted").await;
    link.text().await;
    link.connection.interrupt(interrupted).await.unwrap();
    link.outcome(interrupted).await;
    let killed = link.send("@@hold killed").await;
    link.text().await;
    link.kill().await;

    let mut link = Link::resume(&codex, &sealed, &link.id()).await.unwrap();
    let ids = [completed, steer, failed, interrupted, killed, TurnId::random()];
    let found = link.connection.history(&ids).await.unwrap();
    assert_eq!(found[..2], [Recorded::Ended(Box::new(live)), Recorded::Absorbed]);
    assert!(
        matches!(&found[2], Recorded::Ended(it) if it.error.as_ref().unwrap().kind == FailureKind::Auth)
    );
    assert_eq!(ending(&found[3]), Some(Ending::Interrupted));
    assert_eq!(found[4..], [Recorded::Unfinished, Recorded::Absent]);

    let closed = link.send("@@hold closed").await;
    link.text().await;
    let found = link.connection.history(&[killed, closed]).await.unwrap();
    assert_eq!(found, [Recorded::Unfinished, Recorded::Unfinished]);
    let link = Link::resume(&codex, &sealed, &link.close().await).await.unwrap();
    assert_eq!(ending(&link.recorded(closed).await), Some(Ending::Interrupted));
}

#[tokio::test]
async fn the_first_of_more_than_100_turns_is_found() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let first = link.send("@@say first").await;
    link.outcome(first).await;
    for _ in 0..105 {
        link.run("more").await;
    }
    let link = Link::resume(&codex(&sealed), &sealed, &link.close().await).await.unwrap();
    let found = link.connection.history(&[first, TurnId::random()]).await.unwrap();
    assert!(
        matches!(&found[..], [Recorded::Ended(it), Recorded::Absent] if it.text == "first"),
        "{found:?}"
    );
}

#[tokio::test]
async fn a_turn_that_the_index_missed_is_found_behind_a_torn_line() {
    let sealed = Sealed::new();
    let mut link = Link::new(&codex(&sealed), &sealed).await;
    let turn = link.send("@@say saved").await;
    let live = link.outcome(turn).await;
    link.kill().await;
    drop_index(&sealed);
    let path = codex(&sealed).inspect(&link.id()).await.unwrap().path;
    fs::write(&path, fs::read_to_string(&path).unwrap() + r#"{"timestamp":"20"#).unwrap();

    let mut link = Link::resume(&codex(&sealed), &sealed, &link.id()).await.unwrap();
    assert_eq!(link.recorded(turn).await, Recorded::Ended(Box::new(live)));
    assert_eq!(link.run("@@say next").await.text, "next");
}

#[tokio::test]
async fn a_thread_that_was_never_saved_is_unknown() {
    let sealed = Sealed::new();
    let codex = codex(&sealed);
    let refusal = async |id: &str| Link::resume(&codex, &sealed, id).await.err().unwrap().code();
    let link = Link::new(&codex, &sealed).await;
    link.kill().await;
    assert_eq!(refusal(&link.id()).await, Code::UnknownConversation);

    let mut link = Link::new(&codex, &sealed).await;
    link.run("hello").await;
    link.kill().await;
    let path = codex.inspect(&link.id()).await.unwrap().path;
    for kept in [300, 0] {
        fs::File::options().write(true).open(&path).unwrap().set_len(kept).unwrap();
        assert_eq!(refusal(&link.id()).await, Code::UnknownConversation);
        assert_eq!(codex.inspect(&link.id()).await.unwrap_err().code(), Code::UnknownConversation);
    }
}

#[tokio::test]
async fn a_thread_with_legacy_history_is_read_too() {
    let sealed = Sealed::new();
    let client = client(&sealed).await;
    let started =
        client.request_raw("thread/start", json!({"historyMode": "legacy"})).await.unwrap();
    let (thread, id) = (started["thread"]["id"].as_str().unwrap(), TurnId::random());
    let mut request = StartTurn::text(thread, "@@say old");
    request.client_user_message_id = Some(id.to_string());
    let turn = client.request(request).await.unwrap().turn.id;
    client.turn_ended(thread, &turn).await.unwrap();
    client.stop(Grace::default()).await;

    let link = Link::resume(&codex(&sealed), &sealed, thread).await.unwrap();
    assert!(matches!(link.recorded(id).await, Recorded::Ended(it) if it.text == "old"));
}
