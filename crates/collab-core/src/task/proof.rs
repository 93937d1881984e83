//! Evidence that an attempt's processes are gone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Digest, Error};

/// How much a stop proof covers. The stronger scope is the greater.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ProofScope")]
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

    /// Withdraws the proof if there is a doubt, which the report then names.
    #[must_use]
    pub fn unless(mut self, doubt: Option<&str>) -> Self {
        let Some(doubt) = doubt else { return self };
        self.stopped = false;
        self.noting("stopped", false).noting("doubt", doubt)
    }

    /// Adds a field to the report.
    #[must_use]
    pub fn noting(mut self, key: &str, value: impl Into<Value>) -> Self {
        if let Some(report) = self.report.as_object_mut() {
            report.insert(key.to_owned(), value.into());
        }
        self
    }

    /// One proof for an agent and its check, which is as weak as the weaker of the two.
    #[must_use]
    pub fn with_check(self, check: Self) -> Self {
        let (stopped, scope) = (self.stopped && check.stopped, self.scope.min(check.scope));
        let report = json!({
            "stopped": stopped,
            "scope": scope,
            "survivors": self.report["survivors"],
            "agent": self.report,
            "check": check.report,
        });
        Self { stopped, scope, report }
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
