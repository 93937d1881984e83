//! The versions of Codex that this crate works with.

use std::ops::RangeInclusive;

/// The versions on which the tests have passed.
pub(crate) const TESTED: RangeInclusive<&str> = "0.172.0"..="0.177.3";

/// The oldest that is known to keep the ids of prompts and to page its history.
pub(crate) const OLDEST_USABLE: &str = "0.153.0";
