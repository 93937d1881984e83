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
    pub(crate) const BLANK: Self = Self { version: 0, oldest_reader: 0, oldest_writer: 0 };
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

    /// Whether this release can use the store only after migrating it.
    pub(crate) fn are_due(self, found: Format) -> bool {
        found.version < self.latest().version
    }

    /// The steps to run. Refused if they would lock out a process that holds a lease.
    pub(crate) fn plan(
        self,
        found: Format,
        live_leases: i64,
    ) -> Result<impl Iterator<Item = &'static Step>, StoreError> {
        let latest = self.latest();
        if live_leases > 0 && latest.oldest_writer > found.oldest_writer {
            return Err(StoreError::Unavailable(format!(
                "the store must move from format {} to {}, which the holders of {live_leases} \
                 live leases could not follow; let them finish or stop them, then try again",
                found.version, latest.version
            )));
        }
        Ok(self.0.iter().filter(move |step| step.result.version > found.version))
    }
}
