//! The options of a turn as flags. A plan has the same names as keys.

use std::path::PathBuf;

use clap::Args;
use collab_core::{Code, Error};
use collab_plan::TurnOptions;
pub(crate) use collab_plan::{Span, read_text};
use harness_session::Approvals;
use proc_group::Scope;
use serde::{Serialize, de::DeserializeOwned};

#[cfg(any(feature = "claude", feature = "codex", feature = "acp"))]
use crate::hosts;

#[derive(Debug, Clone, Default, Serialize, Args)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct RunOptions {
    /// The model, in the host's words
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// The reasoning effort, in the host's words
    #[arg(long, value_name = "E")]
    pub effort: Option<String>,
    /// Text to append to the host's own instructions
    #[arg(long, value_name = "TEXT")]
    pub instructions: Option<String>,
    /// Another directory that the agent may work in; can be repeated
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// An image for this prompt; can be repeated
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// A JSON Schema that the answer must meet; a file that holds `null` lifts it again
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
    /// A JSON file with the `mcpServers` to start
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Option<PathBuf>,
    /// Who decides on reviews: ask (the default), all or none
    #[arg(long, value_name = "WHO", value_parser = parse_word::<Approvals>)]
    pub approve: Option<Approvals>,
    /// A TOML file of rules that accept and decline without asking
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Take a tool away from the agent; can be repeated
    #[arg(long, value_name = "NAME")]
    pub deny_tool: Vec<String>,
    /// Decline a review that has waited this long; 0 lifts the limit
    #[arg(long, value_name = "DUR")]
    pub review_timeout: Option<Span>,
    /// End the turn once the session has spent this many tokens: uncached input, plus output
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub budget_tokens: Option<u64>,
    /// End the turn once the session has spent this many US dollars
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    pub budget_cost: Option<f64>,
    /// End the turn as a timeout after this long, such as 30s or 20m; 0 lifts the limit
    #[arg(long, value_name = "DUR")]
    pub timeout: Option<Span>,
    /// End the turn as a timeout when the host is silent this long; 0 lifts the limit
    #[arg(long, value_name = "DUR")]
    pub silence: Option<Span>,
    /// Keep the host warm this long after a turn [default: 0]
    #[arg(long, value_name = "DUR")]
    pub keep: Option<Span>,
    /// The weakest stop proof to accept: contained or observed
    #[arg(long, value_name = "SCOPE", value_parser = parse_word::<Scope>)]
    pub proof: Option<Scope>,
    /// Let the model go on working after its turn; of use with --keep
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub background_work: Option<bool>,
    /// Let the host read slash commands and @path mentions in this prompt
    #[arg(long)]
    pub interpret: bool,
    /// The host's program, instead of the one on PATH
    #[arg(long, value_name = "PATH")]
    pub host_bin: Option<PathBuf>,
    /// A variable that must be set whenever the host starts; only its name is stored
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,

    /// Load the project's own settings, hooks and MCP servers, which can run programs
    #[arg(long)]
    pub trust_project: bool,
    #[command(flatten)]
    #[serde(skip)]
    #[cfg(feature = "claude")]
    pub claude: hosts::claude::ClaudeOptions,
    #[command(flatten)]
    #[serde(skip)]
    #[cfg(feature = "codex")]
    pub codex: hosts::codex::CodexOptions,
    #[command(flatten)]
    #[serde(skip)]
    #[cfg(feature = "acp")]
    pub acp: hosts::acp::AcpOptions,
}

impl RunOptions {
    /// The same options as a plan has them.
    pub(crate) fn shared(&self) -> Result<TurnOptions, Error> {
        let unusable = |error| Error::caused(Code::InvalidArgument, "cannot use an option", error);
        let options: Result<TurnOptions, _> =
            serde_json::to_value(self).and_then(serde_json::from_value);
        #[cfg(feature = "claude")]
        let options = options.and_then(|options| options.with_own(&self.claude));
        #[cfg(feature = "codex")]
        let options = options.and_then(|options| options.with_own(&self.codex));
        #[cfg(feature = "acp")]
        let options = options.and_then(|options| options.with_own(&self.acp));
        options.map_err(unusable)
    }
}

fn parse_count(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.replace('_', "").parse()
}

/// JSON has no word for a number that is not finite, so that would become no limit at all.
fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    let dollars = text.trim_start_matches('$').parse().ok();
    dollars.filter(|dollars: &f64| dollars.is_finite()).ok_or("it is not a number such as 2.50")
}

/// Reads a word of an enum as the journal spells it, in either letter case.
pub(crate) fn parse_word<T: DeserializeOwned>(word: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(word.to_lowercase().into())
}
