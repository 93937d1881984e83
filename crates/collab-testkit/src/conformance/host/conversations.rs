//! Rules for conversations that outlive a process.

use collab_core::Code;
use harness_session::Session;
use harness_session::host::Feature;

use super::Stage;
use super::stage::{native_id, say};

/// Says `word`, and gives all that the model was told with it.
async fn context(stage: &Stage, session: &Session, word: &str) -> String {
    say(session, word).await;
    stage.model_input(session, &format!("@@say {word}")).await
}

/// A new host process goes on with the same conversation.
pub async fn a_resumed_session_has_its_context(stage: &Stage) {
    let first = stage.open().await;
    say(&first, "earlier").await;
    let conversation = native_id(&first).await;
    first.close().await.unwrap();
    stage.assert_nothing_runs();

    let resumed = stage.open_from(stage.builder().resume(first.id())).await.unwrap();
    assert!(context(stage, &resumed, "later").await.contains("@@say earlier"));
    assert_eq!(native_id(&resumed).await, conversation);
    assert_eq!(stage.times_prompted("@@say earlier"), 1);
}

/// A fork starts from the parent as it was, and neither sees the other's later turns.
pub async fn a_fork_has_the_history_and_goes_its_own_way(stage: &Stage) {
    let parent = stage.open().await;
    say(&parent, "shared").await;
    let fork = stage.open_from(stage.builder().fork(parent.id())).await;
    let Some(fork) = stage.given(Feature::Fork, fork) else { return };
    assert_ne!(native_id(&fork).await, native_id(&parent).await);

    say(&parent, "trunk").await;
    let seen = context(stage, &fork, "branch").await;
    assert!(seen.contains("@@say shared") && !seen.contains("@@say trunk"));
    assert!(!context(stage, &parent, "again").await.contains("@@say branch"));
}

/// The host's files show a conversation without a process, and another session can go on with it unless it is archived.
pub async fn a_conversation_is_listed_inspected_and_adopted(stage: &Stage) {
    let first = stage.open().await;
    say(&first, "elsewhere").await;
    let id = native_id(&first).await;
    first.close().await.unwrap();

    if let Some(listed) = stage.given(Feature::Inspect, stage.host.conversations(10).await) {
        assert_eq!(listed.iter().map(|found| &found.native_id).collect::<Vec<_>>(), [&id]);
    }
    if let Some(found) = stage.given(Feature::Inspect, stage.host.inspect(&id).await) {
        assert_eq!((found.cwd, found.archived), (Some(stage.project()), false));
        let unknown = stage.host.inspect("00000000-0000-4000-8000-000000000000").await;
        assert_eq!(unknown.unwrap_err().code(), Code::UnknownConversation);
    }
    let adopt = || stage.open_from(stage.builder().adopt(&id).cwd(stage.project()));
    if stage.given(Feature::Archive, stage.host.set_archived(&id, true).await).is_some() {
        assert_eq!(adopt().await.unwrap_err().code(), Code::ConversationArchived);
        stage.host.set_archived(&id, false).await.unwrap();
    }
    stage.assert_nothing_runs();

    let adopted = adopt().await;
    assert!(context(stage, &adopted.unwrap(), "here").await.contains("@@say elsewhere"));
}
