//! Leases, timed by a clock that nobody can set.

use std::{fs, io, sync::LazyLock, time::Duration};

use collab_core::store::{Holding, Lease, StoreError, StreamName};
use nix::time::{ClockId, clock_gettime};
use rusqlite::{Connection, OptionalExtension};

use super::fault::Fault;
use crate::row::signed;

/// The clock starts again at each boot. Where a boot has no id, a lease from an earlier one still
/// ends within its length, since one that was renewed "in the future" counts as expired.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
});

/// Takes the boot as `?1` and the time as `?2`.
macro_rules! is_live {
    () => {
        "((boot = ?1 OR '' IN (boot, ?1)) AND renewed <= ?2 AND ?2 < expires)"
    };
}

/// Milliseconds since boot. Read after the transaction's snapshot, so no renewal in it is later.
fn now() -> io::Result<i64> {
    Ok(signed(Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_millis()))
}

pub(super) fn holding(db: &Connection, name: &StreamName) -> Result<Option<Holding>, Fault> {
    let mut query = db.prepare_cached(concat!(
        "SELECT holder, fence, NOT ",
        is_live!(),
        " FROM leases WHERE name = ?3 AND holder IS NOT NULL"
    ))?;
    let holding = query.query_row((&*BOOT, now()?, name.as_str()), |row| {
        Ok(Holding::new(row.get(0)?, row.get::<_, i64>(1)?.unsigned_abs(), row.get(2)?))
    });
    Ok(holding.optional()?)
}

/// The range is that of the names that start with the kind and a slash, which `0` follows.
pub(super) fn unreleased(db: &Connection, kind: &str) -> Result<Vec<StreamName>, Fault> {
    let sql = "SELECT name FROM leases WHERE holder IS NOT NULL AND name >= ?1 || '/' AND name < ?1 || '0'";
    let mut query = db.prepare_cached(sql)?;
    let names =
        query.query_map([kind], |row| Ok(StreamName::from_stored(&row.get::<_, String>(0)?)))?;
    Ok(names.collect::<Result<_, _>>()?)
}

pub(super) fn count_live(db: &Connection) -> Result<i64, Fault> {
    let sql = concat!("SELECT count(*) FROM leases WHERE holder IS NOT NULL AND ", is_live!());
    Ok(db.query_row(sql, (&*BOOT, now()?), |row| row.get(0))?)
}

/// Gives the fence.
pub(super) fn acquire(
    db: &Connection,
    name: &StreamName,
    holder: &str,
    time: Duration,
    dead: Option<u64>,
) -> Result<u64, Fault> {
    if let Some(held) = holding(db, name)?
        && held.holder() != holder
        && !held.is_expired()
        && dead != Some(held.fence())
    {
        return Err(StoreError::LeaseHeld(name.clone()).into());
    }
    let mut grant = db.prepare_cached(
        "INSERT INTO leases VALUES (?1, 1, ?2, '', 0, 0)
         ON CONFLICT DO UPDATE SET fence = fence + (holder IS NOT ?2), holder = ?2
         RETURNING fence",
    )?;
    let fence = grant.query_one((name.as_str(), holder), |row| row.get::<_, i64>(0))?;
    renew(db, &Lease::new(name.clone(), fence.unsigned_abs()), time)?;
    Ok(fence.unsigned_abs())
}

pub(super) fn renew(db: &Connection, lease: &Lease, time: Duration) -> Result<(), Fault> {
    check(db, lease)?;
    let now = now()?;
    db.prepare_cached("UPDATE leases SET boot = ?, renewed = ?, expires = ? WHERE name = ?")?
        .execute((
            &*BOOT,
            now,
            now.saturating_add(signed(time.as_millis())),
            lease.name().as_str(),
        ))?;
    Ok(())
}

pub(super) fn check(db: &Connection, lease: &Lease) -> Result<(), Fault> {
    let current = db
        .prepare_cached("SELECT 1 FROM leases WHERE name = ? AND fence = ? AND holder IS NOT NULL")?
        .exists((lease.name().as_str(), signed(lease.fence())))?;
    if current { Ok(()) } else { Err(StoreError::LeaseLost(lease.name().clone()).into()) }
}

pub(super) fn release(db: &Connection, lease: &Lease) -> Result<(), Fault> {
    db.prepare_cached("UPDATE leases SET holder = NULL WHERE name = ?")?
        .execute([lease.name().as_str()])?;
    Ok(())
}
