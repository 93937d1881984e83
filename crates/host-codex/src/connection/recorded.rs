//! Finding prompts in a thread's history.

use collab_core::{Error, TurnId};
use harness_session::host::Recorded;

use super::turn::{failed, outcome, unasked_id};
use crate::{
    app_server::{
        Client,
        protocol::{Item, Thread, Turn},
    },
    files,
};

/// The thread must be loaded in this server: only a resume brings its history up to date.
pub(super) async fn look_up(
    client: &Client,
    thread: &Thread,
    ids: &[TurnId],
) -> Result<Vec<Recorded>, Error> {
    let mut found = vec![Recorded::Absent; ids.len()];
    let mut history = client.history(&thread.id);
    while found.contains(&Recorded::Absent)
        && let Some(turn) = history.next().await?
    {
        let (opener, absorbed) = prompts(&turn);
        let unasked = unasked_id(&thread.id, &turn.id);
        for (id, found) in
            ids.iter().zip(&mut found).filter(|(_, found)| **found == Recorded::Absent)
        {
            if opener == Some(*id) || unasked == *id {
                *found = ending(thread, turn.clone()).await;
            } else if absorbed.contains(id) {
                *found = Recorded::Absorbed;
            }
        }
    }
    Ok(found)
}

/// The prompt that began the turn, and those that it took in later.
fn prompts(turn: &Turn) -> (Option<TurnId>, Vec<TurnId>) {
    let id = |item: &Item| match item {
        Item::UserMessage(message) => message.client_id.as_ref()?.parse().ok(),
        _ => None,
    };
    // A compaction or a hook may come before the prompt.
    let mut items = turn.items.iter().skip_while(|item| matches!(item, Item::Other(_)));
    (items.next().and_then(id), items.filter_map(id).collect())
}

async fn ending(thread: &Thread, turn: Turn) -> Recorded {
    if !turn.has_ended() {
        return Recorded::Unfinished;
    }
    // History has no usage. The rollout has, and the outcome stands without it.
    let usage = match &thread.path {
        Some(path) => files::turn_usage(path.clone(), turn.id.clone()).await.ok().flatten(),
        None => None,
    };
    let has_answer = matches!(turn.items.last(), Some(Item::AgentMessage(_)));
    let mut outcome = outcome(turn, None);
    // History does not keep what hooks did.
    if outcome.is_completed() && !has_answer {
        outcome = failed(
            "the turn ended with no answer, as when a hook stops it".to_owned(),
            outcome.text,
        );
    }
    outcome.usage = usage.unwrap_or_default();
    Recorded::Ended(Box::new(outcome))
}
