//! The queries. Each runs inside a transaction, and each is a range of one index.

use collab_core::store::{Listed, Page, Record, StreamName, StreamState};
use rusqlite::{Connection, MAIN_DB, OptionalExtension, Row, types::ValueRef};

use super::fault::Fault;
use crate::row::{RecordRow, StreamRow, first_name, headless, signed};

/// Larger records move as incremental blobs, which SQLite does not copy whole.
pub(super) const INLINE_BYTES: usize = 64 * 1024;

pub(super) fn state(db: &Connection, stream: &StreamName) -> Result<StreamState, Fault> {
    let mut query = db.prepare_cached(
        "SELECT position, digest, checkpoint, removed FROM streams WHERE name = ?",
    )?;
    let state = match query.query([stream.as_str()])?.next()? {
        Some(row) => {
            let row = StreamRow {
                position: row.get(0)?,
                digest: row.get_ref(1)?.as_blob()?,
                checkpoint: row.get(2)?,
                removed: row.get(3)?,
            };
            row.decode(stream)?
        }
        None => StreamState::Absent,
    };
    if !matches!(state, StreamState::Live { .. })
        && has_records_after(db, stream, 0)?
        && !is_being_erased(db, stream)?
    {
        return Err(headless(stream).into());
    }
    Ok(state)
}

fn is_being_erased(db: &Connection, stream: &StreamName) -> rusqlite::Result<bool> {
    Ok(db.table_exists(None, "erasing")?
        && db.prepare("SELECT 1 FROM erasing WHERE stream = ?")?.exists([stream.as_str()])?)
}

pub(super) fn has_records_after(
    db: &Connection,
    stream: &StreamName,
    position: u64,
) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM records WHERE stream = ? AND position > ?")?
        .exists((stream.as_str(), signed(position)))
}

pub(super) fn page(
    db: &Connection,
    stream: &StreamName,
    after: u64,
    limit: usize,
) -> Result<Page, Fault> {
    let locate = |fault: Fault| fault.at(stream, after.saturating_add(1));
    let state = state(db, stream).map_err(locate)?;
    let (mut records, limit) = (Vec::new(), if state == StreamState::Removed { 0 } else { limit });
    // Sound records come first; the next read then starts at the fault.
    match fill(db, stream, after, limit, &mut records) {
        Err(fault) if records.is_empty() => Err(locate(fault)),
        _ => Ok(Page::new(state, records)),
    }
}

fn fill(
    db: &Connection,
    stream: &StreamName,
    after: u64,
    limit: usize,
    records: &mut Vec<Record>,
) -> Result<(), Fault> {
    let mut query = db.prepare_cached(
        "SELECT position, digest, previous, checkpoint, iif(length(bytes) <= ?3, bytes, rowid)
         FROM records WHERE stream = ?1 AND position > ?2 ORDER BY position",
    )?;
    let mut rows = query.query((stream.as_str(), signed(after), signed(INLINE_BYTES)))?;
    let mut size = 0;
    while records.len() < limit
        && size < Page::MAX_BYTES
        && let Some(row) = rows.next()?
    {
        let record = record(db, row)?;
        size += record.bytes().len();
        records.push(record);
    }
    Ok(())
}

fn record(db: &Connection, row: &Row<'_>) -> Result<Record, Fault> {
    let bytes = match row.get_ref(4)? {
        ValueRef::Integer(rowid) => {
            let blob = db.blob_open(MAIN_DB, "records", "bytes", rowid, true)?;
            // glibc may keep a freed buffer below 32 MiB, and pages that stay untouched cost nothing.
            let mut bytes = vec![0; blob.len().next_power_of_two()];
            bytes.truncate(blob.len());
            blob.read_at_exact(&mut bytes, 0)?;
            bytes
        }
        inline => inline.as_blob()?.to_vec(),
    };
    let row = RecordRow {
        position: row.get(0)?,
        digest: row.get_ref(1)?.as_blob()?,
        previous: row.get_ref(2)?.as_blob()?,
        checkpoint: row.get(3)?,
        bytes,
    };
    Ok(row.decode())
}

pub(super) fn newest(
    db: &Connection,
    kind: &str,
    before: Option<u64>,
    limit: usize,
) -> Result<Vec<Listed>, Fault> {
    let mut query = db.prepare_cached(
        "SELECT name, ordinal FROM streams INDEXED BY streams_by_age
         WHERE kind = ? AND ordinal < ? AND NOT removed ORDER BY ordinal DESC",
    )?;
    let rows = query.query_map((kind, before.map_or(i64::MAX, signed)), |row| {
        let name = StreamName::from_stored(row.get_ref(0)?.as_str()?);
        Ok(Listed::new(name, row.get::<_, i64>(1)?.unsigned_abs()))
    })?;
    Ok(rows.take(limit).collect::<Result<_, _>>()?)
}

/// Looks in `records` too, so that a check of every stream meets one that has lost its head.
pub(super) fn names(
    db: &Connection,
    prefix: &str,
    after: Option<&StreamName>,
    limit: usize,
) -> Result<Vec<StreamName>, Fault> {
    let mut first_from = db.prepare_cached(
        "SELECT min(name) FROM (
             SELECT min(name) AS name FROM streams WHERE name >= ?1
             UNION ALL SELECT min(stream) FROM records WHERE stream >= ?1)",
    )?;
    let mut from = first_name(prefix, after);
    let mut names = Vec::new();
    while names.len() < limit
        && let Some(name) = first_from.query_row([&from], |row| row.get::<_, Option<String>>(0))?
        && name.starts_with(prefix)
    {
        let name = StreamName::from_stored(&name);
        from = first_name(prefix, Some(&name));
        names.push(name);
    }
    Ok(names)
}

pub(super) fn key(db: &Connection, key: &str) -> Result<Option<String>, Fault> {
    let mut query = db.prepare_cached("SELECT value FROM keys WHERE key = ?")?;
    Ok(query.query_row([key], |row| row.get(0)).optional()?)
}
