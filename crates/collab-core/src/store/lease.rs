//! Leases.

use super::StreamName;

/// The right to write, as [`Store::acquire`](super::Store::acquire) grants it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    name: StreamName,
    fence: u64,
}

impl Lease {
    /// A lease as a store grants it.
    pub fn new(name: StreamName, fence: u64) -> Self {
        Self { name, fence }
    }

    /// What it is a lease on. No stream of that name need exist.
    pub fn name(&self) -> &StreamName {
        &self.name
    }

    /// A number that rises with each new holder, from 1.
    pub fn fence(&self) -> u64 {
        self.fence
    }
}

/// Who has a lease that was not released.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holding {
    holder: String,
    fence: u64,
    expired: bool,
    expiry: Option<jiff::Timestamp>,
}

impl Holding {
    /// A holding as a store reads it.
    pub fn new(holder: String, fence: u64, expired: bool) -> Self {
        Self { holder, fence, expired, expiry: None }
    }

    /// Adds when it ends, for a store that times leases by the time of day.
    #[must_use]
    pub fn until(self, expiry: std::time::SystemTime) -> Self {
        Self { expiry: expiry.try_into().ok(), ..self }
    }

    /// When it ends unless it is renewed, if the store says.
    pub fn expiry(&self) -> Option<jiff::Timestamp> {
        self.expiry
    }

    /// The holder's description of itself.
    pub fn holder(&self) -> &str {
        &self.holder
    }

    /// The holder's fence.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// Whether its time has run out, by the store's clock.
    pub fn is_expired(&self) -> bool {
        self.expired
    }
}
