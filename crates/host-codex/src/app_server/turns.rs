//! Following, interrupting and starting the client's own turns.

use std::time::Duration;

use collab_core::Code;
use serde_json::json;

use super::{Client, Error, ledger::Ledger, protocol::TurnStatus};

/// A turn of this client's, by the server's own notifications.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum TurnState {
    /// The server took the request, and has not begun.
    Starting,
    /// It is at work.
    Running,
    /// It waits for the reply to a [`ServerRequest`](super::ServerRequest).
    Waiting,
    /// It ended so.
    Ended(TurnStatus),
}

impl Client {
    /// The state of one of the latest 16 turns of an owned thread.
    pub fn turn_state(&self, thread: &str, turn: &str) -> Result<TurnState, Error> {
        self.wire.ledger.borrow().state(thread, turn)
    }

    pub(crate) fn oldest_turn(&self, thread: &str) -> Option<String> {
        self.wire.ledger.borrow().oldest_turn(thread)
    }

    /// Waits for an owned turn to end, for at most the client's [timeout](Self::with_timeout).
    pub async fn turn_ended(&self, thread: &str, turn: &str) -> Result<TurnStatus, Error> {
        let ended = self.until(|ledger| ledger.ending(thread, turn));
        self.within(|| format!("the end of turn {turn}"), ended).await
    }

    /// Asks the server to end an owned turn. Only [`turn_ended`](Self::turn_ended) says how it did:
    /// the turn may complete first. Its commands run on until the server is [stopped](Self::stop).
    pub async fn interrupt(&self, thread: &str, turn: &str) -> Result<(), Error> {
        // Codex turns down an interrupt that comes before `turn/started`, and runs the turn.
        let started = self.until(|ledger| match ledger.state(thread, turn) {
            Ok(TurnState::Starting) => None,
            state => Some(state),
        });
        self.within(|| format!("the start of turn {turn}"), started).await?;
        let params = json!({"threadId": thread, "turnId": turn});
        tokio::select! {
            biased;
            // A second interrupt may never be answered.
            ended = self.until(|ledger| ledger.ending(thread, turn)) => ended.map(drop),
            reply = self.request_raw("turn/interrupt", params) => match reply {
                Err(error) if error.code() != Code::NotRunning => Err(error),
                _ => Ok(()),
            },
        }
    }

    /// Runs a shell command as a turn of its own on an owned, idle thread, and gives the turn's id.
    ///
    /// The command is **never sandboxed**, and its output enters the model's context. Codex kills it
    /// after `limit`. The turn completes even if the command fails: [`Turn::result`] tells them apart.
    ///
    /// [`Turn::result`]: super::protocol::Turn::result
    pub async fn shell(
        &self,
        thread: &str,
        command: &str,
        limit: Duration,
    ) -> Result<String, Error> {
        let mark = self.wire.ledger.borrow().mark();
        let millis = i64::try_from(limit.as_millis()).unwrap_or(i64::MAX);
        let params = json!({"threadId": thread, "command": command, "timeoutMs": millis});
        self.request_raw("thread/shellCommand", params).await?;
        let started = self.until(|ledger| ledger.shell_turn_after(thread, mark).map(Ok));
        self.within(|| "the start of the shell turn".to_owned(), started).await
    }

    async fn until<T>(
        &self,
        look: impl Fn(&Ledger) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut changes = self.wire.ledger.subscribe();
        loop {
            {
                let ledger = changes.borrow_and_update();
                let exited = || ledger.exited.clone().map(Error::Exited).map(Err);
                if let Some(found) = look(&ledger).or_else(exited) {
                    return found;
                }
            }
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
    }
}
