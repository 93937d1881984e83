//! Running a subtask's check as an owned tree.

use std::collections::VecDeque;

use collab_core::{
    Code, Error,
    task::{Note, Outcome},
};
use harness_session::host::STORE_VARIABLES;
use proc_group::{Command, Exit, Grace, Tree};
use tokio::time::timeout;

use super::Attendant;
use crate::plan::{briefing::cut, standing::Judgement, to_json};

/// Waits for a line, so that nothing runs before the record names the tree.
const GATE: &str = r#"read -r _ && exec sh -c -- "$0" 2>&1 </dev/null"#;
const OUTPUT_BYTES: usize = 16 * 1024;
const LINE_BYTES: usize = 16 * 1024 * 1024;

/// The verdict, unless the attempt was cancelled before the check began.
pub(super) async fn run(attendant: &Attendant, check: &str) -> Result<Option<Note>, Error> {
    let job = &attendant.assignment.job;
    let mut command = Command::new("sh");
    command
        .args(["-c", GATE, check])
        .current_dir(&job.terms.cwd)
        .max_line(LINE_BYTES)
        .keep_receipt();
    // It may well run what the agent wrote.
    STORE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    job.options.proof.inspect(|scope| _ = command.scope(*scope));
    let tree = match command.spawn().await {
        Ok(tree) => tree,
        Err(error) => return verdict(Outcome::Failed, format!("The check did not start: {error}")),
    };

    let mut earlier = None;
    let attempt = attendant.rebind(|_, progress| {
        (earlier, progress.check_stop) = (progress.check.replace(tree.identity().clone()), None);
    });
    if attempt.await?.cancel.is_some() {
        return Ok(None);
    }
    earlier.inspect(|tree| tree.discard_receipt());

    let (limit, mut output) = (job.terms.check_timeout(), VecDeque::new());
    let exit = timeout(limit, collect(&tree, &mut output)).await;
    let stop = tree.stop(Grace::none()).await.into_report();
    attendant.rebind(|_, progress| progress.check_stop = Some(stop.clone())).await?;
    if !stop.stopped() {
        return Err(Error::new(
            Code::ProofInsufficient,
            "the check's processes are not proven gone",
        ));
    }
    tree.identity().discard_receipt();

    let (outcome, end) = match exit {
        Ok(exit) if exit.success() => (Outcome::Completed, "passed".to_owned()),
        Ok(exit) => (Outcome::Failed, format!("ended with {exit}")),
        Err(_) => (Outcome::Failed, format!("did not end within {limit:?}")),
    };
    let output = String::from_utf8_lossy(output.make_contiguous()).into_owned();
    verdict(
        outcome,
        format!("The check `{}` {end}. The end of its output:\n{output}", cut(check, 1024)),
    )
}

async fn collect(tree: &Tree, output: &mut VecDeque<u8>) -> Exit {
    // If the gate is dead, its exit says so.
    let _ = tree.write_line("").await;
    if let Some(mut lines) = tree.take_stdout() {
        while let Some(line) = lines.next().await {
            output.extend(line.unwrap_or_else(|error| format!("[{error}]").into_bytes()));
            output.push_back(b'\n');
            output.drain(..output.len().saturating_sub(OUTPUT_BYTES));
        }
    }
    tree.exited().await
}

fn verdict(outcome: Outcome, text: String) -> Result<Option<Note>, Error> {
    Ok(Some(Note::new(text).with_data(to_json(&Judgement::from(outcome))?)))
}
