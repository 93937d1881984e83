//! Recognising a store, making one and migrating it.

use rusqlite::Connection;

use super::{fault::Fault, leases};
use crate::format::{Format, Step, Steps};

/// "Clab", in the file's header.
pub(super) const APPLICATION_ID: i32 = 0x436c_6162;

pub(super) const STEPS: Steps = Steps(&[Step {
    sql: include_str!("format_1.sql"),
    result: Format { version: 1, oldest_reader: 1, oldest_writer: 1 },
}]);

pub(super) fn application_id(db: &Connection) -> rusqlite::Result<i32> {
    db.query_row("PRAGMA application_id", [], |row| row.get(0))
}

/// The format of a database that may be anything. Needs a transaction.
pub(super) fn identify(db: &Connection) -> Result<Format, Fault> {
    match application_id(db)? {
        APPLICATION_ID => format(db),
        0 if !db.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? => Ok(Format::BLANK),
        _ => Err(Fault::Foreign),
    }
}

/// The format of a database that is known to be a store.
pub(super) fn format(db: &Connection) -> Result<Format, Fault> {
    let mut query =
        db.prepare_cached("SELECT version, oldest_reader, oldest_writer FROM format")?;
    Ok(query.query_row([], |row| {
        Ok(Format { version: row.get(0)?, oldest_reader: row.get(1)?, oldest_writer: row.get(2)? })
    })?)
}

/// Runs the steps that are due. Needs a write transaction.
pub(super) fn migrate(db: &Connection, steps: Steps) -> Result<(), Fault> {
    let found = identify(db)?;
    steps.check_write(found)?;
    if !steps.are_due(found) {
        return Ok(());
    }
    let live_leases = if found == Format::BLANK { 0 } else { leases::count_live(db)? };
    for Step { sql, result } in steps.plan(found, live_leases)? {
        db.execute_batch(sql)?;
        db.execute(
            "UPDATE format SET version = ?, oldest_reader = ?, oldest_writer = ?",
            (result.version, result.oldest_reader, result.oldest_writer),
        )?;
    }
    Ok(db.pragma_update(None, "application_id", APPLICATION_ID)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use collab_core::store::{StoreError, StreamName};

    use super::*;

    const FIRST: Step = Step { sql: STEPS.0[0].sql, result: STEPS.0[0].result };

    const fn second(oldest_writer: i64) -> Step {
        let result = Format { version: 2, oldest_reader: 1, oldest_writer };
        Step { sql: "CREATE TABLE later (x)", result }
    }

    const GENTLE: Steps = Steps(&[FIRST, second(1)]);
    const BREAKING: Steps = Steps(&[FIRST, second(2)]);

    fn store_with_a_lease(time: Duration) -> Connection {
        let db = Connection::open_in_memory().unwrap();
        migrate(&db, STEPS).unwrap();
        leases::acquire(&db, &StreamName::new("s", 1), "worker", time, None).unwrap();
        db
    }

    #[test]
    fn a_step_that_holders_can_follow_runs_under_them() {
        let db = store_with_a_lease(Duration::MAX);
        migrate(&db, GENTLE).unwrap();
        assert!(db.table_exists(None, "later").unwrap());
        migrate(&db, STEPS).unwrap();
        assert_eq!(format(&db).unwrap(), GENTLE.latest());
    }

    #[test]
    fn a_breaking_step_is_refused_while_a_lease_is_live() {
        let db = store_with_a_lease(Duration::MAX);
        let refusal = migrate(&db, BREAKING).unwrap_err();
        assert!(matches!(refusal, Fault::Refused(StoreError::Unavailable(_))), "{refusal:?}");
        assert!(!db.table_exists(None, "later").unwrap());
    }

    #[test]
    fn a_breaking_step_runs_once_leases_have_expired() {
        let db = store_with_a_lease(Duration::ZERO);
        migrate(&db, BREAKING).unwrap();
        assert!(matches!(migrate(&db, STEPS), Err(Fault::Refused(StoreError::TooNew(_)))));
    }
}
