//! A supervisor that can be killed at any moment. Run it again with the same job name, and it picks
//! up the same turn, with any review still waiting.
//!
//! ```text
//! cargo run --example supervisor -- jobs.db codex job-1 "Fix the failing test"
//! ```

use std::{env, error::Error, process::ExitCode};

use harness_collab::{
    Claude, Codex, Decision, Event, Prompt, Session, Worker, WorkerProgram, host::IntoHost,
    host_from_profile, open_store,
};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        // This same program is its own worker.
        ["--serve", store, session] => {
            Worker::new(open_store(store).await?, host_from_profile)
                .serve(session.parse()?)
                .await?;
            Ok(ExitCode::SUCCESS)
        }
        [store, host, job, prompt] => supervise(store, host, Prompt::new(*prompt).key(*job)).await,
        _ => Err("usage: supervisor STORE claude|codex JOB PROMPT".into()),
    }
}

async fn supervise(store: &str, host: &str, prompt: Prompt) -> Result<ExitCode, Box<dyn Error>> {
    let host = match host {
        "claude" => Claude::new().into_host(),
        "codex" => Codex::new().into_host(),
        _ => return Err("the host is claude or codex".into()),
    };
    let worker = WorkerProgram::new(env::current_exe()?).arg("--serve").arg(store);
    // The key makes this line start the turn once, and find it again ever after.
    let mut turn =
        Session::builder(host, open_store(store).await?).run_detached(worker, prompt).await?;
    let session = turn.session().clone();

    let mut typed = BufReader::new(stdin()).lines();
    while let Some(event) = turn.next().await {
        // The turn is replayed from its start, so an earlier run may have answered this one.
        if let Event::ReviewRequested(review) = event
            && session.status().await?.reviews.contains(&review)
        {
            println!("allow {:?}? [y/N]", review.subject.summary);
            let allowed =
                typed.next_line().await?.ok_or("no answer; the review keeps waiting")?.trim()
                    == "y";
            session
                .answer(&review, if allowed { Decision::Accept } else { Decision::Decline(None) })
                .await?;
        }
    }
    let outcome = turn.outcome().await?;
    session.wound_down().await?;
    println!("{}: {:?}", outcome.ending, outcome.text());
    Ok(if outcome.is_completed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
