//! Whether a host is ready for work.

use std::{ops::RangeInclusive, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What [`Host::diagnose`](super::Host::diagnose) found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The host's program; none if it cannot be found.
    pub binary: Option<PathBuf>,
    /// Its version; none if it did not run.
    pub version: Option<String>,
    /// Whether the adapter was tested with that version.
    pub tested: bool,
    /// Whether it has credentials; none where it cannot tell. They may still be refused.
    pub signed_in: Option<bool>,
    /// Whether it is installed and yet could not do its work here, as when its sandbox cannot start.
    #[serde(default)]
    pub broken: bool,
    /// What is amiss and how to mend it; none if all is well.
    pub hint: Option<String>,
}

impl Diagnosis {
    /// Records the version, such as `2.1.358`, with a hint if it is outside the `tested` range.
    pub fn set_version(&mut self, version: &str, tested: RangeInclusive<&str>) {
        let (oldest, newest) = tested.into_inner();
        self.version = Some(version.to_owned());
        self.tested =
            (version_numbers(oldest)..=version_numbers(newest)).contains(&version_numbers(version));
        if !self.tested {
            self.add_hint(format!("version {version} is outside the tested {oldest} to {newest}"));
        }
    }

    /// Adds to the hint.
    pub fn add_hint(&mut self, hint: impl Into<String>) {
        let hint = hint.into();
        self.hint = Some(match self.hint.take() {
            Some(earlier) => format!("{earlier}; {hint}"),
            None => hint,
        });
    }
}

/// The leading numbers of a dotted version, which order as versions do.
pub fn version_numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-', '+', ' ']).map_while(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_and_only_untested_ones_get_a_hint() {
        let cases =
            [("2.1.40", true), ("2.1.358", true), ("2.1.5", false), ("2.10.0", false), ("", false)];
        for (version, tested) in cases {
            let mut diagnosis = Diagnosis::default();
            diagnosis.set_version(version, "2.1.40"..="2.1.358");
            assert_eq!((diagnosis.tested, diagnosis.hint.is_none()), (tested, tested), "{version}");
        }
    }
}
