//! The server as other programs meet it: a browser, the Python example and schemathesis.
//! `cargo xtask test` installs what they need, apart from Chromium.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use collab_testkit::HANG_GUARD;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::collab::{Collab, PROGRAM};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn python_tool(name: &str) -> PathBuf {
    let tool = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("python/bin").join(name);
    assert!(tool.exists(), "{} is missing; `cargo xtask test` installs it", tool.display());
    tool
}

async fn succeeds(command: &mut Command, input: &str) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = timeout(10 * HANG_GUARD, child.wait_with_output()).await.unwrap().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

/// Runs one file of the page's tests, which starts servers and a browser in this seal.
async fn in_chromium(name: &str) {
    let collab = Collab::new();
    let mut node = Command::from(collab.sealed.command("node"));
    node.arg(format!("{ROOT}/crates/collab-server/page/tests/{name}.test.js"));
    succeeds(node.env("COLLAB", PROGRAM).env("COLLAB_STORE", &collab.store), "").await;
}

#[tokio::test]
async fn the_page_drives_sessions() {
    in_chromium("sessions").await;
}

#[tokio::test]
async fn the_page_drives_tasks() {
    in_chromium("tasks").await;
}

#[tokio::test]
async fn the_python_example_runs_a_prompt_and_answers_a_review() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let mut python = Command::from(collab.sealed.command(python_tool("python")));
    python.args([&format!("{ROOT}/examples/http_client.py"), "claude", "@@run echo hi | tee made"]);
    python
        .env("COLLAB_URL", format!("http://{}", served.address))
        .env("COLLAB_TOKEN", &served.token);
    let printed = succeeds(&mut python, "y\n").await;
    assert!(printed.contains("tee made\nAllow it?") && printed.contains("ran: hi"), "{printed}");
    assert_eq!(collab.read("made"), "hi\n");
}

#[tokio::test]
async fn schemathesis_finds_nothing() {
    let collab = Collab::new();
    let served = collab.serve(&[]).await;
    let mut schemathesis = Command::from(collab.sealed.command(python_tool("schemathesis")));
    schemathesis.args(["run", &format!("http://{}/api/v1/openapi.json", served.address)]);
    schemathesis.args(["--header", &format!("Authorization: Bearer {}", served.token)]);
    succeeds(schemathesis.args(["--checks", "all", "--max-examples", "10", "--seed", "1"]), "")
        .await;
}
