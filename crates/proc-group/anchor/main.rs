//! The anchor: the parent of one tree's leader, and of every orphan in that tree.
//!
//! It lives exactly as long as the tree has a process. `build.rs` compiles it with plain `rustc`, so it can use the
//! standard library and nothing else.

mod children;
mod receipt;
mod sys;
#[path = "../src/wire.rs"]
mod wire;

use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use receipt::Receipt;
use sys::{Reaped, Signals};
use wire::{Event, Request};

/// While killing, look again this often: adopting a grandchild's orphan raises no signal.
const KILL_POLL_MS: i32 = 10;

fn main() -> io::Result<()> {
    let owner_pid = parent_id();
    sys::become_anchor(wire::ANCHOR_NAME)?;
    let owner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stdio = sys::receive_stdio(&owner)?;
    let mut from_owner = BufReader::new(&owner);
    let request = Request::decode(&mut from_owner)?;
    let signals = Signals::open()?;

    let receipt = Receipt::reserve(request.receipt.clone().into(), request.secret);
    let leader = match spawn(request, stdio) {
        Ok(leader) => leader,
        Err(error) => {
            receipt.discard();
            tell(&owner, Event::SpawnFailed { errno: error.raw_os_error().unwrap_or(sys::EINVAL) });
            return Ok(());
        }
    };

    // From here on nothing may fail: leaving early would set the tree free.
    Signals::block_all();
    let _ = std::env::set_current_dir("/");
    tell(&owner, Event::Started { pid: leader, start: children::start_time(leader).unwrap_or(0) });

    let mut anchor = Anchor {
        owner: &owner,
        owner_pid,
        owner_connected: true,
        leader,
        leader_status: None,
        killing: false,
        wants_receipt: !from_owner.buffer().contains(&wire::NO_RECEIPT),
    };
    anchor.hold(&signals);
    if let Some(status) = anchor.leader_status {
        receipt.sign(status, anchor.wants_receipt);
    }
    tell(&owner, Event::Childless);
    Ok(())
}

fn spawn(request: Request, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<u32> {
    let mut command = Command::new(request.program);
    command.args(request.args).env_clear().envs(request.env);
    // In a group of its own, the leader's `kill 0` does not reach the anchor.
    command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
    if let Some(dir) = request.dir {
        command.current_dir(dir);
    }
    Ok(command.spawn()?.id())
}

fn tell(mut owner: &UnixStream, event: Event) {
    // A dead owner is noticed by reading.
    let _ = owner.write_all(&event.encode());
}

struct Anchor<'a> {
    owner: &'a UnixStream,
    owner_pid: u32,
    owner_connected: bool,
    leader: u32,
    leader_status: Option<i32>,
    killing: bool,
    wants_receipt: bool,
}

impl Anchor<'_> {
    /// Returns when the kernel says that this process has no child.
    fn hold(&mut self, signals: &Signals) {
        loop {
            // The socket stays open if the owner left a fork of itself behind, so ask for the parent too.
            self.killing |= signals.kill_requested() || parent_id() != self.owner_pid;
            if self.killing {
                children::kill_all();
            }
            if !self.reap() {
                self.listen(signals, 0);
                return;
            }
            self.listen(signals, if self.killing { KILL_POLL_MS } else { -1 });
        }
    }

    /// Collects the dead, and says whether a child remains.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Reaped::Child { pid, status }
                    if pid == self.leader && self.leader_status.is_none() =>
                {
                    self.leader_status = Some(status);
                    tell(self.owner, Event::LeaderExited { status });
                }
                Reaped::Child { .. } => {}
                Reaped::NoneYet => return true,
                Reaped::Childless => return false,
            }
        }
    }

    fn listen(&mut self, signals: &Signals, timeout_ms: i32) {
        if signals.wait(self.owner_connected.then_some(self.owner), timeout_ms) {
            let mut byte = [0];
            match self.owner.read(&mut byte) {
                Ok(1) => self.wants_receipt &= byte[0] != wire::NO_RECEIPT,
                _ => (self.owner_connected, self.killing) = (false, true),
            }
        }
    }
}
