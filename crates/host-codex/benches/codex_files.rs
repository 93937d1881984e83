//! Inspects a 500 MB rollout in which all but the first lines must be searched, one of 100 MB included.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    time::Instant,
};

use harness_session::host::Host;
use host_codex::Codex;
use serde_json::json;

const ID: &str = "01900000-0000-7000-8000-000000000000";
const MB: u64 = 1_000_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let folder = home.path().join("sessions/2026/01/01");
    fs::create_dir_all(&folder)?;
    let path = folder.join(format!("rollout-2026-01-01T00-00-00-{ID}.jsonl"));
    let mut file = BufWriter::new(File::create(&path)?);
    writeln!(file, "{}", json!({"type": "session_meta", "payload": {"id": ID, "cwd": "/start"}}))?;
    writeln!(file, "{}", json!({"type": "turn_context", "payload": {"cwd": "/last"}}))?;
    for bytes in std::iter::repeat_n(4000, 100_000).chain([100 * MB]) {
        file.write_all(br#"{"type":"response_item","payload":{"output":""#)?;
        io::copy(&mut io::repeat(b'x').take(bytes), &mut file)?;
        file.write_all(b"\"}}\n")?;
    }
    file.flush()?;

    let started = Instant::now();
    let conversation = Codex::new().home(home.path()).inspect(ID).await?;
    let millis = started.elapsed().as_millis();
    assert_eq!(conversation.cwd, Some("/last".into()));

    let size = fs::metadata(&path)?.len() / MB;
    println!("| case | time | peak memory of the process |\n|---|---|---|");
    println!("| inspect a Codex rollout of {size} MB | {millis} ms | {} |", peak_memory());
    Ok(())
}

fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kib = field.and_then(|kib| kib.trim().parse::<f64>().ok());
    kib.map_or("not measured".to_owned(), |kib| format!("{:.1} MiB", kib / 1024.0))
}
