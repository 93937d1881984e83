//! Putting records into a commit, and knowing when a checkpoint is due.

use collab_core::{
    SessionId,
    store::{self, Commit, Head, StoreError},
};
use jiff::Timestamp;

use super::Record;

/// Loading reads one checkpoint, and no more than about this much after it.
const CHECKPOINT_EVERY_RECORDS: usize = 64;
const CHECKPOINT_EVERY_BYTES: usize = 256 * 1024;

/// The end of a journal.
#[derive(Debug, Clone)]
pub(crate) struct Writer {
    session: SessionId,
    head: Head,
    records_since_checkpoint: usize,
    bytes_since_checkpoint: usize,
}

impl Writer {
    pub(crate) fn new(session: SessionId) -> Self {
        Self { session, head: Head::EMPTY, records_since_checkpoint: 0, bytes_since_checkpoint: 0 }
    }

    pub(crate) fn head(&self) -> Head {
        self.head
    }

    /// Adds a record to a commit, and counts on that commit being applied.
    pub(crate) fn push(&mut self, commit: &mut Commit, record: &Record) -> Result<(), StoreError> {
        let bytes = record.encode(self.session, Timestamp::now())?;
        let append = commit.stream(&super::stream(self.session), self.head);
        match record {
            Record::Checkpoint(_) => append.push_checkpoint(bytes),
            _ => append.push(bytes),
        };
        if let Some(stored) = append.records().last() {
            self.passed(stored);
        }
        Ok(())
    }

    pub(super) fn passed(&mut self, stored: &store::Record) {
        self.head = stored.head();
        if stored.is_checkpoint() {
            (self.records_since_checkpoint, self.bytes_since_checkpoint) = (0, 0);
        } else {
            self.records_since_checkpoint += 1;
            self.bytes_since_checkpoint += stored.bytes().len();
        }
    }

    pub(crate) fn is_checkpoint_due(&self) -> bool {
        self.records_since_checkpoint >= CHECKPOINT_EVERY_RECORDS
            || self.bytes_since_checkpoint >= CHECKPOINT_EVERY_BYTES
    }
}
