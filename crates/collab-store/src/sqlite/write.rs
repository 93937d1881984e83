//! The changes. Each makes all its checks before its first write, so a refusal leaves no trace in
//! the transaction that it shares with others.

use std::{collections::HashSet, time::Duration};

use collab_core::store::{Append, Commit, Lease, Record, StoreError, StreamName};
use rusqlite::{Connection, MAIN_DB};

use super::{
    fault::Fault,
    leases,
    read::{self, INLINE_BYTES},
    schema::{self, STEPS},
};
use crate::row::{overgrown, signed};

#[derive(Debug)]
pub(super) enum Write {
    /// Nothing but what any first write does, which is to make or migrate the store.
    Connect,
    Commit(Commit),
    Acquire {
        name: StreamName,
        holder: String,
        time: Duration,
        dead: Option<u64>,
    },
    Renew {
        lease: Lease,
        time: Duration,
    },
}

impl Write {
    /// Leases need no sync: what loses them also ends every holder, and a synced commit under a
    /// fence takes the earlier grant to disk with it.
    pub(super) fn is_synced(&self) -> bool {
        match self {
            Self::Commit(commit) => commit.is_synced(),
            Self::Connect | Self::Acquire { .. } | Self::Renew { .. } => false,
        }
    }

    pub(super) fn removes(&self) -> bool {
        matches!(self, Self::Commit(commit) if commit.appends().iter().any(Append::removes))
    }

    pub(super) fn changed_streams(&self) -> impl Iterator<Item = &StreamName> {
        let appends = if let Self::Commit(commit) = self { commit.appends() } else { &[] };
        let changes = |append: &&Append| append.removes() || !append.records().is_empty();
        appends.iter().filter(changes).map(Append::name)
    }

    /// Gives the fence of an acquired lease, else 0.
    pub(super) fn run(&self, db: &Connection) -> Result<u64, Fault> {
        STEPS.check_write(schema::format(db)?)?;
        match self {
            Self::Connect => {}
            Self::Commit(commit) => {
                check(db, commit)?;
                apply(db, commit)?;
            }
            Self::Acquire { name, holder, time, dead } => {
                return leases::acquire(db, name, holder, *time, *dead);
            }
            Self::Renew { lease, time } => leases::renew(db, lease, *time)?,
        }
        Ok(0)
    }
}

fn check(db: &Connection, commit: &Commit) -> Result<(), Fault> {
    for lease in commit.fences() {
        leases::check(db, lease)?;
    }
    for append in commit.appends() {
        let (stream, head) = (append.name(), append.expected());
        append.check(read::state(db, stream)?)?;
        if !append.removes() && read::has_records_after(db, stream, head.position())? {
            return Err(overgrown(stream, head).into());
        }
    }
    let mut keys = HashSet::new();
    for (key, _) in commit.keys() {
        if !keys.insert(key) || read::key(db, key)?.is_some() {
            return Err(StoreError::KeyTaken(key.clone()).into());
        }
    }
    Ok(())
}

fn apply(db: &Connection, commit: &Commit) -> Result<(), Fault> {
    for append in commit.appends() {
        if append.removes() {
            remove(db, append.name())?;
        } else if !append.records().is_empty() {
            extend(db, append)?;
        }
    }
    for (key, value) in commit.keys() {
        db.prepare_cached("INSERT INTO keys VALUES (?, ?)")?.execute([key, value])?;
    }
    commit.releases().iter().try_for_each(|lease| leases::release(db, lease))
}

fn remove(db: &Connection, stream: &StreamName) -> rusqlite::Result<()> {
    db.execute("INSERT OR IGNORE INTO erasing VALUES (?)", [stream.as_str()])?;
    db.execute(
        "INSERT INTO streams VALUES (NULL, ?, ?, 0, x'', 0, TRUE)
         ON CONFLICT (name) DO UPDATE SET removed = TRUE",
        [stream.as_str(), stream.kind()],
    )?;
    Ok(())
}

fn extend(db: &Connection, append: &Append) -> rusqlite::Result<()> {
    let (stream, head) = (append.name(), append.head());
    for record in append.records() {
        insert(db, stream, record)?;
    }
    db.prepare_cached(
        "INSERT INTO streams VALUES (NULL, ?1, ?2, ?3, ?4, ?5, FALSE)
         ON CONFLICT (name) DO UPDATE SET position = ?3, digest = ?4, checkpoint = max(checkpoint, ?5)",
    )?
    .execute((
        stream.as_str(),
        stream.kind(),
        signed(head.position()),
        head.digest().as_bytes(),
        append.checkpoint().map_or(0, signed),
    ))?;
    Ok(())
}

fn insert(db: &Connection, stream: &StreamName, record: &Record) -> rusqlite::Result<()> {
    let (bytes, size) = (record.bytes(), signed(record.bytes().len()));
    let inline = bytes.len() <= INLINE_BYTES;
    // SQLite leaves a zeroblob unexpanded only when it is the whole of the last column's expression.
    let (sql, content): (_, &dyn rusqlite::ToSql) = if inline {
        ("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", &bytes)
    } else {
        ("INSERT INTO records VALUES (?, ?, ?, ?, ?, zeroblob(?))", &size)
    };
    let rowid = db.prepare_cached(sql)?.insert((
        stream.as_str(),
        signed(record.position()),
        record.head().digest().as_bytes(),
        record.previous().as_bytes(),
        record.is_checkpoint(),
        content,
    ))?;
    if !inline {
        let mut blob = db.blob_open(MAIN_DB, "records", "bytes", rowid, false)?;
        blob.write_all_at(bytes, 0)?;
        blob.close()?;
    }
    Ok(())
}
