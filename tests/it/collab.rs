//! Runs the built command in a seal, and holds every line that it prints to the checked-in schema.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

use collab_testkit::{HANG_GUARD, Sealed, eventually};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_collab");

/// Makes a test of each `async fn(host: &str)` for each real host.
macro_rules! on_both_hosts {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn claude() {
                super::$test("claude").await;
            }

            #[tokio::test]
            async fn codex() {
                super::$test("codex").await;
            }
        }
    )*};
}
pub(crate) use on_both_hosts;

pub(crate) struct Collab {
    pub sealed: Sealed,
    pub store: String,
    variables: Vec<(&'static str, String)>,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Finished {
    pub code: Option<i32>,
    pub lines: Vec<Value>,
    pub stderr: String,
}

/// A command with `--json` that still runs, as the leader of a process group of its own.
pub(crate) struct Running {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    pub lines: Vec<Value>,
}

impl Collab {
    pub(crate) fn new() -> Self {
        let sealed = Sealed::new();
        let file = || sealed.home().join("store/collab.db").display().to_string();
        let store = std::env::var("COLLAB_TEST_STORE").unwrap_or_else(|_| file());
        Self { sealed, store, variables: Vec::new() }
    }

    pub(crate) fn with_acp_agent(self, name: &str) -> Self {
        Self { sealed: self.sealed.with_acp_agent(name), ..self }
    }

    /// Sets a variable for every command.
    pub(crate) fn with(mut self, name: &'static str, value: &str) -> Self {
        match name {
            "COLLAB_STORE" => self.store = value.to_owned(),
            _ => self.variables.push((name, value.to_owned())),
        }
        self
    }

    /// The command, for people.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::from(self.sealed.command(PROGRAM));
        command.env("COLLAB_STORE", &self.store).args(args).stdin(Stdio::null()).kill_on_drop(true);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    pub(crate) async fn json(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish().await
    }

    /// Runs a command that must exit 0, and gives its last line.
    pub(crate) async fn ok(&self, args: &[&str]) -> Value {
        self.json(args).await.exits(0).clone()
    }

    /// Starts a detached turn, and gives its session.
    pub(crate) async fn detach(&self, host: &str, args: &[&str]) -> String {
        let started = self.ok(&[&["run", "--host", host, "--detach"], args].concat()).await;
        assert_eq!(started["type"], "turn_started");
        text(&started["session"])
    }

    pub(crate) async fn log(&self, session: &str) -> Finished {
        let log = self.json(&["log", session]).await;
        log.exits(0);
        log
    }

    /// Waits for the session's first event of this type.
    pub(crate) async fn first(&self, session: &str, kind: &str) -> Value {
        self.spawn(&["log", session, "--follow"]).until(kind).await
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.sealed.project().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    /// Writes a file, and the folders above it. A relative path starts at the project.
    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl ToString) {
        let path = self.sealed.project().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content.to_string()).unwrap();
    }

    /// Changes the user's `config.toml`.
    pub(crate) fn configure_codex(&self, change: impl FnOnce(String) -> String) {
        let path = self.sealed.home().join(".codex/config.toml");
        self.write(&path, change(std::fs::read_to_string(&path).unwrap()));
    }

    /// Runs one turn.
    pub(crate) async fn run(&self, host: &str, args: &[&str]) -> Finished {
        self.json(&[&["run", "--host", host], args].concat()).await
    }

    /// Everything in the store's files.
    pub(crate) fn stored(&self) -> String {
        let read = |suffix| std::fs::read(format!("{}{suffix}", self.store)).unwrap_or_default();
        String::from_utf8_lossy(&["", "-wal"].map(read).concat()).into_owned()
    }

    pub(crate) async fn no_process_is_left(&self) {
        eventually("every process of the seal is gone", || self.sealed.processes().is_empty())
            .await;
    }

    /// Kills the session's worker, and waits until it is gone.
    pub(crate) async fn kill_worker(&self, session: &str) {
        let pid =
            self.ok(&["status", session]).await["worker_pid"].as_u64().expect("a worker") as u32;
        signal(pid as i32, Signal::SIGKILL);
        eventually("the worker is gone", || {
            self.sealed.processes().iter().all(|process| process.pid() != pid)
        })
        .await;
    }
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let command =
            command.arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, stdout, lines: Vec::new() }
    }

    pub(crate) async fn next(&mut self) -> Option<&Value> {
        static SCHEMA: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
            jsonschema::validator_for(
                &serde_json::from_str(include_str!("../../schemas/output.json")).unwrap(),
            )
            .unwrap()
        });
        let line = timeout(HANG_GUARD * 2, self.stdout.next_line()).await;
        let line = line
            .unwrap_or_else(|_| panic!("the command hangs after {:#?}", self.lines))
            .unwrap()?;
        let value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(SCHEMA.is_valid(&value), "not in the schema: {line}");
        self.lines.push(value);
        self.lines.last()
    }

    /// Reads up to the next line of this type.
    pub(crate) async fn until(&mut self, kind: &str) -> Value {
        while let Some(line) = self.next().await {
            if line["type"] == kind {
                return line.clone();
            }
        }
        panic!("no {kind} in {:#?}", self.lines);
    }

    /// Signals its whole process group, as a terminal or a supervisor would.
    pub(crate) fn signal_group(&self, which: Signal) {
        signal(-(self.child.id().unwrap() as i32), which);
    }

    pub(crate) async fn finish(mut self) -> Finished {
        while self.next().await.is_some() {}
        let mut stderr = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).await.unwrap();
        Finished { code: self.child.wait().await.unwrap().code(), lines: self.lines, stderr }
    }
}

impl Finished {
    /// Asserts the exit code, and gives the last line.
    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Value {
        assert_eq!(self.code, Some(code), "{:#}\n{}", Value::from(self.lines.clone()), self.stderr);
        self.lines.last().unwrap_or(&Value::Null)
    }

    /// Asserts a refusal, and gives its message.
    #[track_caller]
    pub(crate) fn refused(&self, exit: i32, code: &str) -> String {
        let last = self.exits(exit);
        assert_eq!((&last["type"], &last["code"]), (&"error".into(), &code.into()), "{last}");
        text(&last["message"])
    }

    pub(crate) fn notices(&self) -> String {
        self.of_type("notice").iter().map(|notice| text(&notice["message"]) + "\n").collect()
    }

    pub(crate) fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.lines.iter().filter(|line| line["type"] == kind).collect()
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

pub(crate) fn signal(pid: i32, which: Signal) {
    kill(Pid::from_raw(pid), which).unwrap();
}

/// The options under which a host runs any command unconfined, with no review left to the test.
pub(crate) fn unconfined(host: &str) -> &'static [&'static str] {
    match host {
        "codex" => &["--approve", "all", "--sandbox", "danger-full-access"],
        _ => &["--approve", "all"],
    }
}
