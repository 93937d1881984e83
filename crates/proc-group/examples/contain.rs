//! Runs a command, then stops whatever it left behind and prints the proof.
//!
//! ```text
//! cargo run -p proc-group --example contain -- sh -c '(nohup sleep 300 &); echo done'
//! ```

use proc_group::{Command, Grace};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or("usage: contain PROGRAM [ARGUMENT]...")?;
    let tree = Command::new(program).args(words).spawn().await?;
    tree.close_stdin();

    let mut lines = tree.take_stdout().ok_or("stdout was taken")?;
    while let Some(line) = lines.next().await {
        println!("{}", String::from_utf8_lossy(&line?));
    }
    if !tree.exited().await.success() {
        eprintln!("{}", tree.stderr_tail());
    }

    let proof = tree.stop(Grace::default()).await;
    println!("{}", serde_json::to_string_pretty(&proof)?);
    Ok(())
}
