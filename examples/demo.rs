//! A night's work in small: six fixes by the real hosts, with a scripted model and a kill midway.
//!
//! Run it with `cargo xtask demo`, which installs the hosts and builds `collab`. It checks all that
//! it says, and fails if any of it is untrue. With `--serve`, it then adds work that waits for a
//! person, and serves the page until Ctrl-C.

use std::{env, fs, path::PathBuf, process::Stdio};

use collab_testkit::{HANG_GUARD, Sealed, eventually};
use serde_json::Value;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each subtask, its host and its title.
const FIXES: [(&str, &str, &str); 6] = [
    ("login", "codex", "Fix the login"),
    ("cache", "claude", "Speed up the cache"),
    ("timeout", "codex", "Raise the timeout"),
    ("retries", "claude", "Allow more retries"),
    ("export", "codex", "Add an export command"),
    ("import", "claude", "Add an import command"),
];

/// It fails for a broken file, and if two commands have the same key.
const TEST: &str =
    r#"! grep -H broken -- *.txt && ! grep -h '^key' -- *.txt | sort | uniq -d | grep ."#;

/// What each agent does, in place of a model's judgement. The last waits until the demo lets it go on.
const AGENT: &str = r#"case $1 in
login) echo works > login.txt ;;
cache) echo broken > cache.txt ;;
timeout | retries)
  if grep -q '<<<<<<<' limits.txt; then echo 'timeout=9 retries=9' > limits.txt; else sed -i "s/$1=1/$1=9/" limits.txt; fi ;;
export | import)
  if [ -e $1.txt ]; then echo 'key i' > $1.txt; else echo 'key x' > $1.txt; fi
  until [ $1 = export ] || [ -e "$HOME/go" ]; do sleep 0.1; done ;;
esac"#;

/// Work that waits: two candidates for a person to judge, and what comes after them.
const MORNING: &str = r#"id = "morning"

[land]
into = "main"
check = "sh test.sh"

[budget]
tokens = 2_000

[defaults]
host = "codex"
approve = "all"

[[subtask]]
id = "limits"
title = "Read the limits from a file"
prompt = '''@@run printf 'def read(path):\n    """The limits, by name."""\n    return dict(pair.split("=") for pair in open(path).read().split())\n' > limits.py'''

[[subtask]]
id = "timeouts"
title = "Give up on a slow server"
after = ["limits"]
prompt = '''@@run printf '\n\ndef timeout():\n    return int(read("limits.txt").get("timeout", %s))  # seconds\n' $(($$ % 60)) >> limits.py'''
candidates = [{ host = "codex" }, { host = "claude" }]
judge = "person"

[[subtask]]
id = "docs"
title = "Explain the limits"
after = ["limits"]
prompt = "@@run echo 'Edit limits.txt to change a limit.' > README.md"

[[subtask]]
id = "release"
title = "Write the release notes"
after = ["timeouts", "docs"]
prompt = "@@run echo 'Limits can be set.' > NEWS.md"
"#;

struct Demo {
    sealed: Sealed,
    collab: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let examples = env::current_exe()?.with_file_name("");
    let collab = examples.with_file_name("collab");
    check(collab.exists(), "`collab` is built; run this with `cargo xtask demo`")?;
    let demo = Demo { sealed: Sealed::new(), collab };
    println!("Claude Code and Codex are the real programs, and run real commands.");
    println!(
        "The model is scripted: the prompt `@@run COMMAND` tells it what to do. No account is used."
    );

    println!("\n== 1. Six fixes. One is bad, two conflict, and two fail only together");
    demo.prepare().await?;
    println!("\n$ collab task run night.toml &");
    let mut first = demo.collab(&["task", "run", "night.toml"]).spawn()?;
    tokio::time::timeout(HANG_GUARD, demo.until_midway()).await??;

    println!("\n== 2. The coordinator is killed, and an agent works on");
    first.kill().await?;
    println!("\n$ kill -KILL %1");
    demo.show(&["task", "status", "night"]).await?;
    fs::write(demo.sealed.home().join("go"), "")?;

    println!("\n== 3. The same command goes on");
    demo.show(&["task", "run", "night.toml"]).await?;

    println!("\n== 4. The morning");
    demo.verify().await?;
    println!("\n$ git log --oneline main\n{}", demo.git(&["log", "--oneline", "main"]).await?);
    if env::args().any(|argument| argument == "--serve") {
        println!("\n== 5. The page, with more work that waits for you");
        demo.serve().await?;
    }
    Ok(())
}

impl Demo {
    async fn prepare(&self) -> Result {
        let mut plan =
            "id = \"night\"\nparallel = 6\n\n[land]\ninto = \"main\"\ncheck = \"sh test.sh\"\n\n\
                        [defaults]\napprove = \"all\"\nretries = 1\n"
                .to_owned();
        for (id, host, title) in FIXES {
            plan += &format!(
                "\n[[subtask]]\nid = {id:?}\nhost = {host:?}\ntitle = {title:?}\nprompt = \"@@run sh agent.sh {id}\"\n"
            );
        }
        println!("\n$ cat night.toml\n{plan}");
        let files = [
            ("night.toml", plan.as_str()),
            ("test.sh", TEST),
            ("agent.sh", AGENT),
            ("limits.txt", "timeout=1 retries=1\n"),
        ];
        for (name, content) in files {
            fs::write(self.sealed.project().join(name), content)?;
        }
        self.git(&["add", "--all"]).await?;
        self.git(&["commit", "--message", "Add the project"]).await.map(drop)
    }

    async fn until_midway(&self) -> Result {
        loop {
            let status = self.status().await?;
            let state = |place: usize| &status["subtasks"][place]["state"];
            if state(4) == "completed" && state(5) == "running" {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    async fn verify(&self) -> Result {
        let status = self.status().await?;
        for (row, (id, ..)) in status["subtasks"].as_array().ok_or("no subtasks")?.iter().zip(FIXES)
        {
            let landed = self
                .git(&["log", "--oneline", "--grep", &format!("^Collab-Subtask: {id}$"), "main"])
                .await?;
            check(
                landed.lines().count() == usize::from(id != "cache"),
                "each good fix landed once",
            )?;
            check(row["work"].is_string(), "all work is saved")?;
            let prompts = self.sealed.model().times_prompted(&format!("@@run sh agent.sh {id}"));
            check(row["attempt"] == prompts, "each attempt had one prompt")?;
        }
        println!("✓ five fixes landed once each; the bad one did not, and its work is saved");
        println!("✓ no prompt was sent twice");
        check(
            self.git(&["show", "main:limits.txt"]).await? == "timeout=9 retries=9",
            "the conflict was resolved",
        )?;
        check(self.git(&["show", "main:import.txt"]).await? == "key i", "the clash was mended")?;
        println!("✓ the conflict and the clash went back to their agents, who mended them");

        for tip in self
            .git(&["log", "--walk-reflogs", "--format=%H", "--grep=Collab-Task", "main"])
            .await?
            .lines()
        {
            self.git(&["checkout", "--detach", tip]).await?;
            check(
                Command::from(self.sealed.command("sh")).arg("test.sh").status().await?.success(),
                "main was always green",
            )?;
        }
        println!("✓ every commit that main pointed at passes the check");
        eventually("no process is left", || self.sealed.processes().is_empty()).await;
        println!("✓ no process is left");
        Ok(())
    }

    async fn serve(&self) -> Result {
        // From here on, Ctrl-C ends the server alone, so that the seal is cleaned up.
        let _interrupt = signal(SignalKind::interrupt())?;
        self.git(&["checkout", "main"]).await?;
        fs::write(self.sealed.project().join("morning.toml"), MORNING)?;
        self.show(&["task", "run", "morning.toml", "--detach"]).await?;
        let prompt = "Tag what has landed.\n@@run git tag v0.2.0 main";
        self.show(&["run", "--host", "claude", "--name", "tag", "--detach", prompt]).await?;
        self.show(&["serve"]).await
    }

    fn collab(&self, arguments: &[&str]) -> Command {
        let mut command = Command::from(self.sealed.command(&self.collab));
        command.env("COLLAB_STORE", self.sealed.home().join("collab.db"));
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a command as a person would see it.
    async fn show(&self, arguments: &[&str]) -> Result {
        println!("\n$ collab {}", arguments.join(" "));
        self.collab(arguments).status().await?;
        Ok(())
    }

    async fn status(&self) -> Result<Value> {
        let output = self.collab(&["--json", "task", "status", "night"]).output().await?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    async fn git(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::from(self.sealed.command("git")).args(arguments).output().await?;
        check(output.status.success(), &format!("git {arguments:?} succeeds"))?;
        Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
    }
}

fn check(holds: bool, claim: &str) -> Result {
    if holds { Ok(()) } else { Err(format!("this is not true: {claim}").into()) }
}
