//! The queries. Each is one statement, and so sees one instant. Each is written so that the planner
//! takes an index whatever its statistics say.

use std::sync::Arc;

use collab_core::store::{Holding, Listed, Page, StoreError, StreamName, StreamState};
use tokio_postgres::Row;

use super::{
    fault::Fault,
    link::{Link, Patience, Value},
    schema::program,
};
use crate::row::{RecordRow, StreamRow, first_name, headless, signed};

/// The most rows that the server looks at for one page.
const PAGE_RECORDS: usize = 4096;

#[derive(Clone)]
pub(super) struct Reader {
    pub(super) link: Arc<Link>,
    pub(super) patience: Patience,
}

impl Reader {
    pub(super) async fn state(&self, stream: &StreamName) -> Result<StreamState, StoreError> {
        const SQL: &str = "
            SELECT s.position, s.digest, s.checkpoint, s.removed,
                s.removed IS NOT false AND (SELECT min(position) FROM collab.records WHERE stream = $2) IS NOT NULL
            FROM (SELECT) one LEFT JOIN collab.streams s ON s.name = $2 WHERE collab.admits_reader($1)";
        let Some(name) = storable(stream.as_str()) else { return Ok(StreamState::Absent) };
        self.query(SQL, &[&program(), &name], |rows| state(stream, rows)).await
    }

    pub(super) async fn page(
        &self,
        stream: &StreamName,
        after: u64,
        limit: usize,
    ) -> Result<Page, StoreError> {
        const SQL: &str = "
            SELECT s.position, s.digest, s.checkpoint, s.removed,
                s.removed IS NOT false AND (SELECT min(position) FROM collab.records WHERE stream = $2) IS NOT NULL,
                r.position, r.digest, r.previous, r.checkpoint, r.bytes
            FROM (SELECT) one LEFT JOIN collab.streams s ON s.name = $2 LEFT JOIN (
                SELECT *, sum(length(bytes)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total
                FROM collab.records WHERE stream = $2 AND position > $3 AND position <= $4
            ) r ON r.total - length(r.bytes) < $5
            WHERE collab.admits_reader($1) ORDER BY r.position";
        let Some(name) = storable(stream.as_str()) else {
            return Ok(Page::new(StreamState::Absent, Vec::new()));
        };
        let last = signed(after.saturating_add(limit.min(PAGE_RECORDS) as u64));
        self.query(
            SQL,
            &[&program(), &name, &signed(after), &last, &signed(Page::MAX_BYTES)],
            |rows| {
                let mut records = Vec::new();
                for row in rows {
                    let Some(position) = row.try_get(5)? else { break };
                    let row = RecordRow {
                        position,
                        digest: row.try_get(6)?,
                        previous: row.try_get(7)?,
                        checkpoint: row.try_get(8)?,
                        bytes: row.try_get(9)?,
                    };
                    records.push(row.decode());
                }
                Ok(Page::new(state(stream, rows)?, records))
            },
        )
        .await
    }

    pub(super) async fn newest(
        &self,
        kind: &str,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        const SQL: &str = "
            SELECT name, ordinal FROM collab.streams
            WHERE collab.admits_reader($1) AND kind = $2 AND ordinal < $3 AND NOT removed
            ORDER BY ordinal DESC LIMIT $4";
        let before = before.map_or(i64::MAX, signed);
        let listed =
            |row: &Row| Ok(Listed::new(name(row)?, row.try_get::<_, i64>(1)?.unsigned_abs()));
        self.query(SQL, &[&program(), &storable(kind), &before, &signed(limit)], |rows| {
            rows.iter().map(listed).collect()
        })
        .await
    }

    /// Looks in `records` too, so that a check of every stream meets one that has lost its head.
    pub(super) async fn names(
        &self,
        prefix: &str,
        after: Option<&StreamName>,
        limit: usize,
    ) -> Result<Vec<StreamName>, StoreError> {
        const SQL: &str = "
            WITH RECURSIVE walk(name) AS (
                SELECT least(
                    (SELECT min(name) FROM collab.streams WHERE name >= $3),
                    (SELECT min(stream) FROM collab.records WHERE stream >= $3))
                UNION ALL SELECT least(
                    (SELECT min(s.name) FROM collab.streams s WHERE s.name > walk.name),
                    (SELECT min(stream) FROM collab.records WHERE stream > walk.name))
                FROM walk WHERE starts_with(walk.name, $2)
            )
            SELECT name FROM walk WHERE collab.admits_reader($1) AND starts_with(name, $2) LIMIT $4";
        let from = first_name(prefix, after);
        self.query(
            SQL,
            &[&program(), &storable(prefix), &storable(&from), &signed(limit)],
            |rows| rows.iter().map(name).collect(),
        )
        .await
    }

    pub(super) async fn key(&self, key: &str) -> Result<Option<String>, StoreError> {
        const SQL: &str =
            "SELECT value FROM collab.keys WHERE collab.admits_reader($1) AND key = $2";
        self.query(SQL, &[&program(), &storable(key)], |rows| {
            Ok(rows.first().map(|row| row.try_get(0)).transpose()?)
        })
        .await
    }

    pub(super) async fn holding(&self, name: &StreamName) -> Result<Option<Holding>, StoreError> {
        const SQL: &str = "
            SELECT holder, fence, expires <= clock_timestamp(), expires FROM collab.leases
            WHERE collab.admits_reader($1) AND name = $2 AND holder IS NOT NULL";
        self.query(SQL, &[&program(), &storable(name.as_str())], |rows| {
            let Some(row) = rows.first() else { return Ok(None) };
            let fence = row.try_get::<_, i64>(1)?.unsigned_abs();
            Ok(Some(Holding::new(row.try_get(0)?, fence, row.try_get(2)?).until(row.try_get(3)?)))
        })
        .await
    }

    pub(super) async fn unreleased(&self, kind: &str) -> Result<Vec<StreamName>, StoreError> {
        const SQL: &str = "
            SELECT name FROM collab.leases
            WHERE collab.admits_reader($1) AND holder IS NOT NULL AND starts_with(name, $2 || '/')";
        self.query(SQL, &[&program(), &storable(kind)], |rows| rows.iter().map(name).collect())
            .await
    }

    async fn query<T>(
        &self,
        sql: &'static str,
        parameters: &[&dyn Value],
        decode: impl FnOnce(&[Row]) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let rows = self.link.query(self.patience, sql, parameters).await?;
        decode(&rows).map_err(|fault| fault.explain(&self.link.server.name))
    }
}

/// The server takes no NUL in text. Nothing stored has one, and NULL likewise matches nothing.
pub(super) fn storable(text: &str) -> Option<&str> {
    (!text.contains('\0')).then_some(text)
}

fn name(row: &Row) -> Result<StreamName, Fault> {
    Ok(StreamName::from_stored(row.try_get(0)?))
}

fn state(stream: &StreamName, rows: &[Row]) -> Result<StreamState, Fault> {
    let row = rows.first().ok_or_else(|| Fault::Fatal("the server's answer is empty".into()))?;
    match row.try_get(0)? {
        _ if row.try_get(4)? => Err(headless(stream).into()),
        Some(position) => {
            let row = StreamRow {
                position,
                digest: row.try_get(1)?,
                checkpoint: row.try_get(2)?,
                removed: row.try_get(3)?,
            };
            Ok(row.decode(stream)?)
        }
        None => Ok(StreamState::Absent),
    }
}
