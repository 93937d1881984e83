//! What must hold, by books that are kept apart from the machine's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use collab_core::task::{Claim, Outcome};

use collab_git::LandOutcome;

use super::world::{Key, Turn, World};
use crate::{
    ReasonCode,
    machine::{Change, Event, Fact, Phase, Place, Subtask},
};

#[derive(Debug, Default)]
pub(super) struct Promises {
    claims: BTreeMap<Key, Vec<Claim>>,
    worktrees: BTreeMap<Key, Option<u32>>,
    prompted: BTreeSet<Key>,
    completed: BTreeSet<Place>,
    cancel_requested: BTreeSet<Key>,
    /// Subtasks that a person was told are cancelled, and has not asked for since.
    cancelled: BTreeSet<Place>,
    /// When each subtask was last asked for again, by the length of the log.
    retried: BTreeMap<Place, usize>,
    failures: BTreeMap<Place, u32>,
    /// A person's word was given for these, so nothing is promised of their processes.
    resolved: BTreeSet<Key>,
    pub passed: BTreeSet<Key>,
}

impl World {
    /// Called before any of a transaction's events is applied.
    pub(super) fn check_slots(&self, events: &[Event]) {
        let begins = |event: &&Event| {
            matches!(event, Event::Subtask { change, .. } if match &**change {
                Change::Opened { terms, .. } => terms.machine.is_some(),
                Change::Noted(Fact::Taken(_)) => true,
                Change::Accepted(agent) => agent.party.agent.starts_with("node") && self.state.land.is_none(),
                _ => false,
            })
        };
        let is_live = |subtask: &&Subtask| {
            subtask.stuck.is_none()
                && subtask.open().is_some_and(|open| {
                    let is_done_on_node =
                        matches!(open.phase, Phase::Checked(_)) && open.node().is_some();
                    !matches!(open.phase, Phase::Offered | Phase::Judging | Phase::Landing)
                        && !is_done_on_node
                        && open.doubt.is_none()
                })
        };
        // A node may give an attempt's slot to the next in the commit that reports its end.
        let ends = |place: &Place| {
            let is_end = |event: &Event| matches!(event, Event::Subtask { place: at, change, .. } if at == place && matches!(**change, Change::Checked(_)));
            self.state.subtasks[*place].open().is_some_and(|open| open.node().is_some())
                && events.iter().take_while(|event| !begins(event)).any(is_end)
        };
        let staying = self.state.places().filter(|place| !ends(place));
        let live = staying.map(|place| &self.state.subtasks[place]).filter(is_live);
        let asking =
            live.clone().filter(|subtask| !subtask.open().unwrap().questions.is_empty()).count();
        let (begun, parallel) = (events.iter().filter(begins).count(), self.state.parallel);
        assert!(
            begun == 0 || live.count() - asking.min(parallel) + begun <= parallel,
            "too many attempts begin work"
        );
        let opens = |event: &Event| matches!(event, Event::Subtask { change, .. } if matches!(**change, Change::Opened { .. }));
        let may_open = !self.state.is_out_of_budget;
        assert!(may_open || !events.iter().any(opens), "an attempt starts under a spent budget");
    }

    /// Called before the event is applied.
    pub(super) fn check_event(&mut self, event: &Event) {
        let Event::Subtask { place, number, change } = event else { return };
        let (key, subtask) = ((*place, *number), &self.state.subtasks[*place]);
        let is_at_work = self.at_work().any(|working| working == key);
        let (books, is_judge) = (&mut self.promises, subtask.step.is_judge());
        let met = match &**change {
            Change::Opened { claims, terms, .. } => {
                let needs = &self.state.graph.needs[*place];
                assert!(
                    needs.iter().all(|&needed| self
                        .state
                        .writers(needed)
                        .any(|it| { books.completed.contains(&it) })),
                    "a dependant runs early"
                );
                assert!(!books.completed.contains(place), "completed work runs again");
                assert!(!books.cancelled.contains(place), "an attempt follows a cancel");
                let failures = books.failures.get(place).copied().unwrap_or(0);
                // What follows a deferred attempt uses no retry, even if an amendment has left none.
                let is_free =
                    subtask.closing().is_some_and(|(end, _)| end.outcome == Outcome::Deferred);
                assert!(
                    is_free || failures <= subtask.step.job.terms.retries,
                    "it has more attempts than retries"
                );
                assert!(!self.repository.landed.contains(place), "landed work runs again");
                books.claims.insert(key, claims.clone());
                books.worktrees.insert(key, terms.worktree);
                terms.continues.as_ref().map(|_| "continued")
            }
            Change::Accepted(agent) => subtask.step.job.terms.on.as_ref().map(|_| {
                if let Phase::Prepared(workspace) = &subtask.open().unwrap().phase {
                    let node = Path::new(&agent.party.agent);
                    assert_eq!(workspace.directory, node, "an agent gets another node's worktree");
                }
                "taken"
            }),
            Change::Noted(Fact::OfferedAgain) => Some("offered again"),
            Change::CancelRequested => {
                books.cancel_requested.insert(key);
                let has_passed = matches!(&subtask.open().unwrap().phase, Phase::Checked(verdict) if verdict.is_completed());
                has_passed.then_some("cancel of a passed check")
            }
            Change::Closed(verdict, _) => {
                books.completed.extend((verdict.is_completed() && !is_judge).then_some(*place));
                *books.failures.entry(*place).or_default() +=
                    u32::from(verdict.outcome == Outcome::Failed);
                assert!(
                    verdict.is_completed() || !self.repository.landed.contains(place),
                    "landed work does not count"
                );
                if verdict.code == Some(ReasonCode::Resolved) {
                    books.resolved.insert(key);
                    Some("resolved")
                } else {
                    assert!(!is_at_work, "claims are released under a live process");
                    let is_overridden = books.cancel_requested.contains(&key)
                        && verdict.outcome != Outcome::Cancelled
                        && !self.repository.landed.contains(place);
                    assert!(!is_overridden, "a cancel that is on record was overridden");
                    let has_ended = matches!(self.turns.get(&key), Some(Turn::Ended(end)) if end.is_completed());
                    let has_passed =
                        subtask.step.job.terms.check.is_none() || books.passed.contains(&key);
                    assert!(
                        !verdict.is_completed() || has_ended && has_passed || is_judge,
                        "unchecked work is accepted"
                    );
                    if self.state.land.is_some()
                        && subtask.open().unwrap().agent.is_some()
                        && !is_judge
                    {
                        let saved = self
                            .repository
                            .saved
                            .get(&key)
                            .expect("an attempt is closed with its work unsaved");
                        let is_in = |(change, outcome): (&(Key, u32), &Option<LandOutcome>)| {
                            change.0 == key
                                && matches!(
                                    outcome,
                                    Some(LandOutcome::Landed { .. } | LandOutcome::Unchanged)
                                )
                        };
                        let is_on_target = saved.work.changed.is_empty()
                            || self.repository.queue.iter().any(is_in);
                        assert!(
                            !verdict.is_completed() || is_on_target,
                            "work completes that has not landed"
                        );
                    }
                    match verdict.code {
                        _ if verdict.is_completed() && books.cancel_requested.contains(&key) => {
                            Some("cancel of landed work")
                        }
                        Some(ReasonCode::RateLimit) => Some("rate limit"),
                        Some(ReasonCode::Conflict) => Some("conflict"),
                        _ => None,
                    }
                }
            }
            Change::Retried | Change::Noted(Fact::Summoned(_)) => {
                books.cancelled.remove(place);
                books.failures.remove(place);
                books.retried.insert(*place, self.log.len());
                None
            }
            Change::Doubted(_) => Some("unknown"),
            Change::Noted(Fact::LandingStuck(_)) => Some("landing stuck"),
            Change::Noted(Fact::Stuck(_)) => Some("stuck"),
            _ => None,
        };
        self.met.extend(met);
    }

    /// Called before the target moves to an attempt's work.
    pub(super) fn check_landing(&mut self, key: Key) {
        let (books, subtask) = (&self.promises, &self.state.subtasks[key.0]);
        assert!(
            subtask.open().is_some_and(|open| open.number == key.1),
            "the work of a closed attempt lands"
        );
        assert!(!books.cancelled.contains(&key.0), "cancelled work lands");
        assert!(
            subtask.step.job.terms.check.is_none() || books.passed.contains(&key),
            "unchecked work lands"
        );
        assert!(
            self.repository.saved[&key].outside.is_empty(),
            "work lands that left its `writes`"
        );
        assert!(!self.repository.landed.contains(&key.0), "work lands twice");
        self.check_winner(key);
        self.repository.landed.insert(key.0);
        self.met.insert("landed");
    }

    /// Called before a worktree is freed.
    pub(super) fn check_unused(&self, place: Place, worktree: Option<u32>) {
        let uses_it =
            |key: Key| key.0 == place && self.promises.worktrees.get(&key) == Some(&worktree);
        let is_used =
            self.at_work().any(|key| uses_it(key) && !self.promises.resolved.contains(&key));
        assert!(!is_used, "files are taken from under a live process");
    }

    /// Called before an agent gets its prompt.
    pub(super) fn check_prompt(&mut self, key: Key) {
        assert!(self.promises.prompted.insert(key), "a prompt is sent twice");
        self.check_start(key);
    }

    /// Called before an agent or a check begins work.
    pub(super) fn check_start(&self, key: Key) {
        let books = &self.promises;
        if books.resolved.contains(&key) {
            return;
        }
        assert!(
            !books.cancelled.contains(&key.0),
            "a process starts after its cancel was reported"
        );
        for other in self.at_work().filter(|other| !books.resolved.contains(other)) {
            assert_ne!(other.0, key.0, "a subtask has two processes at work");
            let overlaps =
                books.claims[&other].iter().any(|claim| books.claims[&key].contains(claim));
            assert!(!overlaps, "two attempts work under one claim");
        }
    }

    /// A cancel that was committed when the log had this length has told its person that it worked.
    pub(super) fn report_cancel(&mut self, place: Place, since: usize) {
        if self.promises.retried.get(&place).is_none_or(|&retried| retried < since) {
            let books = &self.promises;
            let is_at_work =
                self.at_work().any(|key| key.0 == place && !books.resolved.contains(&key));
            assert!(
                !is_at_work && !books.completed.contains(&place),
                "a cancel is reported, and is not true"
            );
            self.promises.cancelled.insert(place);
            self.met.insert("cancel reported");
        }
    }
}
