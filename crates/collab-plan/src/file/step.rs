//! Reading and checking one `[[subtask]]`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use collab_core::{Error, task::SubtaskId};
use harness_session::Prompt;
use proc_group::Scope;
use serde_json::{Map, Value};

use super::{
    table::{Fault, Table},
    team,
};
use crate::{
    Config, Hosts, TurnOptions, briefing,
    definition::{AfterLoss, Job, Step, Teamwork, Terms, default_keys},
    file::tables::Tables,
    read_text,
};

const MAX_PROMPT_BYTES: usize = Prompt::MAX_BYTES - briefing::MAX_BYTES;
/// The keys that `[defaults]` cannot have.
const OWN_KEYS: [&str; 4] = ["id", "prompt", "prompt-file", "after"];

/// Checks `[defaults]` by itself, since every subtask may override a key that is wrong.
pub(super) fn check_defaults(defaults: &Table<'_>, hosts: &Hosts) -> Result<(), Fault> {
    if let Some(key) = OWN_KEYS.into_iter().find(|key| defaults.has(key)) {
        return Err(
            defaults.fault(key, format!("{key} belongs to one subtask, and has no default"))
        );
    }
    let mut table = defaults.clone();
    let _ = (table.take_fields::<Terms>()?, table.take_fields::<TurnOptions>()?);
    let _ = (team::take_judge(&mut table)?, table.take_tables("candidates")?);
    for host in hosts.all() {
        table.take_keys(host.defaults(), |own| host.normalise(own).map(drop))?;
    }
    table.finish(|| {
        shared_keys().chain(hosts.all().flat_map(|host| names(host.defaults()))).collect()
    })
}

fn shared_keys() -> impl Iterator<Item = String> {
    let keys = names(default_keys::<Terms>()).chain(names(default_keys::<TurnOptions>()));
    keys.chain(team::KEYS.map(String::from))
}

fn names(keys: Map<String, Value>) -> impl Iterator<Item = String> {
    keys.into_iter().map(|(key, _)| key)
}

/// What reading a subtask takes beside its tables.
pub(super) struct Reader<'r> {
    pub folder: &'r Path,
    pub hosts: &'r Hosts,
    pub config: &'r Config,
}

/// The step, and the file that its prompt is still to be read from.
pub(super) fn read<'a>(
    reader: &Reader<'_>,
    table: &mut Table<'a>,
    defaults: &Table<'a>,
) -> Result<(Step, Option<PathBuf>), Fault> {
    let (id, prompt) = (table.take::<SubtaskId>("id")?, table.take::<String>("prompt")?);
    let mut file: Option<PathBuf> = table.take("prompt-file")?;
    let name = id.as_ref().map_or("the subtask".to_owned(), |id| format!("subtask {id}"));
    let job = read_job(reader, table, defaults, &name, None)?;
    let id = id.ok_or_else(|| table.fault("id", "the subtask has no id"))?;
    let prompt = match (prompt, &file) {
        (Some(_), Some(_)) => {
            return Err(table.fault("prompt-file", "give prompt or prompt-file, not both"));
        }
        (None, Some(_)) => String::new(),
        (prompt, None) => checked_prompt(&id, prompt.unwrap_or_default())
            .map_err(|problem| table.fault("prompt", problem))?,
    };
    anchor(table, "prompt-file", reader.folder, &mut file)?;
    Ok((Step { id, prompt, job }, file))
}

/// All of a subtask but its id and its prompt. It runs on `host`, if that is given.
pub(super) fn read_job<'a>(
    &Reader { folder, hosts, config }: &Reader<'_>,
    table: &mut Table<'a>,
    defaults: &Table<'a>,
    name: &str,
    host: Option<&str>,
) -> Result<Job, Fault> {
    let written = table.clone();
    table.inherit(defaults, |key| hosts.foreign_key("", key).is_none());
    let (mut terms, mut options): (Terms, TurnOptions) =
        (table.take_fields()?, table.take_fields()?);
    terms.host = host.unwrap_or(&terms.host).trim().to_lowercase();
    if terms.host.is_empty() {
        terms.host = config.host().unwrap_or_default().to_owned();
    }
    let host = hosts.find(&terms.host);
    if let Ok(host) = host {
        let keys = host.defaults();
        table.inherit(defaults, |key| keys.contains_key(key));
        let own = table.take_keys(keys, |own| host.normalise(own).map(drop))?;
        options.own = host.normalise(own).map_err(|error| table.fault("", error))?;
    } else if let Err(error) = &host
        && !terms.host.is_empty()
    {
        return Err(table.fault("host", error));
    }
    if let Some(key) = table.left_over().filter(|_| host.is_ok())
        && let Some(problem) = hosts.foreign_key(&terms.host, key)
    {
        return Err(table.fault(key, problem));
    }
    let own_keys = hosts.all().flat_map(|host| names(host.defaults()));
    if host.is_ok() || table.left_over().is_some_and(|key| hosts.foreign_key("", key).is_none()) {
        table.finish(|| {
            OWN_KEYS.map(String::from).into_iter().chain(shared_keys()).chain(own_keys).collect()
        })?;
    }
    if host.is_err() {
        return Err(table.fault("host", format!("{name} has no host")));
    }
    let mut seen = HashSet::new();
    terms.after.retain(|needed| seen.insert(needed.clone()));
    anchor_terms(table, &mut terms, folder)?;
    anchor_options(table, &mut options, folder)?;
    let is_named = |key: &str| written.has(key) || defaults.has(key);
    let options = config.fill_in(options, is_named, hosts, &terms.host);
    let options = Arc::new(options.map_err(|error| table.fault("", error))?);
    let job = Job { terms, options, teamwork: Teamwork::default() };
    check_keys(table, &job, hosts)?;
    Ok(job)
}

fn checked_prompt(id: &SubtaskId, prompt: String) -> Result<String, String> {
    if prompt.trim().is_empty() {
        return Err(format!("subtask {id} has no prompt"));
    }
    if prompt.len() > MAX_PROMPT_BYTES {
        return Err(format!("the prompt is over the limit of {MAX_PROMPT_BYTES} bytes"));
    }
    Ok(prompt)
}

pub(super) async fn read_prompt(
    table: &Table<'_>,
    id: &SubtaskId,
    file: &Path,
) -> Result<String, Fault> {
    let text = async { read_text(tokio::fs::File::open(file).await?, MAX_PROMPT_BYTES).await };
    let text = text.await.map_err(|error| format!("cannot read {}: {error}", file.display()));
    text.and_then(|text| checked_prompt(id, text.replace("\r\n", "\n")))
        .map_err(|problem| table.fault("prompt-file", problem))
}

/// Checks that what a step needs in order to start is there.
pub(super) async fn check_needs(
    table: &Table<'_>,
    step: &Step,
    hosts: &Hosts,
) -> Result<(), Fault> {
    // Whether a node has the files is for the node to say.
    if step.job.terms.on.is_some() {
        return Ok(());
    }
    let cwd = &step.job.terms.cwd;
    if !tokio::fs::metadata(cwd).await.is_ok_and(|found| found.is_dir()) {
        return Err(table.fault("cwd", format!("there is no folder {}", cwd.display())));
    }
    let fault = |key, error| table.fault(key, format!("subtask {}: {error}", step.id));
    check_files(step, hosts).await.map_err(|error| fault("", error))?;
    check_conversation(&step.job, hosts).await.map_err(|error| fault("resume", error))
}

/// Makes paths absolute.
pub(super) fn anchor<'p>(
    table: &Table<'_>,
    key: &str,
    base: &Path,
    paths: impl IntoIterator<Item = &'p mut PathBuf>,
) -> Result<(), Fault> {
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
}

/// Claims are relative to `cwd`, and all else to the plan's folder.
fn anchor_terms(table: &Table<'_>, terms: &mut Terms, folder: &Path) -> Result<(), Fault> {
    anchor(table, "cwd", folder, [&mut terms.cwd])?;
    anchor(table, "reads", &terms.cwd, terms.reads.iter_mut().flatten())?;
    anchor(table, "writes", &terms.cwd, terms.writes.iter_mut().flatten())
}

pub(super) fn anchor_options(
    table: &Table<'_>,
    options: &mut TurnOptions,
    folder: &Path,
) -> Result<(), Fault> {
    anchor(table, "rules", folder, &mut options.rules)?;
    anchor(table, "add-dir", folder, &mut options.add_dir)?;
    anchor(table, "image", folder, &mut options.image)?;
    anchor(table, "schema", folder, &mut options.schema)?;
    anchor(table, "mcp-config", folder, &mut options.mcp_config)?;
    // A bare name is looked up on PATH.
    anchor(
        table,
        "host-bin",
        folder,
        options.host_bin.iter_mut().filter(|bin| bin.components().count() > 1),
    )
}

fn check_keys(
    table: &Table<'_>,
    Job { terms, options, .. }: &Job,
    hosts: &Hosts,
) -> Result<(), Fault> {
    hosts.permissions(&terms.host, options).map_err(|error| {
        let is_wrong = |(key, value): &(&String, &Value)| {
            let own = Map::from_iter([((*key).clone(), (*value).clone())]);
            hosts.permissions(&terms.host, &TurnOptions { own, ..TurnOptions::default() }).is_err()
        };
        table.fault(options.own.iter().find(is_wrong).map_or("host", |(key, _)| key), error)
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
    if terms.background { check_background(table, terms, options, hosts) } else { Ok(()) }
}

/// No worker holds a background session, so nothing would keep it to declines or a budget.
pub(super) fn check_tables(table: &Table<'_>, job: &Job, tables: &Tables) -> Result<(), Fault> {
    let has_declines = tables.rules.as_ref().is_some_and(|it| it.declines().first().is_some());
    match job.terms.background && (has_declines || tables.has_budget()) {
        true => {
            Err(table
                .fault("background", "a background session cannot keep to declines or a [budget]"))
        }
        false => Ok(()),
    }
}

fn check_background(
    table: &Table<'_>,
    terms: &Terms,
    options: &TurnOptions,
    hosts: &Hosts,
) -> Result<(), Fault> {
    hosts.require_background(&terms.host).map_err(|error| table.fault("background", error))?;
    if options.proof != Some(Scope::Observed) {
        let problem =
            "the stop of a background session can only be observed; add proof = \"observed\"";
        return Err(table.fault("background", problem));
    }
    let given = [
        ("on", terms.on.is_some()),
        ("team", terms.team.is_some()),
        ("resume", terms.resume.is_some()),
        ("lost", terms.lost != AfterLoss::Wait),
        ("approve", options.approve.is_some()),
        ("rules", options.rules.is_some()),
        ("deny-tool", !options.deny_tool.is_empty()),
        ("review-timeout", options.review_timeout.is_some()),
        ("budget-tokens", options.budget_tokens.is_some()),
        ("budget-cost", options.budget_cost.is_some()),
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

async fn check_files(
    Step { prompt, job: Job { terms, options, .. }, .. }: &Step,
    hosts: &Hosts,
) -> Result<(), Error> {
    options.prompt(prompt).checked().await?;
    let settings = options.settings(hosts, &terms.host).await?.checked().await?;
    hosts.host(&terms.host, options)?.check(settings.for_host())
}

async fn check_conversation(Job { terms, options, .. }: &Job, hosts: &Hosts) -> Result<(), Error> {
    let Some(native_id) = &terms.resume else { return Ok(()) };
    hosts.host(&terms.host, options)?.inspect(native_id).await.map(drop)
}
