//! Plans, through `collab task` on the real hosts.

#[cfg(feature = "acp")]
mod acp;
mod background;
mod claims;
mod commands;
mod crashes;
mod file;
#[cfg(feature = "postgres")]
mod fleet;
mod format_1;
mod in_place;
mod landing;
mod overnight;
mod people;
mod running;
mod steering;
mod teams;

use std::{fs, time::Duration};

use collab_testkit::HANG_GUARD;
use harness_collab::{WorkerProgram, open_existing_store, plan::PlanRunner};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::collab::{Collab, Finished, Running, text};

/// A subtask whose host runs any command unconfined. `keys` are more lines of TOML.
pub(crate) fn subtask(id: &str, host: &str, prompt: &str, keys: &str) -> String {
    let sandbox = if host == "codex" { "sandbox = 'danger-full-access'\n" } else { "" };
    asking(id, host, prompt, &format!("approve = 'all'\n{sandbox}{keys}"))
}

/// A subtask whose host asks before it writes.
pub(crate) fn asking(id: &str, host: &str, prompt: &str, keys: &str) -> String {
    format!("\n[[subtask]]\nid = '{id}'\nhost = '{host}'\nprompt = {}\n{keys}\n", json!(prompt))
}

/// One subtask of a `task` line.
#[track_caller]
pub(crate) fn row<'a>(status: &'a Value, id: &str) -> &'a Value {
    let mut rows = status["subtasks"].as_array().into_iter().flatten();
    rows.find(|row| row["id"] == id).unwrap_or_else(|| panic!("no {id} in {status:#}"))
}

/// A subtask's state, its attempt, and whether it holds its claims.
#[track_caller]
pub(crate) fn standing<'a>(status: &'a Value, id: &str) -> (&'a str, u64, bool) {
    let row = row(status, id);
    (row["state"].as_str().unwrap(), row["attempt"].as_u64().unwrap(), row["claims_held"] == true)
}

impl Collab {
    /// Runs git in the project, and gives its output.
    #[track_caller]
    pub(crate) fn git(&self, arguments: &[&str]) -> String {
        let output = self.sealed.command("git").args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "git {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    /// Puts these files into the project's one commit. Plans are ignored.
    pub(crate) fn repository(&self, files: &[(&str, &str)]) {
        for (name, content) in [(".gitignore", "*.toml\n")].iter().chain(files) {
            fs::write(self.file(name), content).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--amend", "--no-edit"]);
    }

    /// Writes `TASK.toml` into the project. `rest` follows the id.
    pub(crate) fn plan(&self, task: &str, rest: &[String]) {
        fs::write(self.file(&format!("{task}.toml")), format!("id = '{task}'\n{}", rest.concat()))
            .unwrap();
    }

    pub(crate) fn start_plan(&self, task: &str) -> Running {
        self.spawn(&["task", "run", &format!("{task}.toml")])
    }

    pub(crate) async fn run_plan(&self, task: &str) -> Finished {
        self.start_plan(task).finish().await
    }

    /// Waits until a subtask's row passes a test, and gives the row.
    pub(crate) async fn until_row(
        &self,
        task: &str,
        id: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        let deadline = Instant::now() + HANG_GUARD;
        // Starting the command for each look would take the processor from what is awaited.
        let look = async || {
            let store = open_existing_store(&self.store).await.ok()??;
            let plans = PlanRunner::new(store, WorkerProgram::new("false"));
            Some(json!(plans.status(&task.parse().unwrap()).await.ok()?))
        };
        loop {
            let status = look().await.unwrap_or_default();
            let mut rows = status["subtasks"].as_array().into_iter().flatten();
            if let Some(row) = rows.find(|row| row["id"] == id && wanted(row)) {
                return row.clone();
            }
            assert!(Instant::now() < deadline, "still waiting for {id}: {status:#}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until a subtask's note has these words.
    pub(crate) async fn until_note(&self, task: &str, id: &str, words: &str) -> Value {
        self.until_row(task, id, |row| {
            row["note"].as_str().is_some_and(|note| note.contains(words))
        })
        .await
    }

    /// The envelopes that took effect, each as `TYPE subtask`.
    pub(crate) async fn story(&self, task: &str) -> Vec<String> {
        let log = self.json(&["task", "log", task]).await;
        log.exits(0);
        let applied = log
            .lines
            .iter()
            .filter(|line| line["verdict"] == "applied")
            .map(|line| &line["envelope"]);
        applied
            .map(|sent| {
                format!("{} {}", text(&sent["type"]), sent["subtask"].as_str().unwrap_or("-"))
            })
            .collect()
    }

    /// The whole prompts that had this line, in order.
    pub(crate) fn prompts(&self, line: &str) -> Vec<String> {
        let requests = self.sealed.model().requests();
        let prompted = requests.iter().filter(|request| request.is_prompted_by(line));
        prompted.map(|request| request.prompt().to_owned()).collect()
    }
}

/// Asserts that the story has these lines in this order, among others.
#[track_caller]
pub(crate) fn in_order(story: &[String], lines: &[&str]) {
    let mut rest = story.iter();
    assert!(lines.iter().all(|line| rest.any(|told| told == line)), "{lines:?} in {story:#?}");
}
