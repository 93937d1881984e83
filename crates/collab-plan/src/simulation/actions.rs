//! A model of each action. Like the real one, it knows the attempt only as it was when it began.

use collab_core::{
    Digest, MessageId, ReviewId,
    task::{Decision, StopProof},
};
use harness_session::host::TreeRecord;
use proc_group::StopReport;
use serde_json::json;

use super::{
    repository::{snapshot, work},
    world::{Check, Key, Turn, World},
};
use crate::{
    Reason, ReasonCode,
    machine::{
        Action, Attempt, Baseline, CheckTree, Doubt, DoubtKind, News, Phase, Question, Saved,
        Subtask, Verdict, Workspace,
    },
};

#[derive(Debug)]
pub(super) struct Running {
    pub action: Action,
    pub key: Key,
    attempt: Option<Attempt>,
    is_background: bool,
    is_judge: bool,
    is_last: bool,
    /// Whether it runs on the attempt's own machine.
    is_near: bool,
    /// Who runs it.
    actor: String,
    step: u32,
    /// How many of the turn's review events it has relayed.
    relayed: u64,
    pub check: Option<usize>,
    /// Whether its latest news was current, once the driver has said.
    pub reply: Option<bool>,
    is_last_word: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never kept")]
pub(super) enum Move {
    /// Nothing has happened that it waits for.
    Wait,
    Worked,
    Tell(News),
    End,
    /// A worker could not be started.
    Fail,
}

impl Running {
    pub(super) fn new(
        action: Action,
        key: Key,
        subtask: &Subtask,
        is_near: bool,
        actor: &str,
    ) -> Self {
        let (attempt, is_background) =
            (subtask.attempt.as_deref().cloned(), subtask.step.job.terms.background);
        let is_last = matches!(subtask.open(), Some(Attempt { phase: Phase::Checked(verdict), .. }) if subtask.is_final_failure(verdict));
        Self {
            action,
            key,
            attempt,
            is_background,
            is_judge: subtask.step.is_judge(),
            is_last,
            is_near,
            actor: actor.to_owned(),
            step: 0,
            relayed: 0,
            check: None,
            reply: Some(true),
            is_last_word: false,
        }
    }

    pub(super) fn advance(&mut self, world: &mut World) -> Move {
        let Some(was_current) = self.reply else { return Move::Wait };
        if self.is_last_word {
            return Move::End;
        }
        self.step += 1;
        let starts = self.attempt.as_ref().map_or(0, |attempt| attempt.processes.starts);
        match self.action.clone() {
            Action::MarkStuck(reason) => self.last(News::Stuck(reason)),
            Action::Conclude => self.last(News::Conclude),
            Action::TimeOut => self.last(News::TimedOut),
            Action::Follow => self.follow(world),
            Action::Launch => self.launch(world, was_current),
            Action::Check => self.run_check(world, was_current, starts),
            Action::Stop if world.fault(12) => Move::Fail,
            Action::Stop => {
                let proof = self.stop(world);
                let saved = self.save(world, &proof);
                self.last(News::Stopped { proof, starts, saved })
            }
            Action::Prepare | Action::Land | Action::Unland if world.fault(10) => Move::Fail,
            Action::Prepare => {
                world.repository.worktrees.extend(self.worktree().map(|name| (self.key.0, name)));
                let directory = self.actor.clone().into();
                let before = self
                    .worktree()
                    .is_none()
                    .then(|| Box::new(Baseline { snapshot: snapshot(), is_complete: true }));
                self.last(News::Prepared(Workspace { directory, conflicts: Vec::new() }, before))
            }
            Action::Land if self.step == 1 => {
                world.repository.queue.entry(self.change()).or_default();
                Move::Worked
            }
            Action::Land => {
                self.last(News::Landed(world.drive_queue(self.change()), self.change().1))
            }
            Action::Unland => self.last(News::Landed(world.unland(self.change()), self.change().1)),
            Action::Tidy if !self.is_last => self.last(News::Left(Some(snapshot().into()))),
            Action::Tidy if self.step == 1 => Move::Tell(News::Saved(work(&["file"]).into())),
            Action::Tidy => {
                world.met.insert("put back");
                self.last(News::PutBack("git apply".to_owned()))
            }
            Action::Release => {
                world.check_unused(self.key.0, self.worktree());
                world.repository.worktrees.remove(&(self.key.0, self.worktree().unwrap()));
                self.last(News::Released)
            }
            Action::Vacate => {
                world.check_unused(self.key.0, self.worktree());
                world.met.insert("vacated");
                Move::End
            }
            Action::WatchNode(node) if world.fault(6) => self.last(News::NodeGone(node)),
            Action::Abandon => {
                self.stop(world);
                Move::End
            }
            Action::Watch if world.fault(20) => self.doubt(DoubtKind::Silent),
            Action::Watch | Action::WatchNode(_) => Move::Wait,
            Action::AwaitRecovery => Move::End,
            Action::Accept => unreachable!("only format 1 leaves an attempt addressed and no more"),
        }
    }

    fn worktree(&self) -> Option<u32> {
        self.attempt.as_ref()?.terms.worktree
    }

    pub(super) fn change(&self) -> (Key, u32) {
        (self.key, self.attempt.as_ref().unwrap().landings)
    }

    pub(super) fn save(&self, world: &mut World, proof: &StopProof) -> Option<Box<Saved>> {
        (proof.stopped() && self.worktree().is_some() && !self.is_judge)
            .then(|| world.save(self.key).into())
    }

    fn last(&mut self, news: News) -> Move {
        self.is_last_word = true;
        Move::Tell(news)
    }

    fn doubt(&mut self, kind: DoubtKind) -> Move {
        self.last(News::Doubted(Doubt { kind, why: "who knows".to_owned() }))
    }

    fn phase(&self) -> &Phase {
        &self.attempt.as_ref().unwrap().phase
    }

    fn started() -> News {
        News::Started { conversation: Some("c".to_owned()), run: Some("r".to_owned()) }
    }

    fn follow(&mut self, world: &mut World) -> Move {
        if self.step == 1 {
            if !world.turns.contains_key(&self.key) {
                if world.fault(3) {
                    return Move::Fail;
                }
                world.check_prompt(self.key);
                world.turns.insert(self.key, Turn::Running(0, false));
            }
            return if *self.phase() == Phase::Starting {
                Move::Tell(Self::started())
            } else {
                Move::Worked
            };
        }
        let review = |seq: u64| Digest::of(format!("{:?} {seq}", self.key));
        match world.turns[&self.key].clone() {
            _ if world.fault(60) => self.doubt(DoubtKind::Unproven),
            Turn::Running(asked, waits) if self.relayed < 2 * asked - u64::from(waits) => {
                self.relayed += 1;
                let seq = self.relayed.div_ceil(2);
                let (message, id) =
                    (MessageId::derived(review(seq)), ReviewId::derived(review(seq)));
                Move::Tell(match self.relayed % 2 {
                    0 => News::Answered(Some(id), Decision::Accept),
                    _ => News::Asked(Question {
                        message,
                        review: Some((id, seq)),
                        is_approval: true,
                        summary: String::new(),
                    }),
                })
            }
            Turn::Running(..) => Move::Wait,
            Turn::Ended(verdict) if !self.is_background && world.fault(2) => match self.stop(world)
            {
                proof if proof.stopped() => self.last(News::WoundDown(verdict.into(), proof)),
                _ => self.last(News::TurnEnded(verdict.into())),
            },
            Turn::Ended(verdict) => self.last(News::TurnEnded(verdict.into())),
            Turn::Lost => self.doubt(DoubtKind::Lost),
        }
    }

    fn launch(&mut self, world: &mut World, was_current: bool) -> Move {
        match (self.phase(), self.step) {
            (Phase::Starting, 1) => Move::Tell(News::Launching),
            (Phase::Starting, 2) if !was_current => Move::End,
            (Phase::Starting, 2) if world.fault(8) => {
                self.last(News::LaunchRefused("not trusted".to_owned()))
            }
            (Phase::Starting, 2) => {
                world.check_prompt(self.key);
                world.turns.insert(self.key, Turn::Running(0, false));
                world.met.insert("launched");
                Move::Worked
            }
            _ if world.turns.contains_key(&self.key) => self.last(Self::started()),
            _ => self.doubt(DoubtKind::Unproven),
        }
    }

    fn run_check(&mut self, world: &mut World, was_current: bool, starts: u32) -> Move {
        let Some(check) = self.check else {
            self.stop_check(world);
            if world.fault(15) {
                return self.last(News::Stuck(Reason::new(ReasonCode::CannotCheck, "no folder")));
            }
            let tree = TreeRecord::custom(json!(self.check.insert(world.checks.len())));
            world.checks.push(Check { attempt: self.key, is_alive: true, has_begun: false });
            return Move::Tell(News::CheckStarting { tree, starts });
        };
        if !was_current {
            return Move::End;
        }
        if world.checks[check].is_alive && !world.checks[check].has_begun {
            world.check_start(self.key);
            world.checks[check].has_begun = true;
            return Move::Worked;
        }
        let has_passed = std::mem::take(&mut world.checks[check].is_alive) && !world.fault(4);
        world.promises.passed.extend(has_passed.then_some(self.key));
        let verdict = if has_passed {
            Verdict::completed("passed")
        } else {
            Verdict::failed(ReasonCode::CheckFailed, "red")
        };
        self.last(News::CheckEnded { stop: StopReport::nothing_running(), verdict })
    }

    /// Says whether the stop is proven.
    fn stop_check(&self, world: &mut World) -> bool {
        let Some(CheckTree::Running(tree)) =
            self.attempt.as_ref().unwrap().processes.check.as_deref()
        else {
            return true;
        };
        let check = &mut world.checks[tree.as_value().as_u64().unwrap() as usize];
        if self.is_near && std::mem::take(&mut check.is_alive) {
            world.met.insert("check left running");
        }
        self.is_near
    }

    pub(super) fn stop(&self, world: &mut World) -> StopProof {
        let attempt = self.attempt.as_ref().unwrap();
        let has_ids = attempt.agent.as_ref().is_some_and(|agent| agent.binding.run.is_some());
        let agent = match () {
            () if self.is_background && !attempt.processes.launched => true,
            () if self.is_background && !has_ids || world.fault(15) => false,
            () => {
                world.stop_agent(self.key);
                true
            }
        };
        let stopped = self.stop_check(world) && agent;
        StopProof::from_report(&json!({"stopped": stopped, "scope": "contained", "survivors": []}))
            .unwrap()
    }
}
