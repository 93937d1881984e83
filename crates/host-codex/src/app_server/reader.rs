//! The task that reads the server's output.

use std::{iter, sync::Weak};

use harness_session::host::describe_exit;
use proc_group::{LineError, Lines};
use tokio::sync::mpsc;

use super::{
    Error, Event, ServerRequest,
    decode::{Message, decode, join},
    protocol::Notification,
    wire::Wire,
};
use crate::codex::NAME;

/// It holds the wire only for moments, so that dropping the last client ends the tree.
pub(super) async fn read(mut lines: Lines, weak: Weak<Wire>, events: mpsc::Sender<Event>) {
    let mut ahead = None;
    while let Some(line) = match ahead.take() {
        None => lines.next().await,
        line => line,
    } {
        let Some(wire) = weak.upgrade() else { break };
        let mut event = match line {
            Ok(line) => decode(line).and_then(|message| route(message, &wire, &weak)),
            Err(LineError::TooLong { limit, .. }) => {
                wire.fail_waiters(&Error::Oversized(limit));
                Some(Event::Oversized(limit))
            }
            Err(error) => Some(Event::Unreadable(error.to_string())),
        };
        drop(wire);
        if let Some(Event::Notification(Notification::MessageDelta(delta))) = &mut event {
            ahead = iter::from_fn(|| lines.next_buffered())
                .find(|line| !line.as_ref().is_ok_and(|line| join(line, delta)));
        }
        if let Some(event) = event {
            // An event that nobody listens for is dropped, which answers a request.
            let _ = events.send(event).await;
        }
    }
    let mut last_words = "the client of codex was dropped".to_owned();
    if let Some(wire) = weak.upgrade() {
        last_words = describe_exit(NAME, &wire.tree).await;
        wire.ledger.send_modify(|ledger| ledger.exited = Some(last_words.clone()));
        wire.fail_waiters(&Error::Exited(last_words.clone()));
    }
    let _ = events.send(Event::Exited(last_words)).await;
}

fn route(message: Message, wire: &Wire, weak: &Weak<Wire>) -> Option<Event> {
    match message {
        Message::Reply(id, reply) => {
            wire.deliver(&id, reply);
            None
        }
        Message::Request(id, ask) => {
            let serial = wire.update(|ledger| ledger.asked(&id, ask.thread_id()))?;
            Some(Event::Request(ServerRequest { id, serial, ask, wire: weak.clone() }))
        }
        Message::Notification(notification) => {
            match &notification {
                Notification::TurnStarted(event) => {
                    wire.update(|ledger| ledger.turn_started(&event.thread_id, &event.turn.id));
                }
                Notification::TurnCompleted(event) => {
                    wire.update(|ledger| ledger.turn_ended(&event.thread_id, &event.turn));
                }
                Notification::RequestResolved(event) => {
                    wire.update(|ledger| ledger.resolved(&event.request_id));
                }
                Notification::ThreadUnloaded(event) => {
                    wire.update(|ledger| ledger.disown(&event.thread_id));
                }
                _ => {}
            }
            Some(Event::Notification(notification))
        }
        Message::Unreadable(line) => Some(Event::Unreadable(line)),
    }
}
