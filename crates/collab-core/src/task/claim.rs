//! Claims, and which of them exclude each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AttemptId, real_path};
use crate::{Code, Error};

/// An attempt's hold on a resource. A write claim excludes all others, across all tasks of a store.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    access: Access,
    resource: Resource,
}

/// What a claim is for.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Shared with other readers.
    Read,
    /// Shared with no one.
    Write,
}

/// What a claim is on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// A real path, and all that is under it.
    Path(PathBuf),
    /// Whatever the agents agree that this name means.
    Named(String),
}

impl Claim {
    /// A read claim on the [`real_path`] of `path`.
    pub async fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { access: Access::Read, resource: Resource::Path(real_path(path).await?) })
    }

    /// A write claim on the [`real_path`] of `path`.
    pub async fn write(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { access: Access::Write, resource: Resource::Path(real_path(path).await?) })
    }

    /// A claim on a named resource, such as a test database.
    pub fn named(access: Access, name: impl Into<String>) -> Self {
        Self { access, resource: Resource::Named(name.into()) }
    }

    /// What it is for.
    pub fn access(&self) -> Access {
        self.access
    }

    /// What it is on.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// Whether two attempts cannot hold this claim and that one at once.
    pub fn excludes(&self, other: &Self) -> bool {
        let overlaps = match (&self.resource, &other.resource) {
            (Resource::Path(one), Resource::Path(two)) => {
                one.starts_with(two) || two.starts_with(one)
            }
            (one, two) => one == two,
        };
        overlaps && (self.access == Access::Write || other.access == Access::Write)
    }

    pub(super) fn excluded_by(&self, holder: &AttemptId) -> Error {
        let problem = format!("{holder} holds a claim that overlaps {}", self.resource);
        Error::new(Code::ClaimConflict, problem)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "{path:?}"),
            Self::Named(name) => write!(f, "the resource {name:?}"),
        }
    }
}

/// The ids are boxed, since a set has room for eleven and most resources have one holder.
type Holders = BTreeMap<Resource, BTreeSet<Box<AttemptId>>>;

/// The claims that are held, arranged so that a look-up does not visit them all.
#[derive(Debug, Default)]
pub(super) struct ClaimIndex {
    reads: Holders,
    writes: Holders,
}

impl ClaimIndex {
    pub(super) fn insert(&mut self, holder: &AttemptId, claims: &[Claim]) {
        for claim in claims {
            let holders = self.side(claim).entry(claim.resource.clone()).or_default();
            holders.insert(Box::new(holder.clone()));
        }
    }

    pub(super) fn remove(&mut self, holder: &AttemptId, claims: &[Claim]) {
        for claim in claims {
            let side = self.side(claim);
            let Some(holders) = side.get_mut(&claim.resource) else { continue };
            holders.remove(holder);
            if holders.is_empty() {
                side.remove(&claim.resource);
            }
        }
    }

    /// The first of the wanted claims that is excluded, and one attempt that excludes it.
    pub(super) fn conflict<'a>(&self, wanted: &'a [Claim]) -> Option<(&'a Claim, &AttemptId)> {
        wanted.iter().find_map(|claim| {
            let holder = overlap(&self.writes, &claim.resource).or_else(|| match claim.access {
                Access::Write => overlap(&self.reads, &claim.resource),
                Access::Read => None,
            });
            Some((claim, holder?))
        })
    }

    fn side(&mut self, claim: &Claim) -> &mut Holders {
        match claim.access {
            Access::Read => &mut self.reads,
            Access::Write => &mut self.writes,
        }
    }
}

fn overlap<'a>(held: &'a Holders, wanted: &Resource) -> Option<&'a AttemptId> {
    let holders = match (wanted, held.range(wanted..).next()) {
        // Paths sort by component, so those under a folder follow it directly.
        (Resource::Path(path), Some((Resource::Path(next), holders))) if next.starts_with(path) => {
            holders
        }
        (Resource::Path(path), _) => {
            path.ancestors().find_map(|above| held.get(&Resource::Path(above.into())))?
        }
        _ => held.get(wanted)?,
    };
    holders.first().map(Box::as_ref)
}
