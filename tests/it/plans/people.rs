//! What `collab task` shows to a person.

use std::{
    fs::File,
    io::{Read, Write},
    process::Stdio,
};

use collab_testkit::HANG_GUARD;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{asking, subtask};
use crate::collab::Collab;

#[tokio::test]
async fn a_pipe_gets_plain_lines_and_the_command_that_answers_a_review() {
    let collab = Collab::new();
    collab.plan(
        "t",
        &[asking("a", "claude", "@@run touch made", r#"check = 'printf "\033[2Jno\n"; false'"#)],
    );
    let mut run = collab
        .command(&["task", "run", "t.toml"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut progress = BufReader::new(run.stderr.take().unwrap()).lines();
    let command = loop {
        let line =
            tokio::time::timeout(HANG_GUARD, progress.next_line()).await.unwrap().unwrap().unwrap();
        if let Some((_, rest)) = line.split_once("collab answer ") {
            break rest.to_owned();
        }
    };
    let ids: Vec<_> = command.split(' ').take(2).collect();
    assert_eq!(collab.ok(&["inbox"]).await["summary"], "t/a: touch made");
    collab.ok(&["answer", ids[0], ids[1], "yes"]).await;

    let output = run.wait_with_output().await.unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(table.starts_with("task t: failed, 0 of 1 completed\n"), "{table}");
    assert!(
        table.contains("`collab task retry t a`")
            && table.contains(r"\u{1b}[2Jno")
            && !table.contains('\x1b'),
        "{table}"
    );
    let log = collab.command(&["task", "log", "t"]).output().await.unwrap().stdout;
    assert!(
        String::from_utf8(log)
            .unwrap()
            .lines()
            .any(|line| line.contains("BLOCK") && line.contains("touch made"))
    );
}

#[tokio::test]
async fn a_terminal_gets_a_table_that_is_drawn_over() {
    let collab = Collab::new();
    collab.plan("t", &[subtask("a", "codex", "@@hold gate", "")]);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut run =
        collab.command(&["task", "run", "t.toml"]).stdout(terminal.slave).spawn().unwrap();
    let mut screen = File::from(terminal.master);
    read_until(&mut screen, "codex   running");
    collab.sealed.model().release("gate");
    assert!(read_until(&mut screen, "task t: completed").contains("\x1b[3F\x1b[J"));
    assert!(run.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_terminal_is_asked_each_review_in_place() {
    let collab = Collab::new();
    let asks = |id: &str| asking(id, "claude", &format!("@@run touch {id}"), "writes = []");
    collab.plan("t", &[asks("one"), asks("two")]);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let side = || terminal.slave.try_clone().unwrap();
    let mut run = collab
        .command(&["task", "run", "t.toml"])
        .stdin(side())
        .stdout(side())
        .stderr(side())
        .spawn()
        .unwrap();
    let mut screen = File::from(terminal.master);
    for _ in 0..2 {
        read_until(&mut screen, "[c]ancel the turn? ");
        screen.write_all(b"y\n").unwrap();
    }
    read_until(&mut screen, "task t: completed");
    assert!(run.wait().await.unwrap().success());
    assert!(collab.file("one").exists() && collab.file("two").exists());
}

fn read_until(screen: &mut File, words: &str) -> String {
    let mut shown = Vec::new();
    while !shown.ends_with(words.as_bytes()) {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        shown.push(byte[0]);
    }
    String::from_utf8(shown).unwrap()
}
