//! Recognising a store, making one and migrating it.

use collab_core::store::StoreError;
use tokio_postgres::Client;

use super::fault::Fault;
use crate::format::{Format, Step, Steps};

pub(super) const STEPS: Steps = Steps(&[
    Step { sql: include_str!("format_1.sql"), result: Format::exactly(1) },
    Step { sql: include_str!("format_2.sql"), result: Format::exactly(2) },
]);

/// The format of this release, which every query names.
pub(super) fn program() -> i64 {
    STEPS.latest().version
}

/// The format of whatever is in the schema `collab`.
pub(super) async fn identify(client: &Client) -> Result<Format, Fault> {
    let sql = "
        SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'), count(*) = 0,
            bool_or(relname = 'format' AND obj_description(c.oid, 'pg_class') = 'harness-collab store')
        FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid WHERE nspname = 'collab'";
    let found = client.query_typed_one(sql, &[]).await?;
    if !found.try_get(0)? {
        return Err(Fault::Fatal("the database's encoding must be UTF8".into()));
    }
    if found.try_get(1)? {
        return Ok(Format::BLANK);
    }
    if found.try_get::<_, Option<bool>>(2)? != Some(true) {
        let message = "the database's schema `collab` is not a store; it was left as is";
        return Err(StoreError::NotAStore(message.into()).into());
    }
    let sql = "SELECT version, oldest_reader, oldest_writer FROM collab.format";
    let row = client.query_typed_one(sql, &[]).await?;
    Ok(Format {
        version: row.try_get(0)?,
        oldest_reader: row.try_get(1)?,
        oldest_writer: row.try_get(2)?,
    })
}

/// Whether it is worth locking every writer out for a migration, and this role may do so.
pub(super) async fn should_migrate(client: &Client, found: Format) -> Result<bool, Fault> {
    if found == Format::BLANK || !STEPS.are_due(found) {
        return Ok(found == Format::BLANK);
    }
    let sql = "SELECT has_table_privilege('collab.format', 'UPDATE') AND NOT pg_is_in_recovery()";
    Ok(client.query_typed_one(sql, &[]).await?.try_get(0)?
        && STEPS.plan(found, count_live_leases(client).await?).1 != found)
}

/// Runs the steps that are due. After an error the connection must be closed, which rolls back.
pub(super) async fn migrate(client: &Client, steps: Steps) -> Result<(), Fault> {
    // A client that vanishes must not keep the lock.
    let begin = "
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL idle_in_transaction_session_timeout = '10s';
        SET LOCAL lock_timeout = '30s';
        SELECT pg_advisory_xact_lock(1131176292, 0)";
    client.batch_execute(begin).await?;
    let found = identify(client).await?;
    steps.check_write(found)?;
    if steps.are_due(found) {
        let live_leases = if found == Format::BLANK {
            create_schema(client).await?;
            0
        } else {
            client.batch_execute("LOCK TABLE collab.format").await?;
            count_live_leases(client).await?
        };
        let (due, result) = steps.plan(found, live_leases);
        for sql in due {
            client.batch_execute(sql).await?;
        }
        let Format { version, oldest_reader, oldest_writer } = result;
        let sql = format!(
            "UPDATE collab.format
             SET version = {version}, oldest_reader = {oldest_reader}, oldest_writer = {oldest_writer}"
        );
        client.batch_execute(&sql).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}

/// `IF NOT EXISTS` would need the right to make schemas even where an administrator has made it.
async fn create_schema(client: &Client) -> Result<(), Fault> {
    let sql = "DO $$ BEGIN IF to_regnamespace('collab') IS NULL THEN CREATE SCHEMA collab; END IF; END $$";
    Ok(client.batch_execute(sql).await?)
}

async fn count_live_leases(client: &Client) -> Result<i64, Fault> {
    let sql = "SELECT count(*) FROM collab.leases WHERE holder IS NOT NULL AND expires > clock_timestamp()";
    Ok(client.query_typed_one(sql, &[]).await?.try_get(0)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use collab_core::store::{Commit, Cursor, Head, Store, StreamName};
    use collab_testkit::PostgresCluster;

    use super::*;
    use crate::{Postgres, postgres::server::Server};

    const LATER: Steps = Steps(&[
        Step { sql: STEPS.0[0].sql, result: STEPS.0[0].result },
        Step { sql: STEPS.0[1].sql, result: STEPS.0[1].result },
        Step { sql: "CREATE TABLE collab.later ()", result: Format::exactly(3) },
    ]);

    #[tokio::test]
    async fn a_store_of_format_1_migrates_whole_under_a_writer_of_that_release() {
        let Some(cluster) = PostgresCluster::shared().await else { return };
        let url = cluster.database().await;
        let old = Server::find(&url).unwrap().connect().await.unwrap();
        migrate(&old.client, Steps(&STEPS.0[..1])).await.unwrap();
        let (stream, mut commit) = (StreamName::new("s", 1), Commit::new());
        let head = commit.stream(&stream, Head::EMPTY).push("old").head();
        let hex = |head: Head| format!("ARRAY['\\x{}'::bytea]", head.digest());
        let (empty, first) = (hex(Head::EMPTY), hex(head));
        // The calls that the release made.
        let written = format!(
            "SELECT collab.acquire(1, 's/1', 'old', 3600000, NULL);
             SELECT * FROM collab.commit(1, '{{}}', '{{}}', '{{}}', '{{}}',
                 '{{0}}', '{{s/1}}', '{{0}}', {empty}, '{{1}}', {first}, '{{0}}', '{{f}}',
                 '{{0}}', '{{s/1}}', '{{1}}', {first}, {empty}, '{{f}}', '{{old}}', '{{0}}', '{{k}}', '{{v}}')"
        );
        assert_eq!(cluster.sql(&url, &written).await, "1");

        let store = Postgres::connect(&url).await.unwrap();
        assert_eq!(cluster.sql(&url, "TABLE collab.format").await, "2|1|1");
        assert_eq!(cluster.sql(&url, "SELECT collab.renew(1, 's/1', 1, 0)").await, "t");
        let lease = store.acquire(&stream, "new", Duration::MAX, None).await.unwrap();
        let mut commit = Commit::new();
        commit.fence(&lease).stream(&stream, head).push("new");
        commit.apply(&store).await.unwrap();
        let records = Cursor::after(stream, 0).follow(&store).await.unwrap();
        assert_eq!(records.iter().map(|it| it.bytes()).collect::<Vec<_>>(), [b"old", b"new"]);
        assert_eq!((lease.fence(), store.key("k").await), (2, Ok(Some("v".into()))));
    }

    #[tokio::test]
    async fn an_older_program_is_locked_out_only_once_no_lease_is_live() {
        let Some(cluster) = PostgresCluster::start().await else { return };
        let url = cluster.database().await;
        let upgrade = async || {
            let connection = Server::find(&url).unwrap().connect().await.unwrap();
            migrate(&connection.client, LATER).await
        };
        let old = Postgres::connect(&url).await.unwrap();
        let lease = old.acquire(&StreamName::new("s", 1), "me", Duration::MAX, None).await.unwrap();

        upgrade().await.unwrap();

        Commit::new().release(&lease).apply(&old).await.unwrap();
        upgrade().await.unwrap();
        assert!(matches!(old.commit(&Commit::new()).await, Err(StoreError::TooNew(_))));
    }
}
