//! The checks on every request, typed or raw, and what the ledger learns from its reply.

use collab_core::Class;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Error, ledger::Ledger, protocol::parse};

const PINNED_PARAMS: [&str; 8] = [
    "model",
    "modelProvider",
    "effort",
    "summary",
    "serviceTier",
    "serviceTierForTurn",
    "personality",
    "collaborationMode",
];
/// Prefixes of the configuration keys that choose the same things.
const PINNED_CONFIG: [&str; 5] =
    ["model", "review_model", "service_tier", "personality", "profile"];

/// What an admitted request may change in the ledger.
#[derive(Debug)]
pub(super) enum Effect {
    OpenThread,
    StartTurn(String),
    StartShell(String),
    Unload(String),
}

#[derive(Deserialize)]
struct Created {
    #[serde(alias = "thread", alias = "turn")]
    created: Identified,
}

#[derive(Deserialize)]
struct Identified {
    id: String,
}

impl Ledger {
    pub(super) fn admit(&mut self, method: &str, params: &Value) -> Result<Option<Effect>, Error> {
        if let Some(last_words) = &self.exited {
            return Err(Error::Exited(last_words.clone()));
        }
        if self.pinned
            && let Some(name) = overridden(method, params)
        {
            return Err(Error::Pinned(name.to_owned()));
        }
        let text = |name: &str| params[name].as_str().unwrap_or_default();
        let id = text("threadId");
        Ok(match method {
            "thread/start" | "thread/resume" | "thread/fork" => {
                if self.one_thread && self.openings > 0 {
                    return Err(Error::OneThread);
                }
                self.openings += 1;
                Some(Effect::OpenThread)
            }
            "review/start" if self.one_thread && text("delivery") == "detached" => {
                return Err(Error::OneThread);
            }
            "turn/start" => {
                let thread = self.owned(id)?;
                // Codex would record the prompt and never show it to the model.
                if thread.runs_shell() {
                    return Err(Error::Busy(id.to_owned()));
                }
                thread.starting += 1;
                Some(Effect::StartTurn(id.to_owned()))
            }
            "thread/shellCommand" => {
                let thread = self.owned(id)?;
                if !thread.is_idle() {
                    return Err(Error::Busy(id.to_owned()));
                }
                thread.shell_requested = true;
                Some(Effect::StartShell(id.to_owned()))
            }
            "turn/interrupt" => self.state(id, text("turnId")).map(|_| None)?,
            "turn/steer" => self.state(id, text("expectedTurnId")).map(|_| None)?,
            "thread/unsubscribe" => Some(Effect::Unload(id.to_owned())),
            _ => None,
        })
    }

    /// `reply` is none if the caller gave up. What may have happened is then taken to have.
    pub(super) fn settle(&mut self, effect: Effect, reply: Option<Result<&RawValue, &Error>>) {
        let refused = matches!(reply, Some(Err(error)) if error.code().class() == Class::Invalid);
        let result = reply.and_then(Result::ok);
        let created = || Some(parse::<Created>(result?.get())?.created.id);
        match effect {
            Effect::OpenThread => {
                self.openings -= usize::from(refused);
                if let Some(thread) = created() {
                    self.own(&thread);
                }
            }
            Effect::StartTurn(id) => {
                let Ok(thread) = self.owned(&id) else { return };
                thread.starting = thread.starting.saturating_sub(1);
                if let Some(turn) = created() {
                    self.turn_accepted(&id, &turn);
                }
            }
            Effect::StartShell(id) => {
                if refused && let Ok(thread) = self.owned(&id) {
                    thread.shell_requested = false;
                }
            }
            Effect::Unload(id) if result.is_some() => self.disown(&id),
            Effect::Unload(_) => {}
        }
    }
}

fn overridden<'a>(method: &'a str, params: &'a Value) -> Option<&'a str> {
    match method.split('/').next() {
        Some("config") if method.to_ascii_lowercase().ends_with("write") => Some(method),
        // The server would read an array as the fields in their order.
        Some("thread" | "turn" | "review") if params.is_array() => Some("fields by position"),
        Some("thread" | "turn" | "review") => {
            let mut config = params["config"].as_object().into_iter().flat_map(|keys| keys.keys());
            let pinned = |key: &&String| PINNED_CONFIG.iter().any(|start| key.starts_with(start));
            let param = PINNED_PARAMS.into_iter().find(|name| match params.get(name) {
                // A null tier clears the tier. Any other null overrides nothing.
                Some(Value::Null) => *name == "serviceTier",
                given => given.is_some(),
            });
            param.or_else(|| config.find(pinned).map(String::as_str))
        }
        _ => None,
    }
}
