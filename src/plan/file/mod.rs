//! The plan file.

mod step;
mod table;

use std::{num::NonZeroUsize, path::Path};

use collab_core::{
    Code, Error,
    task::{TaskId, real_path},
};
use toml::de::DeTable;

use self::table::{Fault, Table};
use super::{
    definition::{Definition, Step},
    graph::Graph,
};
use crate::options::read_text;

const PARALLEL: usize = 4;

/// A plan that has passed its checks.
#[derive(Debug, Clone)]
pub struct Plan {
    id: TaskId,
    pub(super) definition: Definition,
    pub(super) graph: Graph,
}

impl Plan {
    /// The largest plan, in bytes.
    pub const MAX_BYTES: usize = 16 * 1024 * 1024;

    /// Reads a plan file. A bad one is refused whole, with its line and the cause.
    ///
    /// Every subtask needs its folder and files. To go on with a task, see
    /// [`PlanRunner::load`](super::PlanRunner::load).
    pub async fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Draft::load(path.as_ref()).await?.accept(|_| true)
    }

    /// Reads a plan's text as if it were a file in `folder`.
    pub async fn parse(text: &str, folder: impl AsRef<Path>) -> Result<Self, Error> {
        Draft::parse(text, folder.as_ref(), "").await?.accept(|_| true)
    }

    /// The id of its task.
    pub fn id(&self) -> &TaskId {
        &self.id
    }
}

/// A plan that is well formed, though some of its steps may lack what they need in order to start.
pub(super) struct Draft {
    plan: Plan,
    lacking: Vec<(usize, Error)>,
}

impl Draft {
    pub(super) async fn load(path: &Path) -> Result<Self, Error> {
        let text = async { read_text(tokio::fs::File::open(path).await?, Plan::MAX_BYTES).await };
        let text = text.await.map_err(|error| {
            Error::new(
                Code::InvalidArgument,
                format!("cannot read the plan {}: {error}", path.display()),
            )
        })?;
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        Self::parse(&text, folder, &format!("{}, ", path.display())).await
    }

    pub(super) fn id(&self) -> &TaskId {
        &self.plan.id
    }

    /// The plan, unless a step that has work ahead lacks something.
    pub(super) fn accept(self, has_work: impl Fn(&Step) -> bool) -> Result<Plan, Error> {
        let steps = &self.plan.definition.subtasks;
        match self.lacking.into_iter().find(|(step, _)| has_work(&steps[*step])) {
            Some((_, error)) => Err(error),
            None => Ok(self.plan),
        }
    }

    /// Each error starts with `source`.
    async fn parse(text: &str, folder: &Path, source: &str) -> Result<Self, Error> {
        if text.len() > Plan::MAX_BYTES {
            let message = format!("the plan is over the limit of {} bytes", Plan::MAX_BYTES);
            return Err(Error::new(Code::InvalidPlan, message));
        }
        // TOML keeps the line ends of a multi-line string as they are.
        let text = text.replace("\r\n", "\n");
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let placed = |Fault { at, problem }| {
            let line = 1 + line_ends.partition_point(|&end| end < at);
            Error::new(Code::InvalidPlan, format!("{source}line {line}: {problem}"))
        };
        let (plan, tables) = read(&text, &real_path(folder).await?).map_err(placed)?;
        let mut lacking = Vec::new();
        for (place, (table, step)) in tables.iter().zip(&plan.definition.subtasks).enumerate() {
            let checked = step::check_needs(table, step).await;
            lacking.extend(checked.err().map(|fault| (place, placed(fault))));
        }
        Ok(Self { plan, lacking })
    }
}

fn read<'a>(text: &'a str, folder: &Path) -> Result<(Plan, Vec<Table<'a>>), Fault> {
    let document = DeTable::parse(text).map_err(|error| Fault {
        at: error.span().map_or(0, |span| span.start),
        problem: error.message().to_owned(),
    })?;
    let mut top = Table::new(0, document.into_inner())?;
    let (id, parallel) = (top.take("id")?, top.take("parallel")?.unwrap_or(PARALLEL));
    let parallel = NonZeroUsize::new(parallel)
        .ok_or_else(|| top.fault("parallel", "parallel must be at least 1"))?;
    let mut tables = top.take_tables("subtask")?;
    top.finish()?;
    let id = id.ok_or_else(|| top.fault("id", "the plan has no id"))?;
    if tables.is_empty() {
        return Err(top.fault("subtask", "the plan has no [[subtask]]"));
    }
    let subtasks: Vec<_> =
        tables.iter_mut().map(|table| step::read(table, folder)).collect::<Result<_, _>>()?;
    let graph =
        Graph::new(&subtasks).map_err(|flaw| tables[flaw.step].fault(flaw.key, flaw.problem))?;
    Ok((Plan { id, definition: Definition { parallel, subtasks }, graph }, tables))
}
