//! Evidence that an attempt's processes are gone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Digest, Error};

/// How much a stop proof covers. The stronger scope is the greater.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The processes that were seen. One that had already escaped is missed.
    Observed,
    /// Every descendant.
    Contained,
}

impl Default for Scope {
    /// The strongest that this platform can prove.
    fn default() -> Self {
        if cfg!(target_os = "linux") { Self::Contained } else { Self::Observed }
    }
}

/// What a [`Runner`](super::Runner) found out about an attempt's processes.
///
/// No call that releases claims takes one as an argument: each asks the runner itself.
#[derive(Debug, Clone, PartialEq)]
pub struct StopProof {
    stopped: bool,
    scope: Scope,
    report: Value,
}

impl StopProof {
    /// Reads a stop report as `proc-group` serialises it: an object with `stopped`, `scope` and
    /// `survivors`. The whole report is kept as the evidence.
    pub fn from_report(report: &impl Serialize) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Summary {
            stopped: bool,
            scope: Scope,
            survivors: Vec<serde::de::IgnoredAny>,
        }
        let unusable =
            |error| Error::new(Code::ProofInsufficient, format!("not a stop report: {error}"));
        let report = serde_json::to_value(report).map_err(unusable)?;
        let Summary { stopped, scope, survivors } =
            Summary::deserialize(&report).map_err(unusable)?;
        Ok(Self { stopped: stopped && survivors.is_empty(), scope, report })
    }

    /// Whether nothing within its scope is left.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// How much it covers.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The raw report.
    pub fn report(&self) -> &Value {
        &self.report
    }
}

/// A positive stop proof, as the record refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Stop {
    /// How much it covers.
    pub scope: Scope,
    /// The digest of the raw report.
    pub evidence: Digest,
}
