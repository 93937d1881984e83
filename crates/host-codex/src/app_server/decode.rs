//! From one line of the server's output to one message.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::protocol::{Ask, Delta, Notification, RequestId};

#[derive(Debug)]
pub(crate) enum Message {
    Reply(RequestId, Reply),
    Notification(Notification),
    Request(RequestId, Box<Ask>),
    Unreadable(String),
}

pub(super) type Reply = Result<Box<RawValue>, Rejection>;

#[derive(Debug, Deserialize)]
pub(crate) struct Rejection {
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
struct DeltaLine<'a> {
    #[serde(borrow)]
    params: BorrowedDelta<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BorrowedDelta<'a> {
    thread_id: &'a str,
    turn_id: &'a str,
    item_id: &'a str,
    #[serde(borrow)]
    delta: Cow<'a, str>,
}

/// Adds a line's text to `earlier`, if it is more of the same message. Says whether it did.
///
/// Nearly all lines are these, so they are read in one pass and without a copy of their ids.
pub(super) fn join(line: &[u8], earlier: &mut Delta) -> bool {
    if !line.starts_with(br#"{"method":"item/agentMessage/delta","params":"#) {
        return false;
    }
    let Ok(Ok(DeltaLine { params })) = str::from_utf8(line).map(serde_json::from_str) else {
        return false;
    };
    let joins = [params.thread_id, params.turn_id, params.item_id]
        == [&earlier.thread_id, &earlier.turn_id, &earlier.item_id];
    if joins {
        earlier.delta.push_str(&params.delta);
    }
    joins
}

/// `None` for a blank line.
pub(crate) fn decode(line: Vec<u8>) -> Option<Message> {
    let line = String::from_utf8(line)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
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
