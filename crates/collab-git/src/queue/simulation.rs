//! The machine against a model repository, with crashes, cancels and other writers at any step.
//!
//! A tree is a set of changes. Each change is good, bad, a fix for the target, one of a pair that
//! conflicts, or one of a pair that fails only together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use collab_core::Digest;
use fastrand::Rng;
use proc_group::ProcessId;

use super::{
    Change, LandOutcome, Shape,
    machine::{Event, Failure, Input, Key, Moved, State, Step, Turn, Waiter},
};
use crate::{journal::Model, repository::Point};

const OWNERS: [&str; 2] = ["day", "night"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Good,
    Bad,
    /// Makes the target fail, until there is a fix for it.
    Breaks,
    Fixes,
    Conflicts(u8),
    Clashes(u8),
    /// It touches a file that the user is editing.
    InTheWay,
}

type Tree = BTreeSet<usize>;

#[derive(Clone)]
struct Commit {
    parent: Option<usize>,
    change: Option<usize>,
    tree: Tree,
}

struct World {
    kinds: Vec<Kind>,
    commits: Vec<Commit>,
    tip: usize,
    /// The commits that passed, and whose check it was.
    passed: BTreeSet<(usize, String)>,
    /// The trees that the current search has checked.
    searched: BTreeSet<Tree>,
    checks: usize,
    state: State,
    log: Vec<Event>,
    outcomes: HashMap<Key, LandOutcome>,
    submitted: BTreeMap<usize, Key>,
    batch: usize,
}

fn waiter() -> Waiter {
    Waiter { process: ProcessId::current().unwrap(), temporary: false }
}

impl World {
    fn new(batch: usize) -> Self {
        Self {
            kinds: Vec::new(),
            commits: vec![Commit { parent: None, change: None, tree: Tree::new() }],
            tip: 0,
            passed: BTreeSet::new(),
            searched: BTreeSet::new(),
            checks: 0,
            state: State::default(),
            log: Vec::new(),
            outcomes: HashMap::new(),
            submitted: BTreeMap::new(),
            batch,
        }
    }

    fn turn(&self, owner: &str) -> Turn {
        Turn { owner: owner.into(), terms: Digest::of(owner), batch: self.batch }
    }

    fn point(&self, commit: usize) -> Point {
        Point { commit: commit.to_string(), tree: format!("{:?}", self.commits[commit].tree) }
    }

    fn count(&self, tree: &Tree, kind: Kind) -> usize {
        tree.iter().filter(|change| self.kinds[**change] == kind).count()
    }

    fn is_green(&self, tree: &Tree) -> bool {
        self.count(tree, Kind::Bad) == 0
            && self.count(tree, Kind::Breaks) <= self.count(tree, Kind::Fixes)
            && (0..2).all(|pair| self.count(tree, Kind::Clashes(pair)) < 2)
    }

    fn history(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.tip), |commit| self.commits[*commit].parent)
    }

    fn commit(&mut self, parent: usize, change: usize) -> usize {
        let tree = self.commits[parent].tree.iter().copied().chain([change]).collect();
        self.commits.push(Commit { parent: Some(parent), change: Some(change), tree });
        self.commits.len() - 1
    }

    /// Someone commits to the target directly.
    fn push(&mut self, kind: Kind) {
        self.kinds.push(kind);
        self.tip = self.commit(self.tip, self.kinds.len() - 1);
    }

    fn submit(&mut self, owner: &str, kind: Kind) {
        self.kinds.push(kind);
        let number = self.kinds.len() - 1;
        self.submitted.insert(number, Key { owner: owner.into(), id: number.to_string() });
        self.submit_again(number);
    }

    fn submit_again(&mut self, number: usize) {
        let change = Change { commit: number.to_string(), shape: Shape::Merge, message: "".into() };
        let changes = vec![(self.submitted[&number].clone(), change)];
        self.feed(&Input::Submit { changes, waiter: waiter() });
    }

    fn feed(&mut self, input: &Input) {
        let keys = input.new_keys().into_iter();
        let ended: Vec<_> = keys.filter(|key| self.outcomes.contains_key(key)).cloned().collect();
        for event in self.state.decide(input, &ended) {
            match &event {
                Event::Closed { key, outcome } => {
                    self.justify(key.id.parse().unwrap(), outcome);
                    let earlier = self.outcomes.insert(key.clone(), outcome.clone());
                    assert_eq!(earlier, None, "{key:?} has a second outcome: {outcome:?}");
                }
                Event::Began(_) => self.searched.clear(),
                _ => {}
            }
            self.log.push(event.clone());
            self.state.apply(event);
        }
    }

    /// Nothing is blamed on a change but what it did to a commit that has been the tip.
    fn justify(&self, change: usize, outcome: &LandOutcome) {
        let mut tips = self.history().map(|commit| &self.commits[commit].tree);
        let with = |tree: &Tree| tree.iter().copied().chain([change]).collect();
        let is_justified = match outcome {
            LandOutcome::Failed { .. } => {
                tips.any(|it| self.is_green(it) && !self.is_green(&with(it)))
            }
            LandOutcome::Conflict { .. } => {
                tips.any(|tree| self.count(tree, self.kinds[change]) > 0)
            }
            LandOutcome::Stuck { reason } if reason == "in the way" => {
                self.kinds[change] == Kind::InTheWay
            }
            LandOutcome::Stuck { reason } => {
                reason == "no signer" || tips.any(|it| !self.is_green(it))
            }
            _ => true,
        };
        assert!(is_justified, "{change}, {:?}, got {outcome:?}", self.kinds[change]);
    }

    /// Does what is due, and gives what the driver would report.
    fn perform(&mut self, owner: &str) -> Option<Input> {
        Some(match self.state.due(&self.turn(owner))? {
            Step::Merge { changes, whole } => {
                assert!(whole || changes.len() <= self.batch);
                let (mut last, mut merges) = (self.tip, Vec::new());
                for (key, change) in changes {
                    let number = change.commit.parse().unwrap();
                    let (kind, tree) = (self.kinds[number], &self.commits[last].tree);
                    if matches!(kind, Kind::Conflicts(_)) && self.count(tree, kind) > 0 {
                        merges.push((key, Err(LandOutcome::Conflict { paths: Vec::new() })));
                    } else {
                        // Unlike git, this would land a change twice without a murmur.
                        last = self.commit(last, number);
                        merges.push((key, Ok(self.point(last))));
                    }
                }
                Input::Merged { turn: self.turn(owner), whole, base: self.point(self.tip), merges }
            }
            Step::Check { commit, .. } => {
                let number: usize = commit.parse().unwrap();
                let tree = self.commits[number].tree.clone();
                assert!(!self.searched.contains(&tree), "{tree:?} is checked twice");
                self.checks += 1;
                let is_green = self.is_green(&tree);
                self.passed.extend(is_green.then(|| (number, owner.to_owned())));
                Input::Checked { commit, failure: (!is_green).then(|| Failure::Red("red".into())) }
            }
            Step::Move { from, commits, withdrawn } => {
                let to = commits.last().unwrap().clone();
                Input::Moved { moved: self.advance(&from, &commits, withdrawn), to }
            }
            Step::Conclude => Input::Conclude,
        })
    }

    fn advance(&mut self, from: &str, commits: &[String], withdrawn: bool) -> Moved {
        let commits: Vec<usize> = commits.iter().map(|commit| commit.parse().unwrap()).collect();
        let change = |commit: usize| self.commits[commit].change.unwrap();
        let to = *commits.last().unwrap();
        if self.history().any(|commit| commit == to) {
            return Moved::Landed;
        } else if withdrawn || self.tip.to_string() != from {
            return Moved::Dropped;
        } else if let Some(commit) =
            commits.iter().find(|it| self.kinds[change(**it)] == Kind::InTheWay)
        {
            return Moved::Blocked {
                culprit: Some(commit.to_string()),
                reason: "in the way".into(),
            };
        }
        for key in commits.iter().map(|commit| &self.submitted[&change(*commit)]) {
            assert!(self.passed.contains(&(to, key.owner.clone())), "{to} is the tip, unchecked");
            assert_eq!(self.outcomes.get(key), None, "{key:?} lands after its outcome");
        }
        self.tip = to;
        Moved::Landed
    }

    fn report(&mut self, input: &Input) {
        let logged = self.log.len();
        self.feed(input);
        if let (Input::Checked { commit, .. }, true) = (input, self.log.len() > logged) {
            self.searched.insert(self.commits[commit.parse::<usize>().unwrap()].tree.clone());
        }
    }

    /// The state comes back from its events, or from a checkpoint, as the store has them.
    fn restart(&mut self) {
        let events: Vec<Event> =
            serde_json::from_str(&serde_json::to_string(&self.log).unwrap()).unwrap();
        let mut replayed = State::default();
        events.into_iter().for_each(|event| replayed.apply(event));
        assert_eq!(replayed, self.state);
        self.state = serde_json::from_str(&serde_json::to_string(&self.state).unwrap()).unwrap();
        assert_eq!(replayed, self.state);
    }

    fn drain(&mut self) {
        let mut steps = 0..(self.submitted.len() + 1) * 20;
        while let Some(owner) = self.state.open.first().map(|entry| entry.key.owner.clone()) {
            assert!(steps.next().is_some(), "the queue does not drain");
            let input = self.perform(&owner).expect("an open change has something due");
            self.report(&input);
        }
        for (number, key) in &self.submitted {
            let holding = self.history().filter(|it| self.commits[*it].change == Some(*number));
            let expected = match &self.outcomes[key] {
                LandOutcome::Landed { commit } => vec![commit.parse().unwrap()],
                _ => Vec::<usize>::new(),
            };
            assert_eq!(holding.collect::<Vec<_>>(), expected, "{key:?}: {:?}", self.outcomes[key]);
        }
        assert_eq!(self.state, State::default(), "an idle queue holds nothing");
    }

    fn landed(&self) -> usize {
        self.outcomes.values().filter(|it| matches!(it, LandOutcome::Landed { .. })).count()
    }
}

fn play(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new([1, 3, 32][rng.usize(..3)]);
    let (mut owner, mut pending) = (OWNERS[0], None);
    for _ in 0..rng.usize(10..150) {
        let known = rng.choice(world.submitted.keys().copied());
        match (rng.u8(..32), known) {
            (0..=5, _) => {
                let kind = match rng.u8(..12) {
                    0 => Kind::Bad,
                    1 => Kind::Fixes,
                    2 => Kind::InTheWay,
                    3 | 4 => Kind::Conflicts(rng.u8(..2)),
                    5 | 6 => Kind::Clashes(rng.u8(..2)),
                    _ => Kind::Good,
                };
                world.submit(OWNERS[usize::from(rng.u8(..4) == 0)], kind);
            }
            (6, Some(number)) => world.submit_again(number),
            (7 | 8, Some(number)) => world.feed(&Input::Cancel(world.submitted[&number].clone())),
            (9, _) => world.push(if rng.u8(..4) == 0 { Kind::Breaks } else { Kind::Good }),
            // A crash loses what an effect found, and anyone may have the next turn.
            (10 | 11, _) => {
                (owner, pending) = (OWNERS[rng.usize(..2)], None);
                if rng.u8(..8) == 0 {
                    world.restart();
                }
            }
            _ => match pending.take() {
                Some(Input::Merged { merges, .. }) if rng.u8(..20) == 0 => {
                    let keys = merges.into_iter().map(|(key, _)| key).collect();
                    world.feed(&Input::CannotMerge { keys, reason: "no signer".into() });
                }
                Some(input) => world.report(&input),
                None => pending = world.perform(owner),
            },
        }
    }
    world.drain();
    world
}

fn simulate(seeds: std::ops::Range<u64>) {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in seeds {
        let world =
            std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed} fails"));
        let kind = |debug: String| debug.split([' ', '(']).next().unwrap().to_owned();
        for event in &world.log {
            let name = match event {
                Event::Closed { outcome, .. } => kind(format!("{outcome:?}")),
                Event::Withdrawn { .. } => "Withdrawn".into(),
                _ => continue,
            };
            *seen.entry(name).or_default() += 1;
        }
    }
    println!("landing: {seen:?}");
    assert_eq!(seen.len(), 6, "the schedules miss a kind of ending: {seen:?}");
}

#[test]
fn seeded_schedules_keep_the_promises() {
    simulate(0..1500);
}

#[test]
#[ignore = "run by `cargo xtask simulate`"]
fn many_seeded_schedules_keep_the_promises() {
    let number =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let first = number("SIMULATE_SEED", 0);
    simulate(first..first + number("SIMULATE_SCHEDULES", 1_000_000).max(100));
}

fn land_32(odd: &[(usize, Kind)]) -> World {
    let mut world = World::new(32);
    for place in 0..32 {
        world.submit("night", odd.iter().find(|it| it.0 == place).map_or(Kind::Good, |it| it.1));
    }
    world.drain();
    world
}

#[test]
fn thirty_two_changes_take_one_check_and_at_most_eight_with_a_fault() {
    let world = land_32(&[]);
    assert_eq!((world.landed(), world.checks), (32, 1));
    for second in 0..32 {
        let pairs =
            (0..second).map(|first| vec![(first, Kind::Clashes(0)), (second, Kind::Clashes(0))]);
        for odd in pairs.chain([vec![(second, Kind::Bad)]]) {
            let world = land_32(&odd);
            assert!(world.landed() == 31 && world.checks <= 8, "{odd:?}: {} checks", world.checks);
        }
    }
}

#[test]
fn a_fix_for_the_target_is_found_beyond_the_batch() {
    let mut world = World::new(2);
    world.push(Kind::Breaks);
    [Kind::Good, Kind::Good, Kind::Good, Kind::Fixes]
        .into_iter()
        .for_each(|it| world.submit("night", it));
    world.drain();
    assert_eq!(world.landed(), 4);
}
