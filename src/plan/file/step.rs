//! Reading and checking one `[[subtask]]`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use collab_core::Error;
use harness_session::Prompt;
use proc_group::Scope;

use super::table::{Fault, Table};
use crate::{
    hosts,
    options::RunOptions,
    plan::{
        briefing,
        definition::{Job, Step, Terms},
    },
};

pub(super) fn read(table: &mut Table<'_>, folder: &Path) -> Result<Step, Fault> {
    let (id, prompt) = (table.take("id")?, table.take::<String>("prompt")?);
    let mut job = Job { terms: table.take_fields()?, options: table.take_fields()? };
    table.finish()?;
    let id = id.ok_or_else(|| table.fault("id", "the subtask has no id"))?;
    let prompt = prompt.filter(|prompt| !prompt.trim().is_empty());
    let prompt =
        prompt.ok_or_else(|| table.fault("prompt", format!("subtask {id} has no prompt")))?;
    let limit = Prompt::MAX_BYTES - briefing::MAX_BYTES;
    if prompt.len() > limit {
        return Err(table.fault("prompt", format!("the prompt is over the limit of {limit} bytes")));
    }
    if job.terms.host.is_empty() {
        return Err(table.fault("host", format!("subtask {id} has no host")));
    }
    job.terms.host = job.terms.host.trim().to_lowercase();
    let mut seen = HashSet::new();
    job.terms.after.retain(|needed| seen.insert(needed.clone()));
    anchor_paths(table, &mut job, folder)?;
    check_keys(table, &job)?;

    Ok(Step { id, prompt, job })
}

/// Checks that what a step needs in order to start is there.
pub(super) async fn check_needs(table: &Table<'_>, step: &Step) -> Result<(), Fault> {
    // Whether a node has the files is for the node to say.
    if step.job.terms.on.is_some() {
        return Ok(());
    }
    let cwd = &step.job.terms.cwd;
    if !tokio::fs::metadata(cwd).await.is_ok_and(|found| found.is_dir()) {
        return Err(table.fault("cwd", format!("there is no folder {}", cwd.display())));
    }
    let fault = |key, error| table.fault(key, format!("subtask {}: {error}", step.id));
    check_files(step).await.map_err(|error| fault("", error))?;
    check_conversation(&step.job).await.map_err(|error| fault("resume", error))
}

/// Claims are relative to `cwd`, and all else to the plan's folder.
fn anchor_paths(table: &Table<'_>, job: &mut Job, folder: &Path) -> Result<(), Fault> {
    let anchor = |key: &str, base: &Path, paths: &mut dyn Iterator<Item = &mut PathBuf>| {
        for path in paths {
            // Read as they stand, these would claim a path that nobody means.
            let text = path.to_string_lossy();
            if text.contains(['\\', '*', '\0']) || text == "~" || text.starts_with("~/") {
                let problem =
                    format!("{key}: write {text:?} as a plain path, with / and without \\, * or ~");
                return Err(table.fault(key, problem));
            }
            *path = base.join(&*path).components().collect();
        }
        Ok(())
    };
    let Job { terms, options } = job;
    anchor("cwd", folder, &mut std::iter::once(&mut terms.cwd))?;
    anchor("reads", &terms.cwd, &mut terms.reads.iter_mut().flatten())?;
    anchor("writes", &terms.cwd, &mut terms.writes.iter_mut().flatten())?;
    anchor("add-dir", folder, &mut options.add_dir.iter_mut())?;
    anchor("image", folder, &mut options.image.iter_mut())?;
    anchor("schema", folder, &mut options.schema.iter_mut())?;
    anchor("mcp-config", folder, &mut options.mcp_config.iter_mut())?;
    // A bare name is looked up on PATH.
    anchor(
        "host-bin",
        folder,
        &mut options.host_bin.iter_mut().filter(|bin| bin.components().count() > 1),
    )
}

fn check_keys(table: &Table<'_>, Job { terms, options }: &Job) -> Result<(), Fault> {
    hosts::permissions(&terms.host, &RunOptions::default())
        .map_err(|error| table.fault("host", error))?;
    hosts::permissions(&terms.host, options).map_err(|error| {
        let mut keys = options.host_specific().map(|(key, _)| key);
        let named =
            options.host_specific().find(|(_, host)| *host != terms.host).map(|(key, _)| key);
        table.fault(named.or(keys.next()).unwrap_or("host"), error)
    })?;
    if terms.check.as_ref().is_some_and(|check| check.trim().is_empty()) {
        return Err(table.fault("check", "the check is empty, and would accept anything"));
    }
    if terms.rate_limit_wait().is_zero() {
        return Err(table.fault(
            "rate-limit-wait",
            "with no wait, a rate limit would start attempts without pause",
        ));
    }
    if terms.background { check_background(table, terms, options) } else { Ok(()) }
}

fn check_background(table: &Table<'_>, terms: &Terms, options: &RunOptions) -> Result<(), Fault> {
    if terms.host != "claude" {
        return Err(table.fault("background", "only claude has background sessions"));
    }
    if options.proof != Some(Scope::Observed) {
        let problem =
            "the stop of a background session can only be observed; add proof = \"observed\"";
        return Err(table.fault("background", problem));
    }
    let given = [
        ("on", terms.on.is_some()),
        ("resume", terms.resume.is_some()),
        ("approve", options.approve.is_some()),
        ("silence", options.silence.is_some()),
        ("image", !options.image.is_empty()),
        ("schema", options.schema.is_some()),
        ("instructions", options.instructions.is_some()),
    ];
    match given.into_iter().find(|(_, given)| *given) {
        Some((key, _)) => Err(table.fault(key, format!("a background session cannot have {key}"))),
        None => Ok(()),
    }
}

async fn check_files(Step { prompt, job: Job { terms, options }, .. }: &Step) -> Result<(), Error> {
    options.prompt(prompt).checked().await?;
    let settings = options.settings(&terms.host).await?.checked().await?;
    hosts::new(&terms.host, options)?.check(settings.for_host())
}

async fn check_conversation(Job { terms, options }: &Job) -> Result<(), Error> {
    let Some(native_id) = &terms.resume else { return Ok(()) };
    hosts::new(&terms.host, options)?.inspect(native_id).await.map(drop)
}
