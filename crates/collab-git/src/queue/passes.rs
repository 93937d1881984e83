//! What the check printed when it passed. Nothing is decided on this; it is there to be read.

use collab_core::store::{Commit, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::{Result, journal::to_json};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pass {
    Output(String),
    /// One check covers a whole batch, and is kept under its last commit.
    With(String),
}

fn key(commit: &str) -> String {
    format!("passed/{commit}")
}

pub(super) async fn keep(store: &dyn Store, batch: &[String], output: String) -> Result {
    let Some((last, others)) = batch.split_last() else { return Ok(()) };
    let mut commit = Commit::new();
    commit.unsynced().key(key(last), to_json(&Pass::Output(output))?);
    for other in others {
        commit.key(key(other), to_json(&Pass::With(last.clone()))?);
    }
    match commit.apply(store).await {
        // It was checked before a crash too.
        Err(StoreError::KeyTaken(_)) => Ok(()),
        kept => Ok(kept?),
    }
}

/// The end of the output of the check under which a commit landed, if the store has it.
pub async fn check_output(store: &dyn Store, commit: &str) -> Result<Option<String>> {
    let mut commit = commit.to_owned();
    for _ in 0..2 {
        match store.key(&key(&commit)).await?.and_then(|json| serde_json::from_str(&json).ok()) {
            Some(Pass::Output(output)) => return Ok(Some(output)),
            Some(Pass::With(last)) => commit = last,
            None => break,
        }
    }
    Ok(None)
}
