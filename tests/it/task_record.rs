//! The task record on one SQLite store, written by several processes at once.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use collab_core::{
    Code, Error,
    task::{
        Access, Assign, AttemptId, Binding, Body, Claim, Coordinator, Envelope, Note, Outcome,
        Party, RunState, Status, Takeover, Task,
    },
};
use collab_store::Sqlite;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

const TEST: &str = "task_record::eight_processes_submit_to_one_store_and_lose_nothing";
const WRITERS: usize = 8;
const ROUNDS: usize = 12;
const HANG: Duration = Duration::from_secs(120);

/// The writers are copies of this test, told apart by a variable.
#[tokio::test]
async fn eight_processes_submit_to_one_store_and_lose_nothing() -> Result<(), Error> {
    if let (Ok(name), Some(folder)) = (env::var("WRITER_NAME"), env::var_os("WRITER_FOLDER")) {
        return timeout(HANG, write(&name, &PathBuf::from(folder))).await.unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).await?;
    let lead = coordinate(&store, "shared").await?;
    let names: Vec<_> = (0..WRITERS).map(|index| format!("writer {index}")).collect();
    for subtask in names.iter().cloned().chain((0..ROUNDS).map(|round| format!("offer {round}"))) {
        lead.submit(&lead.envelope(&first_attempt(&subtask)?, Assign::new([]))).await?;
    }
    timeout(HANG, run_writers(&names, folder.path())).await.unwrap();

    let task = Task::open(store.clone(), lead.id().clone()).await?;
    let (mut log, mut sent) = (task.log(0), Vec::new());
    while let page = log.next_page().await?
        && !page.is_empty()
    {
        sent.extend(page.into_iter().map(|entry| entry.envelope));
    }
    for name in &names {
        let own = sent.iter().filter(|envelope| envelope.sender().agent == *name);
        let rounds = own.filter_map(|envelope| match envelope.body() {
            Body::Status(status) => status.note.text.parse::<usize>().ok(),
            _ => None,
        });
        assert_eq!(rounds.collect::<Vec<_>>(), Vec::from_iter(0..ROUNDS), "{name}");
        let own = Task::open(store.clone(), name.parse()?).await?;
        assert_eq!(own.subtask(&"turn".parse()?).await?.unwrap().failures as usize, ROUNDS);
    }
    let acks = sent.iter().filter(|envelope| matches!(envelope.body(), Body::Ack(_)));
    assert_eq!(acks.count(), WRITERS + ROUNDS, "each offer is taken exactly once");
    let open = task.board().openings().await?.attempts;
    assert_eq!(open.iter().filter(|attempt| attempt.assignee.is_some()).count(), WRITERS + ROUNDS);
    assert_eq!(task.status().await?, lead.status().await?);
    Ok(())
}

async fn run_writers(names: &[String], folder: &Path) {
    let spawn = |name| {
        Command::new(env::current_exe().unwrap())
            .args(["--exact", TEST, "--nocapture"])
            .env("WRITER_NAME", name)
            .env("WRITER_FOLDER", folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    };
    let mut writers: Vec<_> = names.iter().map(spawn).collect();
    for writer in &mut writers {
        let mut lines = BufReader::new(writer.stdout.as_mut().unwrap()).lines();
        while !lines.next_line().await.unwrap().unwrap().ends_with("ready") {}
    }
    // The end of its input is each writer's signal to start.
    writers.iter_mut().for_each(|writer| drop(writer.stdin.take()));
    for writer in &mut writers {
        assert!(writer.wait().await.unwrap().success());
    }
}

/// Each round reports to the shared task, races for an offer, and takes a turn at one claim.
async fn write(name: &str, folder: &Path) -> Result<(), Error> {
    let store = Sqlite::open(folder.join("store.db")).await?;
    let shared = Task::open(store.clone(), "shared".parse()?).await?;
    let lead = coordinate(&store, name).await?;
    let binding = Binding::new("test", folder).await?;
    let say = async |subtask: &str, body: Body| {
        shared.submit(&Envelope::new(&first_attempt(subtask)?, Party::agent(name), 1, body)).await
    };
    say(name, binding.clone().into()).await?;
    println!("ready");
    std::io::read_to_string(std::io::stdin()).unwrap();

    let claims = [Claim::named(Access::Write, "the marker")];
    for round in 0..ROUNDS {
        say(name, Status::new(RunState::Running, Note::new(round.to_string())).into()).await?;
        if let Err(error) = say(&format!("offer {round}"), binding.clone().into()).await {
            assert_eq!(error.code(), Code::AttemptTaken, "{error}");
        }
        let id = lead.next_attempt(&"turn".parse()?).await?;
        while let Err(error) = lead.submit(&lead.envelope(&id, Assign::new(claims.clone()))).await {
            assert_eq!(error.code(), Code::ClaimConflict, "{error}");
            lead.board().released(&claims).await?;
        }
        fs::File::create_new(folder.join("marker")).expect("two attempts hold one write claim");
        assert_eq!(lead.board().conflict(&claims).await?.as_ref(), Some(&id));
        fs::remove_file(folder.join("marker")).unwrap();
        lead.as_operator(name).resolve(&id, Outcome::Failed, "nothing ran").await?;
    }
    Ok(())
}

async fn coordinate(store: &Sqlite, id: &str) -> Result<Coordinator, Error> {
    let task = Task::create(store.clone(), id.parse()?, Value::Null).await?;
    task.take_over(Takeover::new(Party::agent("lead"), id, HANG)).await
}

fn first_attempt(subtask: &str) -> Result<AttemptId, Error> {
    Ok(AttemptId::new("shared".parse()?, subtask.parse()?, 1))
}
