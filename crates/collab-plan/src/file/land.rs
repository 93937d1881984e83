//! Reading and checking `[land]`.

use collab_core::task::real_path;
use collab_git::{Repository, Settings};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::table::{Fault, Table};
use crate::definition::Step;

const KEYS: [&str; 7] = ["into", "check", "check-timeout", "setup", "protect", "remote", "batch"];

pub(super) fn read(table: &mut Table<'_>) -> Result<Settings, Fault> {
    let with_check = |mut keys: Value| {
        if keys["check"].is_null() {
            keys["check"] = json!("true");
        }
        Settings::deserialize(keys)
    };
    let names = Map::from_iter(KEYS.map(|key| (key.to_owned(), Value::Null)));
    let keys = table.take_keys(names, |key| with_check(key).map(drop))?;
    table.finish(|| KEYS.map(String::from).into())?;
    if !table.has("check") {
        return Err(table
            .fault("", "[land] has no check; give the command that the target must always pass"));
    }
    let settings = with_check(keys).map_err(|error| table.fault("", error))?;
    settings.validate().map_err(|error| {
        let key = error.message().split('`').nth(1).unwrap_or_default().to_owned();
        table.fault(&key, error)
    })?;
    Ok(settings)
}

/// Checks what a step needs in order to work in a worktree of this repository.
pub(super) async fn check_step(
    table: &Table<'_>,
    step: &Step,
    repository: &Repository,
) -> Result<(), Fault> {
    let terms = &step.job.terms;
    for (key, is_given) in [("on", terms.on.is_some()), ("background", terms.background)] {
        if is_given {
            return Err(table.fault(key, format!("a plan with [land] cannot have {key}")));
        }
    }
    let cwd = real_path(&terms.cwd).await.map_err(|error| table.fault("cwd", error))?;
    if !cwd.starts_with(repository.root()) {
        let (cwd, root) = (cwd.display(), repository.root().display());
        return Err(table
            .fault("cwd", format!("{cwd} is outside {root}, and a plan lands in one repository")));
    }
    Ok(())
}
