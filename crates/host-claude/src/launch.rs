//! The command line and environment that Claude Code is started with.
//!
//! Anyone on the machine can read a command line, so prompts, instructions, schemas and MCP servers
//! go over stdin. Values are joined to their flags, so that none is taken for a flag.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

use collab_core::{Code, Error};
use harness_session::HostSettings;
use proc_group::Command;
use serde_json::json;

use crate::{Claude, Customisations, PermissionMode, files::Rules};

/// A folder that holds no configuration, and that an agent cannot write any to.
const NO_PROJECT: &str = if cfg!(target_os = "linux") { "/proc/fs" } else { "/var/empty" };

/// The host warns of any other effort on stderr, and carries on with its default.
const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];

/// What a surrounding agent leaves in its commands' environment.
const MARKERS: [&str; 15] = [
    "AI_AGENT",
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_NOTES_DIR",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_SESSION_ATTENDED",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
    "CLAUDE_EFFORT",
    "CLAUDE_JOB_DIR",
    "CLAUDE_PID",
    "CODEX_THREAD_ID",
];

/// Refuses what the host would ignore or could not honour.
pub(crate) fn check(settings: &HostSettings) -> Result<(), Error> {
    PermissionMode::try_from(&settings.permissions)?;
    if let Some(effort) = settings.effort.as_deref().filter(|effort| !EFFORTS.contains(effort)) {
        let message = format!("claude has no effort {effort:?}; use {}", EFFORTS.join(", "));
        return Err(Error::new(Code::InvalidArgument, message));
    }
    let unfit = |model: &&str| model.trim().is_empty() || model.contains(char::is_control);
    if let Some(model) = settings.model.as_deref().filter(unfit) {
        return Err(Error::new(Code::InvalidArgument, format!("{model:?} names no model")));
    }
    let root = settings.output_schema.as_ref().and_then(|schema| schema.get("type"));
    if root.is_some_and(|root| root != "object") {
        let message =
            r#"claude needs an output schema of "type": "object"; put the value in a property"#;
        return Err(Error::new(Code::Unsupported, message));
    }
    Ok(())
}

/// The variables by which the host is told how to behave.
pub(crate) fn switches(settings: &HostSettings) -> BTreeMap<&'static str, &str> {
    let mut switches = BTreeMap::from([
        // Otherwise a prompt reaches the model, and a tool may run, before the transcript has it.
        ("CLAUDE_CODE_EAGER_FLUSH", "1"),
        // If set, nothing is saved.
        ("CLAUDE_CODE_SKIP_PROMPT_HISTORY", ""),
    ]);
    // The variable would beat the flag.
    switches.extend(settings.effort.as_deref().map(|effort| ("CLAUDE_CODE_EFFORT_LEVEL", effort)));
    if settings.background_work != Some(true) {
        switches.extend([
            ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
            ("CLAUDE_CODE_DISABLE_CRON", "1"),
            ("CLAUDE_CODE_DISABLE_WORKFLOWS", "1"),
        ]);
    }
    switches
}

impl Claude {
    /// The program with its environment, and no arguments.
    pub(crate) fn command(&self) -> Result<Command, Error> {
        self.program.command(&MARKERS)
    }

    /// The program with the options that sessions of every kind take.
    pub(crate) fn agent(&self, cwd: &Path, settings: &HostSettings) -> Result<Command, Error> {
        check(settings)?;
        let mode = PermissionMode::of(settings)?;
        let mut command = self.command()?;
        command.current_dir(cwd).arg(format!("--permission-mode={mode}"));
        command.args(settings.model.iter().map(|model| format!("--model={model}")));
        command.args(settings.effort.iter().map(|effort| format!("--effort={effort}")));
        for directory in settings.extra_directories.iter().flatten() {
            let mut flag = OsString::from("--add-dir=");
            flag.push(directory);
            command.arg(flag);
        }
        // These would move the session to another directory, and raise no review.
        command.arg("--disallowedTools=EnterWorktree,ExitWorktree");
        command.args(
            settings.denied_tools.iter().flatten().map(|tool| format!("--disallowedTools={tool}")),
        );
        if settings.background_work != Some(true) {
            // In 2.1.340 the switch against scheduled work does not cover this tool.
            command.arg("--disallowedTools=ScheduleWakeup");
        }
        if self.customisations == Customisations::Disabled {
            command.args(["--safe-mode", "--strict-mcp-config"]);
        }
        Ok(command)
    }

    /// The program, speaking stream-json on stdio. Of an `untrusted` project it gets only the rules.
    pub(crate) fn streaming(
        &self,
        cwd: &Path,
        settings: &HostSettings,
        untrusted: Option<&Rules>,
    ) -> Result<Command, Error> {
        let mut command = self.agent(cwd, settings)?;
        command.args(["--print", "--input-format=stream-json", "--output-format=stream-json"]);
        command.args(["--verbose", "--include-partial-messages", "--permission-prompt-tool=stdio"]);
        command.arg("--include-hook-events");
        let mut switches = switches(settings);
        // If set, a resume runs an unfinished turn again.
        switches.insert("CLAUDE_CODE_RESUME_INTERRUPTED_TURN", "");
        // The `env` of a settings file overrides the environment, and only this flag overrides that.
        let mut overrides = json!({"env": switches});
        if let Some(rules) = untrusted {
            // Unlike `--setting-sources`, this leaves `CLAUDE.md` in.
            command.arg(format!("--project-config-root={NO_PROJECT}"));
            overrides["permissions"] = json!(rules);
        }
        command.envs(&switches).arg(format!("--settings={overrides}"));
        Ok(command)
    }
}
