//! What the adapter costs on a huge transcript. Prints a Markdown table.

use std::{
    error::Error,
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    time::Instant,
};

use collab_core::TurnId;
use harness_session::{
    HostSettings,
    host::{Host, Launch, Recorded, Start},
};
use host_claude::Claude;
use proc_group::Grace;
use serde_json::json;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ID: &str = "00000000-0000-4000-8000-000000000000";
const TRANSCRIPT_BYTES: usize = 500_000_000;
const MOST_MIB: f64 = 32.0;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    if !cfg!(target_os = "linux") {
        println!("The Claude Code benchmark needs Linux.");
        return Ok(());
    }
    let home = tempfile::tempdir()?;
    // History is read from the files, so any program will do as the host.
    let claude = Claude::new().env_clear().home(home.path()).binary("/bin/true");
    transcript(&claude, home.path()).await
}

async fn transcript(claude: &Claude, home: &Path) -> Result {
    let last = write_transcript(home)?;
    println!(
        "| Claude Code, 500 MB transcript | Time | Peak memory of the process |\n|---|---|---|"
    );
    let began = Instant::now();
    assert!(claude.inspect(ID).await?.model.is_some());
    row("Inspect, with the permission mode in the first row only", began)?;

    let launch = Launch::new(home.into(), Start::Resume(ID.into()), HostSettings::default());
    let (connection, _events) = claude.start(launch).await?.into_parts();
    let began = Instant::now();
    assert!(matches!(connection.history(&[last]).await?[..], [Recorded::Ended(_)]));
    row("Find the last turn", began)?;
    connection.stop(Grace::none()).await;
    claude.forget(&connection.tree()).await;
    Ok(())
}

fn write_transcript(home: &Path) -> Result<TurnId> {
    fs::create_dir_all(home.join("projects/work"))?;
    let mut file = BufWriter::new(File::create(home.join(format!("projects/work/{ID}.jsonl")))?);
    writeln!(file, "{}", json!({"type": "permission-mode", "permissionMode": "default"}))?;
    let (text, mut turn, mut parent) = ("some text ".repeat(500), TurnId::random(), None);
    for _ in 0..TRANSCRIPT_BYTES / text.len() {
        turn = TurnId::random();
        let prompt = json!({"type": "user", "uuid": turn, "parentUuid": parent, "promptId": turn, "cwd": "/work"});
        parent = Some(TurnId::random());
        let message = json!({"model": "m", "stop_reason": "end_turn", "content": text});
        let reply =
            json!({"type": "assistant", "uuid": parent, "parentUuid": turn, "message": message});
        file.write_all(format!("{prompt}\n{reply}\n").as_bytes())?;
    }
    file.flush()?;
    Ok(turn)
}

fn row(what: &str, began: Instant) -> Result {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    let mib = peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0;
    println!("| {what} | {} ms | {mib:.1} MiB |", began.elapsed().as_millis());
    if mib > MOST_MIB { Err(format!("over the target of {MOST_MIB} MiB").into()) } else { Ok(()) }
}
