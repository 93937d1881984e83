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
use super::{definition::Definition, graph::Graph};
use crate::options::read_text;

const PARALLEL: NonZeroUsize = NonZeroUsize::new(4).unwrap();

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
    pub async fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = async { read_text(tokio::fs::File::open(path).await?, Self::MAX_BYTES).await };
        let text = text.await.map_err(|error| {
            Error::new(
                Code::InvalidArgument,
                format!("cannot read the plan {}: {error}", path.display()),
            )
        })?;
        let folder =
            path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        Self::parse(&text, folder)
            .await
            .map_err(|error| Error::new(error.code(), format!("{}, {error}", path.display())))
    }

    /// Reads a plan's text as if it were a file in `folder`.
    pub async fn parse(text: &str, folder: impl AsRef<Path>) -> Result<Self, Error> {
        if text.len() > Self::MAX_BYTES {
            let message = format!("the plan is over the limit of {} bytes", Self::MAX_BYTES);
            return Err(Error::new(Code::InvalidPlan, message));
        }
        // TOML keeps the line ends of a multi-line string as they are.
        let text = text.replace("\r\n", "\n");
        Self::read(&text, &real_path(folder).await?).await.map_err(|Fault { at, problem }| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            Error::new(Code::InvalidPlan, format!("line {line}: {problem}"))
        })
    }

    /// The id of its task.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    async fn read(text: &str, folder: &Path) -> Result<Self, Fault> {
        let document = DeTable::parse(text).map_err(|error| Fault {
            at: error.span().map_or(0, |span| span.start),
            problem: error.message().to_owned(),
        })?;
        let mut top = Table::new(0, document.into_inner())?;
        let (id, parallel) = (top.take("id")?, top.take("parallel")?.unwrap_or(PARALLEL));
        let mut tables = top.take_tables("subtask")?;
        top.finish()?;
        let id = id.ok_or_else(|| top.fault("id", "the plan has no id"))?;
        if tables.is_empty() {
            return Err(top.fault("subtask", "the plan has no [[subtask]]"));
        }
        let mut subtasks = Vec::new();
        for table in &mut tables {
            subtasks.push(step::read(table, folder).await?);
        }
        let graph = Graph::new(&subtasks)
            .map_err(|flaw| tables[flaw.step].fault(flaw.key, flaw.problem))?;
        Ok(Self { id, definition: Definition { parallel, subtasks }, graph })
    }
}
