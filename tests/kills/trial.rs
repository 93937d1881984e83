//! One session on a real host, the means to kill its processes, and the witnesses.

use std::{env, fs, path::Path};

use collab_testkit::{Sealed, eventually};
use harness_collab::{
    Acp, Catalog, Claude, Codex, Ending, Event, Outcome, Sandbox, Scope, Session, Settings, Sqlite,
    Turn, WorkerProgram,
    host::{Host, IntoHost},
    process::{Liveness, ProcessId},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::owner::{STORE, TRAP, TRAPPED};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Victim {
    Owner,
    Host,
    Both,
}

pub(crate) const VICTIMS: [Victim; 3] = [Victim::Owner, Victim::Host, Victim::Both];

pub(crate) struct Trial {
    pub sealed: Sealed,
    pub session: Session,
    /// Whether the host's files can show that a turn ended.
    pub has_history: bool,
    store: Sqlite,
    /// The prompts whose turns completed, which the model must go on seeing.
    context: Vec<String>,
}

/// A prompt whose command leaves a mark and an escaped process, and whose answer can be searched for.
pub(crate) struct Job {
    pub prompt: String,
    number: u64,
}

impl Job {
    pub(crate) fn command(number: u64, then: &str) -> Self {
        let escape = "(setsid sleep 3000 >/dev/null 2>&1 &)";
        Self {
            prompt: format!(
                "@@run echo {number} >> marks; {escape}; {then}; echo answer-$((0+{number}))."
            ),
            number,
        }
    }

    pub(crate) fn held(number: u64) -> Self {
        Self { prompt: format!("@@hold gate-{number}"), number }
    }

    fn answer(&self) -> String {
        if self.prompt.starts_with("@@run") {
            format!("answer-{}.", self.number)
        } else {
            "holding released".to_owned()
        }
    }
}

impl Trial {
    pub(crate) async fn new(host: &str) -> Self {
        let agent = Acp::built_in().find(|agent| agent.name() == host);
        let has_history = agent.is_none();
        let sealed = if has_history { Sealed::new() } else { Sealed::new().with_acp_agent(host) };
        let store = Sqlite::open(sealed.home().join(STORE)).await.unwrap();
        let host = match (agent, host) {
            (Some(agent), _) => agent.env_clear().envs(sealed.env()).into_host(),
            (_, "claude") => Claude::new().env_clear().envs(sealed.env()).into_host(),
            _ => Codex::new()
                .sandbox(Sandbox::DangerFullAccess)
                .approval_policy(harness_collab::ApprovalPolicy::Untrusted)
                .env_clear()
                .envs(sealed.env())
                .into_host(),
        };
        // Killed while it sets up a new home, Codex may refuse to start there again.
        if host.name() == "codex" {
            host.models().await.unwrap();
        }
        let worker = WorkerProgram::new(env::current_exe().unwrap()).arg("--serve");
        let session = Session::builder(host, store.clone())
            .cwd(sealed.project())
            .detach(worker)
            .await
            .unwrap();
        Self { sealed, session, has_history, store, context: Vec::new() }
    }

    pub(crate) fn set_trap(&self, trap: &str) {
        fs::write(self.sealed.home().join(TRAP), trap).unwrap();
    }

    pub(crate) async fn trapped(&self) {
        eventually("the owner reaches the trap", || self.sealed.home().join(TRAPPED).exists())
            .await;
    }

    pub(crate) fn open_trap(&self) {
        let _ = fs::remove_file(self.sealed.home().join(TRAPPED));
    }

    /// The session's worker and latest host, as far as they run.
    pub(crate) async fn find(&self, victim: Victim) -> Vec<ProcessId> {
        let status = self.session.status().await.unwrap();
        let owner = status
            .worker_pid
            .and_then(|pid| ProcessId::of(pid).ok())
            .filter(|_| victim != Victim::Host);
        let (mut events, mut host) = (self.session.events(0), None);
        while let Some(entry) = events.next().await.unwrap() {
            if let Event::HostStarted { tree, .. } = entry.event {
                host = Some(tree.identity().unwrap().leader().clone())
                    .filter(|_| victim != Victim::Owner);
            }
        }
        host.into_iter().chain(owner).collect()
    }

    /// Says whether any of them was alive.
    pub(crate) fn kill(processes: &[ProcessId]) -> bool {
        let alive = processes.iter().filter(|process| process.liveness() == Liveness::Alive);
        alive
            .filter(|process| kill(Pid::from_raw(process.pid() as i32), Signal::SIGKILL).is_ok())
            .count()
            > 0
    }

    /// Runs a plain turn, and checks that the model sees every turn that completed before it.
    pub(crate) async fn say(&mut self, word: &str, settings: Settings) {
        let prompt = format!("@@say {word}");
        let turn: Turn = self.session.send_with(prompt.as_str(), settings).await.unwrap();
        let outcome = turn.outcome().await.unwrap();
        assert_eq!(outcome.text(), word, "{outcome:?}");
        self.check_context(&prompt);
        self.context.push(prompt);
    }

    fn check_context(&self, prompt: &str) {
        let requests = self.sealed.model().requests();
        let request = requests.iter().find(|request| request.directive() == Some(prompt)).unwrap();
        for earlier in &self.context {
            assert_eq!(
                request.directives().iter().filter(|seen| *seen == earlier).count(),
                1,
                "{earlier} in {prompt}"
            );
        }
    }

    /// How often the job's command has run.
    pub(crate) fn runs(&self, job: &Job) -> usize {
        let marks = fs::read_to_string(self.sealed.project().join("marks")).unwrap_or_default();
        marks.lines().filter(|mark| *mark == job.number.to_string()).count()
    }

    /// How often the job's prompt has reached the model.
    pub(crate) fn sends(&self, job: &Job) -> usize {
        let requests = self.sealed.model().requests();
        requests
            .iter()
            .filter(|request| request.directive() == Some(&job.prompt) && !request.after_tool())
            .count()
    }

    /// Holds a turn's outcome against the model's log, the command's marks and the host's own files.
    pub(crate) fn judge(&mut self, job: &Job, outcome: &Outcome) {
        assert!(
            self.sends(job) <= 1 && self.runs(job) <= 1,
            "{} sends, {} runs",
            self.sends(job),
            self.runs(job)
        );
        match outcome.ending {
            Ending::Completed => {
                assert!(outcome.text().contains(&job.answer()), "{outcome:?}");
                assert_eq!((self.sends(job), self.runs(job)), (1, 1));
                self.check_context(&job.prompt);
                self.context.push(job.prompt.clone());
            }
            Ending::Lost => {
                assert_eq!(outcome.text(), "");
                assert!(!self.host_recorded_the_end(job), "a finished turn was called lost");
            }
            _ => panic!("nothing interrupted or failed this turn: {outcome:?}"),
        }
    }

    /// Read without the adapters, whose reading is under test.
    pub(crate) fn host_recorded_the_end(&self, job: &Job) -> bool {
        fn search(path: &Path, answer: &str) -> bool {
            if let Ok(entries) = fs::read_dir(path) {
                return entries.flatten().any(|entry| search(&entry.path(), answer));
            }
            let is_end = |line: &str| {
                line.contains(r#""type":"task_complete""#)
                    || line.contains(r#""stop_reason":"end_turn""#)
            };
            let content = fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&content)
                .lines()
                .any(|line| line.ends_with('}') && is_end(line) && line.contains(answer))
        }
        [".claude/projects", ".codex/sessions"]
            .iter()
            .any(|folder| search(&self.sealed.home().join(folder), &job.answer()))
    }

    /// Stops the session, and checks the proof against the process table.
    pub(crate) async fn stop(&self) {
        let report = self.session.stop().await.unwrap();
        assert!(report.stopped() && report.scope() == Scope::Contained, "{report:?}");
        let survivors = self.sealed.processes();
        assert!(
            survivors.iter().all(|process| !process.command().starts_with("sleep")),
            "{survivors:?}"
        );
    }

    pub(crate) async fn finish(self) {
        self.stop().await;
        eventually("no process is left", || self.sealed.processes().is_empty()).await;
        Catalog::new(self.store).verify(self.session.id()).await.unwrap();
    }
}
