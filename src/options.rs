//! The options of a turn, as the command line and a plan both spell them.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use collab_core::{Code, Error};
use harness_session::{Approvals, Prompt, Settings};
use jiff::SignedDuration;
use proc_group::Scope;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::hosts;

const MAX_SCHEMA_BYTES: usize = 1024 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct RunOptions {
    /// The model, in the host's words
    #[cfg_attr(feature = "cli", arg(long, value_name = "M"))]
    pub model: Option<String>,
    /// The reasoning effort, in the host's words
    #[cfg_attr(feature = "cli", arg(long, value_name = "E"))]
    pub effort: Option<String>,
    /// Text to append to the host's own instructions
    #[cfg_attr(feature = "cli", arg(long, value_name = "TEXT"))]
    pub instructions: Option<String>,
    /// Another directory that the agent may work in; can be repeated
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR"))]
    pub add_dir: Vec<PathBuf>,
    /// An image for this prompt; can be repeated
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub image: Vec<PathBuf>,
    /// A JSON Schema that the answer must meet; a file that holds `null` lifts it again
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub schema: Option<PathBuf>,
    /// A JSON file with the `mcpServers` to start
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub mcp_config: Option<PathBuf>,
    /// Who decides on reviews: ask (the default), all or none
    #[cfg_attr(feature = "cli", arg(long, value_name = "WHO", value_parser = parse_word::<Approvals>))]
    pub approve: Option<Approvals>,
    /// End the turn as a timeout after this long, such as 30s or 20m; 0 lifts the limit
    #[cfg_attr(feature = "cli", arg(long, value_name = "DUR"))]
    pub timeout: Option<Span>,
    /// End the turn as a timeout when the host is silent this long; 0 lifts the limit
    #[cfg_attr(feature = "cli", arg(long, value_name = "DUR"))]
    pub silence: Option<Span>,
    /// Keep the host warm this long after a turn [default: 0]
    #[cfg_attr(feature = "cli", arg(long, value_name = "DUR"))]
    pub keep: Option<Span>,
    /// The weakest stop proof to accept: contained or observed
    #[cfg_attr(feature = "cli", arg(long, value_name = "SCOPE", value_parser = parse_word::<Scope>))]
    pub proof: Option<Scope>,
    /// Let the model go on working after its turn; of use with --keep
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true"))]
    pub background_work: Option<bool>,
    /// Let the host read slash commands and @path mentions in this prompt
    #[cfg_attr(feature = "cli", arg(long))]
    pub interpret: bool,
    /// The host's program, instead of the one on PATH
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATH"))]
    pub host_bin: Option<PathBuf>,
    /// A variable that must be set whenever the host starts; only its name is stored
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub env: Vec<String>,

    /// Load the project's own settings, hooks and MCP servers, which can run programs
    #[cfg_attr(feature = "cli", arg(long))]
    pub trust_project: bool,
    /// default, acceptEdits, plan, dontAsk, auto or bypassPermissions
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", help_heading = "Claude"))]
    pub permission_mode: Option<String>,
    /// Leave out the user's and the project's hooks, plugins and MCP servers
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Claude"))]
    pub no_customisations: bool,

    /// read-only, workspace-write or danger-full-access
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODE", help_heading = "Codex"))]
    pub sandbox: Option<String>,
    /// untrusted, on-request or never
    #[cfg_attr(feature = "cli", arg(long, value_name = "POLICY", help_heading = "Codex"))]
    pub approval_policy: Option<String>,
    /// Let commands in a workspace-write sandbox use the network
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", help_heading = "Codex"))]
    pub network: Option<bool>,

    /// Unarchive the conversation if it is archived
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Codex"))]
    pub unarchive: bool,
}

impl RunOptions {
    /// The options that were given and that only one host has, each with that host.
    pub(crate) fn host_specific(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let all = [
            (self.permission_mode.is_some(), "permission-mode", "claude"),
            (self.no_customisations, "no-customisations", "claude"),
            (self.sandbox.is_some(), "sandbox", "codex"),
            (self.approval_policy.is_some(), "approval-policy", "codex"),
            (self.network.is_some(), "network", "codex"),
            (self.unarchive, "unarchive", "codex"),
        ];
        all.into_iter().filter(|(given, ..)| *given).map(|(_, option, host)| (option, host))
    }

    /// Whether they say how the host is started, rather than how a turn runs.
    #[cfg(feature = "cli")]
    pub(crate) fn changes_profile(&self) -> bool {
        self.host_bin.is_some()
            || !self.env.is_empty()
            || self.no_customisations
            || self.trust_project
            || self.unarchive
    }

    pub(crate) fn prompt(&self, text: impl Into<String>) -> Prompt {
        let prompt = self.image.iter().fold(Prompt::new(text), Prompt::image);
        if self.interpret { prompt.interpreted() } else { prompt }
    }

    /// The settings that they change in a session on `host`.
    pub(crate) async fn settings(&self, host: &str) -> Result<Settings, Error> {
        let schema = match &self.schema {
            Some(path) => Some(read_schema(path).await?),
            None => None,
        };
        let mut settings = Settings::new().permissions(hosts::permissions(host, self)?);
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

async fn read_schema(path: &Path) -> Result<serde_json::Value, Error> {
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
pub(crate) async fn read_text(
    source: impl AsyncRead + Unpin,
    limit: usize,
) -> std::io::Result<String> {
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

/// Reads a word of an enum as the journal spells it, in either letter case.
#[cfg(feature = "cli")]
pub(crate) fn parse_word<T: serde::de::DeserializeOwned>(
    word: &str,
) -> Result<T, serde_json::Error> {
    serde_json::from_value(word.to_lowercase().into())
}

/// A length of time as people write it: `500ms`, `30s`, `20m`, `1h 30m` or `0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub(crate) struct Span(pub Duration);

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

impl TryFrom<serde_json::Value> for Span {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let unitless = || format!(r#"{value} is not a duration such as "30s" or "20m""#);
        value.as_str().ok_or_else(unitless)?.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        format!("{:#}", SignedDuration::try_from(span.0).unwrap_or(SignedDuration::MAX))
    }
}
