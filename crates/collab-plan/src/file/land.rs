//! Reading and checking `[land]`.

use collab_core::task::real_path;
use collab_git::{LandSettings, Repository};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::table::{Fault, Table};
use crate::definition::{Job, Step};

const KEYS: [&str; 7] = ["into", "check", "check-timeout", "setup", "protect", "remote", "batch"];

pub(super) fn read(table: &mut Table<'_>) -> Result<LandSettings, Fault> {
    let with_check = |mut keys: Value| {
        if keys["check"].is_null() {
            keys["check"] = json!("true");
        }
        LandSettings::deserialize(keys)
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

/// Where nodes find the remote, if one of these jobs or of their delegates is left to a node.
pub(super) async fn address<'a>(
    table: &Table<'_>,
    mut jobs: impl Iterator<Item = &'a Job>,
    settings: &LandSettings,
    repository: &Repository,
) -> Result<Option<String>, Fault> {
    let is_on_node = |job: &Job| job.terms.on.is_some();
    let needs_nodes = jobs.any(|job| {
        is_on_node(job)
            || job.teamwork.delegation.as_ref().is_some_and(|it| it.jobs().any(is_on_node))
    });
    if !needs_nodes {
        return Ok(None);
    }
    let why =
        "nodes pass their work on through a git remote; name one in [land], as remote = \"origin\"";
    let remote = settings.remote.as_ref().ok_or_else(|| table.fault("", why))?;
    let address = repository.address(remote).await.map_err(|error| table.fault("remote", error))?;
    let unknown = || table.fault("remote", format!("the repository has no remote {remote:?}"));
    address.map(Some).ok_or_else(unknown)
}

/// Checks what a step needs in order to work in a worktree of this repository.
pub(super) async fn check_step(
    table: &Table<'_>,
    step: &Step,
    repository: &Repository,
) -> Result<(), Fault> {
    let terms = &step.job.terms;
    if terms.background {
        return Err(table.fault("background", "a plan with [land] cannot have background"));
    }
    let cwd = real_path(&terms.cwd).await.map_err(|error| table.fault("cwd", error))?;
    if !cwd.starts_with(repository.root()) {
        let (cwd, root) = (cwd.display(), repository.root().display());
        return Err(table
            .fault("cwd", format!("{cwd} is outside {root}, and a plan lands in one repository")));
    }
    Ok(())
}
