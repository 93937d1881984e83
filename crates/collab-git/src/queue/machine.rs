//! The queue's rules, with no I/O and no clock.
//!
//! A *round* merges one owner's oldest changes onto the tip, one commit on top of the other, and
//! checks the last. If that fails, it halves the chain to find the first commit that fails, and
//! lands each part that passes on the way. Recording a pass is recording the intent to move.

use std::collections::{BTreeMap, HashSet};

use collab_core::Digest;
use proc_group::ProcessId;
use serde::{Deserialize, Serialize};

use super::{Change, LandOutcome};
use crate::{journal::Model, repository::Point};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// Oldest first.
    pub open: Vec<Entry>,
    round: Option<Round>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub owner: String,
    pub id: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub key: Key,
    change: Change,
    pub waiter: Waiter,
    /// A cancel came after the intent to land it, so it holds only if that move falls through.
    withdrawn: bool,
}

/// The process that lands an owner's changes, so that a check runs with that owner's variables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub process: ProcessId,
    /// Nobody will come back for the changes if it dies.
    pub temporary: bool,
}

/// Who takes a turn at the queue, and on what terms.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub owner: String,
    pub terms: Digest,
    pub batch: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    turn: Turn,
    base: Point,
    base_passed: bool,
    /// Whether the limit on a batch was set aside, because the base fails.
    whole: bool,
    links: Vec<Link>,
    /// By tree.
    failures: BTreeMap<String, Failure>,
    /// The intent: the target is to move from the base to the last of this many links.
    moving: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    key: Key,
    point: Point,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Failure {
    /// The check or `setup` ran, and failed.
    Red(String),
    /// The commit could not even be checked out.
    Unchecked(String),
}

/// What the driver is to do next.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Merge {
        changes: Vec<(Key, Change)>,
        whole: bool,
    },
    /// Checks `commit`, which would land this `batch`.
    Check {
        base: String,
        commit: String,
        batch: Vec<String>,
    },
    /// Moves the target along `commits`. If `withdrawn`, it only finds out whether that was done.
    Move {
        from: String,
        commits: Vec<String>,
        withdrawn: bool,
    },
    /// The search is over, and only its conclusion is left to record.
    Conclude,
}

#[derive(Debug, Clone)]
pub(crate) enum Input {
    Submit {
        changes: Vec<(Key, Change)>,
        waiter: Waiter,
    },
    /// A process has taken over an owner's changes.
    Attend {
        owner: String,
        waiter: Waiter,
    },
    Cancel(Key),
    /// Each change was merged onto the last commit that was made before it, or onto `base`.
    Merged {
        turn: Turn,
        whole: bool,
        base: Point,
        merges: Vec<(Key, Result<Point, LandOutcome>)>,
    },
    CannotMerge {
        keys: Vec<Key>,
        reason: String,
    },
    Checked {
        commit: String,
        failure: Option<Failure>,
    },
    Moved {
        to: String,
        moved: Moved,
    },
    Conclude,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Moved {
    Landed,
    /// The target is elsewhere, or the move was withdrawn.
    Dropped,
    /// `culprit` is the commit that is in the way, if the others are not.
    Blocked {
        culprit: Option<String>,
        reason: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Event {
    Submitted(Entry),
    Attended {
        owner: String,
        waiter: Waiter,
    },
    Withdrawn {
        key: Key,
    },
    Closed {
        key: Key,
        outcome: LandOutcome,
    },
    Began(Round),
    Failed {
        tree: String,
        failure: Failure,
    },
    BasePassed,
    Intended {
        links: usize,
    },
    /// The intended move was made.
    Advanced,
    /// The round keeps only its first links, and has no intent.
    Cut {
        links: usize,
    },
}

impl Input {
    /// The keys that may have had an outcome long ago, which the state no longer shows.
    pub(super) fn new_keys(&self) -> Vec<&Key> {
        match self {
            Self::Submit { changes, .. } => changes.iter().map(|(key, _)| key).collect(),
            Self::Cancel(key) => vec![key],
            _ => Vec::new(),
        }
    }
}

impl State {
    pub(crate) fn entry(&self, key: &Key) -> Option<&Entry> {
        self.open.iter().find(|entry| entry.key == *key)
    }

    fn owned_by(&self, owner: &str) -> impl Iterator<Item = &Entry> {
        self.open.iter().filter(move |entry| entry.key.owner == owner)
    }

    /// The move that was intended. It comes before all else, whoever's changes it holds.
    pub(crate) fn intent(&self) -> Option<Step> {
        let round = self.round.as_ref()?;
        let links = round.intended()?;
        Some(Step::Move {
            from: round.base.commit.clone(),
            commits: links.iter().map(|link| link.point.commit.clone()).collect(),
            withdrawn: self.open.iter().any(|it| it.withdrawn),
        })
    }

    pub(crate) fn due(&self, turn: &Turn) -> Option<Step> {
        let merge = |most, whole| {
            let entries = self.owned_by(&turn.owner).take(most);
            let changes: Vec<_> = entries.map(|it| (it.key.clone(), it.change.clone())).collect();
            (!changes.is_empty()).then_some(Step::Merge { changes, whole })
        };

        if let Some(intent) = self.intent() {
            return Some(intent);
        }
        let Some(round) = self.round.as_ref().filter(|it| it.turn == *turn && !it.links.is_empty())
        else {
            return merge(turn.batch, false);
        };
        let check = |point: &Point| {
            let length =
                round.links.iter().position(|it| it.point == *point).map_or(0, |at| at + 1);
            Some(Step::Check {
                base: round.base.commit.clone(),
                commit: point.commit.clone(),
                batch: round.links[..length].iter().map(|it| it.point.commit.clone()).collect(),
            })
        };
        let last = &round.links.last()?.point;
        match round.failure(last).and(round.first_failing()) {
            None => check(last),
            Some(failing @ 1..) => check(&round.links[(failing - 1) / 2].point),
            Some(0) if round.base_passed => Some(Step::Conclude),
            Some(0) if round.failure(&round.base).is_none() => check(&round.base),
            // The target fails by itself, and any change that is ready may be the fix.
            Some(0) if !round.whole && self.owned_by(&turn.owner).count() > round.links.len() => {
                merge(usize::MAX, true)
            }
            Some(0) => Some(Step::Conclude),
        }
    }

    /// `ended` are those of the input's new keys that already have an outcome.
    pub(crate) fn decide(&self, input: &Input, ended: &[Key]) -> Vec<Event> {
        let settled = self.round.as_ref().is_none_or(|round| round.moving.is_none());
        match (input, &self.round) {
            (Input::Submit { changes, waiter }, _) => {
                let mut known: HashSet<_> =
                    self.open.iter().map(|it| &it.key).chain(ended).collect();
                let new = changes.iter().filter(|(key, _)| known.insert(key)).cloned();
                let entry =
                    |(key, change)| Entry { key, change, waiter: waiter.clone(), withdrawn: false };
                new.map(entry).map(Event::Submitted).collect()
            }
            (Input::Attend { owner, waiter }, _)
                if self.owned_by(owner).any(|entry| entry.waiter != *waiter) =>
            {
                vec![Event::Attended { owner: owner.clone(), waiter: waiter.clone() }]
            }
            (Input::Cancel(key), _) if !ended.contains(key) => self.cancel(key),
            (Input::Merged { turn, whole, base, merges }, _) if settled => {
                self.begin(turn, *whole, base, merges)
            }
            (Input::CannotMerge { keys, reason }, _) if settled => {
                let open = keys.iter().filter(|key| self.entry(key).is_some());
                let stuck =
                    open.map(|key| close(key, LandOutcome::Stuck { reason: reason.clone() }));
                [Event::Cut { links: 0 }].into_iter().chain(stuck).collect()
            }
            (Input::Checked { commit, failure }, Some(round)) if settled => {
                round.checked(commit, failure.clone()).into_iter().collect()
            }
            (Input::Moved { to, moved }, Some(round)) => match round.intended() {
                Some(links @ [.., last]) if last.point.commit == *to => self.moved(links, moved),
                _ => Vec::new(),
            },
            (Input::Conclude, Some(round)) if self.due(&round.turn) == Some(Step::Conclude) => {
                round.conclude()
            }
            _ => Vec::new(),
        }
    }

    fn cancel(&self, key: &Key) -> Vec<Event> {
        let place = self.round.as_ref().and_then(|round| {
            Some((round.links.iter().position(|link| link.key == *key)?, round.moving))
        });
        let cancelled = close(key, LandOutcome::Cancelled);
        match place {
            None => vec![cancelled],
            Some((links, None)) => vec![Event::Cut { links }, cancelled],
            Some((links, Some(moving))) if links >= moving => {
                vec![Event::Cut { links }, Event::Intended { links: moving }, cancelled]
            }
            Some(_) if self.entry(key).is_some_and(|entry| entry.withdrawn) => Vec::new(),
            Some(_) => vec![Event::Withdrawn { key: key.clone() }],
        }
    }

    fn begin(
        &self,
        turn: &Turn,
        whole: bool,
        base: &Point,
        merges: &[(Key, Result<Point, LandOutcome>)],
    ) -> Vec<Event> {
        let (mut links, mut closed) = (Vec::new(), Vec::new());
        // All that follows a change that was cancelled meanwhile may be built on it.
        for (key, merge) in merges.iter().take_while(|(key, _)| self.entry(key).is_some()) {
            match merge {
                Ok(point) => links.push(Link { key: key.clone(), point: point.clone() }),
                Err(outcome) if links.is_empty() => closed.push(close(key, outcome.clone())),
                // What it was merged onto may never land, so it waits for the next round.
                Err(_) => {}
            }
        }
        let before = self.round.as_ref().filter(|it| it.turn == *turn && it.base.tree == base.tree);
        let round = Round {
            turn: turn.clone(),
            base: base.clone(),
            base_passed: before.is_some_and(|round| round.base_passed),
            whole,
            links,
            failures: before.filter(|_| whole).map(|it| it.failures.clone()).unwrap_or_default(),
            moving: None,
        };
        [Event::Began(round)].into_iter().chain(closed).collect()
    }

    fn moved(&self, links: &[Link], moved: &Moved) -> Vec<Event> {
        let outcome = |link: &Link| match moved {
            Moved::Landed => Some(LandOutcome::Landed { commit: link.point.commit.clone() }),
            _ if self.entry(&link.key)?.withdrawn => Some(LandOutcome::Cancelled),
            Moved::Blocked { culprit, reason }
                if culprit.as_ref().is_none_or(|commit| *commit == link.point.commit) =>
            {
                Some(LandOutcome::Stuck { reason: reason.clone() })
            }
            _ => None,
        };
        let round = if *moved == Moved::Landed { Event::Advanced } else { Event::Cut { links: 0 } };
        let closed = links.iter().filter_map(|link| Some(close(&link.key, outcome(link)?)));
        [round].into_iter().chain(closed).collect()
    }
}

impl Round {
    fn intended(&self) -> Option<&[Link]> {
        self.links.get(..self.moving?)
    }

    fn failure(&self, point: &Point) -> Option<&Failure> {
        self.failures.get(&point.tree)
    }

    fn first_failing(&self) -> Option<usize> {
        self.links.iter().position(|link| self.failure(&link.point).is_some())
    }

    fn checked(&self, commit: &str, failure: Option<Failure>) -> Option<Event> {
        let link = self.links.iter().position(|link| link.point.commit == commit);
        let point = link.map_or(&self.base, |link| &self.links[link].point);
        (point.commit == commit).then(|| match (failure, link) {
            (Some(failure), _) => Event::Failed { tree: point.tree.clone(), failure },
            (None, Some(link)) => Event::Intended { links: link + 1 },
            (None, None) => Event::BasePassed,
        })
    }

    /// The first link fails. If the base passes, that link is to blame; otherwise none is.
    fn conclude(&self) -> Vec<Event> {
        let (blamed, judged) = match self.links.first() {
            Some(first) if self.base_passed => (&self.links[..1], &first.point),
            _ => (&self.links[..], &self.base),
        };
        let outcome = match self.failure(judged).cloned() {
            Some(Failure::Red(output)) if self.base_passed => LandOutcome::Failed { output },
            Some(Failure::Red(output)) => LandOutcome::Stuck {
                reason: format!(
                    "The target fails by itself, and no ready change fixes it. {output}"
                ),
            },
            Some(Failure::Unchecked(reason)) => LandOutcome::Stuck { reason },
            None => return Vec::new(),
        };
        let closed = blamed.iter().map(|link| close(&link.key, outcome.clone()));
        [Event::Cut { links: 0 }].into_iter().chain(closed).collect()
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Failed { tree, failure } => _ = self.failures.insert(tree, failure),
            Event::BasePassed => self.base_passed = true,
            Event::Intended { links } => self.moving = Some(links),
            Event::Advanced => {
                let landed = self.moving.take().unwrap_or(0).min(self.links.len());
                if let Some(last) = self.links.drain(..landed).next_back() {
                    (self.base, self.base_passed) = (last.point, true);
                }
            }
            Event::Cut { links } => {
                self.links.truncate(links);
                self.moving = None;
            }
            _ => {}
        }
    }
}

impl Model for State {
    type Event = Event;

    fn apply(&mut self, event: Event) {
        match event {
            Event::Submitted(entry) => self.open.push(entry),
            Event::Attended { owner, waiter } => {
                let owned = self.open.iter_mut().filter(|entry| entry.key.owner == owner);
                owned.for_each(|entry| entry.waiter = waiter.clone());
            }
            Event::Withdrawn { key } => {
                self.open.iter_mut().for_each(|entry| entry.withdrawn |= entry.key == key);
            }
            Event::Closed { key, .. } => self.open.retain(|entry| entry.key != key),
            Event::Began(round) => self.round = Some(round),
            event => self.round.iter_mut().for_each(|round| round.apply(event.clone())),
        }
        // What a round knows of its base goes stale, so it does not outlast its owner's changes.
        if self.round.as_ref().is_some_and(|it| self.owned_by(&it.turn.owner).next().is_none()) {
            self.round = None;
        }
    }
}

fn close(key: &Key, outcome: LandOutcome) -> Event {
    Event::Closed { key: key.clone(), outcome }
}
