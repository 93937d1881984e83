//! Starting a background session, and finding it again by name.

use std::{ffi::OsString, path::Path};

use collab_core::{
    Code, Error,
    task::{Binding, real_path},
};
use harness_session::{
    HostSettings, Prompt, Settings,
    host::{Feature, Host},
};
use serde_json::json;

use super::{BackgroundRunner, listing::limits};
use crate::{diagnose::succeeded, launch::switches};

const NAME_BYTES: usize = 190;
/// The host takes a background prompt as if it were typed, in time that grows faster than its size.
const PROMPT_BYTES: usize = 256 * 1024;
/// A typed `/cost` or `exit` would be a command, and the host has no switch against that.
const LEAD_IN: &str = "Your task:\n";

impl BackgroundRunner {
    /// Starts a session in `directory`, which the user must have trusted in Claude Code.
    ///
    /// The host chooses the ids, so `name` is the only handle that can be recorded beforehand. It
    /// has up to 190 visible ASCII characters, and one that a session in the directory already has
    /// is `key_conflict`. After an error that is not [`Invalid`](collab_core::Class::Invalid), the
    /// session may have started: [`find`](Self::find) it.
    ///
    /// The settings may choose model, effort, permission mode, extra directories and MCP servers.
    /// Limits, automatic decisions and a prompt's key need a session, and are refused.
    pub async fn launch(
        &self,
        name: &str,
        directory: impl AsRef<Path>,
        prompt: impl Into<Prompt>,
        settings: &Settings,
    ) -> Result<Binding, Error> {
        let prompt = prompt.into().checked().await?;
        let mut settings = settings.clone().checked().await?.for_runner(Self::NAME)?;
        if settings.permissions.is_empty() {
            settings.permissions = self.claude.settings().for_host().permissions.clone();
        }
        check(name, &prompt, &settings)?;
        let directory = real_path(directory).await?;
        if !tokio::fs::metadata(&directory).await.is_ok_and(|found| found.is_dir()) {
            let message = format!("{} is not a directory", directory.display());
            return Err(Error::new(Code::MissingDirectory, message));
        }
        let mut command = self.claude.agent(&directory, &settings)?;
        if self.find(name, &directory).await?.is_some() {
            let message = format!("a background session is already named {name:?}");
            return Err(Error::new(Code::KeyConflict, message));
        }

        // In a worktree of its own, the agent would work outside of what the attempt has claimed.
        let overrides = json!({"env": switches(&settings), "worktree": {"bgIsolation": "none"}});
        command.arg("--bg").args([format!("--name={name}"), format!("--settings={overrides}")]);
        if let Some(path) = &settings.mcp_config {
            let mut flag = OsString::from("--mcp-config=");
            flag.push(path);
            command.arg(flag);
        }
        let lead_in = if prompt.is_interpreted() { "" } else { LEAD_IN };
        let input = [lead_in, prompt.text()].concat();
        let output = command.capture_with_input(input.as_bytes(), limits()).await;
        let output = output.map_err(|error| self.claude.program.spawn_error(&error))?;

        // The row is the evidence, whatever the command said.
        match self.find(name, &directory).await {
            Ok(Some(binding)) => Ok(binding),
            Ok(None) if output.stderr().starts_with(b"Workspace not trusted") => {
                Err(Error::new(Code::HostRefused, output.stderr_tail()))
            }
            Ok(None) => {
                succeeded("--bg", output)?;
                let message = format!("`claude --bg` succeeded, but no session is named {name:?}");
                Err(Error::new(Code::HostProtocol, message))
            }
            Err(error) => Err(error),
        }
    }

    /// The session that was launched under `name` in `directory`, running or not.
    ///
    /// `None` does not prove that it never ran: its row may have been removed, or a launch may be
    /// under way.
    pub async fn find(
        &self,
        name: &str,
        directory: impl AsRef<Path>,
    ) -> Result<Option<Binding>, Error> {
        let binding = Binding::new(Self::NAME, directory).await?;
        let listing = self.list(&binding.directory).await?;
        let named: Vec<_> = listing.rows.iter().filter(|row| row.name == name).collect();
        match named[..] {
            [] => Ok(None),
            [row] => Ok(Some(binding.with_conversation(&row.session_id).with_run(&row.id))),
            _ => {
                let message = format!("{} background sessions are named {name:?}", named.len());
                Err(Error::new(Code::ReconciliationRequired, message))
            }
        }
    }
}

fn check(name: &str, prompt: &Prompt, settings: &HostSettings) -> Result<(), Error> {
    if !(1..=NAME_BYTES).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_graphic())
    {
        let message =
            format!("a background session's name has 1 to {NAME_BYTES} visible ASCII characters");
        return Err(Error::new(Code::InvalidArgument, message));
    }
    if prompt.text().len() > PROMPT_BYTES {
        let message = format!(
            "a background prompt has at most {PROMPT_BYTES} bytes; put the bulk in a file and name it"
        );
        return Err(Error::new(Code::PromptTooLarge, message));
    }
    if prompt.get_key().is_some() {
        let message = "a background prompt cannot have a key; find its session by its name";
        return Err(Error::new(Code::Unsupported, message));
    }
    let lacking = [
        (Feature::Images, !prompt.images().is_empty()),
        (Feature::Instructions, settings.instructions.is_some()),
        (Feature::OutputSchema, settings.output_schema.is_some()),
        (Feature::BackgroundWork, settings.background_work == Some(true)),
    ];
    match lacking.into_iter().find(|(_, asked)| *asked) {
        Some((feature, _)) => Err(feature.refusal(BackgroundRunner::NAME)),
        None => Ok(()),
    }
}
