//! Requests, replies and lines that go wrong under the client.

use std::time::Duration;

use harness_session::host::HostEvent;
use host_codex::app_server::{Error, Event, protocol::Notification};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::stage::{Stage, approval, delta, ended, item, notice, started};

#[tokio::test]
async fn deltas_that_arrive_together_are_joined_only_within_one_message() {
    let (stage, _client, mut events) = Stage::client().await;
    let line = |(thread, item, text): (&str, &str, &str)| {
        let params = json!({"threadId": thread, "turnId": "t", "itemId": item, "delta": text});
        format!("{{\"method\":\"item/agentMessage/delta\",\"params\":{params}}}\n")
    };
    let sent = [("a", "m", "one"), ("a", "m", " \"two\""), ("b", "m", "three"), ("b", "n", "four")];
    stage.run.write(sent.map(line).concat()).await;
    for expected in ["one \"two\"", "three", "four"] {
        let Some(Event::Notification(Notification::MessageDelta(delta))) = events.next().await
        else {
            panic!("no delta")
        };
        assert_eq!(delta.delta, expected);
    }
}

#[tokio::test]
async fn an_overloaded_request_is_sent_again_and_a_silent_one_never() {
    let (stage, client, _events) = Stage::client().await;
    let script = async {
        for _ in 0..2 {
            let id = stage.expect("busy").await["id"].take();
            stage
                .say([json!({"id": id, "error": {"code": -32001, "message": "overloaded"}})])
                .await;
        }
        stage.answer("busy", json!("third")).await;
    };
    assert_eq!(tokio::join!(client.request_raw("busy", Value::Null), script).0, Ok(json!("third")));

    let impatient = client.with_timeout(Duration::from_millis(50));
    let silence = impatient.request_raw("silent", Value::Null).await;
    assert!(matches!(silence, Err(Error::Timeout { .. })), "{silence:?}");
    let script = async {
        stage.answer("silent", json!("late")).await;
        stage.answer("next", json!("timely")).await;
    };
    assert_eq!(
        tokio::join!(client.request_raw("next", Value::Null), script).0,
        Ok(json!("timely"))
    );
}

#[tokio::test]
async fn an_exit_fails_every_waiter_and_every_later_call() {
    let (stage, client, _events) = Stage::client().await;
    let call = || client.request_raw("wait", Value::Null);
    let script = async {
        stage.expect("wait").await;
        stage.expect("wait").await;
        stage.run.write_stderr("out of memory").await;
        stage.run.exit(9).await;
    };
    let (one, other, ()) = tokio::join!(call(), call(), script);
    let exited = Err(Error::Exited("codex ended with exit code 9: out of memory".into()));
    assert_eq!([&one, &other, &call().await], [&exited; 3]);
}

#[tokio::test]
async fn a_page_of_history_that_is_too_large_is_asked_for_again_in_pieces() {
    let (stage, client, _events) = Stage::client().await;
    let script = async {
        stage.answer("thread/turns/list", json!({"data": [], "nextCursor": "2"})).await;
        assert_eq!(stage.expect("thread/turns/list").await["params"]["limit"], 2);
        stage.run.write("x".repeat(65 << 20) + "\n").await;
        let data = json!([{"id": "t", "status": "completed"}]);
        stage.answer("thread/turns/list", json!({"data": data})).await["params"].take()
    };
    let mut history = client.history("thread");
    let (found, again) = tokio::join!(history.find("t"), script);
    assert!(found.unwrap().is_some());
    assert_eq!((&again["limit"], &again["cursor"]), (&json!(1), &json!("2")));
}

#[tokio::test]
async fn dropping_the_last_client_ends_the_server() {
    let (stage, client, _events) = Stage::client().await;
    stage.run.ignore_eof_and_term().await;
    drop(client);
    stage.run.ended().await;
}

/// Lines that must neither end the turn `t` nor add to its text.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let message = || {
        prop::sample::select(vec![
            started("t"),
            ended("earlier", "completed", "not ours"),
            delta("earlier", "not ours"),
            approval(0, "t", "ls"),
            item("t", json!({"type": "agentMessage", "text": 5})),
            notice("item/agentMessage/delta", json!([])),
            notice("later/method", json!({"status": "completed"})),
            json!({"id": 1, "result": {}}),
            json!({"id": null, "error": "none"}),
            json!([1, "turn/completed"]),
        ])
        .prop_map(|message| message.to_string().into_bytes())
    };
    let end = ended("t", "completed", "cut").to_string().into_bytes();
    prop_oneof![
        message(),
        (0..end.len()).prop_map(move |at| end[..at].to_vec()),
        (message(), any::<prop::sample::Index>()).prop_map(|(line, at)| line[at.index(line.len())..].to_vec()),
        (0..20_000_usize, any::<bool>()).prop_map(|(depth, closed)| {
            let deep = "[".repeat(depth) + &"]".repeat(if closed { depth } else { 0 });
            let call = json!({"type": "mcpToolCall", "id": "", "server": "", "tool": "", "status": "", "arguments": "%"});
            item("t", call).to_string().replace(r#""%""#, &deep).into_bytes()
        }),
        prop::collection::vec(any::<u8>(), 0..60),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 16, max_shrink_iters: 32, ..Default::default() })]

    #[test]
    fn a_turns_text_and_end_survive_any_noise_and_any_split(
        parts in prop::collection::vec((prop::collection::vec(noise(), 0..6), "\\PC{1,8}", any::<bool>()), 1..20),
        splits in 1..6_usize,
    ) {
        let mut bytes = Vec::new();
        for (noise, text, as_codex_orders_it) in &parts {
            bytes.extend(noise.join(&b'\n'));
            let params = &delta("t", text)["params"];
            bytes.extend(match as_codex_orders_it {
                true => format!("\n{{\"method\":\"item/agentMessage/delta\",\"params\":{params}}}\n"),
                false => format!("\n {{\"params\":{params},\"method\":\"item/agentMessage/delta\"}}\r\n"),
            }.bytes());
        }
        bytes.extend(format!("{}\n", ended("t", "interrupted", "")).repeat(2).bytes());

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (outcome, ends) = runtime.block_on(async {
            let (stage, mut link) = Stage::open().await;
            let turn = stage.begin(&link).await;
            let script = async {
                for piece in bytes.chunks(bytes.len().div_ceil(splits)) {
                    stage.run.write(piece).await;
                }
                stage.run.exit(0).await;
            };
            let (outcome, ()) = tokio::join!(link.outcome(turn), script);
            link.exit().await;
            (outcome, link.seen.iter().filter(|event| matches!(event, HostEvent::TurnEnded(..))).count())
        });
        let text: String = parts.iter().map(|(_, text, _)| text.as_str()).collect();
        prop_assert_eq!((outcome.text, ends), (text, 1));
    }
}
