//! Format numbers, and the rules for moving from one to the next.

use collab_core::store::StoreError;

/// The numbers that a store keeps about its own layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Format {
    pub(crate) version: i64,
    pub(crate) oldest_reader: i64,
    pub(crate) oldest_writer: i64,
}

/// One migration. A released step is never edited; a change is a new step.
#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) sql: &'static str,
    pub(crate) result: Format,
}

/// Every step from a blank database to the format of this release.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Steps(pub(crate) &'static [Step]);

impl Format {
    pub(crate) const BLANK: Self = Self::exactly(0);

    /// A format that no older program can read or write.
    pub(crate) const fn exactly(version: i64) -> Self {
        Self { version, oldest_reader: version, oldest_writer: version }
    }
}

impl Steps {
    pub(crate) fn latest(self) -> Format {
        self.0.last().map_or(Format::BLANK, |step| step.result)
    }

    pub(crate) fn check_read(self, found: Format) -> Result<(), StoreError> {
        self.check("read", found.oldest_reader)
    }

    pub(crate) fn check_write(self, found: Format) -> Result<(), StoreError> {
        self.check("write", found.oldest_writer.max(found.oldest_reader))
    }

    fn check(self, verb: &str, needed: i64) -> Result<(), StoreError> {
        if needed <= self.latest().version { Ok(()) } else { Err(self.too_new(verb, needed)) }
    }

    pub(crate) fn too_new(self, verb: &str, needed: impl std::fmt::Display) -> StoreError {
        StoreError::TooNew(format!(
            "the store needs format {needed} to {verb} it and this program has format {}; \
             upgrade the program",
            self.latest().version
        ))
    }

    /// Whether this release has something to change in a store before it writes there.
    pub(crate) fn are_due(self, found: Format) -> bool {
        found.version <= self.latest().version && found != self.latest()
    }

    /// The SQL to run, and the format that results.
    ///
    /// An agent that an older release started must be able to finish, so no step may break what the
    /// format before it does. Older programs are locked out only at a moment when no lease is live.
    pub(crate) fn plan(
        self,
        found: Format,
        live_leases: i64,
    ) -> (impl Iterator<Item = &'static str>, Format) {
        let due = self.0.iter().filter(move |step| step.result.version > found.version);
        let result = match live_leases {
            0 => self.latest(),
            _ => Format { version: self.latest().version, ..found },
        };
        (due.map(|step| step.sql), result)
    }
}
