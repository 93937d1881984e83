//! Callers' keys, which make a send repeatable.
//!
//! A key is set in two steps. The caller first *binds* it to a session and a prompt, so that racing
//! callers agree on one session before any host starts. That session's holder then *spends* it in
//! the commit that starts the turn. A key that is bound and not spent can simply be sent again.

use std::path::Path;

use collab_core::{
    Code, Digest, Error, SessionId,
    store::{Commit, Store},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{Prompt, command::Mark, host::Start};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub session: SessionId,
    /// If the session was made for this prompt, the [`origin`] of its conversation.
    pub origin: Option<Digest>,
    pub fingerprint: Digest,
}

pub(crate) fn fingerprint(prompt: &Prompt, host: &str, cwd: &Path) -> Digest {
    Digest::of_parts([
        prompt.digest().as_bytes(),
        host.as_bytes(),
        cwd.as_os_str().as_encoded_bytes(),
    ])
}

pub(crate) fn origin(start: &Start) -> Option<Digest> {
    Some(Digest::of(json!(start).to_string()))
}

pub(crate) fn bind(commit: &mut Commit, key: &str, binding: Binding) {
    commit.key(format!("prompt/{key}"), json!(binding).to_string());
}

pub(crate) async fn binding(store: &dyn Store, key: &str) -> Result<Option<Binding>, Error> {
    read(store, &format!("prompt/{key}")).await
}

pub(crate) fn spend(commit: &mut Commit, key: &str, turn: Mark) {
    commit.key(format!("turn/{key}"), json!(turn).to_string());
}

/// The turn that the prompt's key has already started.
pub(crate) async fn spent_on(store: &dyn Store, prompt: &Prompt) -> Result<Option<Mark>, Error> {
    match prompt.get_key() {
        Some(key) => read(store, &format!("turn/{key}")).await,
        None => Ok(None),
    }
}

pub(crate) fn conflict(key: &str, bound: Binding) -> Error {
    let message = format!(
        "the key {key:?} was used in session {} with another prompt, host, directory or session; choose a new key",
        bound.session
    );
    Error::new(Code::KeyConflict, message)
}

async fn read<T: DeserializeOwned>(store: &dyn Store, key: &str) -> Result<Option<T>, Error> {
    let parse = |value: String| serde_json::from_str(&value);
    store.key(key).await?.map(parse).transpose().map_err(|error| {
        Error::new(
            Code::StoreDamaged,
            format!("the store is damaged: the value of key {key:?}: {error}"),
        )
    })
}
