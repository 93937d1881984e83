//! Running one schedule: one move at a time, chosen by the dice.
//!
//! A paused clock advances only when every task waits, so after a sleep each task is at a gate or on a
//! timer. The gates are sorted before the choice. That is why neither the order in which tasks woke nor
//! the library's own blocking calls can change a run.

use std::{sync::Arc, time::Duration};

use crate::agent::budget;
use harness_session::{Event, Session, Settings};
use serde_json::json;
use tokio::time::{Instant, advance, sleep, timeout_at};

use crate::{
    agent,
    schedule::{CLIENTS, Call, Cue, Fault, Point, Schedule, Step},
    tally::{Reached, Tally},
    world::{Pid, Process, World},
};

const TICK: Duration = Duration::from_millis(1);
const CUE_PATIENCE: Duration = Duration::from_millis(150);
/// Several times the longest that a session waits for anything.
const TIME_LIMIT: Duration = Duration::from_secs(150);

pub struct Report {
    pub violation: Option<String>,
    pub tally: Tally,
    pub trace: Vec<String>,
}

#[derive(Clone, Copy)]
enum Move {
    Gate(usize),
    Land(usize),
    Agent(usize, agent::Move),
}

struct Scheduler {
    root: Process,
    clients: [Option<Process>; CLIENTS],
    calls: usize,
}

pub fn run(schedule: &Schedule, traced: bool) -> Report {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O").block_on(async {
        let root = Process::first(World::new(schedule.setup, schedule.dice, traced));
        let mut scheduler = Scheduler { root, clients: Default::default(), calls: 0 };
        scheduler.play(schedule).await;
        let mut world = scheduler.root.world();
        // Handles hold the world, so they would keep it alive.
        for process in &mut world.processes {
            process.handle = None;
        }
        let (violation, trace) = (world.violation.take(), world.trace.take().unwrap_or_default());
        Report { violation, trace, tally: std::mem::take(&mut world.tally) }
    })
}

impl Scheduler {
    async fn play(&mut self, schedule: &Schedule) {
        self.make_session().await;
        for (cue, step) in &schedule.steps {
            self.wait_for(*cue).await;
            self.take(*step);
        }
        for cue in [Cue::TurnOpen, Cue::Idle] {
            self.wait_for(cue).await;
        }
        // Recovery gets its share of the faults that are left.
        self.run_until(Instant::now() + TIME_LIMIT, World::is_quiet).await;
        {
            let mut world = self.root.world();
            world.note(format_args!("the faults are over"));
            (world.is_calm, world.traps, world.disk.full_until) = (true, Vec::new(), None);
        }
        let janitor = self.root.fork();
        let arrival = Arc::clone(&self.root.world().arrival);
        let finale = tokio::spawn(async move {
            janitor.finale().await;
            arrival.notify_one();
        });
        self.run_until(Instant::now() + TIME_LIMIT, |_| finale.is_finished()).await;
        let mut world = self.root.world();
        world.require(finale.is_finished(), "the session is stuck: a call or a turn never ends");
        world.check_end();
    }

    async fn make_session(&self) {
        let (root, setup) = (&self.root, self.root.world().setup);
        let millis = |is_on: bool, millis| Duration::from_millis(if is_on { millis } else { 0 });
        let mut settings = Settings::new()
            .keep(millis(setup.keeps_host_warm, 40))
            .time_limit(millis(setup.has_time_limit, 30));
        if setup.is_unattended {
            let rules = json!({"accept": {"commands": ["good"]}, "decline": {"commands": ["bad"]}});
            settings = settings.rules(serde_json::from_value(rules).unwrap()).budget(budget(2));
        }
        let builder = Session::builder(root.clone(), root.clone()).cwd("/").settings(settings);
        let session = builder.detach(root.clone()).await.expect("no fault is armed yet");
        root.world().ledger.session = Some(session.id());
        root.world().reread_journal();
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Arm(trap) => self.root.world().traps.push(trap),
            Step::Call(client, call) => self.call(client, call),
            Step::Race(client, call) => {
                self.call(client, call);
                let (other, accept) = {
                    let dice = &mut self.root.world().dice;
                    (dice.usize(..CLIENTS), dice.bool())
                };
                self.call(
                    other,
                    if let Call::Answer { .. } = call { Call::Answer { accept } } else { call },
                );
            }
        }
    }

    /// A client that has crashed, frozen or closed is started anew.
    fn call(&mut self, client: usize, call: Call) {
        let embeds = {
            let world = self.root.world();
            self.clients[client].take_if(|old| {
                !world.is_running(old.pid) || world.processes[old.pid].handle.is_none()
            });
            client < world.setup.embedders
        };
        self.calls += 1;
        self.clients[client]
            .get_or_insert_with(|| self.root.fork())
            .begin_call(self.calls, embeds, call);
    }

    async fn wait_for(&self, cue: Cue) {
        let patience = if let Cue::AfterMillis(millis) = cue {
            Duration::from_millis(millis)
        } else {
            CUE_PATIENCE
        };
        self.run_until(Instant::now() + patience, |world| match cue {
            Cue::AfterMillis(_) => false,
            Cue::TurnOpen => !world.ledger.open_turns.is_empty(),
            Cue::ReviewPending => !world.ledger.open_reviews.is_empty(),
            Cue::Idle => world.ledger.is_idle() && world.ledger.entries.len() > 5,
        })
        .await;
    }

    /// Returns only at a moment when every task waits.
    async fn run_until(&self, mut deadline: Instant, is_done: impl Fn(&World) -> bool) {
        let arrival = Arc::clone(&self.root.world().arrival);
        loop {
            let asleep = self.root.world().sleep.take();
            if let Some(time) = asleep {
                deadline += time;
                advance(time).await;
            }
            sleep(TICK).await;
            let wake_at = {
                let mut world = self.root.world();
                world.gates.retain(|gate| !gate.opener.is_closed());
                if world.violation.is_some() || Instant::now() >= deadline || is_done(&world) {
                    return;
                }
                if world.make_a_move() {
                    continue;
                }
                world
                    .processes
                    .iter()
                    .filter_map(|process| process.thaws_at)
                    .chain(world.disk.full_until.filter(|until| *until > Instant::now()))
                    .fold(deadline, Instant::min)
            };
            let _ = timeout_at(wake_at, arrival.notified()).await;
        }
    }
}

impl World {
    fn moves(&self) -> Vec<Move> {
        let gates = self.gates.iter().enumerate();
        let gates =
            gates.filter(|(_, gate)| self.is_running(gate.pid) && gate.point != Point::Quiet);
        let commits = self.disk.in_flight.iter().enumerate();
        let commits = commits.filter(|(_, commit)| self.processes[commit.pid].thaws_at.is_none());
        let trees = self.agent.trees.iter().enumerate();
        (gates.map(|(index, _)| Move::Gate(index)))
            .chain(commits.map(|(index, _)| Move::Land(index)))
            .chain(
                trees.flat_map(|(index, tree)| {
                    tree.moves().map(move |next| Move::Agent(index, next))
                }),
            )
            .collect()
    }

    /// Whether the process holds a turn that was open before it came.
    fn is_recovering(&self, pid: Pid) -> bool {
        let latest = self
            .ledger
            .events()
            .rfind(|event| matches!(event, Event::Acquired { .. } | Event::TurnStarted { .. }));
        self.disk.holder == Some(pid)
            && !self.ledger.is_idle()
            && matches!(latest, Some(Event::Acquired { .. }))
    }

    fn is_quiet(&self) -> bool {
        self.disk.require_room().is_ok()
            && self.processes.iter().all(|process| process.thaws_at.is_none())
            && self.moves().is_empty()
    }

    /// Says whether there was one to make.
    fn make_a_move(&mut self) -> bool {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= Instant::now());
        if let Some(pid) = self.processes.iter().position(|process| is_due(process.thaws_at)) {
            self.thaw(pid);
            return true;
        }
        self.gates.sort_by_key(|gate| (gate.pid, gate.call, gate.point));
        let moves = self.moves();
        let quiet =
            || self.gates.iter().position(|gate| gate.point == Point::Quiet).map(Move::Gate);
        match self.dice.choice(moves).or_else(quiet) {
            Some(Move::Gate(index)) => self.open_gate(index),
            Some(Move::Land(index)) => {
                let late = self.disk.in_flight.remove(index);
                self.note(format_args!("the late commit of p{} arrives", late.pid));
                let _ = late.result.send(self.land(late.pid, &late.commit));
            }
            Some(Move::Agent(tree, next)) => self.move_agent(tree, next),
            None => return false,
        }
        true
    }

    fn open_gate(&mut self, index: usize) {
        let (pid, call, point) =
            (self.gates[index].pid, self.gates[index].call, self.gates[index].point);
        self.note(format_args!("p{pid}.{call} {point:?}"));
        match self.spring_trap(point) {
            Some(Fault::Crash) => {
                if self.is_recovering(pid) {
                    self.tally.count(Reached::CrashDuringRecovery);
                }
                self.crash(pid);
            }
            Some(Fault::PowerCut) => self.cut_power(),
            Some(Fault::HostDies) => self.kill_trees_of(pid),
            Some(Fault::Freeze) => self.freeze(pid),
            fault => drop(self.gates.remove(index).opener.send(fault)),
        }
    }
}
