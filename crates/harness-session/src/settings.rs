//! How a session runs. Settings are journaled, and may change between turns.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use collab_core::{Code, Error, task::TaskId};
use proc_group::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    Budget, Declines, Notify, Price, Rules,
    budget::is_amount,
    paths::{real_directory, real_file},
    rules::Accepts,
    schema,
};

/// Options for a session or for its next turn. One that is left out keeps its earlier value.
///
/// When an option that the host sees changes, the host is stopped and resumed before the turn, so
/// that what it reports can be checked again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    #[serde(flatten)]
    host: HostSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<Approvals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_limit_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    silence_limit_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accepts: Option<Accepts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    review_limit_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_budget: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    prices: BTreeMap<String, Price>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notify: Option<Notify>,
    /// The task that it works for.
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<TaskId>,
}

/// The part of the [`Settings`] that an adapter hands to its host. Paths are real and absolute.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct HostSettings {
    /// The model, in the host's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The reasoning effort, in the host's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// Text added to the host's own instructions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// More directories that the agent may work in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_directories: Option<Vec<PathBuf>>,
    /// A JSON file with an `mcpServers` object. Read it with
    /// [`Program::mcp_servers`](crate::host::Program::mcp_servers).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_config: Option<PathBuf>,
    /// Which of its worker's [`Tools`](crate::Tools) the agent gets, in their own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<String>,
    /// The JSON Schema that each answer must meet. In settings that are changes, and never in a
    /// [`Launch`](crate::host::Launch), `false` says that the schema is cleared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    /// Whether the model may go on working after its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background_work: Option<bool>,
    /// Whether the agent may edit its directories unasked, unless the permissions say otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit_directory: Option<bool>,
    /// What has to be declined even if the host would not ask about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declines: Option<Declines>,
    /// The tools that the agent does not get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_tools: Option<Vec<String>>,
    /// The permissions that were asked for. The adapter supplies defaults that ask before writing.
    #[serde(skip_serializing_if = "Permissions::is_empty")]
    pub permissions: Permissions,
}

/// Who decides on reviews.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approvals {
    /// Every review waits for an answer.
    #[default]
    Ask,
    /// Approvals are accepted, except that a request to leave the sandbox is declined. Questions
    /// wait for an answer.
    All,
    /// Every review is declined.
    None,
}

/// A host's permissions as the journal keeps them. Make one from the host crate's typed form.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Permissions(Map<String, Value>);

/// The field that stands for permissions which could not be taken. It holds the reason.
const UNUSABLE: &str = "!unusable";

impl Permissions {
    /// Takes the fields of a struct. A field that is null is left out, and so keeps its earlier value.
    ///
    /// If they cannot be stored, such as a path that is not UTF-8, the call that uses them is refused.
    pub fn from_typed(typed: &impl Serialize) -> Self {
        let fields = serde_json::to_value(typed).and_then(serde_json::from_value);
        let mut fields: Map<_, _> = fields
            .unwrap_or_else(|error| Map::from_iter([(UNUSABLE.into(), error.to_string().into())]));
        fields.retain(|_, value| !value.is_null());
        Self(fields)
    }

    /// Reads them as a host's own type. That type should deny unknown fields, so that another
    /// host's permissions are refused by name.
    pub fn to_typed<T: DeserializeOwned>(&self, host: &str) -> Result<T, Error> {
        serde_json::from_value(Value::Object(self.0.clone())).map_err(|error| {
            Error::new(Code::Unsupported, format!("{host} has no such permission: {error}"))
        })
    }

    /// Whether none is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl HostSettings {
    /// All that a host has to keep the agent from, the denied tools included. None if that is nothing.
    pub fn all_declines(&self) -> Option<Declines> {
        let declines = self.declines.clone().unwrap_or_default();
        Some(declines.with_tools(self.denied_tools.as_deref().unwrap_or_default()))
            .filter(|all| all.first().is_some())
    }
}

impl Settings {
    /// Settings that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the model.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.host.model = Some(model.into());
        self
    }

    /// Chooses the reasoning effort.
    pub fn effort(mut self, effort: impl Into<String>) -> Self {
        self.host.effort = Some(effort.into());
        self
    }

    /// Appends text to the host's own instructions.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.host.instructions = Some(text.into());
        self
    }

    /// Lets the agent work in these directories as well.
    pub fn extra_directories(
        mut self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Self {
        self.host.extra_directories = Some(paths.into_iter().map(Into::into).collect());
        self
    }

    /// Starts the MCP servers in this JSON file. The journal keeps its path, never its content.
    pub fn mcp_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.host.mcp_config = Some(path.into());
        self
    }

    /// Has the session's worker serve its [`Tools`](crate::Tools) to the agent. They get `grant` with
    /// each connection, and it is for them to say what that allows.
    pub fn tools(mut self, grant: impl Into<String>) -> Self {
        self.host.tools = Some(grant.into());
        self
    }

    /// Asks for answers that meet a JSON Schema, and fails a turn whose answer does not.
    /// [`Value::Null`] goes back to free text.
    pub fn output_schema(mut self, schema: Value) -> Self {
        // `false` stands for "cleared", because null would not survive a trip through JSON.
        self.host.output_schema = Some(match schema {
            Value::Null => Value::Bool(false),
            Value::Bool(false) => json!({"not": {}}),
            schema => schema,
        });
        self
    }

    /// Lets the model go on working after its turn. The host may then start turns by itself.
    pub fn background_work(mut self, allowed: bool) -> Self {
        self.host.background_work = Some(allowed);
        self
    }

    /// Lets the agent edit its directories without asking, in whatever way its host has for that.
    /// [`permissions`](Self::permissions) that say otherwise win.
    pub fn edit_directory(mut self, allowed: bool) -> Self {
        self.host.edit_directory = Some(allowed);
        self
    }

    /// Changes permissions. Those that it leaves out stay as they are.
    pub fn permissions(mut self, permissions: impl Into<Permissions>) -> Self {
        self.host.permissions.0.extend(permissions.into().0);
        self
    }

    /// Chooses who decides on reviews.
    pub fn approvals(mut self, approvals: Approvals) -> Self {
        self.approvals = Some(approvals);
        self
    }

    /// Decides approvals by these rules, and leaves the rest to [`approvals`](Self::approvals). A
    /// decline also stops what the host would have done without asking.
    pub fn rules(mut self, rules: Rules) -> Self {
        (self.accepts, self.host.declines) = (Some(rules.accept), Some(rules.decline));
        self
    }

    /// Takes these tools away from the agent. An MCP tool is `mcp__SERVER__TOOL`.
    pub fn deny_tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.host.denied_tools = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Declines a review that has waited this long. Zero lifts the limit.
    pub fn review_limit(mut self, limit: Duration) -> Self {
        self.review_limit_ms = Some(millis(limit));
        self
    }

    /// Ends a turn, and starts no other, once the session has spent this much since it was first
    /// given a budget. A limit that the budget leaves out keeps its earlier value.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget.over(self.get_budget()));
        self
    }

    /// Also holds the session to the [`SharedBudget`](crate::SharedBudget) of this name.
    pub fn shared_budget(mut self, name: impl Into<String>) -> Self {
        self.shared_budget = Some(name.into());
        self
    }

    /// Notes the task that the session works for, so that lists can group it.
    pub fn task(mut self, task: TaskId) -> Self {
        self.task = Some(task);
        self
    }

    /// Says what a model costs, for a host that does not.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.prices.insert(model.into(), price);
        self
    }

    /// Has the session's holder announce its reviews and, if asked, the ends of its turns.
    pub fn notify(mut self, notify: Notify) -> Self {
        self.notify = Some(notify);
        self
    }

    /// Ends a turn as a timeout once it has run this long, or its host has taken this long to
    /// start. Zero lifts the limit.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit_ms = Some(millis(limit));
        self
    }

    /// Ends a turn as a timeout once the host has been silent this long, not counting the time that
    /// a review waits. A host that only retries a request counts as silent, and its turn fails for
    /// the reason that it gave. Zero lifts the limit.
    pub fn silence_limit(mut self, limit: Duration) -> Self {
        self.silence_limit_ms = Some(millis(limit));
        self
    }

    /// Keeps a worker and its host warm this long after a prompt's turn. The default is zero. Work
    /// that the host has begun by itself is then interrupted.
    pub fn keep(mut self, idle: Duration) -> Self {
        self.keep_ms = Some(millis(idle));
        self
    }

    /// The weakest stop proof to accept. The default is the best that the platform has.
    pub fn proof(mut self, scope: Scope) -> Self {
        self.proof = Some(scope);
        self
    }

    /// The part that the host sees.
    pub fn for_host(&self) -> &HostSettings {
        &self.host
    }

    /// The part that the host sees, for a `runner` that starts it with no session around it. Limits
    /// and automatic decisions are refused, since nothing would enforce them.
    pub fn for_runner(&self, runner: &str) -> Result<HostSettings, Error> {
        let needs_session = [
            (self.get_time_limit().is_some(), "a time limit"),
            (self.get_silence_limit().is_some(), "a silence limit"),
            (self.get_approvals() != Approvals::Ask, "automatic decisions"),
            (self.get_rules() != Rules::default(), "rules"),
            (self.get_review_limit().is_some(), "a limit on reviews"),
            (self.has_budget(), "a budget"),
        ];
        match needs_session.into_iter().find(|(asked, _)| *asked) {
            Some((_, what)) => {
                Err(Error::new(Code::Unsupported, format!("{runner} does not support {what}")))
            }
            None => Ok(Self::new().with(self).host),
        }
    }

    /// Who decides on reviews.
    pub fn get_approvals(&self) -> Approvals {
        self.approvals.unwrap_or_default()
    }

    /// The rules.
    pub fn get_rules(&self) -> Rules {
        Rules {
            accept: self.accepts.clone().unwrap_or_default(),
            decline: self.host.declines.clone().unwrap_or_default(),
        }
    }

    /// The session's own budget.
    pub fn get_budget(&self) -> Budget {
        self.budget.unwrap_or_default()
    }

    pub(crate) fn get_shared_budget(&self) -> Option<&str> {
        self.shared_budget.as_deref()
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.get_budget() != Budget::default() || self.shared_budget.is_some()
    }

    pub(crate) fn price_of(&self, model: &str) -> Option<&Price> {
        self.prices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(model))
            .map(|(_, price)| price)
    }

    pub(crate) fn get_notify(&self) -> Option<&Notify> {
        self.notify.as_ref()
    }

    pub(crate) fn get_review_limit(&self) -> Option<Duration> {
        self.review_limit_ms.filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    /// How long a worker stays after a turn.
    pub fn get_keep(&self) -> Duration {
        Duration::from_millis(self.keep_ms.unwrap_or(0))
    }

    /// The weakest stop proof to accept.
    pub fn get_proof(&self) -> Scope {
        self.proof.unwrap_or_else(Scope::best)
    }

    pub(crate) fn get_time_limit(&self) -> Option<Duration> {
        self.time_limit_ms.filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    pub(crate) fn get_silence_limit(&self) -> Option<Duration> {
        self.silence_limit_ms.filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    /// How long a prompt waits for its host to start.
    pub(crate) fn start_limit(&self) -> Option<Duration> {
        self.get_time_limit().into_iter().chain(self.get_silence_limit()).min()
    }

    /// The one change that must hold before the turn that brings it can start.
    pub(crate) fn proof_only(&self) -> Settings {
        Settings { proof: self.proof, ..Settings::default() }
    }

    /// The settings in effect after `changes`.
    pub(crate) fn with(&self, changes: &Settings) -> Settings {
        let mut settings = self.overlaid(changes);
        settings.host.output_schema.take_if(|schema| *schema == false);
        settings
    }

    /// One set of changes that stands for these and then those.
    pub(crate) fn overlaid(&self, changes: &Settings) -> Settings {
        let (old, new) = (self.host.clone(), changes.host.clone());
        let mut permissions = old.permissions;
        permissions.0.extend(new.permissions.0);
        let host = HostSettings {
            model: new.model.or(old.model),
            effort: new.effort.or(old.effort),
            instructions: new.instructions.or(old.instructions),
            extra_directories: new.extra_directories.or(old.extra_directories),
            mcp_config: new.mcp_config.or(old.mcp_config),
            tools: new.tools.or(old.tools),
            output_schema: new.output_schema.or(old.output_schema),
            background_work: new.background_work.or(old.background_work),
            edit_directory: new.edit_directory.or(old.edit_directory),
            declines: new.declines.or(old.declines),
            denied_tools: new.denied_tools.or(old.denied_tools),
            permissions,
        };
        Settings {
            host,
            approvals: changes.approvals.or(self.approvals),
            time_limit_ms: changes.time_limit_ms.or(self.time_limit_ms),
            silence_limit_ms: changes.silence_limit_ms.or(self.silence_limit_ms),
            keep_ms: changes.keep_ms.or(self.keep_ms),
            proof: changes.proof.or(self.proof),
            accepts: changes.accepts.as_ref().or(self.accepts.as_ref()).cloned(),
            review_limit_ms: changes.review_limit_ms.or(self.review_limit_ms),
            budget: changes.budget.map(|budget| budget.over(self.get_budget())).or(self.budget),
            shared_budget: changes.shared_budget.as_ref().or(self.shared_budget.as_ref()).cloned(),
            task: changes.task.as_ref().or(self.task.as_ref()).cloned(),
            prices: self.prices.clone().into_iter().chain(changes.prices.clone()).collect(),
            notify: changes.notify.as_ref().or(self.notify.as_ref()).cloned(),
        }
    }

    /// Checks what no host is needed for, and makes the paths mean the same to any process.
    pub async fn checked(mut self) -> Result<Self, Error> {
        if let Some(Value::String(reason)) = self.host.permissions.0.get(UNUSABLE) {
            let message = format!("the permissions cannot be stored: {reason}");
            return Err(Error::new(Code::InvalidArgument, message));
        }
        let invalid = |message: String| Err(Error::new(Code::InvalidArgument, message));
        if let Some(cost) = self.get_budget().cost.filter(|cost| !is_amount(*cost)) {
            return invalid(format!("{cost} is no budget in dollars"));
        }
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-.*".contains(it))
        };
        if let Some(name) = self.host.denied_tools.iter().flatten().find(|name| !is_name(name)) {
            return invalid(format!("{name:?} is not the name of a tool"));
        }
        for directory in self.host.extra_directories.iter_mut().flatten() {
            *directory = real_directory(directory).await?;
        }
        if let Some(path) = &mut self.host.mcp_config {
            *path = real_file("MCP configuration", path).await?.0;
            crate::host::check_mcp_file(path).await?;
        }
        if let Some(schema) = self.host.output_schema.as_ref().filter(|schema| **schema != false) {
            schema::compile(schema)?;
        }
        Ok(self)
    }
}

/// Rounds up, so that a tiny limit is not taken for none, and caps at a century, so that adding the
/// result to a clock cannot overflow.
fn millis(duration: Duration) -> u64 {
    const CENTURY: u128 = 100 * 365 * 24 * 3_600_000;
    duration.as_nanos().div_ceil(1_000_000).min(CENTURY) as u64
}
