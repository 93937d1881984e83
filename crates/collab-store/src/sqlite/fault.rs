//! What can go wrong below the port, and how it is told.

use std::{io, path::Path};

use collab_core::store::{StoreError, StreamName};
use rusqlite::{ErrorCode, ffi};

#[derive(Debug)]
pub(super) enum Fault {
    /// Decided before anything was written.
    Refused(StoreError),
    /// The file is not a store.
    Foreign,
    Sqlite(rusqlite::Error),
    Io(io::Error),
}

impl Fault {
    pub(super) fn explain(self, path: &Path) -> StoreError {
        let path = path.display();
        let cause = match self {
            Self::Refused(error) => return error,
            Self::Foreign => {
                return StoreError::NotAStore(format!("{path} is not a store; it was left as is"));
            }
            Self::Io(error) => error.to_string(),
            Self::Sqlite(error) if extended_code(&error) == Some(ffi::SQLITE_IOERR_WRITE) => {
                "a write failed; the disk may be full, or a quota or file size limit reached".into()
            }
            Self::Sqlite(error) if extended_code(&error) == Some(ffi::SQLITE_IOERR_SHMSIZE) => {
                "its index cannot grow; the disk may be full".into()
            }
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => "the disk is full".into(),
                Some(ErrorCode::ReadOnly) => "the file or its folder cannot be written".into(),
                Some(ErrorCode::DatabaseBusy) => "another program keeps it locked".into(),
                _ => error.to_string(),
            },
        };
        StoreError::Unavailable(format!("cannot use the store {path}: {cause}"))
    }

    /// Names the place where a broken page was met.
    pub(super) fn at(self, stream: &StreamName, position: u64) -> Self {
        match self {
            Self::Sqlite(error) if is_damage(&error) => {
                StoreError::damaged(stream, position, error).into()
            }
            other => other,
        }
    }
}

/// Whether a write failed for lack of room. A `COMMIT` that failed so has not reached the log whole.
pub(super) fn is_out_of_room(error: &rusqlite::Error) -> bool {
    matches!(extended_code(error), Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE))
}

fn extended_code(error: &rusqlite::Error) -> Option<i32> {
    error.sqlite_error().map(|error| error.extended_code.get())
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType};
    error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
        || matches!(error, InvalidColumnType(..) | FromSqlConversionFailure(..))
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(error: rusqlite::types::FromSqlError) -> Self {
        Self::Sqlite(error.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
