//! Random envelopes, played against the model.

use std::{cell::RefCell, collections::BTreeSet};

use collab_core::{
    Code,
    task::{
        Assign, AttemptId, Board, Body, Claim, Envelope, Note, Outcome, Party, Record, Scope,
        Submitted, SubtaskId, Task, Verdict,
    },
};
use proptest::{
    bool::weighted,
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{from_value, json};

use super::{
    fakes::{FakeRunner, stop_report},
    model::{Model, PATHS, Say, Wanted, Who, clash},
    scene::{Scene, bid, binding, report},
};

#[derive(Debug, Clone)]
enum Move {
    /// `who` and `shift` depart from the rightful sender and the fitting attempt.
    Send {
        slot: usize,
        say: Say,
        who: Option<Who>,
        shift: isize,
        stale: bool,
    },
    Close {
        slot: usize,
        accept: bool,
        proof: (bool, bool),
    },
    Repeat {
        which: Index,
        altered: bool,
    },
    Handoff {
        task: usize,
    },
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let say = prop_oneof![
        6 => (0..2_u8, vec((any::<bool>(), 0..PATHS.len()), 0..3))
            .prop_map(|(to, claims)| Say::Assign { to, claims }),
        5 => Just(Say::Ack),
        4 => Just(Say::Report),
        6 => proptest::sample::select(vec![Say::Block, Say::Lost, Say::Cancel, Say::Resolve, Say::Retry]),
    ];
    let who = prop_oneof![Just(Who::Lead), Just(Who::Operator), (0..2_u8).prop_map(Who::Agent)];
    let shift = prop_oneof![8 => Just(0), 2 => -2..2_isize];
    let one = prop_oneof![
        20 => (0..4_usize, say, proptest::option::weighted(0.15, who), shift, weighted(0.1))
            .prop_map(|(slot, say, who, shift, stale)| Move::Send { slot, say, who, shift, stale }),
        5 => (0..4_usize, any::<bool>(), (weighted(0.8), weighted(0.8)))
            .prop_map(|(slot, accept, proof)| Move::Close { slot, accept, proof }),
        3 => (any::<Index>(), weighted(0.3))
            .prop_map(|(which, altered)| Move::Repeat { which, altered }),
        1 => (0..2_usize).prop_map(|task| Move::Handoff { task }),
    ];
    vec(one, 1..200)
}

#[test]
fn random_envelopes_agree_with_the_model() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let rng_seed = RngSeed::Fixed(7);
    let config = Config { cases: 48, rng_seed, failure_persistence: None, ..Config::default() };
    let seen = RefCell::new(BTreeSet::new());
    TestRunner::new(config)
        .run(&moves(), |moves| {
            seen.borrow_mut().extend(runtime.block_on(play(moves)));
            Ok(())
        })
        .unwrap();
    for outcome in "Applied Kept Duplicate Closed StaleEpoch WrongSender MessageConflict \
        ClaimConflict RetryRequired ProofInsufficient NoReport"
        .split_whitespace()
    {
        assert!(seen.borrow().contains(outcome), "no case led to {outcome}");
    }
}

struct Game {
    scenes: [Scene; 2],
    model: Model,
    /// What was recorded, with the answer that a repeat must get.
    recorded: Vec<(usize, Envelope, Result<Submitted, Code>)>,
}

async fn play(moves: Vec<Move>) -> Vec<String> {
    let first = Scene::new().await;
    let second = Scene::on(&first.store, "u").await;
    let mut game = Game { scenes: [first, second], model: Model::default(), recorded: Vec::new() };
    let mut outcomes = Vec::new();
    for step in moves {
        outcomes.push(game.make(step).await.unwrap_or_else(|code| format!("{code:?}")));
        game.compare().await;
    }
    game.replay().await;
    outcomes
}

impl Game {
    async fn make(&mut self, step: Move) -> Result<String, Code> {
        match step {
            Move::Send { slot, say, who, shift, stale } => {
                let runs = &self.model.runs[slot];
                let who = who.unwrap_or(match say {
                    Say::Ack | Say::Block | Say::Report => {
                        Who::Agent(runs.last().map_or(0, |run| run.agent))
                    }
                    Say::Resolve => Who::Operator,
                    _ => Who::Lead,
                });
                let fitting = runs.len() + usize::from(matches!(say, Say::Assign { .. }));
                let number = fitting.saturating_add_signed(shift);
                let lead = &self.scenes[slot / 2].lead;
                let id = AttemptId::new(lead.id().clone(), subtask(slot), number as u32);
                let envelope = build(&id, who, lead.epoch() - u64::from(stale), &say).await;
                let actual = lead.submit(&envelope).await.map_err(|error| error.code());
                assert_eq!(actual, self.model.say(slot, number, who, stale, &say));
                if let Ok(_) | Err(Code::StaleEpoch | Code::WrongSender) = actual {
                    self.recorded.push((slot / 2, envelope, actual.and(Ok(Submitted::Duplicate))));
                }
                actual.map(|submitted| format!("{submitted:?}"))
            }
            Move::Close { slot, accept, proof } => {
                let report = stop_report(proof.0, if proof.1 { "contained" } else { "observed" });
                let runner = FakeRunner { report, ..FakeRunner::default() };
                let Scene { lead, task, .. } = &self.scenes[slot / 2];
                let actual = match task.target(&subtask(slot)).await {
                    Ok(target) if accept => {
                        lead.settle(&runner, &target, Outcome::Completed, Note::default()).await
                    }
                    Ok(target) => task.reconcile(&runner, &target).await,
                    Err(error) => Err(error),
                };
                let actual = actual.map(drop).map_err(|error| error.code());
                assert_eq!(actual, self.model.close(slot, accept, proof));
                actual.map(|()| "Closed".into())
            }
            Move::Repeat { which, altered } if !self.recorded.is_empty() => {
                let (task, mut envelope, mut expected) = which.get(&self.recorded).clone();
                if altered {
                    envelope = envelope.addressed_to(Party::agent("someone else"));
                    expected = Err(Code::MessageConflict);
                }
                let actual = self.scenes[task].task.submit(&envelope).await;
                assert_eq!(actual.map_err(|error| error.code()), expected);
                expected.map(|submitted| format!("{submitted:?}"))
            }
            Move::Repeat { .. } => Ok("Nothing".into()),
            Move::Handoff { task } => {
                self.model.handoffs[task] += 1;
                let scene = &mut self.scenes[task];
                let bid = bid(&self.model.handoffs[task].to_string());
                let fresh = Task::open(scene.store.clone(), scene.task.id().clone()).await.unwrap();
                scene.lead =
                    fresh.take_over(bid.from_dead(scene.lead.lease().fence())).await.unwrap();
                Ok("Handoff".into())
            }
        }
    }

    async fn compare(&self) {
        let mut expected = Vec::new();
        for (slot, runs) in self.model.runs.iter().enumerate() {
            let record = self.scenes[slot / 2].lead.status().await.unwrap();
            assert_eq!(record.epoch(), 1 + self.model.handoffs[slot / 2]);
            let attempt = record.subtask(&subtask(slot)).map(|subtask| &subtask.attempt);
            assert_eq!(
                attempt.map(|attempt| (attempt.id.number as usize, attempt.state.as_str())),
                runs.last().map(|run| (runs.len(), run.state()))
            );
            expected.extend(runs.iter().filter(|run| run.closed.is_none()).map(|run| &run.claims));
        }
        let open = self.scenes[0].task.board().openings().await.unwrap().attempts;
        let held: Vec<_> = open.into_iter().map(|attempt| attempt.claims).collect();
        assert_eq!(held, expected.iter().map(|wanted| claims(wanted)).collect::<Vec<_>>());
        for (index, one) in expected.iter().enumerate() {
            let mut others = expected[..index].iter().copied().flatten();
            assert!(!others.any(|a| one.iter().any(|b| clash(*a, *b))));
        }
    }

    /// From the start through the pure record, and from a checkpoint through a fresh handle.
    async fn replay(&self) {
        for (index, scene) in self.scenes.iter().enumerate() {
            let (mut record, mut refusals) = (Record::new(scene.task.id().clone()), 0);
            for entry in scene.history().await {
                assert_eq!(record.apply(&entry.envelope).as_ref(), Ok(&entry.verdict));
                refusals += usize::from(matches!(entry.verdict, Verdict::Refused(_)));
                let stop = match entry.envelope.body() {
                    Body::Settle(settle) => settle.stop,
                    Body::Cancelled(cancelled) => cancelled.stop.unwrap(),
                    _ => continue,
                };
                let kept = scene.task.evidence().get(stop.evidence).await.unwrap();
                assert_eq!(kept, stop_report(true, "contained").to_string().as_bytes());
            }
            let refused = self.recorded.iter().filter(|sent| sent.0 == index && sent.2.is_err());
            assert_eq!(refusals, refused.count());
            assert_eq!(record, scene.lead.status().await.unwrap());
            let fresh = Task::open(scene.store.clone(), scene.task.id().clone()).await.unwrap();
            assert_eq!(record, fresh.status().await.unwrap());
            let board = Board::new(scene.store.clone());
            assert_eq!(board.openings().await, scene.lead.board().openings().await);
        }
    }
}

fn subtask(slot: usize) -> SubtaskId {
    slot.to_string().parse().unwrap()
}

fn claims(wanted: &[Wanted]) -> Vec<Claim> {
    let claim = |&(writes, path): &Wanted| {
        let access = if writes { "write" } else { "read" };
        from_value(json!({"access": access, "resource": {"path": PATHS[path]}})).unwrap()
    };
    wanted.iter().map(claim).collect()
}

fn party(who: Who) -> Party {
    match who {
        Who::Lead => Party::agent("lead"),
        Who::Operator => Party::operator("operator"),
        Who::Agent(number) => Party::agent(format!("agent {number}")),
    }
}

async fn build(id: &AttemptId, who: Who, epoch: u64, say: &Say) -> Envelope {
    let body = match say {
        Say::Assign { to, claims: wanted } => {
            let assign = Assign::new(claims(wanted)).with_proof(Scope::Contained);
            return Envelope::new(id, party(who), epoch, assign)
                .addressed_to(party(Who::Agent(*to)));
        }
        Say::Ack => binding().await.into(),
        Say::Block => Body::Block(Note::default()),
        Say::Report => report().into(),
        Say::Lost => Body::Lost(Note::default()),
        Say::Cancel => Body::Cancel(Note::default()),
        Say::Retry => Body::Retry(Note::default()),
        Say::Resolve => {
            Body::Resolve(from_value(json!({"outcome": "failed", "reason": "checked"})).unwrap())
        }
    };
    Envelope::new(id, party(who), epoch, body)
}
