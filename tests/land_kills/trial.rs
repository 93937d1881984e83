//! A scratch project, landers that are started in it, and what must hold when the last has ended.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    process::{Child, Stdio},
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use collab_git::LandOutcome;
use collab_testkit::{HANG_GUARD, Sealed};

use crate::{lander, plan};

const PROJECT: &str =
    "git config --global user.name Tester; git config --global user.email tester@example.com
    git config --global core.logAllRefUpdates true; git checkout -qB main; mkdir ~/bin
    touch shared notes ~/passed; git add .; git commit -qm Mine; echo uncommitted >notes";

static TALLY: Mutex<BTreeMap<&str, u64>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Target {
    CheckedOut,
    Branch,
    Remote,
}

/// The process that lands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Runner {
    Lander,
    Coordinator,
}

pub(crate) struct Trial {
    pub sealed: Sealed,
    runner: Runner,
    target: Target,
    names: &'static [&'static str],
}

pub(crate) fn count(what: &'static str) {
    *TALLY.lock().unwrap().entry(what).or_default() += 1;
}

pub(crate) fn print_tally() {
    TALLY.lock().unwrap().iter().for_each(|(what, times)| println!("{times:>6} {what}"));
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < HANG_GUARD * 2, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

impl Trial {
    pub(crate) fn new(runner: Runner, target: Target, names: &'static [&'static str]) -> Self {
        let trial = Self { sealed: Sealed::new(), runner, target, names };
        trial.sh(PROJECT);
        trial.sh(match target {
            Target::CheckedOut => "true",
            Target::Branch => "git checkout -qb side",
            Target::Remote => "git clone -q --bare . ~/origin; git remote add origin ~/origin",
        });
        trial
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let output = self.sealed.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Runs a script in the repository that has the target.
    #[track_caller]
    fn at_target(&self, script: &str) -> String {
        self.sh(&format!(
            "{}{script}",
            if self.target == Target::Remote { "cd ~/origin; " } else { "" }
        ))
    }

    pub(crate) fn start(&self) -> Child {
        let mut command = self.sealed.command(env::current_exe().unwrap());
        command.args(["--lander", if self.target == Target::Remote { "origin" } else { "-" }]);
        command.args(self.names);
        if self.runner == Runner::Coordinator {
            command = plan::coordinator(self, self.target, self.names);
        }
        let path = self.sealed.env().into_iter().find(|(name, _)| name == "PATH").unwrap().1;
        command.env("PATH", format!("{}/bin:{path}", self.sealed.home().display()));
        let said = File::create(self.sealed.home().join("said")).unwrap();
        command.stdin(Stdio::null()).stdout(said.try_clone().unwrap()).stderr(said).spawn().unwrap()
    }

    /// Has the agents work with no coordinator, so that the kills fall on saving and landing.
    pub(crate) fn let_agents_work(&self) {
        let mut coordinator = self.start();
        let prompted = || self.sealed.model().requests().len() >= self.names.len();
        wait_until("every agent has begun", prompted);
        coordinator.kill().unwrap();
        coordinator.wait().unwrap();
        self.wait_for_quiet();
    }

    /// Waits for a lander, and says whether it finished. One that was not killed may only stop for
    /// a lock that nobody could prove to be its own, or for a kill on the remote's side.
    pub(crate) fn reap(&self, mut lander: Child) -> bool {
        wait_until("the lander ends", || lander.try_wait().unwrap().is_some());
        let status = lander.wait().unwrap();
        // A plan with a bad change fails.
        let has_ended = status.code() == Some(i32::from(self.runner == Runner::Coordinator));
        if has_ended || status.signal().is_some() {
            return has_ended;
        }
        let said = fs::read_to_string(self.sealed.home().join("said")).unwrap();
        self.wait_for_quiet();
        let empty = "cd $(git rev-parse --git-dir); find HEAD.lock refs/heads -name '*.lock'";
        if self.target == Target::Remote {
            self.at_target(&format!("{empty} -delete 2>/dev/null || true"));
            count("stops for a kill on the remote's side");
        } else {
            assert!(said.contains("stuck") && said.contains(".lock"), "{said}");
            self.sh(&format!("{empty} -empty -delete 2>/dev/null || true"));
            count("stops for an empty lock, which a person then removed");
        }
        false
    }

    pub(crate) fn wait_for_quiet(&self) {
        wait_until("no process is left", || self.sealed.processes().is_empty());
    }

    /// The user commits to the target, after removing the lock that git complains of.
    pub(crate) fn move_on(&self) {
        self.wait_for_quiet();
        self.at_target(match self.target {
            Target::CheckedOut => "rm -f .git/index.lock; git commit -qm Mine --allow-empty --only || true",
            _ => "git update-ref refs/heads/main $(git commit-tree -m Mine -p main main^{tree}) || true",
        });
    }

    /// Lets a lander finish, and checks the promises.
    pub(crate) fn finish(&self) {
        assert!((0..=self.names.len()).any(|_| self.reap(self.start())), "it never finishes");
        self.wait_for_quiet();

        let passed = self.sh("cat ~/passed");
        for tip in self.at_target("git log -g --format='%H %s' main").lines() {
            let (commit, subject) = tip.split_once(' ').unwrap();
            assert!(
                ["Start", "Mine"].contains(&subject) || passed.contains(commit),
                "{tip} was the tip, unchecked"
            );
        }
        let (history, mut failed) = (self.at_target("git log --format='%H %s' main"), Vec::new());
        let ends = match self.runner {
            Runner::Coordinator => plan::ends(self),
            Runner::Lander => {
                self.names.iter().map(|name| lander::end(self.sealed.home(), name)).collect()
            }
        };
        for (name, (outcome, work)) in self.names.iter().zip(ends) {
            let holding: Vec<_> =
                history.lines().filter(|line| line.ends_with(&format!(" {name}"))).collect();
            match outcome {
                LandOutcome::Landed { commit } => {
                    assert_eq!(holding, [format!("{commit} {name}")]);
                    assert!(
                        self.at_target(&format!("git show main:{name}")) == name.repeat(20_000)
                    );
                }
                LandOutcome::Failed { .. } if holding.is_empty() => failed.push(*name),
                outcome => panic!("{name}: {outcome:?}, and the history is\n{history}"),
            }
            assert!(self.sh(&format!("git show {work}:{name}")) == name.repeat(20_000));
        }
        if self.names.contains(&"bad") {
            assert!(matches!(failed[..], ["bad", "left" | "right"]), "{failed:?}");
        } else {
            assert_eq!(failed, [""; 0]);
        }
        assert_eq!(self.at_target("git show main:shared"), "one two");
        assert_eq!(self.sh("git status --short; cat notes"), " M notes\nuncommitted");
        assert_eq!(
            self.sh("git fsck --no-dangling; ls .git | grep -e lock -e collab- || true"),
            ""
        );
    }
}
