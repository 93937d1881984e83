//! The app-server client by itself.

use std::{fs, time::Duration};

use collab_core::task::{ResultSource, RunResult};
use collab_testkit::{HANG_GUARD, Sealed};
use host_codex::{
    ApprovalPolicy,
    app_server::{
        Client, Error, Options, TurnState,
        protocol::{
            ArchiveThread, ForkThread, ListThreads, ResumeThread, StartThread, StartTurn,
            TurnStatus,
        },
    },
};
use serde_json::json;

use crate::support::{client, client_with_thread, codex, free_thread, run_turn};

#[tokio::test]
async fn only_the_owner_sees_a_turn_live_or_can_interrupt_it() {
    let sealed = Sealed::new();
    let (owner, thread) = client_with_thread(&sealed).await;
    let turn = owner.request(StartTurn::text(&thread, "@@hold owned")).await.unwrap().turn.id;
    sealed.model().wait_for_prompt("@@hold owned").await;

    let other = client(&sealed).await;
    let raw = |turn: &str| json!({"threadId": thread, "turnId": turn});
    for refusal in [
        other.turn_state(&thread, &turn).map(drop),
        other.interrupt(&thread, &turn).await,
        other.request_raw("turn/interrupt", raw(&turn)).await.map(drop),
        other.request(StartTurn::text(&thread, "mine")).await.map(drop),
        other.shell(&thread, "true", HANG_GUARD).await.map(drop),
        // Codex would take an empty id for "whatever runs".
        owner.request_raw("turn/interrupt", raw("")).await.map(drop),
    ] {
        assert!(matches!(refusal, Err(Error::NotOwned(_))), "{refusal:?}");
    }
    assert!(!other.history(&thread).find(&turn).await.unwrap().unwrap().has_ended());
    assert_eq!(owner.turn_state(&thread, &turn), Ok(TurnState::Running));

    owner.interrupt(&thread, &turn).await.unwrap();
    assert_eq!(owner.turn_ended(&thread, &turn).await, Ok(TurnStatus::Interrupted));
    assert_eq!(other.request(ListThreads::default()).await.unwrap().data[0].id, thread);
    owner.request(ArchiveThread::new(&thread)).await.unwrap();
    assert!(other.history(&thread).find(&turn).await.unwrap().unwrap().has_ended());
}

#[tokio::test]
async fn one_thread_is_admitted_even_in_a_race() {
    let sealed = Sealed::new();
    let options = Options::new().cwd(sealed.project()).one_thread();
    let (client, _) = Client::connect(&codex(&sealed), options).await.unwrap();
    let unknown = ResumeThread::new("01900000-0000-7000-8000-000000000000", Default::default());
    assert!(matches!(client.request(unknown).await, Err(Error::Rejected { .. })));

    let (first, second) =
        tokio::join!(client.request(free_thread()), client.request(free_thread()));
    assert_eq!(second, Err(Error::OneThread));
    let fork = ForkThread::new(first.unwrap().thread.id, Default::default());
    assert_eq!(client.request(fork).await, Err(Error::OneThread));
    assert_eq!(client.request_raw("thread/start", json!({})).await, Err(Error::OneThread));
}

#[tokio::test]
async fn a_pinned_client_refuses_overrides_typed_or_raw() {
    let sealed = Sealed::new();
    let (client, thread) = client_with_thread(&sealed).await;
    client.clone().pin();
    let mut typed = StartTurn::text(&thread, "hello");
    typed.model = Some("other".into());
    assert_eq!(client.request(typed).await, Err(Error::Pinned("model".into())));
    for (method, params) in [
        ("turn/start", json!({"threadId": thread, "effort": "low"})),
        ("turn/start", json!({"threadId": thread, "summary": "auto"})),
        ("turn/start", json!({"threadId": thread, "serviceTier": null})),
        ("turn/start", json!({"threadId": thread, "personality": "none"})),
        ("turn/start", json!({"threadId": thread, "collaborationMode": {}})),
        ("thread/settings/update", json!({"threadId": thread, "model": "other"})),
        ("thread/fork", json!({"threadId": thread, "config": {"model_reasoning_effort": "low"}})),
        ("config/value/write", json!({"keyPath": "model", "value": "other"})),
    ] {
        let refusal = client.request_raw(method, params).await;
        assert!(matches!(refusal, Err(Error::Pinned(_))), "{method}: {refusal:?}");
    }
    let mut plain = StartTurn::text(&thread, "hello");
    plain.output_schema =
        Some(json!({"type": "object", "properties": {"summary": {"type": "string"}}}));
    client.request(plain).await.unwrap();
    assert_eq!(sealed.model().wait_for_prompt("hello").await.model(), "scripted");
}

#[tokio::test]
async fn a_shell_turn_runs_alone_and_only_a_success_is_a_result() {
    let sealed = Sealed::new();
    let (client, thread) = client_with_thread(&sealed).await;
    let result = async |turn: &str| {
        assert_eq!(client.turn_ended(&thread, turn).await, Ok(TurnStatus::Completed));
        client.history(&thread).find(turn).await.unwrap().unwrap().result()
    };
    let command = "until test -e go; do sleep 0.05; done; echo done";
    let turn = client.shell(&thread, command, HANG_GUARD).await.unwrap();
    let busy = Err(Error::Busy(thread.clone()));
    assert_eq!(client.shell(&thread, "true", HANG_GUARD).await.map(drop), busy);
    assert_eq!(client.request(StartTurn::text(&thread, "lost")).await.map(drop), busy);
    let impatient = client.with_timeout(Duration::from_millis(10)).turn_ended(&thread, &turn).await;
    assert!(matches!(impatient, Err(Error::Timeout { .. })));
    fs::write(sealed.project().join("go"), "").unwrap();
    assert_eq!(result(&turn).await, Some(RunResult::new(ResultSource::CommandOutput, "done\n")));

    for (command, limit) in
        [("echo no; exit 1", HANG_GUARD), ("sleep 300", Duration::from_millis(50))]
    {
        assert_eq!(result(&client.shell(&thread, command, limit).await.unwrap()).await, None);
    }
    assert!(sealed.model().requests().is_empty());

    client.request(StartTurn::text(&thread, "@@hold model")).await.unwrap();
    assert_eq!(client.shell(&thread, "true", HANG_GUARD).await.map(drop), busy);
}

#[tokio::test]
async fn a_request_that_nobody_reads_is_turned_down_and_the_turn_ends() {
    let sealed = Sealed::new();
    let client = client(&sealed).await;
    let mut start = StartThread::default();
    start.settings.approval_policy = Some(ApprovalPolicy::Untrusted);
    let thread = client.request(start).await.unwrap().thread.id;
    run_turn(&client, &thread, "@@run touch x").await;
    assert!(!sealed.project().join("x").exists());
}
