//! One transaction: the news that has come in, and as many starts as there are slots for.

use std::{collections::VecDeque, pin::pin, time::Duration};

use collab_core::{Code, Error, task::back_off};
use tokio::time::{Instant, timeout};

use super::{BATCH, Driver, RESTRAINT, fail};
use crate::{
    PlanRunner,
    actions::in_place::{leftover_edits, may_be_in_git},
    journal::{Journal, Transaction},
    machine::{Actor, Agenda, Attempt, Batch, Due, Input, News, Place, Refusal, decide},
    roster,
    staging::{require_means, stage},
};

/// How often a coordinator that gives way looks whether anyone is still at work.
const GLANCE: Duration = Duration::from_millis(2);
/// By then a writer makes one start at a time, and its back-off is at its longest.
const MOST_LOSSES: u32 = 8;

impl Driver {
    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        let Self { plans, journal, agenda, undecided, replies, node, .. } = self;
        let state = &journal.state;
        let (mut transaction, mut batch) = (journal.begin(), Batch::default());
        let (mut decided, mut later) = (Vec::new(), VecDeque::new());
        let mut is_sound = true;

        while is_sound
            && batch.len() < BATCH
            && let Some((input, reply)) = undecided.pop_front()
        {
            // An action that was dropped has no say.
            if reply.is_closed() {
                continue;
            }
            if !batch.admit(state, input.place()) {
                later.push_back((input, reply));
                continue;
            }
            let events = decide(state, &agenda.actor, input.clone());
            match events.inspect(|events| batch.count_freed(state, &agenda.actor, events)) {
                Ok(events) => match transaction.add(events).await {
                    Ok(()) => decided.push((input, reply)),
                    Err(error) => {
                        replies.push((reply, Err(error)));
                        is_sound = false;
                    }
                },
                Err(Refusal::Outdated) => {
                    replies.push((reply, Ok(false)));
                    self.may_be_behind = true;
                }
                Err(refusal) => replies.push((reply, Err(refusal.into()))),
            }
        }
        undecided.extend(later);

        // A start takes time, in which another writer may get ahead. So a loser makes fewer.
        let limit = batch.len() + (BATCH >> self.losses.min(BATCH.ilog2()));
        for _ in batch.len()..limit {
            let may_take = node.as_mut().is_none_or(|node| {
                let oldest = agenda.oldest_offer(state, &batch);
                oldest.is_some_and(|offered| node.reserve(offered, batch.has_freed_slot()))
            });
            let Some((place, due)) =
                is_sound.then(|| agenda.next_start(state, &batch, may_take)).flatten()
            else {
                break;
            };
            if !batch.admit(state, Some(place)) {
                continue;
            }
            let input = match prepare(plans, journal, agenda, &mut transaction, place, due).await {
                Ok(Some(input)) => input,
                Ok(None) => continue,
                Err(error) => {
                    fail(agenda, place, error)?;
                    continue;
                }
            };
            batch.count_slot(state, &input);
            let added = async { transaction.add(decide(state, &agenda.actor, input)?).await };
            if let Err(error) = added.await {
                fail(agenda, place, error)?;
                is_sound = false;
            }
        }

        let is_on_node =
            |place: Place| state.subtasks[place].open().and_then(Attempt::node).is_some();
        if matches!(agenda.actor, Actor::Coordinator(_))
            && decided.iter().filter_map(|(input, _)| input.place()).any(is_on_node)
        {
            self.next_look = Instant::now() + RESTRAINT;
        }
        let is_empty = transaction.is_empty;
        if is_sound && (is_empty || transaction.commit().await?) {
            replies.extend(decided.into_iter().map(|(_, reply)| (reply, Ok(true))));
            self.losses = self.losses.saturating_sub((!is_empty).into());
        } else {
            decided.into_iter().rev().for_each(|submission| undecided.push_front(submission));
            self.losses = MOST_LOSSES.min(self.losses + 1);
            self.give_way().await?;
        }
        self.may_be_behind |= !is_empty;
        Ok(())
    }

    /// Waits after a lost commit. A coordinator stops waiting once no attempt is at work, because
    /// the nodes that it gives way to are then waiting for its offers.
    async fn give_way(&mut self) -> Result<(), Error> {
        let mut pause = pin!(back_off(self.losses));
        self.may_be_behind = true;
        while timeout(GLANCE, &mut pause).await.is_err() {
            if self.node.is_none() {
                self.journal.catch_up(|place| self.agenda.touch(place)).await?;
                if self.journal.state.slots_in_use() == 0 {
                    self.losses = 0;
                    break;
                }
            }
        }
        Ok(())
    }
}

/// The input that starts a subtask's next step, unless it has to wait for a claim.
async fn prepare(
    plans: &PlanRunner,
    journal: &Journal,
    agenda: &mut Agenda,
    transaction: &mut Transaction<'_>,
    place: Place,
    due: Due,
) -> Result<Option<Input>, Error> {
    let subtask = &journal.state.subtasks[place];
    let news = |news| Some(Input::News { place, number: subtask.number(), news });
    match (due, &agenda.actor) {
        (Due::Resume, _) => Ok(news(News::Resumed)),
        (Due::Staff, _) => {
            let continues = subtask.open().and_then(|prepared| prepared.terms.continues.as_deref());
            let name = subtask.open().and_then(Attempt::node).unwrap_or(subtask.step.id.as_str());
            let agent =
                stage(plans, journal, place, name, continues, transaction.inner.writes()).await?;
            Ok(news(News::Accepted(agent)))
        }
        (Due::Take(_), Actor::Node { name, .. }) => {
            let continues = subtask.open().and_then(|offer| offer.terms.continues.as_deref());
            if let Some(other) =
                continues.map(|earlier| &earlier.agent).filter(|other| *other != name)
                && roster::takes_work(&*plans.store, other).await?
            {
                return Err(Error::new(
                    Code::WrongMachine,
                    format!("its conversation is with {other}"),
                ));
            }
            if journal.state.land.is_some() {
                require_means(plans, journal, place).await?;
                return Ok(news(News::Taken));
            }
            let agent =
                stage(plans, journal, place, name, continues, transaction.inner.writes()).await?;
            Ok(news(News::Accepted(agent)))
        }
        _ => {
            let (terms, name) = (&subtask.step.job.terms, subtask.step.id.as_str());
            let in_worktree = journal.state.land.is_some();
            let claims = subtask.step.claims(in_worktree).await?;
            if let Some((claim, holder)) = transaction.inner.conflict(&claims).await? {
                agenda.park(&journal.state, place, claim, holder);
                return Ok(None);
            }
            if !in_worktree && let Some(reason) = leftover_edits(&journal.state, place).await {
                return Ok(news(News::Stuck(reason)));
            }
            let agent = match terms.on {
                None if in_worktree
                    || !terms.explicit_writes().is_empty() && may_be_in_git(&terms.cwd).await =>
                {
                    None
                }
                None => Some(
                    stage(
                        plans,
                        journal,
                        place,
                        name,
                        subtask.continues(),
                        transaction.inner.writes(),
                    )
                    .await?,
                ),
                Some(_) => None,
            };
            Ok(Some(Input::Start { place, claims, agent }))
        }
    }
}
