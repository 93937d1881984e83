//! Starting an attempt's one turn.

use std::time::Duration;

use collab_core::{Code, Error, task::Binding};
use harness_session::{Prompt, host::Feature};
use serde_json::Value;

use crate::{
    app_server::{Client, protocol::StartTurn},
    codex::NAME,
    opening::input,
};

/// An attempt's server and thread, before its one turn.
#[derive(Debug)]
pub struct Run {
    pub(super) client: Client,
    pub(super) thread: String,
    pub(super) binding: Binding,
    pub(super) schema: Option<Value>,
}

impl Run {
    /// Names the thread and the process tree. That is enough to find the turn and to stop it, should
    /// the coordinator die before it records the turn's id.
    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    /// The attempt's client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Starts the turn with a prompt. Gives the binding with the turn's id, for a second `ACK`.
    pub async fn prompt(self, prompt: impl Into<Prompt>) -> Result<Binding, Error> {
        let prompt = prompt.into().checked().await?;
        if prompt.is_interpreted() {
            return Err(Feature::InterpretedPrompts.refusal(NAME));
        }
        if prompt.get_key().is_some() {
            let message = "a run's prompt cannot have a key; only a session keeps keys";
            return Err(Error::new(Code::Unsupported, message));
        }
        let mut request = StartTurn::new(&self.thread, input(&prompt).await?);
        crate::schema::ask_for(self.schema.as_ref(), &mut request);
        let turn = self.client.request(request).await?.turn.id;
        Ok(self.binding.with_run(turn))
    }

    /// Like [`prompt`](Self::prompt), with an unsandboxed [shell turn](Client::shell).
    pub async fn shell(self, command: &str, limit: Duration) -> Result<Binding, Error> {
        let turn = self.client.shell(&self.thread, command, limit).await?;
        Ok(self.binding.with_run(turn))
    }
}
