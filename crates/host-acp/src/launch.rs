//! The command that starts an agent safely.

use std::path::{Path, PathBuf};

use collab_core::{Code, Error};
use proc_group::Command;
use uuid::Uuid;

use crate::Acp;

pub(crate) fn command(host: &Acp) -> Result<Command, Error> {
    let (agent, mut command) = (host.agent, host.program.command(&[])?);
    command.args(agent.arguments).args(host.arguments.iter().flatten());
    for (name, value) in agent.variables {
        if host.program.variable(name).is_some_and(|set| !set.is_empty() && set != *value) {
            let message = format!(
                "collab sets {name} so that {} asks before it writes; move your value into its configuration file",
                host.name
            );
            return Err(Error::new(Code::InvalidArgument, message));
        }
        command.env(name, value);
    }
    command.envs(agent.password_variable.map(|name| (name, Uuid::new_v4().to_string())));
    Ok(command)
}

/// Like [`command`], in a project. These agents cannot all be told to ignore a project's
/// configuration, so an untrusted one that has any is refused.
pub(crate) async fn command_in(host: &Acp, cwd: &Path) -> Result<Command, Error> {
    if !host.trusts_project
        && let Some(file) = project_file(host, cwd).await
    {
        let message = format!(
            "{} would load {}, which can run programs; if you trust it, give --trust-project",
            host.name,
            file.display()
        );
        return Err(Error::new(Code::InvalidArgument, message));
    }
    let mut command = command(host)?;
    command
        .envs(host.agent.trust_variable.filter(|(name, _)| host.program.variable(name).is_none()));
    command.current_dir(cwd);
    Ok(command)
}

async fn project_file(host: &Acp, cwd: &Path) -> Option<PathBuf> {
    let home = host.program.variable("HOME").unwrap_or_default();
    let home = tokio::fs::canonicalize(home).await.unwrap_or_default();
    // What lies in the home folder itself, or above it, is the user's own.
    for folder in cwd.ancestors().take_while(|folder| *folder != home) {
        for file in host.agent.project_files.iter().map(|name| folder.join(name)) {
            if tokio::fs::symlink_metadata(&file).await.is_ok() {
                return Some(file);
            }
        }
    }
    None
}
