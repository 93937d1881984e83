//! What the adapter costs on a huge transcript and on a flood of deltas. Prints Markdown tables.

use std::{
    error::Error,
    fs::{self, File},
    hint::black_box,
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Instant,
};

use collab_core::TurnId;
use harness_session::{
    HostSettings,
    host::{Activity, Host, HostEvent, Launch, Recorded, Start, Started},
};
use host_claude::Claude;
use proc_group::Grace;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ID: &str = "00000000-0000-4000-8000-000000000000";
const TRANSCRIPT_BYTES: usize = 500_000_000;
const DELTAS: usize = 50_000;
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
    let script = replaying_host(home.path())?;
    let claude =
        Claude::new().env_clear().env("PATH", "/usr/bin:/bin").home(home.path()).binary(&script);
    transcript(&claude, home.path()).await?;
    deltas(&claude, home.path(), &script).await
}

/// A host that writes the file `output` and ends, so that only the client's work is measured.
fn replaying_host(home: &Path) -> Result<PathBuf> {
    let script = home.join("host");
    fs::write(&script, "#!/bin/sh\nexec cat output\n")?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
    Ok(script)
}

async fn start(claude: &Claude, home: &Path) -> Result<Started> {
    Ok(claude
        .start(Launch::new(home.into(), Start::Resume(ID.into()), HostSettings::default()))
        .await?)
}

async fn transcript(claude: &Claude, home: &Path) -> Result {
    let last = write_transcript(home)?;
    println!(
        "| Claude Code, 500 MB transcript | Time | Peak memory of the process |\n|---|---|---|"
    );
    let began = Instant::now();
    assert!(claude.inspect(ID).await?.model.is_some());
    row("Inspect, with the permission mode in the first row only", began)?;

    let (connection, _events) = start(claude, home).await?.into_parts();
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

async fn deltas(claude: &Claude, home: &Path, script: &Path) -> Result {
    let event = json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word "}});
    let delta = json!({"type": "stream_event", "event": event, "session_id": ID, "parent_tool_use_id": null, "uuid": ID});
    let init = json!({"type": "system", "subtype": "init"});
    fs::write(home.join("output"), format!("{init}\n") + &format!("{delta}\n").repeat(DELTAS))?;

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        ours.push(cpu_ms(adapter(claude, home)).await?);
        bare.push(cpu_ms(bare_client(script, home)).await?);
    }
    let [ours, bare] = [ours, bare].map(|mut all| *all.select_nth_unstable_by(3, f64::total_cmp).1);
    println!(
        "\n| Claude Code, replayed (median CPU) | Adapter | Each line into `Value` |\n|---|---|---|"
    );
    println!("| 50,000 deltas | {ours:.0} ms | {bare:.0} ms |");
    if ours > bare { Err("the adapter costs more than the bare client".into()) } else { Ok(()) }
}

async fn adapter(claude: &Claude, home: &Path) -> Result<usize> {
    let (connection, mut events) = start(claude, home).await?.into_parts();
    let mut count = 0;
    while let Some(event) = events.recv().await {
        count += usize::from(matches!(event, HostEvent::Activity(_, Activity::Text(_))));
    }
    connection.stop(Grace::none()).await;
    claude.forget(&connection.tree()).await;
    Ok(count)
}

async fn bare_client(script: &Path, home: &Path) -> Result<usize> {
    let mut child =
        tokio::process::Command::new(script).current_dir(home).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no stdout")?).lines();
    let mut count = 0;
    while let Some(line) = lines.next_line().await? {
        let line: Value = black_box(serde_json::from_str(&line)?);
        count += usize::from(line["event"]["delta"]["text"].is_string());
    }
    child.wait().await?;
    Ok(count)
}

/// The CPU time that this thread, which runs every task, spends on a client.
async fn cpu_ms(client: impl Future<Output = Result<usize>>) -> Result<f64> {
    let nanoseconds = || -> Result<f64> {
        let times = fs::read_to_string("/proc/thread-self/schedstat")?;
        Ok(times.split(' ').next().unwrap_or_default().parse()?)
    };
    let before = nanoseconds()?;
    assert_eq!(client.await?, DELTAS);
    Ok((nanoseconds()? - before) / 1e6)
}
