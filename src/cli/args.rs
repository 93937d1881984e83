//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use collab_core::SessionId;
use proc_group::Scope;

use crate::options::{RunOptions, Span, parse_word};

/// Put coding agents to work unattended, with a journal that survives any crash.
#[derive(Debug, Parser)]
#[command(name = "collab", version)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A SQLite file or a postgres:// URL [default: a file in your state folder]
    #[arg(
        long,
        global = true,
        env = "COLLAB_STORE",
        hide_env_values = true,
        help_heading = "Everywhere"
    )]
    pub store: Option<String>,
    /// Print one JSON object a line, and nothing else
    #[arg(long, global = true, help_heading = "Everywhere")]
    pub json: bool,
    /// How long a process that has gone silent keeps its session or task, before another may take over
    #[arg(
        long,
        global = true,
        env = "COLLAB_LEASE",
        value_name = "DUR",
        default_value = "30s",
        hide_short_help = true,
        help_heading = "Everywhere"
    )]
    pub lease: Span,
}

// Deferred, so that a process builds only the options of its own subcommand. A doc comment on a
// struct of options would then replace that subcommand's description.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Start a session and run one turn
    Run {
        #[command(flatten)]
        session: NewSessionArgs,
        #[command(flatten)]
        turn: TurnArgs,
    },
    /// Run a session's next turn, with the options of the last unless you give others
    Send {
        #[command(flatten)]
        session: SessionArg,
        #[command(flatten)]
        turn: TurnArgs,
    },
    /// Add text to the running turn
    Steer {
        #[command(flatten)]
        session: SessionArg,
        /// What to tell the agent; - reads it from stdin
        text: String,
        /// Append what comes on stdin to the text
        #[arg(long)]
        stdin: bool,
        /// Wait until the host has shown what became of it
        #[arg(long)]
        wait: bool,
    },
    /// Wait for the running turn to end, or show how the last one did
    Wait(SessionArg),
    /// Decide on an approval or a question
    Answer(AnswerArgs),
    /// End the running turn
    Interrupt(SessionArg),
    /// End the running turn and all its processes, with proof
    Stop {
        /// The session's name, its id or a unique prefix of that, or `last`
        #[arg(required_unless_present = "all")]
        session: Option<String>,
        /// Cancel every unfinished task and stop every session of the store
        #[arg(long, conflicts_with = "session")]
        all: bool,
    },
    /// List all that waits for a person, oldest first; in a terminal, go through the reviews
    Inbox,
    /// Serve a page and an HTTP API for the store, and print a link to them
    Serve(super::serve::ServeArgs),
    /// Serve MCP on stdio, so that your own agent can lead a plan's agents
    Mcp {
        /// The plan, which may have no subtasks
        #[arg(long, value_name = "PLAN.toml")]
        plan: PathBuf,
    },
    /// Print a session's conversation in full
    Show(SessionArg),
    /// Settle a turn that a crash left open, from the host's history
    Recover {
        #[command(flatten)]
        session: SessionArg,
        /// The weakest stop proof to accept: contained or observed
        #[arg(long, value_name = "SCOPE", value_parser = parse_word::<Scope>)]
        proof: Option<Scope>,
        /// The host's program, if it has moved
        #[arg(long, value_name = "PATH")]
        host_bin: Option<PathBuf>,
    },
    /// Give your word for what recovery cannot prove
    Resolve {
        #[command(flatten)]
        session: SessionArg,
        /// Why the session may go on; it is kept in the journal
        #[arg(long)]
        reason: String,
    },
    /// Make a new session with a copy of this one's conversation
    Fork(SessionArg),
    /// Remove a session from the store
    Rm(SessionArg),
    /// Show what a session is doing
    Status(SessionArg),
    /// List sessions, newest first
    Ls {
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        /// List them all
        #[arg(long, conflicts_with = "limit")]
        all: bool,
    },
    /// Print a session's journal
    Log {
        #[command(flatten)]
        session: SessionArg,
        /// Start after this position
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: u64,
        /// Go on until the worker ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Run a plan of subtasks for several agents, and look after it
    #[command(subcommand)]
    Task(super::task::TaskCommand),
    /// Merge branches, check the result, and land those that pass
    Land(super::land::LandArgs),
    /// Remove the worktrees that no open task needs
    Gc {
        /// Only list them
        #[arg(long)]
        dry_run: bool,
    },

    /// Take the subtasks that plans in a shared store leave to other machines
    Node(super::node::NodeArgs),
    /// Read about conversations in a host's own files
    Inspect {
        #[command(flatten)]
        host: HostArgs,
        /// One conversation; without it, the newest are listed
        native_id: Option<String>,
        /// How many to list
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// List a host's models
    Models(HostArgs),
    /// Archive a conversation in the host's own files
    Archive(ConversationArgs),
    /// Bring an archived conversation back
    Unarchive(ConversationArgs),
    /// Check every stream in the store
    Verify,
    /// Check the hosts, their versions and sign-in, the store, and containment
    Doctor {
        /// Check this host alone
        #[arg(long)]
        host: Option<String>,
        /// Its program, instead of the one on PATH
        #[arg(long, value_name = "PATH", requires = "host")]
        host_bin: Option<PathBuf>,
    },
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the JSON Schema of the --json output
    Schema,
    /// Serve a session. Other commands start this when they need it
    #[command(hide = true)]
    Worker { session: SessionId },
    /// Connect a host with its worker's tools. Hosts start this when they need it
    #[command(hide = true)]
    Relay { socket: String },
}

#[derive(Debug, Args)]
pub(super) struct NewSessionArgs {
    /// The agent: claude, codex, opencode, gemini, qwen, or one that your configuration names
    #[arg(long)]
    pub host: Option<String>,
    /// A name by which other commands can find the session
    #[arg(long)]
    pub name: Option<String>,
    /// The directory to work in [default: this one]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Go on with a conversation that was begun elsewhere, by the host's own id
    #[arg(long, value_name = "NATIVE_ID")]
    pub resume: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct SessionArg {
    /// The session's name, its id or a unique prefix of that, or `last` for the newest in this directory
    #[arg(value_name = "SESSION")]
    pub prefix: String,
}

#[derive(Debug, Args)]
pub(super) struct TurnArgs {
    /// What the agent should do; - reads it from stdin
    pub prompt: String,
    /// Append what comes on stdin to the prompt
    #[arg(long)]
    pub stdin: bool,
    /// Make the call repeatable: the same key and prompt again prints the first turn
    #[arg(long)]
    pub key: Option<String>,
    /// Return once the prompt is journaled, and leave the turn running
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub options: Box<RunOptions>,
}

#[derive(Debug, Args)]
pub(super) struct AnswerArgs {
    #[command(flatten)]
    pub session: SessionArg,
    /// The review's id, or a unique prefix of a waiting one
    pub review: String,
    /// The decision
    #[arg(ignore_case = true, value_name = "DECISION")]
    pub verdict: Verdict,
    /// With accept: the tool's edited input, or the answers by question id, as a JSON object
    #[arg(long, value_name = "JSON")]
    pub input: Option<String>,
    /// With accept, the answer to a single question; with decline, the reason
    #[arg(long, conflicts_with = "input")]
    pub text: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Verdict {
    /// Go ahead
    #[value(alias = "yes")]
    Accept,
    /// Go ahead, and do not ask the like again while this host process runs
    #[value(alias = "always")]
    AcceptSession,
    /// Do not, and carry on with the turn
    #[value(alias = "no")]
    Decline,
    /// Do not, and end the turn
    Cancel,
}

#[derive(Debug, Args)]
pub(super) struct HostArgs {
    /// The agent
    #[arg(long)]
    pub host: String,
    /// Its program, instead of the one on PATH
    #[arg(long, value_name = "PATH")]
    pub host_bin: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(super) struct ConversationArgs {
    #[command(flatten)]
    pub host: HostArgs,
    /// The host's own id for the conversation
    pub native_id: String,
}
