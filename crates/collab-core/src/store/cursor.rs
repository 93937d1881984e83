//! Reading a stream while checking its chain.

use super::{Head, Record, Store, StoreError, StreamName, StreamState};
use crate::Digest;

const PAGE_RECORDS: usize = 256;

/// A place in a stream. All that it yields has been checked; damage is an error, never a gap.
#[derive(Debug, Clone)]
pub struct Cursor {
    stream: StreamName,
    position: u64,
    /// Unknown until the first read, unless the cursor began at the start.
    digest: Option<Digest>,
    at_end: bool,
}

impl Cursor {
    /// A cursor that yields the records after `position`. After 0, it checks the whole stream.
    pub fn after(stream: StreamName, position: u64) -> Self {
        let digest = (position == 0).then_some(Head::EMPTY.digest());
        Self { stream, position, digest, at_end: false }
    }

    /// A cursor that yields the latest checkpoint first, or starts at the start if there is none.
    pub async fn at_checkpoint(store: &dyn Store, stream: StreamName) -> Result<Self, StoreError> {
        match store.state(&stream).await? {
            StreamState::Live { head, checkpoint } if checkpoint > head.position() => {
                Err(StoreError::damaged(&stream, checkpoint, "the checkpoint lies past the head"))
            }
            StreamState::Live { checkpoint, .. } => {
                Ok(Self::after(stream, checkpoint.saturating_sub(1)))
            }
            StreamState::Absent => Ok(Self::after(stream, 0)),
            StreamState::Removed => Err(StoreError::Removed(stream)),
        }
    }

    /// The stream.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// The position of the last record yielded.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The head that a commit names to append right after the cursor. Exact once the cursor has
    /// yielded a record or reached the end.
    pub fn head(&self) -> Head {
        Head::new(self.position, self.digest.unwrap_or(Head::EMPTY.digest()))
    }

    /// Whether the last read reached what was then the stream's end.
    pub fn is_at_end(&self) -> bool {
        self.at_end
    }

    /// The next records; none at the end. Sound records before a damaged one are yielded first.
    /// Cancel-safe.
    pub async fn next_page(&mut self, store: &dyn Store) -> Result<Vec<Record>, StoreError> {
        self.next_records(store, PAGE_RECORDS).await
    }

    pub(crate) async fn next_records(
        &mut self,
        store: &dyn Store,
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let page = store.read(&self.stream, self.position, limit).await?;
        let head = match page.state {
            StreamState::Live { head, .. } => head,
            StreamState::Absent => Head::EMPTY,
            StreamState::Removed => return Err(StoreError::Removed(self.stream.clone())),
        };
        let mut records = page.records;
        if records.is_empty() {
            self.check_end(head)?;
        }
        for index in 0..records.len() {
            match self.check(&records[index], head) {
                Ok(()) => {
                    self.position = records[index].position();
                    self.digest = Some(records[index].head().digest());
                }
                Err(damage) if index == 0 => return Err(damage),
                Err(_) => {
                    // Not at the end, so that the next read meets the damage.
                    self.at_end = false;
                    records.truncate(index);
                    return Ok(records);
                }
            }
        }
        self.at_end = self.position >= head.position();
        Ok(records)
    }

    /// The next records, waiting for some if there are none. Cancel-safe.
    pub async fn follow(&mut self, store: &dyn Store) -> Result<Vec<Record>, StoreError> {
        loop {
            if self.at_end {
                store.changed(&self.stream, self.position).await?;
            }
            let records = self.next_page(store).await?;
            if !records.is_empty() {
                return Ok(records);
            }
        }
    }

    fn check(&self, record: &Record, head: Head) -> Result<(), StoreError> {
        let position = self.position.saturating_add(1);
        let problem = if record.position() != position {
            "the record is missing"
        } else if record.computed_digest(&self.stream) != record.head().digest() {
            "the record does not match its digest"
        } else if self.digest.is_some_and(|digest| digest != record.previous()) {
            "the record does not follow the one before it"
        } else if position > head.position() {
            "the record lies past the head"
        } else if position == head.position() && record.head() != head {
            "the last record does not match the head"
        } else {
            return Ok(());
        };
        Err(StoreError::damaged(&self.stream, position, problem))
    }

    fn check_end(&mut self, head: Head) -> Result<(), StoreError> {
        if self.position < head.position() {
            let problem = format!("the tail is cut; the head is at {}", head.position());
            return Err(StoreError::damaged(&self.stream, self.position + 1, problem));
        }
        if self.digest.is_some() && self.head() != head {
            let problem = "the head is not the record that was last read";
            return Err(StoreError::damaged(&self.stream, self.position, problem));
        }
        if self.position == head.position() {
            self.digest = Some(head.digest());
        }
        Ok(())
    }
}
