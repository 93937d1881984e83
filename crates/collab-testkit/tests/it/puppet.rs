//! The puppet does as it is told.

use std::process::Stdio;

use collab_testkit::Puppet;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

fn spawn(puppet: &Puppet, args: &[&str]) -> Child {
    let mut command = Command::new(puppet.path());
    command.env_clear().args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
    command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn it_relays_arguments_and_exact_bytes() {
    let puppet = Puppet::new();
    let args = ["--flag", "", "two\nlines"];
    let mut child = spawn(&puppet, &args);
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"{\"id\":1}\n").await.unwrap();

    let run = puppet.started().await;
    assert_eq!(run.args(), args);
    assert_eq!(run.read_json().await, json!({"id": 1}));
    run.write_json(&json!([2])).await;
    run.write(b"\xff\0cut").await;
    run.write_stderr("oops").await;
    run.exit(3).await;

    let output = child.wait_with_output().await.unwrap();
    assert_eq!(output.stdout, b"[2]\n\xff\0cut");
    assert_eq!((output.stderr.as_slice(), output.status.code()), (&b"oops"[..], Some(3)));
}

#[tokio::test]
async fn it_exits_at_the_end_of_its_input_or_when_dropped() {
    let puppet = Puppet::new();
    let mut child = spawn(&puppet, &[]);
    let run = puppet.started().await;
    drop(child.stdin.take());
    assert_eq!(run.read_line().await, None);
    run.ended().await;
    assert!(child.wait().await.unwrap().success());

    let mut child = spawn(&puppet, &[]);
    drop(puppet.started().await);
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_stubborn_one_outlives_eof_and_term_and_its_descendant_outlives_it() {
    let puppet = Puppet::new();
    let mut child = spawn(&puppet, &[]);
    let run = puppet.started().await;
    run.ignore_eof_and_term().await;
    drop(child.stdin.take());
    assert_eq!(run.read_line().await, None);
    kill(Pid::from_raw(run.pid().cast_signed()), Signal::SIGTERM).unwrap();
    run.leave_descendant().await;
    run.exit(7).await;
    assert_eq!(child.wait().await.unwrap().code(), Some(7));

    let (mut stdout, mut rest) = (child.stdout.take().unwrap(), Vec::new());
    let at_once = std::time::Duration::from_millis(20);
    assert!(tokio::time::timeout(at_once, stdout.read_to_end(&mut rest)).await.is_err());
    drop(run);
    stdout.read_to_end(&mut rest).await.unwrap();
}
