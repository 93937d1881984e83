//! A folder to run trees in, and ways to run this test program again in another role.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proc_group::{Command, Grace, Lines, Scope, StopReport, Tree};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

const HANG: Duration = Duration::from_secs(60);

/// Waits so long that a test passes only if they end early.
pub(crate) fn patient() -> Grace {
    Grace::default().stdin(HANG * 2).term(HANG * 2).kill(HANG * 2)
}

pub(crate) fn forced() -> Grace {
    Grace::none().kill(HANG)
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HANG, future).await.expect("it hangs")
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub(crate) fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

pub(crate) async fn line(lines: &mut Lines) -> String {
    String::from_utf8(soon(lines.next()).await.expect("one more line").unwrap()).unwrap()
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// A field of `/proc/PID/status`.
pub(crate) fn status(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?
            .trim()
            .to_owned(),
    )
}

pub(crate) fn in_state(pid: u32, letter: char) -> bool {
    status(pid, "State").is_some_and(|state| state.starts_with(letter))
}

pub(crate) fn runs(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub(crate) fn parent(pid: u32) -> u32 {
    status(pid, "PPid").unwrap().parse().unwrap()
}

pub(crate) fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[track_caller]
pub(crate) fn assert_stopped(report: &StopReport, scope: Scope) {
    assert_eq!(
        (report.stopped(), report.scope(), report.survivors()),
        (true, scope, &[][..]),
        "{report:?}"
    );
}

/// A folder whose scripts can be counted. Whatever still runs in it is killed when the test ends.
pub(crate) struct Yard {
    dir: TempDir,
    /// Every process of a script inherits the other end, so this reads as ended only when all have.
    fifo: File,
}

impl Yard {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("held");
        mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        Self {
            fifo: File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap(),
            dir,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn sh(&self, script: &str) -> Command {
        let mut command = sh(&format!("exec 9>held; {script}"));
        command.current_dir(self.path());
        command
    }

    /// Returns once the script has printed `ready`.
    pub(crate) async fn start(&self, script: &str, scope: Scope) -> Tree {
        let tree = soon(self.sh(script).scope(scope).spawn()).await.unwrap();
        assert_eq!(line(&mut tree.take_stdout().unwrap()).await, "ready");
        tree
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        let dir = self.path().canonicalize().unwrap();
        all_pids()
            .filter(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == dir))
            .collect()
    }

    pub(crate) fn named(&self, name: &str) -> Vec<u32> {
        self.pids()
            .into_iter()
            .filter(|&pid| status(pid, "Name").is_some_and(|its| its == name))
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        let held =
            (&self.fifo).read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        !held && self.pids().is_empty()
    }

    #[track_caller]
    pub(crate) fn assert_empty(&self) {
        assert!(self.is_empty(), "survivors: {:?}", self.pids());
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        // Scripts that keep forking do so only while this exists.
        let _ = fs::remove_file(self.path().join("held"));
        for pid in self.pids().into_iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

pub(crate) fn receipts(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder.join("proc-group"))
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "receipt")).collect()
}

/// This test program again. The path works for a user who may not enter the build folder.
pub(crate) fn this_program() -> tokio::process::Command {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.kill_on_drop(true);
    command
}

pub(crate) async fn assert_tests_pass(command: &mut tokio::process::Command) {
    let output = command.output().await.unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// For a test that counts or changes what the whole process shares: runs it again in a process with a temporary folder
/// of its own, and is true only there.
pub(crate) async fn alone(prepare: impl FnOnce(&mut tokio::process::Command)) -> bool {
    if std::env::var_os("TEST_ALONE").is_some() {
        return true;
    }
    let (temp, test) = (TempDir::new().unwrap(), std::thread::current());
    let mut command = this_program();
    command
        .args(["--exact", test.name().unwrap()])
        .env("TEST_ALONE", "1")
        .env("XDG_STATE_HOME", temp.path());
    prepare(&mut command);
    assert_tests_pass(&mut command).await;
    false
}
