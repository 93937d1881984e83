//! `collab doctor`.

use std::path::PathBuf;

use collab_core::{Code, Error};
use harness_session::host::Diagnosis;
use proc_group::{Command, Grace, Scope};

use super::{Context, Exit, args::HostArgs, line::Line};
use crate::hosts;

/// Fails if a turn could not run: one usable host is enough.
pub(super) async fn doctor(
    context: &mut Context,
    only: Option<String>,
    host_bin: Option<PathBuf>,
) -> Result<Exit, Error> {
    let mut any_host = false;
    for name in only.map_or_else(|| hosts::names().map(str::to_owned).collect(), |only| vec![only])
    {
        let host = HostArgs { host: name, host_bin: host_bin.clone() }.into_host()?;
        let diagnosis = &host.diagnose().await;
        any_host |= diagnosis.version.is_some();
        context
            .console
            .result(Line::Host { host: host.name(), diagnosis }, || {
                host_row(host.name(), diagnosis)
            })
            .await?;
    }

    let store = context.stores.existing().await;
    let (exists, problem) = (!matches!(store, Ok(None)), store.as_ref().err());
    let words = || match problem {
        Some(problem) => format!("store        FAILED: {problem}"),
        None if exists => "store        ok".to_owned(),
        None => "store        not made yet; the first run makes it".to_owned(),
    };
    context.console.result(Line::Store { ok: store.is_ok(), exists, problem }, words).await?;

    let trial = try_containment().await;
    let words = || match &trial {
        Ok(Scope::Contained) => "containment  contained: a stop covers every descendant".to_owned(),
        Ok(_) => {
            "containment  observed: a process that escapes may outlive a stop unseen".to_owned()
        }
        Err(problem) => format!("containment  FAILED: {problem}"),
    };
    let line =
        Line::Containment { scope: trial.as_ref().ok().copied(), problem: trial.as_ref().err() };
    context.console.result(line, words).await?;
    Ok(if any_host && store.is_ok() && trial.is_ok() { Exit::Done } else { Exit::Unproven })
}

fn host_row(name: &str, diagnosis: &Diagnosis) -> String {
    let mut parts = vec![diagnosis.version.clone().unwrap_or_else(|| "not usable".to_owned())];
    parts.extend(diagnosis.binary.iter().map(|binary| binary.display().to_string()));
    parts.extend(
        diagnosis
            .signed_in
            .map(|signed_in| if signed_in { "signed in" } else { "not signed in" }.to_owned()),
    );
    let hint = diagnosis
        .hint
        .as_ref()
        .map(|hint| format!("\n             warning: {hint}"))
        .unwrap_or_default();
    format!("{name:<12} {}{hint}", parts.join(", "))
}

async fn try_containment() -> Result<Scope, Error> {
    let failed = |problem: String| Error::new(Code::Io, problem);
    let tree = Command::new("/bin/sh")
        .args(["-c", "read line"])
        .spawn()
        .await
        .map_err(|error| failed(error.to_string()))?;
    let report = tree.stop(Grace::none()).await.into_report();
    if report.stopped() {
        Ok(report.scope())
    } else {
        Err(failed("a trial process could not be stopped".to_owned()))
    }
}
