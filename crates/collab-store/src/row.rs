//! Turning columns into the port's types. Any column may have been damaged.

use collab_core::{
    Digest,
    store::{Head, Record, StoreError, StreamName, StreamState},
};

/// Databases count in `i64`. Nothing stored comes near its end, so a bound may be clamped.
pub(crate) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The least name that a listing may give. None holds a NUL, so none sorts between `x` and `x\u{1}`.
pub(crate) fn first_name(prefix: &str, after: Option<&StreamName>) -> String {
    after.map(|name| format!("{name}\u{1}")).unwrap_or_default().max(prefix.to_owned())
}

/// A row of `streams`.
pub(crate) struct StreamRow<'a> {
    pub(crate) position: i64,
    pub(crate) digest: &'a [u8],
    pub(crate) checkpoint: i64,
    pub(crate) removed: bool,
}

impl StreamRow<'_> {
    pub(crate) fn decode(&self, stream: &StreamName) -> Result<StreamState, StoreError> {
        if self.removed {
            return Ok(StreamState::Removed);
        }
        match (self.position.try_into(), digest(self.digest), self.checkpoint.try_into()) {
            (Ok(position @ 1..), Some(digest), Ok(checkpoint)) => {
                Ok(StreamState::Live { head: Head::new(position, digest), checkpoint })
            }
            _ => Err(StoreError::damaged(stream, 1, "the head is malformed")),
        }
    }
}

/// A row of `records`.
pub(crate) struct RecordRow<'a> {
    pub(crate) position: i64,
    pub(crate) digest: &'a [u8],
    pub(crate) previous: &'a [u8],
    pub(crate) checkpoint: bool,
    pub(crate) bytes: Vec<u8>,
}

impl RecordRow<'_> {
    /// A malformed digest becomes one that matches nothing, so the cursor reports it in its place.
    pub(crate) fn decode(self) -> Record {
        let digest = |bytes| digest(bytes).unwrap_or(Digest::from_bytes([0xff; 32]));
        let head = Head::new(self.position.unsigned_abs(), digest(self.digest));
        Record::from_stored(head, digest(self.previous), self.checkpoint, self.bytes)
    }
}

/// A stream that has records and no live row in `streams`.
pub(crate) fn headless(stream: &StreamName) -> StoreError {
    StoreError::damaged(stream, 1, "it has records, but its head is missing")
}

/// A stream that already has a record where the next one belongs.
pub(crate) fn overgrown(stream: &StreamName, head: Head) -> StoreError {
    StoreError::damaged(stream, head.position() + 1, "a record lies past the head")
}

fn digest(bytes: &[u8]) -> Option<Digest> {
    bytes.try_into().ok().map(Digest::from_bytes)
}
