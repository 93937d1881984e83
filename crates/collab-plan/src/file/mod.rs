//! The plan file.

pub(crate) mod config;
mod land;
#[cfg(test)]
mod reference;
mod step;
mod table;
pub(crate) mod tables;
mod team;

use std::{num::NonZeroUsize, path::Path, sync::Arc};

use collab_core::{
    Code, Error,
    task::{SubtaskId, TaskId, real_path},
};
use collab_git::{LandSettings, Repository};

use self::{
    step::Reader,
    table::{Fault, Table},
    tables::Tables,
    team::{Read, Team},
};
use crate::{
    Config, Hosts,
    definition::{Definition, Delegation, Land, Step, push_sharing},
    graph::Graph,
    read_text,
};

const PARALLEL: usize = 4;
const KEYS: [&str; 6] = ["id", "parallel", "defaults", "land", "team", "subtask"];

/// A plan that has passed its checks.
#[derive(Debug, Clone)]
pub struct Plan {
    id: TaskId,
    pub(crate) definition: Definition,
    /// What an outside lead could hand out. A flaw in that concerns only such a lead.
    outside: Result<Delegation, Error>,
    names_hosts: bool,
}

impl Plan {
    /// The largest plan, in bytes, with its prompt files.
    pub const MAX_BYTES: usize = 16 * 1024 * 1024;

    /// Reads a plan file. A bad one is refused whole, with its line and the cause.
    ///
    /// Every subtask needs its folder and files. To go on with a task, see
    /// [`PlanRunner::load`](crate::PlanRunner::load).
    pub async fn load(path: impl AsRef<Path>, hosts: &Hosts) -> Result<Self, Error> {
        Draft::load(path.as_ref(), hosts, &Config::default()).await?.accept(|_| None)
    }

    /// Reads a plan's text as if it were a file in `folder`.
    pub async fn parse(text: &str, folder: impl AsRef<Path>, hosts: &Hosts) -> Result<Self, Error> {
        Draft::parse(text, folder.as_ref(), "", hosts, &Config::default()).await?.accept(|_| None)
    }

    /// The id of its task.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// The same plan for another task.
    #[must_use]
    pub fn with_id(self, id: TaskId) -> Self {
        Self { id, ..self }
    }

    /// Unless `[team]` names hosts, an outside lead has its own, which its name tells.
    pub(crate) fn delegation(&self, client: &str) -> Result<Delegation, Error> {
        let (mut delegation, client) = (self.outside.clone()?, client.to_lowercase());
        if !self.names_hosts {
            delegation.jobs.sort_by_key(|job| !client.contains(&job.terms.host));
            delegation.jobs.truncate(1);
        }
        Ok(delegation)
    }

    /// Under `[land]`, the uncommitted edits in the user's checkout, which no worktree will have.
    pub async fn left_out(&self) -> Result<Vec<String>, Error> {
        let Some(land) = &self.definition.land else { return Ok(Vec::new()) };
        Repository::open(&land.checkout)
            .await?
            .uncommitted(std::slice::from_ref(&land.checkout))
            .await
    }

    /// Its subtasks in rounds: each comes after subtasks of earlier rounds only.
    pub fn rounds(&self) -> Vec<Vec<SubtaskId>> {
        let steps = &self.definition.subtasks;
        let Ok(graph) = Graph::new(steps) else { return Vec::new() };
        let (mut depths, mut rounds) = (vec![0; steps.len()], Vec::new());
        for &place in &graph.order {
            let depth =
                graph.needs[place].iter().map(|&needed| depths[needed] + 1).max().unwrap_or(0);
            depths[place] = depth;
            rounds.resize_with(rounds.len().max(depth + 1), Vec::new);
            rounds[depth]
                .extend((graph.heads[place] == place).then(|| steps[place].name().clone()));
        }
        rounds
    }
}

/// A plan that is well formed, though some of its steps may lack what they need in order to start.
pub(crate) struct Draft {
    pub plan: Plan,
    lacking: Vec<(usize, Error)>,
    /// Its refusal, if it has no subtask.
    pub emptiness: Option<Error>,
}

impl Draft {
    pub(crate) async fn load(path: &Path, hosts: &Hosts, config: &Config) -> Result<Self, Error> {
        let text = async { read_text(tokio::fs::File::open(path).await?, Plan::MAX_BYTES).await };
        let text = text.await.map_err(|error| {
            Error::caused(
                Code::InvalidArgument,
                format!("cannot read the plan {}", path.display()),
                error,
            )
        })?;
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        Self::parse(&text, folder, &format!("{}, ", path.display()), hosts, config).await
    }

    pub(crate) fn with_id(self, id: Option<TaskId>) -> Self {
        Self { plan: id.into_iter().fold(self.plan, Plan::with_id), ..self }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.lacking.is_empty() && self.emptiness.is_none()
    }

    /// The plan, unless a step that lacks something has work ahead. For one that has none,
    /// `finished` gives the stored version.
    pub(crate) fn accept(
        mut self,
        finished: impl Fn(&Step) -> Option<Arc<Step>>,
    ) -> Result<Plan, Error> {
        for (place, error) in self.lacking {
            let step = &mut self.plan.definition.subtasks[place];
            let stored = finished(step).ok_or(error)?;
            // Its prompt file is gone.
            if step.prompt.is_empty() {
                Arc::make_mut(step).prompt.clone_from(&stored.prompt);
            }
            if step.job.options.rules.is_some() && step.job.options.rules_read.is_none() {
                Arc::make_mut(&mut Arc::make_mut(step).job.options)
                    .rules_read
                    .clone_from(&stored.job.options.rules_read);
            }
        }
        self.emptiness.map_or(Ok(self.plan), Err)
    }

    /// Each error starts with `source`.
    pub(crate) async fn parse(
        text: &str,
        folder: &Path,
        source: &str,
        hosts: &Hosts,
        config: &Config,
    ) -> Result<Self, Error> {
        let too_large = || {
            let message = format!("the plan is over the limit of {} bytes", Plan::MAX_BYTES);
            Error::new(Code::InvalidPlan, message)
        };
        let mut room = Plan::MAX_BYTES.checked_sub(text.len()).ok_or_else(too_large)?;
        // TOML keeps the line ends of a multi-line string as they are.
        let text = text.replace("\r\n", "\n");
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let placed = |Fault { at, problem }| {
            let line = 1 + line_ends.partition_point(|&end| end < at);
            Error::new(Code::InvalidPlan, format!("{source}line {line}: {problem}"))
        };
        let folder = real_path(folder).await?;
        let Outline { id, mut definition, defaults, land, team, subtasks, top } =
            outline(&text, &folder, hosts, config).map_err(placed)?;
        let emptiness = subtasks
            .is_empty()
            .then(|| placed(top.fault("subtask", "the plan has no [[subtask]]")));
        let reader = Reader { folder: &folder, hosts, config };

        let (steps, mut lacking, mut tables) = (&mut definition.subtasks, Vec::new(), Vec::new());
        for subtask in subtasks {
            for read in
                team.steps(&reader, subtask, &defaults, land.is_some()).await.map_err(placed)?
            {
                let Read { mut step, file, table } = read;
                let table = &*tables.push_mut(table);
                step::check_tables(table, &step.job, &definition.tables).map_err(placed)?;
                let needs = async {
                    let options = Arc::make_mut(&mut step.job.options);
                    let rules = options.take_tables(&Tables::default()).await;
                    rules.map_err(|error| table.fault("rules", error))?;
                    if let Some(file) = file {
                        step.prompt = step::read_prompt(table, &step.id, &file).await?;
                        room = room.saturating_sub(step.prompt.len());
                    }
                    step::check_needs(table, &step, hosts).await
                };
                lacking.extend(needs.await.err().map(|fault| (steps.len(), placed(fault))));
                if room == 0 {
                    return Err(too_large());
                }
                push_sharing(steps, step);
            }
        }
        Graph::new(steps)
            .map_err(|flaw| placed(tables[flaw.step].fault(flaw.key, flaw.problem)))?;
        let outside = team
            .outside(&reader, &defaults, &"delegate".parse()?, land.is_some())
            .await
            .map_err(placed);
        if let Some((settings, table)) = land {
            // The first subtask's folder may be one that an earlier run has removed.
            let jobs =
                steps.iter().map(|step| &step.job).chain(outside.iter().flat_map(|it| it.jobs()));
            let jobs: Vec<_> = jobs.collect();
            let first = jobs.first().map_or(&folder, |job| &job.terms.cwd);
            let repository =
                Repository::open(existing(first.ancestors()).await.unwrap_or(first)).await;
            let repository = repository.map_err(|error| match error.code() {
                Code::NotARepository => {
                    Error::new(error.code(), placed(table.fault("", &error)).message())
                }
                _ => error,
            })?;
            for (table, step) in tables.iter().zip(&*steps) {
                land::check_step(table, step, &repository).await.map_err(placed)?;
            }
            let address = land::address(&table, jobs.into_iter(), &settings, &repository)
                .await
                .map_err(placed)?;
            definition.land =
                Some(Arc::new(Land { checkout: repository.root().to_owned(), settings, address }));
        }
        let plan = Plan { id, definition, outside, names_hosts: team.hosts.is_some() };
        Ok(Self { plan, lacking, emptiness })
    }
}

async fn existing<'a>(folders: impl Iterator<Item = &'a Path>) -> Option<&'a Path> {
    for folder in folders {
        if tokio::fs::metadata(folder).await.is_ok_and(|found| found.is_dir()) {
            return Some(folder);
        }
    }
    None
}

/// A plan whose subtasks are still to be read.
struct Outline<'a> {
    id: TaskId,
    definition: Definition,
    defaults: Table<'a>,
    land: Option<(LandSettings, Table<'a>)>,
    team: Team,
    subtasks: Vec<Table<'a>>,
    top: Table<'a>,
}

fn outline<'a>(
    text: &'a str,
    folder: &Path,
    hosts: &Hosts,
    config: &Config,
) -> Result<Outline<'a>, Fault> {
    let mut top = Table::parse(text)?;
    let (id, parallel) = (top.take("id")?, top.take("parallel")?.unwrap_or(PARALLEL));
    let parallel = NonZeroUsize::new(parallel)
        .ok_or_else(|| top.fault("parallel", "parallel must be at least 1"))?;
    let defaults = top.take_table("defaults")?.unwrap_or_default();
    let land = top.take_table("land")?;
    let team = Team::read(top.take_table("team")?.unwrap_or_default(), hosts)?;
    let subtasks = top.take_tables("subtask")?;
    let shared = Tables::take(&mut top, folder)?.over(&config.tables);
    top.finish(|| KEYS.into_iter().chain(tables::NAMES).map(String::from).collect())?;
    step::check_defaults(&defaults, hosts)?;
    let land = land.map(|mut table| Ok((land::read(&mut table)?, table))).transpose()?;
    let id = id.ok_or_else(|| top.fault("id", "the plan has no id"))?;

    let definition = Definition {
        parallel,
        subtasks: Vec::with_capacity(subtasks.len()),
        land: None,
        tables: shared,
    };
    Ok(Outline { id, definition, defaults, land, team, subtasks, top })
}
