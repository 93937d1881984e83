//! What every store refuses, so that code tested on one works on another.

use super::{Commit, Lease, StoreError, StreamName};

impl StreamName {
    /// The most bytes in a stream's name, a lease's name or a key.
    pub const MAX_BYTES: usize = 2048;
}

impl Commit {
    /// The most bytes of records and values in one commit.
    pub const MAX_BYTES: usize = 256 * 1024 * 1024;

    /// The bytes of its records and values.
    pub fn size(&self) -> usize {
        let records = self.appends().iter().flat_map(|append| append.records());
        let values = self.keys().iter().map(|(_, value)| value.len());
        records.map(|record| record.bytes().len()).chain(values).sum()
    }

    /// What a store checks before it looks at its content.
    pub fn check_limits(&self) -> Result<(), StoreError> {
        for append in self.appends() {
            check_name("a stream's name", append.name().as_str())?;
        }
        for lease in self.fences() {
            check_name("a lease's name", lease.name().as_str())?;
        }
        for (key, value) in self.keys() {
            check_name("a key", key)?;
            check_text("a key's value", value)?;
        }
        check_size("a commit", self.size(), Self::MAX_BYTES)
    }
}

impl Lease {
    /// What a store checks before it grants a lease.
    pub fn check_limits(name: &StreamName, holder: &str) -> Result<(), StoreError> {
        check_name("a lease's name", name.as_str())?;
        check_text("a lease's holder", holder)
    }
}

fn check_name(what: &str, name: &str) -> Result<(), StoreError> {
    check_size(what, name.len(), StreamName::MAX_BYTES)?;
    check_text(what, name)
}

fn check_text(what: &str, text: &str) -> Result<(), StoreError> {
    if text.contains('\0') {
        return Err(StoreError::Invalid(format!("{what} cannot hold a NUL")));
    }
    Ok(())
}

fn check_size(what: &str, size: usize, limit: usize) -> Result<(), StoreError> {
    if size > limit {
        return Err(StoreError::Invalid(format!("{what} has {size} bytes; the limit is {limit}")));
    }
    Ok(())
}
