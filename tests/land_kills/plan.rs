//! The six changes as a plan, for `collab task run` and real agents.

use std::{fs, process::Command};

use collab_git::LandOutcome;
use serde_json::Value;

use crate::{
    lander::CHECK,
    trial::{Target, Trial},
};

/// The lander's edit, as an agent makes it.
const EDIT: &str = r#"yes $1 | head -n 20000 | tr -d '\n' >$1
case $1 in one | two) grep -q '<<<' shared && printf 'one two' >shared || printf $1 >shared; esac"#;

pub(crate) fn coordinator(trial: &Trial, target: Target, names: &[&str]) -> Command {
    let home = trial.sealed.home();
    let remote = if target == Target::Remote { "remote = 'origin'" } else { "" };
    let subtask = |name| {
        format!("[[subtask]]\nid = '{name}'\ntitle = '{name}'\nprompt = '@@run sh ~/edit {name}'\n")
    };
    let plan = format!(
        "id = 'night'\nparallel = 6\n[defaults]\nhost = 'codex'\ncwd = {:?}\n\
         [land]\ninto = 'main'\ncheck = '''{CHECK}'''\n{remote}\n{}",
        trial.sealed.project(),
        names.iter().map(subtask).collect::<String>()
    );
    if !home.join("plan.toml").exists() {
        fs::write(home.join("edit"), EDIT).unwrap();
        fs::write(home.join("plan.toml"), plan).unwrap();
    }
    let mut command = task(trial, "run");
    command.arg(home.join("plan.toml"));
    command
}

fn task(trial: &Trial, verb: &str) -> Command {
    let mut command = trial.sealed.command(env!("CARGO_BIN_EXE_collab"));
    command.args(["task", verb]);
    command
}

/// What became of each subtask, and the ref of its work.
pub(crate) fn ends(trial: &Trial) -> Vec<(LandOutcome, String)> {
    let output = task(trial, "status").args(["night", "--json"]).output().unwrap();
    let status: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = status["subtasks"].as_array().unwrap();
    let attempts: u64 = rows.iter().map(|row| row["attempt"].as_u64().unwrap()).sum();
    assert_eq!(attempts, rows.len() as u64 + 1, "only the conflict takes another: {status:#}");
    let end = |row: &Value| {
        let outcome = match (row["commit"].as_str(), row["reason"]["code"].as_str()) {
            (Some(commit), _) => LandOutcome::Landed { commit: commit.to_owned() },
            (_, Some("land_check_failed")) => LandOutcome::Failed { output: String::new() },
            _ => panic!("{row:#}"),
        };
        (outcome, row["work"].as_str().unwrap().to_owned())
    };
    rows.iter().map(end).collect()
}
