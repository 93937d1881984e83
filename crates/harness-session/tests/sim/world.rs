//! All that the simulated processes share, and the gates at which they wait to touch it.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use harness_session::Session;
use tokio::{
    sync::{Notify, OnceCell, oneshot, watch},
    task::JoinHandle,
    time::Instant,
};

use crate::{
    agent::Agent,
    disk::Disk,
    ledger::Ledger,
    schedule::{Fault, Point, Setup, Trap},
    tally::{Reached, Tally},
};

pub const LEASE_TIME: Duration = Duration::from_secs(2);

pub type Pid = usize;

tokio::task_local! {
    /// Tells a process's calls apart. The tasks that the library spawns have none.
    pub static CALL: usize;
}

pub struct World {
    pub setup: Setup,
    pub dice: fastrand::Rng,
    pub disk: Disk,
    pub agent: Agent,
    pub ledger: Ledger,
    pub processes: Vec<ProcessState>,
    pub gates: Vec<Gate>,
    pub traps: Vec<Trap>,
    /// How far the clock is to jump before the next move.
    pub sleep: Option<Duration>,
    /// Whether any fault but a sleep has struck.
    pub is_harmed: bool,
    /// Set once the schedule is over: no more faults, and an agent that simply answers.
    pub is_calm: bool,
    pub tally: Tally,
    pub violation: Option<String>,
    pub trace: Option<Vec<String>>,
    pub began: Instant,
    pub arrival: Arc<Notify>,
}

pub struct ProcessState {
    life: watch::Sender<Life>,
    pub thaws_at: Option<Instant>,
    pub handle: Option<Arc<OnceCell<Session>>>,
    pub open_calls: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Frozen,
    Dead,
}

pub struct Gate {
    pub pid: Pid,
    pub call: usize,
    pub point: Point,
    pub opener: oneshot::Sender<Option<Fault>>,
}

impl World {
    pub fn new(setup: Setup, dice: u64, traced: bool) -> Self {
        Self {
            setup,
            dice: fastrand::Rng::with_seed(dice),
            disk: Disk::default(),
            agent: Agent::default(),
            ledger: Ledger::default(),
            processes: Vec::new(),
            gates: Vec::new(),
            traps: Vec::new(),
            sleep: None,
            is_harmed: false,
            is_calm: false,
            tally: Tally::default(),
            violation: None,
            trace: traced.then(Vec::new),
            began: Instant::now(),
            arrival: Arc::default(),
        }
    }

    /// Adds a line to the trace. It must name no random id, because runs are compared by it.
    pub fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>6} ms  {line}", self.began.elapsed().as_millis()));
        }
    }

    pub fn require(&mut self, holds: bool, otherwise: impl fmt::Display) {
        if !holds && self.violation.is_none() {
            self.violation = Some(otherwise.to_string());
            self.arrival.notify_one();
        }
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.dice.usize(..n) == 0
    }

    /// Counts a pass of this point against the traps, and gives the fault that is due.
    pub fn spring_trap(&mut self, point: Point) -> Option<Fault> {
        let due = self.traps.iter().position(|trap| trap.point == point && trap.skip == 0);
        for trap in self.traps.iter_mut().filter(|trap| trap.point == point) {
            trap.skip = trap.skip.saturating_sub(1);
        }
        let fault = self.traps.remove(due?).fault;
        self.tally.count(Reached::Fault(fault, point));
        self.note(format_args!("FAULT {fault:?} at {point:?}"));
        self.is_harmed |= fault != Fault::Sleep;
        match fault {
            Fault::Sleep => self.sleep = Some(self.any_time(24)),
            Fault::DiskFills => self.disk.full_until = Some(Instant::now() + self.any_time(15)),
            fault => return Some(fault),
        }
        None
    }

    /// Up to 2 to the power of `bits` milliseconds, with short times as likely as long ones.
    fn any_time(&mut self, bits: u32) -> Duration {
        let longest = 1 << self.dice.u32(4..=bits);
        Duration::from_millis(self.dice.u64(1..=longest))
    }

    pub fn is_running(&self, pid: Pid) -> bool {
        *self.processes[pid].life.borrow() == Life::Running
    }

    pub fn is_dead(&self, pid: Pid) -> bool {
        *self.processes[pid].life.borrow() == Life::Dead
    }

    /// The tasks that the library spawned cannot be aborted from here. They unwind in no time
    /// instead, because every gate now fails them before they touch anything.
    pub fn crash(&mut self, pid: Pid) {
        let process = &mut self.processes[pid];
        process.life.send_replace(Life::Dead);
        (process.thaws_at, process.handle, process.open_calls) = (None, None, 0);
        self.gates.retain(|gate| gate.pid != pid);
        self.kill_trees_of(pid);
    }

    pub fn freeze(&mut self, pid: Pid) {
        self.processes[pid].life.send_replace(Life::Frozen);
        self.processes[pid].thaws_at = Some(Instant::now() + LEASE_TIME * 3 / 2);
    }

    pub fn thaw(&mut self, pid: Pid) {
        if self.processes[pid].thaws_at.take().is_some() {
            self.processes[pid].life.send_replace(Life::Running);
            self.note(format_args!("p{pid} thaws"));
        }
    }
}

/// A simulated process. It is its own store client, host and launcher.
#[derive(Clone)]
pub struct Process {
    world: Arc<Mutex<World>>,
    pub pid: Pid,
}

/// The process that asked has crashed.
#[derive(Debug)]
pub struct Dead;

impl Process {
    /// The process that sets the scene and runs the scheduler. It passes every gate at once.
    pub fn first(world: World) -> Self {
        Self { world: Arc::new(Mutex::new(world)), pid: 0 }.fork()
    }

    pub fn fork(&self) -> Self {
        let mut world = self.world();
        let life = watch::Sender::new(Life::Running);
        world.processes.push(ProcessState { life, thaws_at: None, handle: None, open_calls: 0 });
        Self { world: Arc::clone(&self.world), pid: world.processes.len() - 1 }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().expect("a task panicked while it held the world")
    }

    /// Waits until the scheduler picks this process. A fault that is returned is the caller's to act out.
    pub async fn gate(&self, point: Point) -> Result<Option<Fault>, Dead> {
        if self.pid == 0 {
            return Ok(None);
        }
        let (opener, opened) = oneshot::channel();
        {
            let mut world = self.world();
            if world.is_dead(self.pid) {
                return Err(Dead);
            }
            let call = CALL.try_with(|call| *call).unwrap_or(0);
            world.gates.push(Gate { pid: self.pid, call, point, opener });
            world.arrival.notify_one();
        }
        opened.await.map_err(|_| Dead)
    }

    /// Runs a task that stands still while the process is frozen, and yields none if it crashes.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let mut life = self.world().processes[self.pid].life.subscribe();
        let mut task = Box::pin(task);
        tokio::spawn(async move {
            while *life.wait_for(|life| *life != Life::Frozen).await.ok()? == Life::Running {
                tokio::select! {
                    biased;
                    _ = life.changed() => {}
                    output = &mut task => return Some(output),
                }
            }
            None
        })
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.pid)
    }
}
