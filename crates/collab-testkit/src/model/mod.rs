//! A model that does what the prompt's directive says.

mod chat;
mod conversation;
pub(crate) mod directive;
mod failure;
mod gemini;
mod http;
mod messages;
mod request;
mod responses;
mod script;
mod sse;
mod state;
mod tools;

use std::sync::Arc;

pub use request::{ModelApi, Request};

use crate::loopback::Loopback;
use crate::waiting::{HANG_GUARD, real_sleep};
use state::State;

/// A model on loopback that speaks each [`ModelApi`], and records its requests.
///
/// It runs on a thread of its own until dropped. The newest directive since the model's last answer decides the
/// reply; with none, the answer is `ok`. A directive may start anywhere in a prompt and ends with its line.
///
/// | Directive | Reply |
/// |---|---|
/// | `@@say TEXT` | `TEXT` |
/// | `@@run COMMAND` | calls the host's shell tool, then answers `ran: <output>`; in Codex's read-only sandbox it asks to leave it, if it may ask |
/// | `@@try COMMAND` | as `@@run`, but never asks to leave a sandbox |
/// | `@@loop COMMAND` | as `@@try`, again and again, and never answers |
/// | `@@cut WORD TEXT` | `WORD`, stopping at the limit on output; then `TEXT`, if the host goes on |
/// | `@@quota` | HTTP 429 with `insufficient_quota` |
/// | `@@patch FILE TEXT` | creates `FILE` with the line `TEXT` by the host's editing tool, then `ran: <output>` |
/// | `@@tool NAME JSON` | calls any tool, then `ran: <output>`; an MCP tool is `mcp__SERVER__TOOL` on every host |
/// | `@@json VALUE` | `VALUE` as structured output, in the way that the host asks for it |
/// | `@@think TEXT` | `TEXT` as reasoning, a word to a delta, then the answer `done thinking` |
/// | `@@stream N MS` | `N` deltas (`w0 `, `w1 `, …), `MS` milliseconds apart |
/// | `@@big BYTES` | that many `x` in one delta, up to 1 GiB |
/// | `@@hold NAME` | the delta `holding `, then `released` once the test calls [`release`](Self::release) |
/// | `@@fail STATUS` | that HTTP status; a 429 has headers that name [`RATE_LIMIT_RESET`](Self::RATE_LIMIT_RESET) |
/// | `@@limit` | as `@@fail 429`, with the body by which Codex knows that a usage limit is reached |
/// | `@@flaky N STATUS` | that status to the first `N` requests with this directive, then `recovered` |
///
/// A line `@@then DIRECTIVE` takes over when the tool of the directive before it has returned.
///
/// Words after the arguments of the last six are ignored, so they can tell prompts apart. A directive with bad
/// arguments gets HTTP 400 with the reason. Every reply counts 10 input and 5 output tokens.
///
/// A prompt that failed or was interrupted has no answer, so its directive still decides unless the next prompt has
/// one too.
#[derive(Debug)]
pub struct ScriptedModel {
    state: Arc<State>,
    server: Loopback,
}

impl ScriptedModel {
    /// When the rate limit of `@@fail 429` and `@@limit` resets, in Unix seconds: 2100-01-01T00:00:00Z.
    pub const RATE_LIMIT_RESET: i64 = 4_102_444_800;

    /// Starts a model on a free port.
    ///
    /// # Panics
    ///
    /// If the system gives it no port or no thread.
    pub fn start() -> Self {
        let state = Arc::new(State::default());
        let shared = Arc::clone(&state);
        let server = Loopback::serve("scripted-model", move |stream| {
            http::serve(stream, Arc::clone(&shared))
        })
        .expect("cannot start the scripted model");
        Self { state, server }
    }

    /// `http://127.0.0.1:PORT`. Each API has its vendor's path, such as `/v1/messages`.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// Lets every `@@hold NAME` finish, those that are yet to arrive included.
    pub fn release(&self, name: &str) {
        self.state.release(name);
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.log().borrow().requests().to_vec()
    }

    /// How many requests [were prompted by](Request::is_prompted_by) `text`: how often that prompt reached the model.
    pub fn times_prompted(&self, text: &str) -> usize {
        self.state
            .log()
            .borrow()
            .requests()
            .iter()
            .filter(|request| request.is_prompted_by(text))
            .count()
    }

    /// The first request, past or future, that `predicate` accepts.
    ///
    /// # Panics
    ///
    /// After [`HANG_GUARD`] by the real clock, listing the directives that did arrive.
    pub async fn wait_for(&self, mut predicate: impl FnMut(&Request) -> bool) -> Request {
        let mut log = self.state.log();
        let mut guard = std::pin::pin!(real_sleep(HANG_GUARD));
        let mut seen = 0;
        loop {
            // Copied, so that the predicate runs without the lock.
            let fresh = log.borrow_and_update().requests()[seen..].to_vec();
            seen += fresh.len();
            if let Some(request) = fresh.into_iter().find(&mut predicate) {
                return request;
            }
            tokio::select! {
                biased;
                _ = log.changed() => {}
                () = &mut guard => {
                    let requests = self.requests();
                    let got: Vec<_> = requests.iter().map(Request::directive).collect();
                    panic!("the awaited request did not reach the model in {HANG_GUARD:?}; it got {got:?}");
                }
            }
        }
    }

    /// The first request, past or future, that [is prompted by](Request::is_prompted_by) `text`.
    ///
    /// # Panics
    ///
    /// As [`wait_for`](Self::wait_for).
    pub async fn wait_for_prompt(&self, text: &str) -> Request {
        self.wait_for(|request| request.is_prompted_by(text)).await
    }
}
