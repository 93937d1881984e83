//! Recognising a store, making one and migrating it.

use rusqlite::Connection;

use super::{fault::Fault, leases};
use crate::format::{Format, Step, Steps};

/// "Clab", in the file's header.
pub(super) const APPLICATION_ID: i32 = 0x436c_6162;

pub(super) const STEPS: Steps = Steps(&[
    Step { sql: include_str!("format_1.sql"), result: Format::exactly(1) },
    Step { sql: include_str!("format_2.sql"), result: Format::exactly(2) },
]);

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
    let (mut due, result) = steps.plan(found, live_leases);
    due.try_for_each(|sql| db.execute_batch(sql))?;
    db.execute(
        "UPDATE format SET version = ?, oldest_reader = ?, oldest_writer = ?",
        (result.version, result.oldest_reader, result.oldest_writer),
    )?;
    Ok(db.pragma_update(None, "application_id", APPLICATION_ID)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use collab_core::store::{StoreError, StreamName};

    use super::*;

    const OLD: Steps = Steps(STEPS.0.split_at(1).0);

    #[test]
    fn an_older_program_is_locked_out_only_once_no_lease_is_live() {
        let (db, name) = (Connection::open_in_memory().unwrap(), StreamName::new("s", 1));
        migrate(&db, OLD).unwrap();
        leases::acquire(&db, &name, "worker", Duration::MAX, None).unwrap();

        migrate(&db, STEPS).unwrap();
        assert!(db.table_exists(None, "erasing").unwrap());
        migrate(&db, OLD).unwrap();

        leases::acquire(&db, &name, "worker", Duration::ZERO, None).unwrap();
        migrate(&db, STEPS).unwrap();
        assert!(matches!(migrate(&db, OLD), Err(Fault::Refused(StoreError::TooNew(_)))));
    }
}
