//! Raw evidence, kept by its digest.

use std::sync::Arc;

use super::replica::read_one;
use crate::{
    Code, Digest, Error,
    store::{Commit, Head, IntoStore, Store, StoreError, StreamName, StreamState},
};

/// A removed stream cannot be written again, so evidence that comes back has this added to its name.
pub(super) const AGAIN: char = '+';

/// The logs, results and stop reports that envelopes refer to. None is ever overwritten.
#[derive(Debug, Clone)]
pub struct Evidence(Arc<dyn Store>);

impl Evidence {
    /// The most that one piece may take.
    pub const MAX_BYTES: usize = 64 * 1024 * 1024;

    /// The evidence in this store.
    pub fn new(store: impl IntoStore) -> Self {
        Self(store.into_store())
    }

    /// Keeps the bytes. Keeping the same ones again changes nothing.
    pub async fn put(&self, bytes: impl Into<Vec<u8>>) -> Result<Digest, Error> {
        let bytes = bytes.into();
        if bytes.len() > Self::MAX_BYTES {
            let (size, limit) = (bytes.len(), Self::MAX_BYTES);
            let problem = format!("the evidence takes {size} bytes, and the limit is {limit}");
            return Err(Error::new(Code::InvalidArgument, problem));
        }
        let digest = Digest::of(&bytes);
        let mut commit = Commit::new();
        commit.stream(&self.find(digest).await?.0, Head::EMPTY).push(bytes);
        match commit.apply(&*self.0).await {
            Ok(()) | Err(StoreError::Conflict(_)) => Ok(digest),
            Err(error) => Err(error.into()),
        }
    }

    /// The bytes that have this digest.
    pub async fn get(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let (stream, _) = self.find(digest).await?;
        match read_one(&*self.0, &stream, 1).await? {
            Some(record) if Digest::of(record.bytes()) == digest => Ok(record.bytes().to_vec()),
            Some(_) => Err(StoreError::damaged(&stream, 1, "it holds other evidence").into()),
            None => Err(Error::new(Code::UnknownEvidence, format!("there is no {stream}"))),
        }
    }

    /// Adds the removal of a piece to a commit, if the store has it.
    pub async fn remove(&self, digest: Digest, commit: &mut Commit) -> Result<(), Error> {
        if let (stream, StreamState::Live { head, .. }) = self.find(digest).await? {
            commit.stream(&stream, head).remove();
        }
        Ok(())
    }

    async fn find(&self, digest: Digest) -> Result<(StreamName, StreamState), StoreError> {
        let mut stream = stream(digest);
        loop {
            match self.0.state(&stream).await? {
                StreamState::Removed => {
                    stream = StreamName::from_stored(&format!("{stream}{AGAIN}"))
                }
                state => return Ok((stream, state)),
            }
        }
    }
}

pub(super) fn stream(digest: Digest) -> StreamName {
    StreamName::new("evidence", digest)
}
