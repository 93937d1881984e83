//! What Codex recorded of an attempt's turn. It is read without resuming the thread.

use collab_core::{
    Code, Error,
    task::{Observation, RunResult, RunState, Target},
};

use super::{ended, thread};
use crate::{
    Codex,
    app_server::{self, Client, protocol::Turn},
    files,
};

pub(super) struct Reading {
    pub(super) observation: Observation,
    pub(super) result: Option<RunResult>,
}

/// Asks `client`, or else a fresh server.
pub(super) async fn read(
    codex: &Codex,
    client: Option<Client>,
    target: &Target,
) -> Result<Reading, Error> {
    let (thread, run) = (thread(target)?, target.binding.run.as_deref());
    let listed = match client {
        Some(client) => find(&client, thread, run).await?,
        None => codex.briefly(async |client| find(&client, thread, run).await).await?,
    };
    let run = run.map(str::to_owned).or_else(|| Some(listed.as_ref()?.id.clone()));
    let reading = |state, what: &str, result| {
        let detail = format!("history only: thread {thread} {what}");
        Reading { observation: Observation::new(state, &detail).with_raw(detail), result }
    };
    if let Some(turn) = listed.filter(Turn::has_ended) {
        let what = format!("lists turn {} as {:?}", turn.id, turn.status);
        return Ok(reading(ended(&turn.status), &what, turn.result()));
    }
    // After a kill, the index that the server reads can lag behind the thread's file.
    if let Some(saved) = files::completed_turn(codex.home_folder()?, thread, run).await? {
        return Ok(reading(
            RunState::Completed,
            "has the turn as completed in its file",
            saved.result,
        ));
    }
    let what = "records no end of the turn, which may be running elsewhere or have been killed";
    Ok(reading(RunState::Unknown, what, None))
}

/// With no id, the thread's first turn: an attempt has only one.
async fn find(
    client: &Client,
    thread: &str,
    run: Option<&str>,
) -> Result<Option<Turn>, app_server::Error> {
    let (mut history, mut oldest) = (client.history(thread), None);
    loop {
        match history.next().await {
            Ok(Some(turn)) if run == Some(&turn.id) => return Ok(Some(turn)),
            Ok(Some(turn)) => oldest = Some(turn),
            Ok(None) => return Ok(oldest.filter(|_| run.is_none())),
            Err(error) if error.code() == Code::UnknownConversation => return Ok(None),
            Err(error) => return Err(error),
        }
    }
}
