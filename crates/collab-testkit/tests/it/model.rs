//! The scripted model over bare HTTP, for what a host would hide.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use collab_testkit::{HANG_GUARD, ScriptedModel, eventually};
use serde_json::{Value, json};

/// HTTP/1.0, so that the reply is not chunked and ends with the connection.
fn post(model: &ScriptedModel, path: &str, body: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(model.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(HANG_GUARD)).unwrap();
    write!(stream, "POST {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    BufReader::new(stream)
}

fn prompt(model: &ScriptedModel, text: &str) -> BufReader<TcpStream> {
    post(
        model,
        "/v1/messages",
        &json!({"stream": true, "messages": [{"role": "user", "content": text}]}).to_string(),
    )
}

fn rest(mut reply: impl Read) -> String {
    let mut text = String::new();
    reply.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_hold_waits_for_its_own_name_and_stays_released() {
    let model = ScriptedModel::start();
    let mut held = prompt(&model, "@@hold a");
    assert!((&mut held).lines().any(|line| line.unwrap().contains("holding ")));
    model.release("b");
    // The model has one thread, so by the end of this reply it would have ended the other.
    assert!(rest(prompt(&model, "@@hold b")).contains("released"));
    held.get_ref().set_nonblocking(true).unwrap();
    let mut early = String::new();
    held.read_to_string(&mut early).unwrap_err();
    assert!(!early.contains("released"), "{early}");

    held.get_ref().set_nonblocking(false).unwrap();
    model.release("a");
    assert!(rest(held).contains("released"));
}

#[test]
fn a_long_stream_has_every_delta_in_order() {
    let reply = rest(prompt(&ScriptedModel::start(), "@@stream 50000 0"));
    let deltas = reply
        .split(r#""text":"w"#)
        .skip(1)
        .map(|rest| rest.split_once(' ').unwrap().0.parse::<u32>().unwrap());
    assert!(deltas.eq(0..50_000));
}

#[test]
fn a_request_that_does_not_stream_gets_one_message() {
    let body = json!({"messages": [{"role": "user", "content": "@@stream 2 0"}]});
    let reply = rest(post(&ScriptedModel::start(), "/v1/messages", &body.to_string()));
    let message: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(message["content"], json!([{"type": "text", "text": "w0 w1 "}]));
}

#[test]
fn bad_input_gets_400_with_the_reason() {
    let model = ScriptedModel::start();
    for (reply, reason) in [
        (prompt(&model, "@@stream many 0"), "expected a whole number"),
        (prompt(&model, "@@fail 200"), "from 400 to 599"),
        (prompt(&model, "@@big 99999999999"), "the limit is"),
        (prompt(&model, "@@tool Read {"), "expected JSON"),
        (post(&model, "/v1/responses", "{"), "not JSON"),
    ] {
        let reply = rest(reply);
        assert!(reply.starts_with("HTTP/1.0 400") && reply.contains(reason), "{reply}");
    }
}

#[test]
fn a_429_names_its_reset_time_in_both_vendors_headers() {
    let model = ScriptedModel::start();
    let reset = ScriptedModel::RATE_LIMIT_RESET;
    assert!(
        rest(prompt(&model, "@@fail 429"))
            .contains(&format!("anthropic-ratelimit-unified-reset: {reset}"))
    );
    let reply = rest(post(&model, "/v1/responses", r#"{"input": "@@fail 429"}"#));
    assert!(reply.contains(&format!("x-codex-primary-reset-at: {reset}")));
}

#[test]
fn a_prompt_is_not_counted_for_one_that_it_begins() {
    let model = ScriptedModel::start();
    for text in ["@@say 1", "@@say 10", "@@say 10"] {
        rest(prompt(&model, text));
    }
    assert_eq!([model.times_prompted("@@say 1"), model.times_prompted("@@say 10")], [1, 2]);
}

#[test]
fn only_the_newest_bodies_are_kept() {
    let model = ScriptedModel::start();
    let body = format!(r#"{{"system": "{}"}}"#, "x".repeat(12 << 20));
    for _ in 0..3 {
        rest(post(&model, "/v1/messages", &body));
    }
    let kept: Vec<_> =
        model.requests().iter().map(|request| request.body() == Some(&body)).collect();
    assert_eq!(kept, [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_does_not_trip_the_hang_guards() {
    let model = ScriptedModel::start();
    let send = async {
        let mut polls = 0..3;
        eventually("the third poll", || polls.next().is_none()).await;
        prompt(&model, "late")
    };
    let (request, _connection) = tokio::join!(model.wait_for_prompt("late"), send);
    assert_eq!(request.prompt(), "late");
}
