//! Where work lands, and what it must pass.

use std::time::Duration;

use collab_core::{Code, Digest, Error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Result, work::ref_part};

/// How work lands. It reads from a table whose keys are in kebab case.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct LandSettings {
    /// The target branch, which must exist. Without one, `collab/<owner>` is made from `HEAD`; a
    /// plan's owner is its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub into: Option<String>,
    /// The shell command that must pass on a merged commit. It runs in the repository's top folder.
    pub check: String,
    /// How long `check` or `setup` may run; 30 minutes by default. Zero means no limit.
    #[serde(default = "default_timeout", with = "duration")]
    #[schemars(with = "String")]
    pub check_timeout: Duration,
    /// A shell command that prepares a worktree before work or a check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Patterns, as in `.gitignore`, for paths to which no change may land.
    #[serde(default, deserialize_with = "one_or_many")]
    pub protect: Vec<String>,
    /// The remote whose branch is the target. Without one, the local branch is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
    /// The most changes that one check covers; 32 by default.
    #[serde(default = "default_batch")]
    pub batch: usize,
}

impl LandSettings {
    /// The defaults, with this check.
    pub fn new(check: impl Into<String>) -> Self {
        Self {
            into: None,
            check: check.into(),
            check_timeout: default_timeout(),
            setup: None,
            protect: Vec::new(),
            remote: None,
            batch: default_batch(),
        }
    }

    /// The name of the branch that this owner's work lands on.
    pub fn branch(&self, owner: &str) -> String {
        match &self.into {
            Some(branch) => branch.trim().trim_start_matches("refs/heads/").to_owned(),
            None => format!("collab/{}", ref_part(owner)),
        }
    }

    /// Refuses what is wrong whatever the repository. The message begins with the key.
    pub fn validate(&self) -> Result {
        let refuse = |message: String| Err(Error::new(Code::InvalidArgument, message));
        let commands = [("check", Some(&self.check)), ("setup", self.setup.as_ref())];
        let names = [("into", self.into.as_ref()), ("remote", self.remote.as_ref())];
        for (key, text) in commands.into_iter().chain(names) {
            if text.is_some_and(|text| text.trim().is_empty() || text.contains('\0')) {
                return refuse(format!("`{key}` is empty, or holds a NUL"));
            }
        }
        if let Some((key, _)) = names.iter().find(|it| it.1.is_some_and(|it| it.starts_with('-'))) {
            return refuse(format!("`{key}` cannot begin with a dash"));
        }
        if self.batch == 0 {
            return refuse("`batch` must be at least 1".into());
        }
        // Git would take each of these for a name, and so protect nothing.
        let is_void = |pattern: &&String| {
            pattern.trim().is_empty()
                || pattern.trim().starts_with('!')
                || pattern.contains('\0')
                || pattern.contains('{') && pattern.contains(',')
                || pattern.split('/').any(|part| part == "..")
        };
        match self.protect.iter().find(is_void) {
            Some(pattern) => refuse(format!(
                "`protect` cannot take {pattern:?}: name paths in the repository with *, ** and ?, \
                 and without !, {{a,b}} or .."
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn limit(&self) -> Duration {
        if self.check_timeout.is_zero() { Duration::MAX } else { self.check_timeout }
    }

    /// Differs whenever a commit could get another verdict.
    pub(crate) fn terms(&self) -> Digest {
        let (setup, limit) = (self.setup.as_deref().unwrap_or(""), format!("{:?}", self.limit()));
        let parts = [&self.check, setup, &limit].into_iter();
        Digest::of_parts(parts.chain(self.protect.iter().map(String::as_str)).map(str::as_bytes))
    }

    /// `protect` as git's pathspecs. Case is ignored, as some file systems ignore it.
    pub(crate) fn protected_pathspecs(&self) -> Vec<String> {
        let pathspecs = |pattern: &String| {
            let pattern = pattern.trim().trim_end_matches('/');
            let path = match pattern.trim_start_matches("./").trim_start_matches('/') {
                "" | "." => "**".to_owned(),
                path if pattern.contains('/') => path.to_owned(),
                name => format!("**/{name}"),
            };
            [format!(":(glob,icase){path}"), format!(":(glob,icase){path}/**")]
        };
        self.protect.iter().flat_map(pathspecs).collect()
    }
}

fn default_timeout() -> Duration {
    Duration::from_secs(30 * 60)
}

fn default_batch() -> usize {
    32
}

fn one_or_many<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> std::result::Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a pattern, or a list of patterns")]
    enum Patterns {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Patterns::deserialize(from)? {
        Patterns::One(pattern) => vec![pattern],
        Patterns::Many(patterns) => patterns,
    })
}

mod duration {
    use std::time::Duration;

    use jiff::SignedDuration;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        let time = SignedDuration::try_from(*time).unwrap_or(SignedDuration::MAX);
        to.collect_str(&format_args!("{time:#}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        let text = String::deserialize(from)?;
        let parsed = match text.trim().to_lowercase().as_str() {
            "0" => Some(Duration::ZERO),
            text => text.parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok()),
        };
        parsed
            .ok_or_else(|| Error::custom(format!("{text:?} is not a duration such as 30s or 20m")))
    }
}
