//! `collab doctor`.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
    time::Duration,
};

use collab_core::{
    Code, Error, SessionId,
    store::{Commit, StreamName},
};
use harness_session::host::Diagnosis;
use proc_group::{Command, Grace, Scope};
use rustix::fs::{Access, access};

use super::{Context, Exit, args::HostArgs, line::Line, stores::Stores};

/// Less than a first turn takes in a store.
const TRIAL_BYTES: usize = 256 * 1024;

/// Fails if a turn could not run. One host is enough, but none that is installed may be broken.
pub(super) async fn doctor(
    context: &mut Context,
    only: Option<String>,
    host_bin: Option<PathBuf>,
) -> Result<Exit, Error> {
    let (mut any_host, mut any_broken) = (false, false);
    let all = || context.hosts.names().map(str::to_owned).collect();
    for name in only.map_or_else(all, |only| vec![only]) {
        let host = HostArgs { host: name, host_bin: host_bin.clone() }.into_host(context)?;
        let diagnosis = &host.diagnose().await;
        any_host |= diagnosis.version.is_some();
        any_broken |= diagnosis.broken;
        context
            .console
            .result(Line::Host { host: host.name(), diagnosis }, || {
                host_row(host.name(), diagnosis)
            })
            .await?;
    }

    let exists = !matches!(context.stores.existing().await, Ok(None));
    let store = try_store(&context.stores).await;
    let problem = store.as_ref().err();
    let words = || match problem {
        Some(problem) => format!("store        FAILED: {problem}"),
        None if exists => "store        ok".to_owned(),
        None => "store        not made yet; the first run makes it".to_owned(),
    };
    context.console.result(Line::Store { ok: store.is_ok(), exists, problem }, words).await?;

    let (file, config) = (collab_plan::Config::user_file().await, context.config().await);
    let settings = config.as_ref().map(collab_plan::Config::settings).unwrap_or_default();
    let words = || match (&file, &config) {
        (_, Err(problem)) => format!("config       FAILED: {problem}"),
        (None, _) => "config       none; the built-in defaults are in force".to_owned(),
        (Some(file), _) => {
            settings.iter().fold(format!("config       {}", file.display()), |all, it| {
                format!("{all}\n             {} = {}", it.key, it.value)
            })
        }
    };
    let line =
        Line::Config { file: file.as_deref(), settings: &settings, problem: config.as_ref().err() };
    context.console.result(line, words).await?;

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
    let is_sound = !any_broken && store.is_ok() && config.is_ok() && trial.is_ok();
    let (words, exit) = match (is_sound, any_host) {
        (true, true) => ("ready; one usable host is enough", Exit::Done),
        (true, false) => ("not ready: no host is usable", Exit::Unproven),
        (false, _) => ("not ready: mend what has FAILED", Exit::Unproven),
    };
    context.console.note(words).await.map(|()| exit)
}

fn host_row(name: &str, diagnosis: &Diagnosis) -> String {
    let mut parts = vec![diagnosis.version.clone().unwrap_or_else(|| "not usable".to_owned())];
    parts.extend(diagnosis.binary.iter().map(|binary| binary.display().to_string()));
    parts.extend(
        diagnosis
            .signed_in
            .map(|signed_in| if signed_in { "signed in" } else { "not signed in" }.to_owned()),
    );
    let label = if diagnosis.broken { "FAILED" } else { "warning" };
    let hint = diagnosis
        .hint
        .as_ref()
        .map(|hint| format!("\n             {label}: {hint}"))
        .unwrap_or_default();
    format!("{name:<12} {}{hint}", parts.join(", "))
}

/// Opens the store and writes, without making it or leaving anything in it.
async fn try_store(stores: &Stores) -> Result<(), Error> {
    let (store, address) = (stores.existing().await?, stores.address()?);
    if !address.contains("://") {
        let what = format!("cannot write to {address}");
        let tried = tokio::task::spawn_blocking(move || try_disk(Path::new(&address))).await;
        let tried = tried.unwrap_or_else(|error| Err(error.into()));
        return tried.map_err(|error| Error::caused(Code::StoreUnavailable, what, error));
    }
    if let Some(store) = store {
        let name = StreamName::new("doctor", "trial");
        let lease = store.acquire(&name, "doctor", Duration::from_secs(1), None).await?;
        Commit::new().release(&lease).apply(&*store).await?;
    }
    Ok(())
}

fn try_disk(file: &Path) -> io::Result<()> {
    let file = path::absolute(file)?;
    if file.exists() {
        access(&file, Access::WRITE_OK)?;
    }
    let folder = file.ancestors().find(|folder| folder.is_dir()).ok_or(io::ErrorKind::NotFound)?;
    let path = folder.join(format!(".collab-trial-{}", SessionId::random()));
    let mut trial = fs::File::create_new(&path)?;
    fs::remove_file(path)?;
    trial.write_all(&vec![1; TRIAL_BYTES]).and_then(|()| trial.sync_data())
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
