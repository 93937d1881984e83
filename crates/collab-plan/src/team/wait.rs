//! The tool `wait`.

use std::{pin::pin, time::Duration};

use collab_core::{Error, task::SubtaskId};
use tokio::time::sleep;

use super::{Teammate, bad_call};
use crate::{
    briefing::Piece,
    journal::Journal,
    machine::{Call, Caller, Input, Item, Kind, MAX_LETTER_BYTES, Place, delegate_of},
    words,
};

/// Under the limits that hosts have for a call.
const PATIENCE: Duration = Duration::from_secs(50);
/// The least that any host passes on whole is 12,000 characters.
pub(super) const REPLY_BYTES: usize = MAX_LETTER_BYTES + 2_000;
const REPORT_BYTES: usize = 3_000;

impl Teammate {
    pub(super) async fn wait(
        &self,
        ids: Vec<SubtaskId>,
        cancelled: impl Future<Output = ()>,
    ) -> Result<String, Error> {
        let (mut cancelled, mut over) = (pin!(cancelled), pin!(sleep(PATIENCE)));
        let mut letters_before = None;
        loop {
            let mut journal = self.journal.lock().await;
            journal.catch_up(|_| ()).await?;
            if let Some(reply) = self.news(&mut journal, &ids).await? {
                return Ok(reply);
            }
            // A host holds a steer back until the call has returned.
            let letters = journal.state.mail.unheard_by(&self.caller.who(&journal.state)).count();
            if *letters_before.get_or_insert(letters) < letters {
                return Ok(words::MESSAGE_COMING.to_owned());
            }
            let (stream, position) = (journal.task().stream().clone(), journal.ledger.position());
            drop(journal);
            tokio::select! {
                changed = self.plans.store.changed(&stream, position) => changed?,
                () = &mut cancelled => break,
                () = &mut over => break,
            }
        }
        Ok(words::NO_NEWS.to_owned())
    }

    /// The reply, if there is no reason to go on waiting.
    async fn news(
        &self,
        journal: &mut Journal,
        ids: &[SubtaskId],
    ) -> Result<Option<String>, Error> {
        let (state, lead) = (&journal.state, self.caller.who(&journal.state));
        let named: Result<Vec<_>, _> = ids.iter().map(|id| delegate_of(state, &lead, id)).collect();
        let (named, delegates) = (named.map_err(bad_call)?, state.delegates(&lead));
        let open = delegates.iter().filter(|(_, has_ended)| !has_ended).map(|(place, _)| *place);
        let awaited: Vec<_> =
            open.clone().filter(|it| ids.is_empty() || named.contains(it)).collect();

        let mut items = state.unheard(&lead);
        items.retain(|item| match item {
            Item::End(id, _) => ids.is_empty() || ids.contains(id),
            // The others come as steers, for a lead that has a session.
            _ => {
                state.kind_of(item) == Some(Kind::Question)
                    || matches!(self.caller, Caller::Outside(_))
            }
        });
        if items.is_empty() && awaited.is_empty() {
            let end = |&it: &Place| {
                Item::End(state.subtasks[it].step.id.clone(), state.subtasks[it].number())
            };
            items = named.iter().map(end).collect();
        }
        if items.is_empty() {
            return Ok(match () {
                () if awaited.is_empty() => Some(words::NOTHING_OPEN.to_owned()),
                () if self.is_in_the_way(journal, &Vec::from_iter(open)).await? => {
                    Some(words::IN_THE_WAY.to_owned())
                }
                () => None,
            });
        }

        let (mut reply, mut told) = (String::new(), Vec::new());
        for (item, piece) in
            items.into_iter().filter_map(|it| Some((it.clone(), Piece::of(state, &it)?)))
        {
            let words = piece.tell(journal.task(), REPORT_BYTES).await?;
            if !told.is_empty() && reply.len() + words.len() > REPLY_BYTES {
                reply += "There is more; use `wait` again.\n\n";
                break;
            }
            reply.extend([&words, "\n\n"]);
            told.push(item);
        }
        reply += &words::still_open(open.count());
        journal.submit(Input::Call(self.caller.clone(), Call::Hear(told))).await?;
        Ok(Some(reply))
    }

    /// Whether the lead's slot or one of its claims is what its delegates wait for.
    async fn is_in_the_way(&self, journal: &Journal, open: &[Place]) -> Result<bool, Error> {
        let (state, Caller::Agent(lead, _)) = (&journal.state, &self.caller) else {
            return Ok(false);
        };
        if state.lack_a_slot(open) {
            return Ok(true);
        }
        let held = state.subtasks[*lead].step.claims(state.land.is_some()).await?;
        for delegate in open.iter().map(|&it| &state.subtasks[it]) {
            if delegate.open().is_none() && delegate.missing == 0 {
                let wanted = delegate.step.claims(state.land.is_some()).await?;
                if wanted.iter().any(|claim| held.iter().any(|own| claim.excludes(own))) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
