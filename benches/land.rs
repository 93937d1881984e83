//! The landing queue beside mergetrain, and the reuse of a worktree beside `git worktree add`.
//!
//! It installs mergetrain in Cargo's target directory, which needs `python3` with `venv` and `pip`.
//! An argument picks the parts to run: `queue`, `history` or `worktree`.

use std::{
    fmt::Write as _,
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::{Duration, Instant},
};

use collab_git::{LandSettings, Landing, Repository};
use harness_collab::Sqlite;
use tempfile::TempDir;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const MERGETRAIN: &str = "mergetrain==3.7.1";
const CHANGES: usize = 32;
const FILES: usize = 5_000;
const MANY_FILES: usize = 50_000;
const LONG_HISTORY: usize = 100_000;
const CHECK: &str =
    "echo >>$HOME/checks; sleep 1; test ! -e bad && ! { test -e left && test -e right; }";
/// The changes that add a file of this name, where the others edit one.
const CASES: [(&str, &[(usize, &str)]); 3] = [
    ("all green", &[]),
    ("one is red", &[(20, "bad")]),
    ("two fail only together", &[(5, "left"), (20, "right")]),
];

struct Project(TempDir);

struct Measured {
    landed: String,
    checks: usize,
    outside: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let parts: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    if wants("queue") {
        queue()?;
    }
    if wants("history") {
        println!(
            "\nAll green, on the checked-out branch\n\n| commits before | landed, checks, seconds outside checks |\n|---|---|"
        );
        for history in [1, LONG_HISTORY] {
            println!("| {history} | {} |", Project::new(FILES, history, &[])?.collab(false)?);
        }
    }
    if wants("worktree") {
        worktree().await?;
    }
    Ok(())
}

fn queue() -> Result {
    let mergetrain = install_mergetrain()?;
    println!(
        "\n{CHANGES} changes, {FILES} files, a check of one second: landed, checks, seconds outside checks\n"
    );
    println!(
        "| case | {MERGETRAIN} | collab, pushing | its share | collab, on the checked-out branch |\n|---|---|---|---|---|"
    );
    for (case, odd) in CASES {
        let theirs = Project::new(FILES, 1, odd)?.mergetrain(&mergetrain)?;
        let pushing = Project::new(FILES, 1, odd)?.collab(true)?;
        let local = Project::new(FILES, 1, odd)?.collab(false)?;
        println!(
            "| {case} | {theirs} | {pushing} | {:.2} | {local} |",
            pushing.outside / theirs.outside
        );
    }
    Ok(())
}

async fn worktree() -> Result {
    let project = Project::new(MANY_FILES, 1, &[])?;
    let repository = Repository::open_with_env(project.path("project"), project.env()).await?;
    let mut settings = LandSettings::new("true");
    settings.into = Some("main".into());
    let store = Sqlite::open(project.path("collab.db")).await?;
    let landing =
        Landing::builder(store, &repository, project.path("data"), settings).open("bench").await?;

    let mut times = [const { Vec::new() }; 4];
    for round in 0..6 {
        let mut clock = Instant::now();
        let mut lap =
            |row: usize| times[row].push(std::mem::replace(&mut clock, Instant::now()).elapsed());
        project.sh(&format!("git worktree add -q --detach ../plain-{round}"))?;
        lap(0);
        let worktree = landing.worktree(&round.to_string()).await?;
        lap(1);
        fs::write(worktree.path().join(file(round + 100)), "edited")?;
        worktree.save("1").await?;
        lap(2);
        worktree.release().await?;
        lap(3);
        project
            .sh(&format!("git merge -q --no-edit change-{round}; rm -rf ../plain-{round}; sync"))?;
    }
    println!(
        "\n{MANY_FILES} files: the first time, and the median of five more\n\n| step | first, ms | later, ms |\n|---|---|---|"
    );
    for (step, times) in
        ["`git worktree add`", "a worktree is ready", "saving", "releasing"].iter().zip(&mut times)
    {
        times[1..].sort();
        println!("| {step} | {} | {} |", times[0].as_millis(), times[3].as_millis());
    }
    Ok(())
}

fn install_mergetrain() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mergetrain");
    succeeded(Command::new("python3").args(["-m", "venv"]).arg(&folder).output()?)?;
    let install = ["install", "--quiet", "--only-binary=:all:", MERGETRAIN];
    succeeded(Command::new(folder.join("bin/pip")).args(install).output()?)?;
    Ok(folder.join("bin/mergetrain"))
}

fn succeeded(output: Output) -> Result<String> {
    if !output.status.success() {
        return Err(format!("{output:?}").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn file(number: usize) -> String {
    format!("src/{}/{number}.txt", number % 100)
}

impl Project {
    /// `main` is checked out and pushed, and has a branch for each change.
    fn new(files: usize, history: usize, odd: &[(usize, &str)]) -> Result<Self> {
        let project = Self(tempfile::tempdir()?);
        let commit = |branch: &str, time: usize| {
            format!(
                "commit refs/heads/{branch}\ncommitter T <t@example.com> {} +0000\ndata 1\nx\n",
                1_700_000_000 + time
            )
        };
        let put =
            |path: &str, text: &str| format!("M 644 inline {path}\ndata {}\n{text}\n", text.len());
        let mut stream: String = (1..history)
            .map(|time| commit("main", time) + &put("old", &time.to_string()))
            .collect();
        stream += &commit("main", history);
        stream.extend(
            (0..files).map(|number| put(&file(number), &format!("line {number}\n").repeat(20))),
        );
        let gates = format!("gates:\n  - name: check\n    run: '{CHECK}'\n");
        let reuse = "deploy:\n  reuse:\n    enabled: true\n";
        stream += &put(
            ".mergetrain.yaml",
            &format!("version: 2\nproject:\n  name: bench\n{gates}{reuse}"),
        );
        stream += &put(".gitignore", ".mergetrain/\n");
        for change in 0..CHANGES {
            let path = odd.iter().find(|it| it.0 == change).map_or(file(change), |it| it.1.into());
            let commit = commit(&format!("change-{change}"), history + 1);
            write!(stream, "{commit}from refs/heads/main\n{}", put(&path, "changed\n"))?;
        }
        fs::write(project.path("stream"), stream)?;
        fs::write(project.path(".gitconfig"), "[user]\nname = T\nemail = t@example.com\n")?;
        fs::create_dir(project.path("project"))?;
        project.sh("git init -q -b main; git fast-import --quiet <../stream; git reset -q --hard
            git clone -q --bare --single-branch . ../origin; git remote add origin ~/origin; git fetch -q
            sleep 1; git status; sync")?;
        Ok(project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn env(&self) -> [(&'static str, std::ffi::OsString); 3] {
        let path = std::env::var_os("PATH").unwrap_or_default();
        [("HOME", self.0.path().into()), ("PATH", path), ("GIT_CONFIG_NOSYSTEM", "1".into())]
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env()).current_dir(self.path("project"));
        command
    }

    fn sh(&self, script: &str) -> Result<String> {
        succeeded(self.command("sh").args(["-ec", script]).output()?)
    }

    /// The whole command is timed, with a new store and no worktree yet.
    fn collab(&self, pushing: bool) -> Result<Measured> {
        let mut command = self.command(env!("CARGO_BIN_EXE_collab"));
        command.args(["land", "--into", "main", "--check", CHECK]);
        command
            .args(pushing.then_some("--remote=origin"))
            .args((0..CHANGES).map(|it| format!("change-{it}")));
        let began = Instant::now();
        command.output()?;
        self.measured(began.elapsed(), if pushing { "../origin" } else { "." })
    }

    /// Queueing is not timed. It shows a plan, and pushes when it is given that plan's id.
    fn mergetrain(&self, program: &Path) -> Result<Measured> {
        let enqueue = format!(
            "git checkout -q $it; {} enqueue --task $it --branch $it --worktree $PWD",
            program.display()
        );
        self.sh(&format!(
            "for n in $(seq 0 {}); do it=change-$n; {enqueue}; done; git checkout -q main; sync",
            CHANGES - 1
        ))?;
        let began = Instant::now();
        for _ in 0..2 {
            let shown = self.command(program).args(["deploy", "--json"]).output()?;
            if let Some(plan) =
                serde_json::from_slice::<serde_json::Value>(&shown.stdout)?["deploy_plan_sha"]
                    .as_str()
            {
                succeeded(
                    self.command(program)
                        .args(["deploy", "--json", "--expected-plan", plan])
                        .output()?,
                )?;
                break;
            }
        }
        self.measured(began.elapsed(), "../origin")
    }

    fn measured(&self, time: Duration, target: &str) -> Result<Measured> {
        let landed = self.sh(&format!(
            "git branch --list 'change-*' --merged $(git -C {target} rev-parse main) | wc -l"
        ))?;
        let checks = fs::read(self.path("checks"))?.len();
        Ok(Measured { landed, checks, outside: time.as_secs_f64() - checks as f64 })
    }
}

impl std::fmt::Display for Measured {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}, {:.2}", self.landed, self.checks, self.outside)
    }
}
