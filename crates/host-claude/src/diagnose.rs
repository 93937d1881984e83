//! Questions to the host that need no conversation.

use std::{path::Path, time::Duration};

use collab_core::{Code, Error};
use harness_session::{
    HostSettings,
    host::{Diagnosis, Model, parse_line},
};
use proc_group::{Captured, Grace, Limits};
use serde::Deserialize;

use crate::{
    Claude,
    decoder::{Decoder, outcome::SIGN_IN},
    link::Link,
    review::Gate,
    wire::{inbound::Initialized, outbound},
};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthStatus {
    logged_in: bool,
}

pub(crate) async fn models(claude: &Claude) -> Result<Vec<Model>, Error> {
    let (cwd, settings) = (Path::new("/"), HostSettings::default());
    let mut command = claude.streaming(cwd, &settings, None)?;
    // A list of models is no reason to run hooks or start MCP servers.
    command.args(["--no-session-persistence", "--safe-mode"]);
    let tree = command.spawn().await.map_err(|error| claude.program.spawn_error(&error))?;
    let (link, _) = Link::new(tree, Decoder::default(), Gate::default(), cwd.into());
    let reply = link.request::<Initialized>(outbound::initialize(&settings)).await;
    link.tree().stop(Grace::default()).await;
    let models = reply?.models.into_iter().map(|offered| {
        let mut model = Model::default();
        model.is_default = offered.value == "default";
        (model.id, model.name) = (offered.value, offered.display_name);
        model.efforts = offered.supported_effort_levels;
        model
    });
    Ok(models.collect())
}

pub(crate) async fn diagnose(claude: &Claude) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    diagnosis.binary = claude.program.binary().ok();
    let (version, auth) = tokio::join!(version(claude), claude.run(&["auth", "status"]));
    match version {
        Ok(version) => diagnosis.set_version(&version, Claude::TESTED_VERSIONS),
        Err(error) => diagnosis.add_hint(error.to_string()),
    }
    // Signed out, it exits with 1 and still prints the status.
    let status = auth.ok().and_then(|auth| parse_line::<AuthStatus>(auth.stdout()).ok());
    diagnosis.signed_in = status.map(|status| status.logged_in);
    if diagnosis.signed_in == Some(false) {
        diagnosis.add_hint(format!("not signed in; {SIGN_IN}"));
    }
    diagnosis
}

async fn version(claude: &Claude) -> Result<String, Error> {
    let output = succeeded("--version", claude.run(&["--version"]).await?)?;
    let printed = String::from_utf8_lossy(output.stdout());
    let version = printed.split_whitespace().next().map(str::to_owned);
    version.ok_or_else(|| Error::new(Code::HostProtocol, "`claude --version` printed nothing"))
}

impl Claude {
    /// Runs a short subcommand, and stops whatever it leaves behind.
    pub(crate) async fn run(&self, arguments: &[&str]) -> Result<Captured, Error> {
        let captured = self.command()?.args(arguments).capture(Limits::new(PATIENCE)).await;
        captured.map_err(|error| self.program.spawn_error(&error))
    }
}

/// Refuses the output of a command that failed or was late.
pub(crate) fn succeeded(name: &str, output: Captured) -> Result<Captured, Error> {
    match output.exit() {
        Some(exit) if exit.success() => Ok(output),
        Some(exit) => {
            let message = format!("`claude {name}` ended with {exit}: {}", output.stderr_tail());
            Err(Error::new(Code::HostExited, message))
        }
        None => Err(Error::new(Code::HostTimeout, format!("`claude {name}` did not end in time"))),
    }
}
