//! From one line of the server's output to one message.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::protocol::{Ask, Delta, Notification, RequestId};

#[derive(Debug)]
pub(super) enum Message {
    Reply(RequestId, Reply),
    Notification(Notification),
    Request(RequestId, Box<Ask>),
    Unreadable(String),
}

pub(super) type Reply = Result<Box<RawValue>, Rejection>;

#[derive(Debug, Deserialize)]
pub(super) struct Rejection {
    pub(super) code: i64,
    pub(super) message: String,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct DeltaLine {
    params: Delta,
}

/// `None` for a blank line.
pub(super) fn decode(line: Vec<u8>) -> Option<Message> {
    let line = String::from_utf8(line)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    // Nearly all lines are these, so they are read in one pass rather than two.
    if line.starts_with(r#"{"method":"item/agentMessage/delta","params":"#)
        && let Ok(DeltaLine { params }) = serde_json::from_str(&line)
    {
        return Some(Message::Notification(Notification::MessageDelta(params)));
    }
    if line.trim().is_empty() {
        return None;
    }
    Some(message(&line).unwrap_or(Message::Unreadable(line)))
}

fn message(line: &str) -> Option<Message> {
    // Serde would also read a struct from an array.
    let line = Some(line.trim_start()).filter(|line| line.starts_with('{'))?;
    let Envelope { id, method, params, result, error } = serde_json::from_str(line).ok()?;
    let params = params.unwrap_or(RawValue::NULL).get();
    Some(match (id, method, error) {
        (None, Some(method), _) => Message::Notification(Notification::decode(method, params)),
        (Some(id), Some(method), _) => Message::Request(id, Box::new(Ask::decode(method, params))),
        (Some(id), None, None) => {
            Message::Reply(id, Ok(result.unwrap_or(RawValue::NULL).to_owned()))
        }
        (Some(id), None, Some(error)) => {
            let unshaped = || Rejection { code: 0, message: error.get().to_owned() };
            Message::Reply(id, Err(super::protocol::parse(error.get()).unwrap_or_else(unshaped)))
        }
        (None, None, _) => return None,
    })
}
