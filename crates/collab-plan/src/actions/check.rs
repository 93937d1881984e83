//! Running a subtask's check as an owned tree.

use std::{io, path::Path};

use collab_core::{Code, Error};
use harness_session::host::STORE_VARIABLES;
use proc_group::{Command, Grace, StopReport, Tree};
use tempfile::{NamedTempFile, TempPath};
use tokio::task::spawn_blocking;

use super::{Reporter, Subject};
use crate::{
    Reason, ReasonCode,
    briefing::{MARK, cut},
    machine::{News, Verdict},
};

/// Waits for a line, so that nothing runs before the record names the tree.
const GATE: &str = r#"read -r _ && exec sh -c -- "$0" 2>&1 </dev/null"#;
const OUTPUT_BYTES: usize = 16 * 1024;
const LINE_BYTES: usize = 16 * 1024 * 1024;

pub(super) async fn run(subject: &Subject, reporter: &Reporter) -> Result<(), Error> {
    let terms = &subject.step.job.terms;
    let (check, directory) = (terms.check.as_deref().unwrap_or_default(), subject.directory()?);
    subject.stop_check().await?.iter().try_for_each(require_stopped)?;
    let (tree, _report_file) = match spawn(subject, check, directory, report(subject).await?).await
    {
        Ok(spawned) => spawned,
        Err(error) => {
            let message =
                format!("its check cannot be started in {}: {error}", directory.display());
            return reporter
                .tell(News::Stuck(Reason::new(ReasonCode::CannotCheck, message)))
                .await
                .map(drop);
        }
    };
    let starts = subject.attempt.processes.starts;
    if !reporter.tell(News::CheckStarting { tree: tree.identity().into(), starts }).await? {
        tree.stop(Grace::none()).await;
        tree.identity().discard_receipt();
        return Ok(());
    }

    // If the gate is dead, its exit says so.
    let _ = tree.write_line("").await;
    let limit = terms.check_timeout();
    let (exit, output) = tree.stdout_tail(limit, OUTPUT_BYTES).await;
    let stop = tree.stop(Grace::none()).await.into_report();
    require_stopped(&stop)?;
    let (has_passed, end) = match exit {
        Some(exit) if exit.success() => (true, "passed".to_owned()),
        Some(exit) => (false, format!("ended with {exit}")),
        None => (false, format!("did not end within {limit:?}")),
    };
    let text = format!("The check `{}` {end}. The end of its output:\n{output}", cut(check, 1024));
    let verdict = if has_passed {
        Verdict::completed(text)
    } else {
        Verdict::failed(ReasonCode::CheckFailed, text)
    };
    reporter.tell(News::CheckEnded { stop, verdict }).await.map(drop)
}

fn require_stopped(report: &StopReport) -> Result<(), Error> {
    let unproven =
        || Error::new(Code::ProofInsufficient, "the check's processes are not proven gone");
    report.stopped().then_some(()).ok_or_else(unproven)
}

/// The agent's report. The record may lack its middle, and the host has all of it.
async fn report(subject: &Subject) -> Result<String, Error> {
    let recorded = subject.attempt.report.as_ref().map_or("", |report| &report.verdict.text.start);
    let whole = if recorded.contains(MARK) {
        subject.runner().result(&subject.target()?).await?
    } else {
        None
    };
    Ok(whole.map_or_else(|| recorded.to_owned(), |result| result.text))
}

async fn spawn(
    subject: &Subject,
    check: &str,
    directory: &Path,
    report: String,
) -> io::Result<(Tree, TempPath)> {
    let write = move || {
        let file = NamedTempFile::with_prefix("collab-report-")?.into_temp_path();
        std::fs::write(&file, report).map(|()| file)
    };
    let (job, file) = (&subject.step.job, spawn_blocking(write).await??);
    let mut command = Command::new("sh");
    command.args(["-c", GATE, check]).current_dir(directory).max_line(LINE_BYTES).keep_receipt();
    command.env("COLLAB_REPORT", &file);
    command
        .env("COLLAB_TASK", subject.id.task.as_str())
        .env("COLLAB_SUBTASK", subject.step.name().as_str());
    // It may well run what the agent wrote.
    STORE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    job.options.proof.inspect(|scope| _ = command.scope(*scope));
    Ok((command.spawn().await.map_err(io::Error::other)?, file))
}
