//! A process that outlives its caller.

use std::fs;

use proc_group::{Command, Exit, Liveness};
use rustix::process::{Pid, Signal, getsid};

use crate::support::*;

#[tokio::test]
async fn it_has_its_own_session_and_nothing_of_ours() {
    if alone(|_| ()).await {
        let yard = Yard::new();
        let _inheritable = rustix::io::dup(fs::File::open(yard.path()).unwrap()).unwrap();
        let detached =
            Command::new("sleep").arg("300").current_dir(yard.path()).spawn_detached().unwrap();
        let pid = detached.id().pid();
        let raw = Pid::from_raw(pid.cast_signed());
        assert_eq!(getsid(raw).ok(), raw);

        // While it starts, it has libraries open.
        until(|| {
            let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            let open: Vec<_> = open.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
            open.len() == 3 && open.iter().all(|target| target == "/dev/null")
        })
        .await;
        signal(pid, Signal::KILL);
        assert_eq!(soon(detached.exited()).await, Exit::Signal(9));
    }
}

#[tokio::test]
async fn it_outlives_its_handle_and_leaves_no_zombie() {
    let yard = Yard::new();
    let id = yard
        .sh("until [ -e go ]; do sleep 0.01; done; : >lived")
        .spawn_detached()
        .unwrap()
        .id()
        .clone();
    assert_eq!(id.liveness(), Liveness::Alive);
    fs::write(yard.path().join("go"), "").unwrap();
    until(|| status(id.pid(), "State").is_none()).await;
    assert!(yard.path().join("lived").exists());
}

#[tokio::test]
async fn a_failure_is_the_systems_error() {
    let error = Command::new("no-such-program").spawn_detached().unwrap_err();
    assert_eq!(error.io_error().raw_os_error(), Some(libc::ENOENT));
}
