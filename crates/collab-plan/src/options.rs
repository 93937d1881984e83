//! The options of a turn, as the command line and a plan both spell them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use collab_core::{Code, Error};
use harness_session::{Approvals, Budget, Notify, Price, Prompt, Rules, Settings};
use jiff::SignedDuration;
use proc_group::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    Hosts,
    definition::changed_keys,
    file::{
        config::read_rules,
        tables::{Tables, rules_over},
    },
};

const MAX_SCHEMA_BYTES: usize = 1024 * 1024;

/// The options of a turn that mean the same on every host, and those of one host beside them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct TurnOptions {
    /// The model, in the host's words.
    pub model: Option<String>,
    /// The reasoning effort, in the host's words.
    pub effort: Option<String>,
    /// Text to append to the host's own instructions.
    pub instructions: Option<String>,
    /// More directories that the agent may work in.
    pub add_dir: Vec<PathBuf>,
    /// Images for the prompt.
    pub image: Vec<PathBuf>,
    /// A file with the JSON Schema that the answer must meet.
    pub schema: Option<PathBuf>,
    /// A JSON file with the MCP servers to start.
    pub mcp_config: Option<PathBuf>,
    /// Who decides on reviews.
    pub approve: Option<Approvals>,
    /// A file of rules that decide approvals.
    pub rules: Option<PathBuf>,
    /// The tools that the agent does not get.
    pub deny_tool: Vec<String>,
    /// How long a review waits before it is declined.
    pub review_timeout: Option<Span>,
    /// The most tokens that the session may spend.
    pub budget_tokens: Option<u64>,
    /// The most US dollars that the session may spend.
    pub budget_cost: Option<f64>,
    /// The turn's time limit.
    pub timeout: Option<Span>,
    /// How long the host may be silent.
    pub silence: Option<Span>,
    /// How long the host stays warm after a turn.
    pub keep: Option<Span>,
    /// The weakest stop proof to accept.
    pub proof: Option<Scope>,
    /// Whether the model may go on working after its turn.
    pub background_work: Option<bool>,
    /// Whether the host reads slash commands and mentions in the prompt.
    pub interpret: bool,
    /// The host's program.
    pub host_bin: Option<PathBuf>,
    /// The names of the variables that must be set whenever the host starts.
    pub env: Vec<String>,
    /// Whether the host loads the project's own settings, hooks and MCP servers.
    pub trust_project: bool,
    // These come from tables, and are no keys of a subtask.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) rules_read: Option<Rules>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(skip)]
    pub(crate) price: BTreeMap<String, Price>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) notify: Option<Notify>,
    /// The fields of the host's [own options](crate::HostFactory::Options) that were given.
    #[serde(flatten)]
    pub own: Map<String, Value>,
}

impl TurnOptions {
    /// Adds those fields of a host's own options that are not at their defaults.
    pub fn with_own<T: Serialize + Default>(mut self, own: &T) -> serde_json::Result<Self> {
        self.own.extend(changed_keys(own)?);
        Ok(self)
    }

    /// Reads its file of rules now, so that a later edit changes nothing, and adds what the tables say.
    pub(crate) async fn take_tables(&mut self, tables: &Tables) -> Result<(), Error> {
        self.rules_read = rules_over(self.own_rules().await?, tables.rules.as_ref());
        (self.price, self.notify) = (tables.price.clone(), tables.notify.clone());
        Ok(())
    }

    async fn own_rules(&self) -> Result<Option<Rules>, Error> {
        match (&self.rules_read, &self.rules) {
            (None, Some(file)) => read_rules(file).await.map(Some),
            (read, _) => Ok(read.clone()),
        }
    }

    /// A prompt with this text.
    pub fn prompt(&self, text: impl Into<String>) -> Prompt {
        let prompt = self.image.iter().fold(Prompt::new(text), Prompt::image);
        if self.interpret { prompt.interpreted() } else { prompt }
    }

    /// The settings that they change in a session on `host`.
    pub async fn settings(&self, hosts: &Hosts, host: &str) -> Result<Settings, Error> {
        let schema = match &self.schema {
            Some(path) => Some(read_schema(path).await?),
            None => None,
        };
        let mut settings = Settings::new().permissions(hosts.permissions(host, self)?);
        settings = set(settings, self.model.clone(), Settings::model);
        settings = set(settings, self.effort.clone(), Settings::effort);
        settings = set(settings, self.instructions.clone(), Settings::instructions);
        settings = set(
            settings,
            Some(&self.add_dir).filter(|all| !all.is_empty()),
            Settings::extra_directories,
        );
        settings = set(settings, schema, Settings::output_schema);
        settings = set(settings, self.mcp_config.clone(), Settings::mcp_config);
        settings = set(settings, self.approve, Settings::approvals);
        settings = set(settings, self.own_rules().await?, Settings::rules);
        settings = set(
            settings,
            Some(&self.deny_tool).filter(|all| !all.is_empty()),
            Settings::deny_tools,
        );
        settings = set(settings, self.review_timeout.map(|span| span.0), Settings::review_limit);
        let mut budget = Budget::default();
        (budget.tokens, budget.cost) = (self.budget_tokens, self.budget_cost);
        settings =
            set(settings, Some(budget).filter(|it| *it != Budget::default()), Settings::budget);
        settings = self
            .price
            .iter()
            .fold(settings, |settings, (model, price)| settings.price(model, *price));
        settings = set(settings, self.notify.clone(), Settings::notify);
        settings = set(settings, self.timeout.map(|span| span.0), Settings::time_limit);
        settings = set(settings, self.silence.map(|span| span.0), Settings::silence_limit);
        settings = set(settings, self.keep.map(|span| span.0), Settings::keep);
        settings = set(settings, self.proof, Settings::proof);
        Ok(set(settings, self.background_work, Settings::background_work))
    }
}

fn set<T>(settings: Settings, value: Option<T>, setter: fn(Settings, T) -> Settings) -> Settings {
    value.into_iter().fold(settings, setter)
}

async fn read_schema(path: &Path) -> Result<Value, Error> {
    let invalid = |problem: String| {
        Error::new(
            Code::InvalidArgument,
            format!("cannot use the schema {}: {problem}", path.display()),
        )
    };
    let file = tokio::fs::File::open(path).await.map_err(|error| invalid(error.to_string()))?;
    let text =
        read_text(file, MAX_SCHEMA_BYTES).await.map_err(|error| invalid(error.to_string()))?;
    serde_json::from_str(&text).map_err(|error| invalid(error.to_string()))
}

/// Reads UTF-8 without its byte order mark. Past `limit` bytes it stops, with `FileTooLarge`.
pub async fn read_text(source: impl AsyncRead + Unpin, limit: usize) -> std::io::Result<String> {
    use std::io::{Error, ErrorKind};

    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    if bytes.len() > limit {
        return Err(Error::new(
            ErrorKind::FileTooLarge,
            format!("it is over the limit of {limit} bytes"),
        ));
    }
    let text = str::from_utf8(&bytes)
        .map_err(|error| Error::new(ErrorKind::InvalidData, format!("it is not UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A length of time as people write it: `500ms`, `30s`, `20m`, `1h 30m` or `0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().to_lowercase().as_str() {
            "0" => Some(Duration::ZERO),
            text => text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
        };
        parsed
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 30s, 20m or 2h"))
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let unitless = || format!(r#"{value} is not a duration such as "30s" or "20m""#);
        value.as_str().ok_or_else(unitless)?.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        format!("{:#}", SignedDuration::try_from(span.0).unwrap_or(SignedDuration::MAX))
    }
}
