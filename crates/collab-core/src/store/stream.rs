//! What a stream is made of.

use std::{fmt, sync::Arc};

use crate::Digest;

/// A stream's name: a kind, a slash and an id, such as `session/5b1f…`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamName(Arc<str>);

impl StreamName {
    /// The stream of this kind and id. The kind holds no slash, and neither holds a NUL.
    pub fn new(kind: &str, id: impl fmt::Display) -> Self {
        Self(format!("{kind}/{id}").into())
    }

    /// A name as a store gave it back.
    pub fn from_stored(name: &str) -> Self {
        Self(name.into())
    }

    /// The whole name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part before the first slash.
    pub fn kind(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(kind, _)| kind)
    }

    /// The part after the first slash.
    pub fn id(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, id)| id)
    }
}

impl fmt::Display for StreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The end of a stream: the position and digest of its last record. Positions count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    position: u64,
    digest: Digest,
}

impl Head {
    /// The head of a stream that has no record.
    pub const EMPTY: Head = Head { position: 0, digest: Digest::from_bytes([0; 32]) };

    /// A head as a store gave it back.
    pub fn new(position: u64, digest: Digest) -> Self {
        Self { position, digest }
    }

    /// The position of the last record.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The digest of the last record.
    pub fn digest(&self) -> Digest {
        self.digest
    }
}

/// What a store knows of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamState {
    /// It was never written.
    Absent,
    /// It has records.
    Live {
        /// Its end, kept apart from the records so that a cut tail shows.
        head: Head,
        /// The position of its latest checkpoint, or 0.
        checkpoint: u64,
    },
    /// It was removed, and cannot be written again.
    Removed,
}

/// One link of a stream's chain. Cloning it does not copy the bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    head: Head,
    previous: Digest,
    checkpoint: bool,
    bytes: Arc<Vec<u8>>,
}

impl Record {
    /// A record as a store gave it back. A [`Cursor`](super::Cursor) checks it.
    pub fn from_stored(head: Head, previous: Digest, checkpoint: bool, bytes: Vec<u8>) -> Self {
        Self { head, previous, checkpoint, bytes: Arc::new(bytes) }
    }

    pub(super) fn link(stream: &StreamName, after: Head, checkpoint: bool, bytes: Vec<u8>) -> Self {
        let mut record = Self::from_stored(
            Head::new(after.position + 1, after.digest),
            after.digest,
            checkpoint,
            bytes,
        );
        record.head.digest = record.computed_digest(stream);
        record
    }

    /// Covers the stream's name too, so that a record moved between streams shows.
    pub(super) fn computed_digest(&self, stream: &StreamName) -> Digest {
        Digest::of_parts([
            self.previous.as_bytes().as_slice(),
            stream.as_str().as_bytes(),
            &self.head.position.to_be_bytes(),
            &[u8::from(self.checkpoint)],
            &self.bytes,
        ])
    }

    /// Its position in the stream.
    pub fn position(&self) -> u64 {
        self.head.position
    }

    /// The stream's head when this is its last record.
    pub fn head(&self) -> Head {
        self.head
    }

    /// The digest of the record before it.
    pub fn previous(&self) -> Digest {
        self.previous
    }

    /// Whether loading may start here.
    pub fn is_checkpoint(&self) -> bool {
        self.checkpoint
    }

    /// The content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
