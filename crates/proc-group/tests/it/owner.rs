//! An owner in another process, which is killed, frozen or hung up on.

use std::process::Stdio;
use std::{env, fs};

use proc_group::{Exit, Liveness, Scope, TreeIdentity, TreeState};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use crate::support::*;

const STUBBORN: &str = "exec 9>held; trap '' TERM HUP; (setsid sleep 300 &); exec sleep 300";

#[tokio::test]
#[ignore = "a role that the other tests start"]
async fn play_owner() {
    let Some(yard) = env::var_os("TEST_YARD") else { return };
    let tree = sh(STUBBORN).current_dir(yard).spawn().await.unwrap();
    println!("\nidentity {}", serde_json::to_string(tree.identity()).unwrap());
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

struct Remote {
    owner: Child,
    identity: TreeIdentity,
    yard: Yard,
}

impl Remote {
    async fn start() -> Self {
        Self::start_with(&[]).await
    }

    async fn start_with(vars: &[(&str, &str)]) -> Self {
        let yard = Yard::new();
        let mut command = this_program();
        command.args(["--exact", "owner::play_owner", "--ignored", "--nocapture"]).process_group(0);
        // A receipt must not depend on the temporary folder, which may go with its owner.
        command.env("TMPDIR", "/no/such/folder");
        command
            .env("TEST_YARD", yard.path())
            .env("XDG_STATE_HOME", yard.path())
            .envs(vars.iter().copied());
        let mut owner = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let mut lines = BufReader::new(owner.stdout.as_mut().unwrap()).lines();
        let identity = loop {
            if let Some(json) =
                soon(lines.next_line()).await.unwrap().unwrap().strip_prefix("identity ")
            {
                break serde_json::from_str(json).unwrap();
            }
        };
        until(|| yard.named("sleep").len() == 2).await;
        Self { owner, identity, yard }
    }

    fn anchor(&self) -> u32 {
        parent(self.identity.leader().pid())
    }

    /// Signals the owner's whole group, and waits for the tree to end with no help from this process.
    async fn dies_of(&mut self, signal: Signal) {
        let anchor = self.anchor();
        kill_process_group(Pid::from_raw(self.owner.id().unwrap().cast_signed()).unwrap(), signal)
            .unwrap();
        soon(self.owner.wait()).await.unwrap();
        until(|| !runs(anchor)).await;
        self.yard.assert_empty();
    }
}

#[tokio::test]
async fn a_dead_owners_tree_ends_and_a_later_process_confirms_it() {
    for signal in [Signal::KILL, Signal::TERM] {
        let mut remote = Remote::start().await;
        assert_eq!(remote.identity.check().await, TreeState::Alive);
        remote.dies_of(signal).await;

        assert_eq!(remote.identity.check().await, TreeState::Gone(Scope::Contained));
        let report = remote.identity.stop(patient()).await.into_report();
        assert_stopped(&report, Scope::Contained);
        assert_eq!((report.signals(), report.exit()), (&[][..], Some(Exit::Signal(9))));

        remote.identity.discard_receipt();
        assert_eq!(receipts(remote.yard.path()).len(), 0);
        assert_eq!(remote.identity.check().await, TreeState::Gone(Scope::Observed));
    }
}

#[tokio::test]
async fn the_anchor_is_out_of_reach_of_the_owners_terminal() {
    let mut remote = Remote::start().await;
    let session = |pid: u32| status(pid, "NSsid").unwrap();
    assert_ne!(session(remote.anchor()), session(remote.owner.id().unwrap()));
    signal(remote.anchor(), Signal::HUP);
    remote.dies_of(Signal::KILL).await;
    assert_eq!(remote.identity.check().await, TreeState::Gone(Scope::Contained));
}

#[tokio::test]
async fn a_frozen_anchor_wakes_when_its_owner_dies() {
    let mut remote = Remote::start().await;
    signal(remote.anchor(), Signal::STOP);
    until(|| in_state(remote.anchor(), 'T')).await;
    remote.dies_of(Signal::KILL).await;
}

#[tokio::test]
async fn a_frozen_owners_tree_is_stopped_by_two_others_at_once() {
    let remote = Remote::start().await;
    let owner = remote.owner.id().unwrap();
    signal(owner, Signal::STOP);
    until(|| in_state(owner, 'T')).await;

    let proofs =
        tokio::join!(soon(remote.identity.stop(forced())), soon(remote.identity.stop(patient())));
    remote.yard.assert_empty();
    assert_stopped(proofs.0.report(), Scope::Contained);
    assert_stopped(proofs.1.report(), Scope::Contained);
}

#[tokio::test]
async fn a_receipt_that_the_tree_replaced_is_written_again_and_no_link_is_followed() {
    let mut remote = Remote::start().await;
    let (receipt, victim) =
        (receipts(remote.yard.path()).remove(0), remote.yard.path().join("victim"));
    fs::write(&victim, "untouched").unwrap();
    fs::remove_file(&receipt).unwrap();
    std::os::unix::fs::symlink(&victim, &receipt).unwrap();

    remote.dies_of(Signal::KILL).await;
    assert_eq!(remote.identity.check().await, TreeState::Gone(Scope::Contained));
    assert_eq!(fs::read_to_string(victim).unwrap(), "untouched");
}

#[tokio::test]
async fn without_its_anchor_a_tree_is_only_observed_whatever_the_receipt_holds() {
    let mut remote = Remote::start().await;
    let anchor = remote.anchor();
    signal(anchor, Signal::KILL);
    remote.owner.kill().await.unwrap();
    until(|| !runs(anchor)).await;
    assert_eq!(remote.identity.check().await, TreeState::Alive);

    assert_stopped(soon(remote.identity.stop(forced())).await.report(), Scope::Observed);
    assert!(!runs(remote.identity.leader().pid()));

    // All that a tree could know: the stored digest, and a real receipt of another tree.
    let mut other = Remote::start().await;
    other.dies_of(Signal::KILL).await;
    let stored = serde_json::to_value(&remote.identity).unwrap();
    let digest = hex::decode(stored["anchor"]["receipt"]["digest"].as_str().unwrap()).unwrap();
    let receipt = receipts(remote.yard.path()).remove(0);
    for forged in
        [[digest, vec![0; 4]].concat(), fs::read(&receipts(other.yard.path())[0]).unwrap(), vec![]]
    {
        fs::write(&receipt, forged).unwrap();
        assert_eq!(remote.identity.check().await, TreeState::Gone(Scope::Observed));
    }
    fs::remove_file(&receipt).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &receipt, rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(soon(remote.identity.check()).await, TreeState::Gone(Scope::Observed));
}

#[tokio::test]
async fn a_tree_of_another_machine_is_unknown_and_untouched() {
    let mut remote = Remote::start_with(&[("PROC_GROUP_MACHINE", "another")]).await;
    assert_eq!(remote.identity.leader().liveness(), Liveness::Unknown);
    assert_eq!(remote.identity.check().await, TreeState::Unknown);
    assert!(!remote.identity.stop(forced()).await.report().stopped());
    assert_eq!(remote.yard.named("sleep").len(), 2);
    remote.dies_of(Signal::KILL).await;
}
