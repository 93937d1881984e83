//! The store's files, and connections to them.
//!
//! Only SQLite may open an existing database: closing any descriptor of a file drops every POSIX
//! lock that the process has on it.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::{fault::Fault, schema};

/// SQLite's smallest page.
const SMALLEST_DATABASE: u64 = 512;

#[derive(Debug)]
pub(super) struct Files {
    pub(super) database: PathBuf,
    /// The folder that writers lock in turn, and that holds the wake-up pipes.
    pub(super) waiters: PathBuf,
    /// The database's device and inode, which no other file gets while we have it open.
    identity: (u64, u64),
}

impl Files {
    /// Makes an empty private file, unless something is there. SQLite gives its own files that mode.
    pub(super) fn create(path: &Path) -> io::Result<()> {
        // No other thread may connect before our descriptor is closed.
        static CREATING: Mutex<()> = Mutex::new(());
        let _creating = CREATING.lock();
        if path.try_exists()? {
            return Ok(());
        }
        if let Some(folder) = path.parent() {
            create_folder(folder)?;
        }
        File::options().append(true).create(true).mode(0o600).open(path).map(drop)
    }

    /// The files of the store at `path`, by names that all its users agree on.
    pub(super) fn find(path: &Path) -> Result<Self, Fault> {
        let database = fs::canonicalize(path)?;
        let metadata = fs::metadata(&database)?;
        let identity = (metadata.dev(), metadata.ino());
        let files = Self { waiters: beside(&database, "-wait"), database, identity };
        if metadata.is_dir() {
            return Err(io::Error::other("it is a directory, and a store is a file").into());
        }
        if !metadata.is_file() || (1..SMALLEST_DATABASE).contains(&metadata.len()) {
            return Err(Fault::Foreign);
        }
        // Connecting to another program's database could roll it back or leave files beside it.
        // The folder is made before a store's first byte is written.
        if metadata.len() > 0 && !files.waiters.exists() && files.peek()? != schema::APPLICATION_ID
        {
            return Err(Fault::Foreign);
        }
        Ok(files)
    }

    pub(super) fn beside(&self, suffix: &str) -> PathBuf {
        beside(&self.database, suffix)
    }

    /// Opens a file of our own in the waiters' folder, and makes both if need be.
    pub(super) fn helper(&self, name: &str) -> io::Result<File> {
        let open =
            || File::options().append(true).create(true).mode(0o600).open(self.waiters.join(name));
        open().or_else(|_| create_folder(&self.waiters).and_then(|()| open()))
    }

    /// SQLite would go on committing to a file that has been deleted or replaced.
    pub(super) fn require_same(&self) -> io::Result<()> {
        match fs::metadata(&self.database) {
            Ok(found) if (found.dev(), found.ino()) == self.identity => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other("it has been deleted or replaced")),
        }
    }

    /// The application id, read without locks, journal or log.
    fn peek(&self) -> rusqlite::Result<i32> {
        let bytes = self.database.as_os_str().as_bytes();
        let path: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        schema::application_id(&Connection::open_with_flags(
            format!("file:{path}?immutable=1"),
            flags,
        )?)
    }

    /// A connection, which is read-only if the file is.
    pub(super) fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut db = Connection::open_with_flags(&self.database, flags)?;
        db.busy_handler(Some(wait_briefly))?;
        // The log stays, for users who may not create one. `closing` empties it.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch("PRAGMA cache_size = -512")?;
        Ok(db)
    }
}

/// Moves the log into the database. False says that another connection was in the way for too long.
pub(super) fn empty_log(db: &mut Connection, patience: Duration) -> rusqlite::Result<bool> {
    db.pragma_update(None, "fullfsync", true)?;
    db.busy_timeout(patience)?;
    let blocked = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    db.busy_handler(Some(wait_briefly))?;
    Ok(!blocked?)
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Our writers take turns elsewhere, so this waits only for another program, or for a process that
/// is indexing the log. It gives up after about 20 seconds.
fn wait_briefly(attempts: i32) -> bool {
    thread::sleep(Duration::from_micros(if attempts < 100 { 100 } else { 2000 }));
    attempts < 10_000
}
