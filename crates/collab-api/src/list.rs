//! Lists of sessions and tasks, a page at a time.

use collab_core::{Code, Error, store::StreamName};
use collab_plan::TaskStatus;
use harness_session::{Catalog, Status};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Api;

/// A part of a list.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "{T}Listing")]
#[non_exhaustive]
pub struct Listing<T> {
    /// What was found.
    pub items: Vec<T>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
    /// What belongs on this page, and could not be read.
    pub problems: Vec<Error>,
}

impl<T> Listing<T> {
    /// A page with these fields.
    pub fn new(items: Vec<T>, next: Option<u64>, problems: Vec<Error>) -> Self {
        Self { items, next, problems }
    }

    /// The same page with each item changed.
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Listing<U> {
        let Self { items, next, problems } = self;
        Listing { items: items.into_iter().map(change).collect(), next, problems }
    }

    fn add(&mut self, found: Result<T, Error>) -> Result<(), Error> {
        match found {
            Ok(item) => self.items.push(item),
            Err(error) if error.code() == Code::Removed => {}
            Err(error) if error.code() == Code::StoreUnavailable => return Err(error),
            Err(error) => self.problems.push(error),
        }
        Ok(())
    }
}

impl Api {
    /// At most `limit` sessions: the newest, or those from an earlier page's `next` on.
    pub async fn sessions(
        &self,
        from: Option<u64>,
        limit: usize,
    ) -> Result<Listing<Status>, Error> {
        let (streams, mut page) = self.newest("session", from, limit).await?;
        for session in streams.iter().filter_map(Catalog::session_of) {
            page.add(self.catalog().status(session).await)?;
        }
        Ok(page)
    }

    /// Like [`sessions`](Self::sessions), for tasks.
    pub async fn tasks(
        &self,
        from: Option<u64>,
        limit: usize,
    ) -> Result<Listing<TaskStatus>, Error> {
        let (streams, mut page) = self.newest("task", from, limit).await?;
        for task in streams.iter().filter_map(|stream| stream.id().parse().ok()) {
            page.add(self.plans.status(&task).await)?;
        }
        Ok(page)
    }

    async fn newest<T>(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<StreamName>, Listing<T>), Error> {
        let mut listed = self.plans.store().newest(kind, before, limit.saturating_add(1)).await?;
        let next = listed.get(limit).map(|first_left_out| first_left_out.ordinal() + 1);
        listed.truncate(limit);
        let streams = listed.iter().map(|stream| stream.name().clone()).collect();
        Ok((streams, Listing { items: Vec::new(), next, problems: Vec::new() }))
    }
}
