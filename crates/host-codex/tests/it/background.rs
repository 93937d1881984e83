//! Work that nobody asked for: goals, sub-agents and queued input.

use collab_core::Code;
use collab_testkit::Sealed;
use harness_session::{
    Settings,
    host::{Host, HostEvent, Recorded, Start},
};
use host_codex::app_server::protocol::StartTurn;
use proc_group::Grace;
use serde_json::json;

use crate::support::{Link, client_with_thread, codex, last_request};

async fn host_turn(link: &mut Link) -> collab_core::TurnId {
    link.until(|event| match event {
        HostEvent::HostTurnBegan(turn) => Some(*turn),
        _ => None,
    })
    .await
}

#[tokio::test]
async fn goals_and_sub_agents_are_offered_only_with_background_work() {
    let sealed = Sealed::new();
    let listed = codex(&sealed).models().await.unwrap().into_iter().find(|model| model.is_default);
    for model in ["scripted".to_owned(), listed.unwrap().id] {
        for allowed in [false, true] {
            let settings = Settings::new().model(&model).background_work(allowed);
            Link::open(&codex(&sealed), &sealed, Start::New, settings)
                .await
                .unwrap()
                .run("hello")
                .await;
            // A catalogue model finds the goal tools only by a search.
            let goals = allowed && model == "scripted";
            let offered =
                ["create_goal", "spawn_agent"].map(|tool| last_request(&sealed).contains(tool));
            assert!(
                offered == [goals, allowed] || offered == [allowed; 2],
                "{offered:?} on {model}"
            );
        }
    }
}

#[tokio::test]
async fn a_goals_turns_are_the_hosts_own_and_a_plain_resume_does_not_restart_them() {
    let sealed = Sealed::new();
    let settings = Settings::new().background_work(true);
    let mut link = Link::open(&codex(&sealed), &sealed, Start::New, settings).await.unwrap();
    let asked = link.run(r#"@@tool create_goal {"objective":"@@hold goal"}"#).await;
    assert!(asked.text.starts_with("ran: "), "{asked:?}");
    let unasked = host_turn(&mut link).await;
    link.text().await;
    link.kill().await;

    let before = sealed.model().requests().len();
    let mut link = Link::resume(&codex(&sealed), &sealed, &link.id()).await.unwrap();
    assert_eq!(link.recorded(unasked).await, Recorded::Unfinished);
    assert_eq!(link.run("@@say mine").await.text, "mine");
    link.close().await;
    assert_eq!(sealed.model().requests().len(), before + 1);
}

#[tokio::test]
async fn queued_input_runs_only_with_background_work() {
    let sealed = Sealed::new();
    let (client, id) = client_with_thread(&sealed).await;
    client.request(StartTurn::text(&id, "@@hold busy")).await.unwrap();
    sealed.model().wait_for_prompt("@@hold busy").await;
    let input = json!([{"type": "text", "text": "@@say queued"}]);
    let params = json!({"threadId": id, "input": input, "clientUserMessageId": "q"});
    client.request_raw("thread/queue/add", params).await.unwrap();
    client.stop(Grace::none()).await;

    let refusal = Link::resume(&codex(&sealed), &sealed, &id).await.err().unwrap();
    assert_eq!(refusal.code(), Code::ConversationInUse);
    assert!(refusal.message().contains("queued input"), "{refusal}");
    let fork = Start::Fork { parent: id.clone(), point: None };
    let mut fork = Link::open(&codex(&sealed), &sealed, fork, Settings::new()).await.unwrap();
    assert_eq!(fork.run("@@say forked").await.text, "forked");
    fork.close().await;
    assert_eq!(sealed.model().times_prompted("@@say queued"), 0);

    let settings = Settings::new().background_work(true);
    let mut link = Link::open(&codex(&sealed), &sealed, Start::Resume(id), settings).await.unwrap();
    let turn = host_turn(&mut link).await;
    assert_eq!(link.outcome(turn).await.text, "queued");
}
