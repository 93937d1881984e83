//! A plan as the store keeps it.

use std::{
    collections::BTreeSet, num::NonZeroUsize, path::PathBuf, slice, sync::Arc, time::Duration,
};

use collab_core::{
    Error,
    task::{Access, Claim, Scope, SubtaskId},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error as _};
use serde_json::{Map, Value, json};

use crate::{Span, TurnOptions, file::tables::Tables};

const CHECK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
const RATE_LIMIT_PATIENCE: Duration = Duration::from_secs(12 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Definition {
    pub parallel: NonZeroUsize,
    #[serde(deserialize_with = "sharing")]
    pub subtasks: Vec<Arc<Step>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub land: Option<Arc<Land>>,
    /// The plan's own, over those of the user's configuration.
    #[serde(default, skip_serializing_if = "Tables::is_empty")]
    pub tables: Tables,
}

/// The `[land]` table, with the checkout that holds the subtasks' folders.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Land {
    pub checkout: PathBuf,
    pub settings: collab_git::LandSettings,
    /// Where nodes find its remote, if the plan leaves work to any. All work is then pushed there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

/// One `[[subtask]]`. Its paths are absolute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub id: SubtaskId,
    pub prompt: String,
    #[serde(flatten)]
    pub job: Job,
}

/// How a subtask runs. Keys at their default are not stored, so an older release refuses only a
/// job that uses what it lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    #[serde(serialize_with = "without_defaults")]
    pub terms: Terms,
    #[serde(serialize_with = "without_defaults")]
    pub options: Arc<TurnOptions>,
    #[serde(default, skip_serializing_if = "Teamwork::is_none")]
    pub teamwork: Teamwork,
}

/// How a subtask is tied to others. Each candidate and each judge is a subtask of its own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Teamwork {
    /// The plan's subtask that it stands for, and as what.
    pub part: Option<(SubtaskId, Part)>,
    pub judging: Option<Judging>,
    /// Who delegated it.
    pub lead: Option<Who>,
    /// What it may delegate.
    pub delegation: Option<Arc<Delegation>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// With its number, from 1.
    Candidate(u32),
    Judge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Judging {
    pub by_person: bool,
    /// How many rejections fail the subtask.
    pub rounds: u32,
}

/// All that a lead can give a delegate, apart from its id, prompt, `after` and narrower `writes`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Delegation {
    /// One for each host. The first is the default.
    pub jobs: Vec<Job>,
    pub judge: Option<Step>,
    pub most: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Lead,
    Member,
}

/// Someone who can be told something.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Who {
    Subtask(SubtaskId),
    /// A person's own agent, which leads from outside the plan.
    Outside,
    Person,
}

impl Teamwork {
    fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// The keys of a subtask that a turn's options do not cover.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Terms {
    /// The agent program that runs it, by the name that `--host` takes.
    pub host: String,
    /// The subject of its commit. The default is the first line of the prompt.
    pub title: Option<String>,
    /// Its working directory, relative to the plan's folder, which is also the default.
    pub cwd: PathBuf,
    /// The host's own id of a conversation to go on with.
    pub resume: Option<String>,
    /// The subtasks that must complete first. Their reports are added to its prompt.
    pub after: Vec<SubtaskId>,
    /// The paths that it claims to read, relative to `cwd`.
    pub reads: Option<Vec<PathBuf>>,
    /// The paths that it claims to write; `[]` claims nothing. With neither this nor `reads`, it
    /// claims all of `cwd`, or nothing under `[land]`.
    pub writes: Option<Vec<PathBuf>>,
    /// Names that it claims for itself alone, such as that of a test database.
    pub locks: Vec<String>,
    /// A shell command whose exit status accepts the work. Without one, a completed turn is accepted.
    pub check: Option<String>,
    /// How long `check` may run. The default is `"30m"`, and `"0"` lifts the limit.
    pub check_timeout: Option<Span>,
    /// How many more attempts may follow a failed turn or check. The default is 0.
    pub retries: u32,
    /// The wait after a rate limit, if the host gives no reset time. The default is `"1m"`.
    pub rate_limit_wait: Option<Span>,
    /// How long rate limits may last before the subtask is stuck. The default is `"12h"`, and `"0"`
    /// lifts the limit.
    pub rate_limit_patience: Option<Span>,
    /// After a lost turn, `"wait"` (the default) waits for a person, and `"continue"` spends a retry.
    #[cfg_attr(test, schemars(with = "String"))]
    pub lost: AfterLoss,
    /// Whether it runs as a background session of its host, if that has any.
    pub background: bool,
    /// Leaves it to a node that has all these labels; `[]` is any node. By default it runs here.
    pub on: Option<BTreeSet<String>>,
    /// `"lead"` may delegate, and `"member"` may talk to the others.
    #[cfg_attr(test, schemars(with = "String"))]
    pub team: Option<Role>,
}

/// What follows a turn that was lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum AfterLoss {
    /// The attempt is unknown until a person acts.
    #[default]
    Wait,
    /// A retry goes on in the same conversation.
    Continue,
}

impl Job {
    /// The weakest stop proof that may close its attempts.
    pub(crate) fn proof(&self) -> Scope {
        match self.options.proof {
            Some(proc_group::Scope::Observed) => Scope::Observed,
            Some(_) => Scope::Contained,
            None => Scope::default(),
        }
    }
}

impl Terms {
    pub(crate) fn rate_limit_patience(&self) -> Duration {
        match self.rate_limit_patience {
            Some(Span(Duration::ZERO)) => Duration::MAX,
            given => given.map_or(RATE_LIMIT_PATIENCE, |span| span.0),
        }
    }

    pub(crate) fn check_timeout(&self) -> Duration {
        match self.check_timeout {
            Some(Span(Duration::ZERO)) => Duration::MAX,
            given => given.map_or(CHECK_TIMEOUT, |span| span.0),
        }
    }

    pub(crate) fn rate_limit_wait(&self) -> Duration {
        self.rate_limit_wait.map_or(RATE_LIMIT_WAIT, |span| span.0)
    }

    /// Whether it says what it reads, and that it writes nothing.
    pub(crate) fn only_reads(&self) -> bool {
        self.reads.is_some() && self.explicit_writes().is_empty()
    }

    pub(crate) fn explicit_writes(&self) -> &[PathBuf] {
        self.writes.as_deref().unwrap_or_default()
    }

    /// What it writes in the user's own folder.
    pub(crate) fn writes_in_place(&self) -> &[PathBuf] {
        match (&self.reads, &self.writes) {
            (None, None) => slice::from_ref(&self.cwd),
            _ => self.explicit_writes(),
        }
    }

    /// What it reads there. A check must not see another's unfinished edits.
    pub(crate) fn reads_in_place(&self) -> &[PathBuf] {
        match &self.reads {
            None if self.check.is_some() => slice::from_ref(&self.cwd),
            reads => reads.as_deref().unwrap_or_default(),
        }
    }
}

impl Step {
    /// The id that the plan knows it by.
    pub(crate) fn name(&self) -> &SubtaskId {
        self.job.teamwork.part.as_ref().map_or(&self.id, |(name, _)| name)
    }

    pub(crate) fn is_judge(&self) -> bool {
        matches!(self.job.teamwork.part, Some((_, Part::Judge)))
    }

    /// Its number, if it is a candidate.
    pub(crate) fn candidate(&self) -> Option<u32> {
        match self.job.teamwork.part {
            Some((_, Part::Candidate(number))) => Some(number),
            _ => None,
        }
    }

    /// This step as a part of the subtask `name`.
    pub(crate) fn into_part(mut self, name: &SubtaskId, part: Part) -> Result<Self, Error> {
        self.id = match part {
            Part::Candidate(number) => format!("{name}:{number}").parse()?,
            Part::Judge => format!("{name}:judge").parse()?,
        };
        self.job.teamwork.part = Some((name.clone(), part));
        Ok(self)
    }

    /// Resolves its paths now, since an earlier subtask may have made a link. In a worktree of its own,
    /// it claims only what it names.
    pub(crate) async fn claims(&self, in_worktree: bool) -> Result<Vec<Claim>, Error> {
        let terms = &self.job.terms;
        let (writes, reads) = match in_worktree {
            true => (terms.explicit_writes(), terms.reads.as_deref().unwrap_or_default()),
            false => (terms.writes_in_place(), terms.reads_in_place()),
        };
        let mut claims: Vec<_> =
            terms.locks.iter().map(|name| Claim::named(Access::Write, name)).collect();
        for path in writes {
            // Candidates keep other writers out, and must not keep out each other.
            claims.push(match self.candidate() {
                Some(_) => Claim::read(path).await?,
                None => Claim::write(path).await?,
            });
        }
        for path in reads.iter().filter(|path| !writes.contains(path)) {
            claims.push(Claim::read(path).await?);
        }
        Ok(claims)
    }

    /// The first key in which it differs from an earlier version of itself.
    pub(crate) fn difference_from(&self, earlier: &Self) -> Option<String> {
        if self == earlier {
            return None;
        }
        let (before, now) = (earlier.keys(), self.keys());
        let key = now.keys().chain(before.keys()).find(|key| before.get(*key) != now.get(*key))?;
        let [before, now] = [&before, &now].map(|keys| shown(keys.get(key)));
        Some(format!("{key} of subtask {} was {before}, and is now {now}", self.id))
    }

    fn keys(&self) -> Map<String, Value> {
        let mut keys = changed_keys(&self.job.terms).unwrap_or_default();
        keys.extend(changed_keys(&self.job.options).unwrap_or_default());
        keys.insert("prompt".to_owned(), json!(self.prompt));
        keys.insert("judge".to_owned(), json!(self.job.teamwork.judging));
        keys.insert("[team]".to_owned(), json!(self.job.teamwork.delegation));
        keys
    }
}

/// Options are most of a step's size, and are mostly those of the step before.
pub(crate) fn push_sharing(steps: &mut Vec<Arc<Step>>, mut step: Step) {
    if let Some(last) = steps.last().filter(|last| last.job.options == step.job.options) {
        step.job.options = Arc::clone(&last.job.options);
    }
    steps.push(Arc::new(step));
}

fn sharing<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Arc<Step>>, D::Error> {
    let mut steps = Vec::new();
    Vec::deserialize(deserializer)?.into_iter().for_each(|step| push_sharing(&mut steps, step));
    Ok(steps)
}

fn shown(value: Option<&Value>) -> String {
    const WIDTH: usize = 120;
    let text = value.map_or_else(|| "not set".to_owned(), Value::to_string);
    let end = text.floor_char_boundary(WIDTH);
    if end < text.len() { format!("{}…", &text[..end]) } else { text }
}

/// Every key of a struct, with its default.
pub(crate) fn default_keys<T: Serialize + Default>() -> Map<String, Value> {
    serde_json::to_value(T::default()).and_then(serde_json::from_value).unwrap_or_default()
}

/// The keys of a struct that are not at their defaults.
pub(crate) fn changed_keys<T: Serialize + Default>(
    value: &T,
) -> serde_json::Result<Map<String, Value>> {
    let defaults = default_keys::<T>();
    let mut keys: Map<_, _> = serde_json::from_value(serde_json::to_value(value)?)?;
    keys.retain(|key, value| defaults.get(key) != Some(value));
    Ok(keys)
}

fn without_defaults<T: Serialize + Default, S: Serializer>(
    value: &T,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    changed_keys(value).map_err(S::Error::custom)?.serialize(serializer)
}
