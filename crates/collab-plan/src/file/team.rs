//! Reading `judge`, `candidates` and `[team]`, which make several steps of one `[[subtask]]`.

use std::{path::PathBuf, sync::Arc};

use collab_core::task::SubtaskId;

use super::{
    step::{self, Reader},
    table::{Fault, Table},
};
use crate::{
    Hosts,
    definition::{Delegation, Job, Judging, Part, Role, Step, Terms, default_keys},
    file::tables::Tables,
    words,
};

pub(super) const KEYS: [&str; 2] = ["judge", "candidates"];
const ROUNDS: u32 = 3;
const MAX_CANDIDATES: usize = 16;
const DELEGATES: usize = 20;
const MAX_DELEGATES: usize = 1_000;

/// The `[team]` table.
pub(super) struct Team {
    pub hosts: Option<Vec<String>>,
    most: usize,
}

/// A step as it was read, with the file that its prompt is still to come from.
pub(super) struct Read<'a> {
    pub step: Step,
    pub file: Option<PathBuf>,
    pub table: Table<'a>,
}

pub(super) enum Judge<'a> {
    Person,
    Agent(Table<'a>),
}

impl Team {
    pub(super) fn read(mut table: Table<'_>, known: &Hosts) -> Result<Self, Fault> {
        let (hosts, most) = (table.take::<Vec<String>>("hosts")?, table.take("max-subtasks")?);
        table.finish(|| ["hosts", "max-subtasks"].map(String::from).into())?;
        let name = |given: &String| known.find(given.trim()).map(|host| host.name().to_owned());
        let hosts: Option<Result<Vec<_>, _>> = hosts.map(|all| all.iter().map(name).collect());
        let hosts = hosts.transpose().map_err(|error| table.fault("hosts", error))?;
        if hosts.as_ref().is_some_and(Vec::is_empty) {
            return Err(table.fault("hosts", "with no host, a lead could delegate nothing"));
        }
        match most.unwrap_or(DELEGATES) {
            most @ ..=MAX_DELEGATES => Ok(Self { hosts, most }),
            _ => {
                Err(table.fault("max-subtasks", format!("max-subtasks is at most {MAX_DELEGATES}")))
            }
        }
    }

    /// What a lead may hand out on these hosts. `lead` bounds it, unless it leads from outside.
    pub(super) async fn delegation(
        &self,
        reader: &Reader<'_>,
        defaults: &Table<'_>,
        hosts: &[String],
        lead: Option<&Job>,
        judge: Option<(Judging, Option<Step>)>,
    ) -> Result<Delegation, Fault> {
        let usual = defaults.clone().take::<String>("host")?.unwrap_or_default();
        let is_for_all =
            |key: &str| !["judge", "candidates", "resume", "background", "title"].contains(&key);
        let (defaults, mut jobs) = (defaults.only(is_for_all), Vec::new());
        let (judging, mut judge) =
            judge.map_or((None, None), |(judging, step)| (Some(judging), step));
        for host in hosts {
            let mut table = defaults.only(|_| false);
            let mut job = step::read_job(reader, &mut table, &defaults, "a delegate", Some(host))?;
            if let Some(Terms { cwd, reads, writes, .. }) = lead.map(|lead| lead.terms.clone()) {
                (job.terms.cwd, job.terms.reads, job.terms.writes) = (cwd, reads, writes);
            }
            // Its prompt is an agent's text.
            Arc::make_mut(&mut job.options).interpret = false;
            job.teamwork.judging = judging;
            jobs.push(job);
        }
        for job in jobs.iter_mut().chain(judge.iter_mut().map(|judge| &mut judge.job)) {
            let rules = Arc::make_mut(&mut job.options).take_tables(&Tables::default()).await;
            rules.map_err(|error| defaults.fault("rules", error))?;
        }
        let is_own = |job: &Job| lead.is_some_and(|lead| lead.terms.host == job.terms.host);
        jobs.sort_by_key(|job| (!job.terms.host.eq_ignore_ascii_case(usual.trim()), !is_own(job)));
        Ok(Delegation { jobs, judge, most: self.most })
    }

    /// The steps of one `[[subtask]]`: itself or its candidates, and then its judge.
    pub(super) async fn steps<'a>(
        &self,
        reader: &Reader<'_>,
        mut table: Table<'a>,
        defaults: &Table<'a>,
        has_land: bool,
    ) -> Result<Vec<Read<'a>>, Fault> {
        table.inherit(defaults, |key| KEYS.contains(&key));
        let (judge, candidates) = (take_judge(&mut table)?, table.take_tables("candidates")?);
        if let Some(key) = KEYS.into_iter().find(|key| table.has(key) && !has_land) {
            return Err(table.fault(key, format!("a plan with {key} needs [land]")));
        }
        if table.has("candidates") && !(1..=MAX_CANDIDATES).contains(&candidates.len()) {
            return Err(table.fault("candidates", format!("give 1 to {MAX_CANDIDATES} candidates")));
        }
        let mut all = Vec::new();
        for (entry, number) in candidates.into_iter().zip(1..) {
            all.push(candidate(reader, entry, number, &table, defaults)?);
        }
        if all.is_empty() {
            let (step, file) = step::read(reader, &mut table, defaults)?;
            all.push(Read { step, file, table });
        }

        let (first, name) = (all[0].step.job.terms.clone(), all[0].step.name().clone());
        let judge =
            judge.map(|it| read_judge(reader, it, defaults, &name, Some(&first))).transpose()?;
        all.iter_mut().for_each(|it| it.step.job.teamwork.judging = judge.as_ref().map(|it| it.0));
        if first.team == Some(Role::Lead) {
            let (lead, own) = (&mut all[0].step.job, [first.host]);
            let judge = judge
                .as_ref()
                .map(|(judging, read)| (*judging, read.as_ref().map(|it| it.step.clone())));
            let hosts = self.hosts.as_deref().unwrap_or(&own);
            let delegation = self.delegation(reader, defaults, hosts, Some(lead), judge).await?;
            lead.teamwork.delegation = Some(Arc::new(delegation));
        }
        all.extend(judge.and_then(|(_, read)| read));
        Ok(all)
    }

    /// What a person's own agent may hand out, on every host that it could turn out to be.
    pub(super) async fn outside(
        &self,
        reader: &Reader<'_>,
        defaults: &Table<'_>,
        name: &SubtaskId,
        has_land: bool,
    ) -> Result<Delegation, Fault> {
        let judge = take_judge(&mut defaults.clone())?;
        if judge.is_some() && !has_land {
            return Err(defaults.fault("judge", "a plan with judge needs [land]"));
        }
        let judge = judge.map(|it| read_judge(reader, it, defaults, name, None)).transpose()?;
        let judge = judge.map(|(judging, read)| (judging, read.map(|it| it.step)));
        let hosts =
            self.hosts.clone().unwrap_or_else(|| reader.hosts.names().map(str::to_owned).collect());
        self.delegation(reader, defaults, &hosts, None, judge).await
    }
}

pub(super) fn take_judge<'a>(table: &mut Table<'a>) -> Result<Option<Judge<'a>>, Fault> {
    if table.is_table("judge") {
        return Ok(table.take_table("judge")?.map(Judge::Agent));
    }
    match table.take::<String>("judge") {
        Ok(None) => Ok(None),
        Ok(Some(word)) if word.trim().eq_ignore_ascii_case("person") => Ok(Some(Judge::Person)),
        _ => {
            Err(table.fault("judge", r#"judge is "person", or a table such as { host = "NAME" }"#))
        }
    }
}

/// The subtask's keys are the candidate's defaults, so a host's own keys go only to that host.
fn candidate<'a>(
    reader: &Reader<'_>,
    mut entry: Table<'a>,
    number: u32,
    subtask: &Table<'a>,
    defaults: &Table<'a>,
) -> Result<Read<'a>, Fault> {
    if let Some(key) = ["id", "after", "judge", "candidates"].into_iter().find(|key| entry.has(key))
    {
        return Err(entry.fault(key, format!("{key} belongs to the subtask, not to one candidate")));
    }
    let (is_prompt, mut shared) = (|key: &str| key.starts_with("prompt"), subtask.clone());
    let has_prompt = entry.has("prompt") || entry.has("prompt-file");
    entry.inherit(subtask, |key| key == "id" || is_prompt(key) && !has_prompt);
    shared.inherit(defaults, |_| true);
    let (step, file) = step::read(reader, &mut entry, &shared.only(|key| !is_prompt(key)))?;
    let terms = &step.job.terms;
    let unshared = [
        ("locks", !terms.locks.is_empty()),
        ("team", terms.team.is_some()),
        ("resume", terms.resume.is_some()),
    ];
    if let Some((key, _)) = unshared.into_iter().find(|(_, is_given)| *is_given) {
        return Err(entry.fault(key, format!("candidates run side by side, and cannot have {key}")));
    }
    let name = step.id.clone();
    let step =
        step.into_part(&name, Part::Candidate(number)).map_err(|error| entry.fault("id", error))?;
    Ok(Read { step, file, table: entry })
}

/// A judge takes the options of a turn from `[defaults]`, and its folder from the `writer`.
fn read_judge<'a>(
    reader: &Reader<'_>,
    judge: Judge<'a>,
    defaults: &Table<'a>,
    name: &SubtaskId,
    writer: Option<&Terms>,
) -> Result<(Judging, Option<Read<'a>>), Fault> {
    let Judge::Agent(mut table) = judge else {
        return Ok((Judging { by_person: true, rounds: ROUNDS }, None));
    };
    let (rounds, prompt) =
        (table.take("rounds")?.unwrap_or(ROUNDS), table.take::<String>("prompt")?);
    if rounds == 0 {
        return Err(table.fault("rounds", "rounds must be at least 1"));
    }
    let terms = default_keys::<Terms>();
    let is_term = |key: &str| {
        !["host", "on"].contains(&key) && terms.contains_key(key) || KEYS.contains(&key)
    };
    if let Some(key) = table.only(is_term).left_over() {
        return Err(table.fault(key, format!("a judge cannot have {key}")));
    }
    let defaults =
        defaults.only(|key| key == "cwd" || !is_term(key) && !["schema", "image"].contains(&key));
    let host =
        writer.filter(|_| !table.has("host") && !defaults.has("host")).map(|it| it.host.as_str());
    let mut job = step::read_job(reader, &mut table, &defaults, "the judge", host)?;
    // It claims nothing, and is asked once more.
    (job.terms.reads, job.terms.retries) = (Some(Vec::new()), 1);
    if let Some(writer) = writer {
        job.terms.cwd.clone_from(&writer.cwd);
        job.terms.on = job.terms.on.or_else(|| writer.on.clone());
    }
    let prompt =
        prompt.filter(|it| !it.trim().is_empty()).unwrap_or_else(|| words::JUDGE.to_owned());
    let step = Step { id: name.clone(), prompt, job }.into_part(name, Part::Judge);
    let step = step.map_err(|error| table.fault("", error))?;
    Ok((Judging { by_person: false, rounds }, Some(Read { step, file: None, table })))
}
