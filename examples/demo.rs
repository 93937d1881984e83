//! The whole product in a scratch repository, on the real hosts with a scripted model.
//!
//! Run it with `cargo xtask demo`, which installs the hosts and builds `collab`. It checks all that
//! it says, and fails if any of it is untrue.

use std::{
    env, fs,
    path::PathBuf,
    process::{Output, Stdio},
};

use collab_testkit::{Sealed, eventually};
use serde_json::Value;
use tokio::process::Command;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Each prompt is a directive to the scripted model. A held turn stays open until it is released.
const PLAN: &str = r#"id = "demo"

[[subtask]]
id = "api"
host = "codex"
prompt = "@@run echo api >> api.txt"
writes = ["api.txt"]
sandbox = "danger-full-access"
approve = "all"
check = "grep -q api api.txt"

[[subtask]]
id = "design"
host = "claude"
prompt = "@@hold design"
reads = ["docs"]

[[subtask]]
id = "ui"
host = "claude"
after = ["api", "design"]
prompt = "@@run echo ui >> ui.txt"
writes = ["ui.txt"]
approve = "all"

[[subtask]]
id = "review"
host = "codex"
after = ["ui"]
reads = ["."]
prompt = "@@say Looks good."
"#;

struct Demo {
    sealed: Sealed,
    collab: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let collab = env::current_exe()?
        .parent()
        .and_then(|examples| examples.parent())
        .ok_or("no build folder")?
        .join("collab");
    check(collab.exists(), "`collab` is built; run this with `cargo xtask demo`")?;
    let demo = Demo { sealed: Sealed::new(), collab };
    println!("Claude Code and Codex are the real programs, and run real commands.");
    println!(
        "The model is scripted: a prompt such as `@@run COMMAND` tells it what to do. No account is used."
    );

    println!("\n== 1. Each host asks before it runs a command");
    demo.approval("claude", &[]).await?;
    demo.approval("codex", &["--approval-policy", "untrusted", "--sandbox", "danger-full-access"])
        .await?;
    println!("\n== 2. They share a plan, and its coordinator is killed midway");
    demo.plan().await?;
    println!("\n== 3. The journal");
    demo.journal().await
}

impl Demo {
    async fn approval(&self, host: &str, options: &[&str]) -> Result {
        let (file, prompt) = (
            self.sealed.project().join(format!("{host}.txt")),
            format!("@@run echo hello > {host}.txt"),
        );
        let session = self
            .show(&[&["run", "--host", host, "--detach"], options, &[&prompt]].concat())
            .await?;
        let session = session.trim();
        let review = self
            .until(&["status", session], |status| {
                status["reviews"][0]["review"].as_str().map(str::to_owned)
            })
            .await?;
        self.show(&["status", session]).await?;
        check(!file.exists(), "the command has not run yet")?;
        self.show(&["answer", session, &review, "accept"]).await?;
        self.json(&["wait", session]).await?;
        check(fs::read_to_string(&file)? == "hello\n", "the command ran once it was approved")?;
        println!("✓ {host} wrote {host}.txt only after the approval");
        Ok(())
    }

    async fn plan(&self) -> Result {
        fs::write(self.sealed.project().join("plan.toml"), PLAN)?;
        println!("\n$ collab task run plan.toml &");
        let mut first = self.command(&["task", "run", "plan.toml"]).spawn()?;
        self.sealed.model().wait_for_prompt("@@hold design").await;
        let is_midway = |status: &Value| {
            status["subtasks"][0]["state"] == "completed"
                && status["subtasks"][1]["state"] == "running"
        };
        self.until(&["task", "status", "demo"], |status| is_midway(status).then_some(())).await?;
        first.kill().await?;
        println!("\n$ kill -KILL %1");
        self.show(&["task", "status", "demo"]).await?;
        let status = &self.json(&["task", "status", "demo"]).await?[0];
        check(
            is_midway(status) && status["coordinator_pid"].is_null(),
            "an agent works on with no coordinator",
        )?;

        self.sealed.model().release("design");
        self.show(&["task", "run", "plan.toml"]).await?;
        let status = &self.json(&["task", "status", "demo"]).await?[0];
        check(
            status["state"] == "completed" && status["owner_epoch"] == 2,
            "a second coordinator finished",
        )
    }

    async fn journal(&self) -> Result {
        self.show(&["task", "log", "demo"]).await?;
        self.show(&["verify"]).await?;
        println!();
        let (log, status) = (
            self.json(&["task", "log", "demo"]).await?,
            self.json(&["task", "status", "demo"]).await?,
        );
        for subtask in status[0]["subtasks"].as_array().ok_or("no subtasks")? {
            let (id, session) = (
                subtask["id"].as_str().ok_or("no id")?,
                subtask["session"].as_str().ok_or("no session")?,
            );
            let envelopes = log.iter().map(|line| &line["envelope"]);
            let assigned =
                envelopes.filter(|sent| sent["subtask"] == id && sent["type"] == "ASSIGN").count();
            let events = self.json(&["log", session]).await?;
            let turns = events.iter().filter(|event| event["type"] == "turn_started").count();
            let stop =
                events.iter().rfind(|event| event["type"] == "stopped").ok_or("no stop proof")?;
            check(
                assigned == 1 && turns == 1 && stop["stopped"] == true,
                "one attempt, one turn and a stop proof",
            )?;
            println!("✓ {id}: assigned once, one turn, stopped with the proof {}", stop["scope"]);
        }
        for prompt in PLAN.lines().filter_map(|line| line.strip_prefix("prompt = ")) {
            check(
                self.sealed.model().times_prompted(prompt.trim_matches('"')) == 1,
                "each prompt reached the model once",
            )?;
        }
        for name in ["api", "ui"] {
            let written = fs::read_to_string(self.sealed.project().join(format!("{name}.txt")))?;
            check(written == format!("{name}\n"), "each command ran once")?;
        }
        println!("✓ each prompt reached the model once, and each command ran once");
        eventually("no process is left", || self.sealed.processes().is_empty()).await;
        println!("✓ no process is left");
        Ok(())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::from(self.sealed.command(&self.collab));
        command.env("COLLAB_STORE", self.sealed.home().join("collab.db"));
        command.args(args).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a command as a person would see it, and gives its stdout.
    async fn show(&self, args: &[&str]) -> Result<String> {
        let quote =
            |arg: &&str| if arg.contains(' ') { format!("'{arg}'") } else { (*arg).to_owned() };
        println!("\n$ collab {}", args.iter().map(quote).collect::<Vec<_>>().join(" "));
        let stdout = succeeded(
            self.command(args).stdout(Stdio::piped()).spawn()?.wait_with_output().await?,
        )?;
        print!("{stdout}");
        Ok(stdout)
    }

    async fn json(&self, args: &[&str]) -> Result<Vec<Value>> {
        let stdout = succeeded(self.command(args).arg("--json").output().await?)?;
        Ok(stdout.lines().map(serde_json::from_str).collect::<serde_json::Result<_>>()?)
    }

    /// Repeats a command until its one line has what is wanted.
    async fn until<T>(&self, args: &[&str], wanted: impl Fn(&Value) -> Option<T>) -> Result<T> {
        let asking = async {
            loop {
                if let Some(found) = self.json(args).await?.first().and_then(&wanted) {
                    return Ok(found);
                }
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(collab_testkit::HANG_GUARD, asking).await?
    }
}

fn succeeded(Output { status, stdout, .. }: Output) -> Result<String> {
    let stdout = String::from_utf8(stdout)?;
    if status.success() {
        Ok(stdout)
    } else {
        Err(format!("collab ended with {status}: {stdout}").into())
    }
}

fn check(holds: bool, claim: &str) -> Result {
    if holds { Ok(()) } else { Err(format!("this is not true: {claim}").into()) }
}
