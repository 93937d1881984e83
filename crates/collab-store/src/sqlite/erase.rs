//! Erasing what was removed, and giving its space back.
//!
//! Deleting takes room in the log, and whoever removes a stream may do so because there is none. So
//! the store keeps a little in reserve, and erases in steps that shrink until they fit.

use std::{io::Write, time::Duration};

use rusqlite::{Connection, ffi};

use super::{
    fault::is_out_of_room,
    file::{Files, empty_log},
};

const RESERVE_BYTES: u64 = 256 * 1024;
const LONGEST_STEP: u32 = 1024;

/// Takes the reserve, as far as there is room for it.
pub(super) fn fill_reserve(files: &Files) {
    if let Ok(mut reserve) = files.helper("reserve")
        && let Ok(held) = reserve.metadata()
    {
        let _ = reserve.write_all(&vec![0; RESERVE_BYTES.saturating_sub(held.len()) as usize]);
    }
}

pub(super) fn give_up_reserve(files: &Files) {
    let _ = files.helper("reserve").and_then(|reserve| reserve.set_len(0));
}

pub(super) fn is_unfinished(db: &Connection) -> rusqlite::Result<bool> {
    db.prepare("SELECT 1 FROM erasing")?.exists([])
}

/// Erases the records of every removed stream. If it is cut short, it can be run again.
pub(super) fn finish(db: &mut Connection) -> rusqlite::Result<()> {
    in_steps(db, |rows| {
        let sql = "DELETE FROM records WHERE rowid IN
                   (SELECT rowid FROM records WHERE stream IN erasing LIMIT ?)";
        Ok(db.execute(sql, [rows])? > 0)
    })?;
    allow_shrinking(db)?;
    // Pages from the file's end overwrite those that were freed, and the end is cut off.
    in_steps(db, |pages| {
        let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        let moved = vacuum.query_map([], |_| Ok(()))?.collect::<Result<Vec<_>, _>>()?;
        Ok(!moved.is_empty())
    })?;
    // The log still has the bytes, and a reader that began earlier can keep it from being emptied.
    if !empty_log(db, Duration::from_secs(2))? {
        return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None));
    }
    db.execute_batch("DELETE FROM erasing")
}

/// Rewrites a file of format 1, which could not shrink and kept the bytes of what was removed.
pub(super) fn allow_shrinking(db: &Connection) -> rusqlite::Result<()> {
    if db.query_row("PRAGMA auto_vacuum", [], |row| row.get::<_, i64>(0))? == 0 {
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
    }
    Ok(())
}

/// Repeats a step until it finds nothing to do.
fn in_steps(db: &Connection, step: impl Fn(u32) -> rusqlite::Result<bool>) -> rusqlite::Result<()> {
    let mut size = LONGEST_STEP;
    loop {
        // With no room for the file to grow, this fails until enough has been erased.
        let _ = db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        match step(size) {
            Ok(true) => size = LONGEST_STEP.min(size + size / 8 + 1),
            Ok(false) => return Ok(()),
            Err(error) if is_out_of_room(&error) && size > 1 => size /= 2,
            Err(error) => return Err(error),
        }
    }
}
