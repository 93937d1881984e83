//! What a tree costs, beside plain `tokio::process` in the same run. Prints a Markdown table, and fails on a miss.

use std::process::{ExitCode, Stdio};
use std::time::Instant;
use std::{fs, hint::black_box};

use proc_group::{Command, Grace, Scope};
use tokio::io::{AsyncBufReadExt, BufReader};

const HUNDRED_SLEEPERS: &str =
    "i=0; while [ $i -lt 100 ]; do sleep 300 & i=$((i+1)); done; echo ready; wait";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    if Scope::best() != Scope::Contained {
        println!("The process tree benchmark needs Linux.");
        return ExitCode::SUCCESS;
    }

    println!(
        "| Process trees (medians) | proc-group | tokio::process | Target | Met |\n|---|---|---|---|---|"
    );
    let mut met = true;

    let [ours, plain] = medians(200, run_true, run_true_plain).await;
    met &=
        row("Spawn `true` and wait", ours, plain, Some(("at most 3 ms more", ours - plain <= 3.0)));
    let [ours, plain] = medians(15, stop_hundred, stop_hundred_plain).await;
    let what = "Forced stop of 100 descendants (plain: a group kill, until their stdout closes)";
    met &= row(what, ours, plain, Some(("at most 50 ms", ours <= 50.0)));
    for (what, script, count) in [
        ("Read 50,000 short lines", "yes '{\"delta\":\"some text\"}' | head -n 50000", 50_000),
        ("Read one line of 20 MB", "head -c 20000000 /dev/zero; echo", 1),
    ] {
        let [ours, plain] = medians(
            9,
            async || read(script, count).await,
            async || read_plain(script, count).await,
        )
        .await;
        row(what, ours, plain, None);
    }

    let ballast = black_box(vec![1_u8; 1 << 30]);
    let [ours, plain] = medians(200, run_true, run_true_plain).await;
    met &= row(
        "Spawn `true` and wait, holding 1 GiB",
        ours,
        plain,
        Some(("at most 3 ms more", ours - plain <= 3.0)),
    );
    let (own, resident) = anchor_memory().await;
    met &= own <= 2048;
    println!(
        "| Anchor's own memory, holding 1 GiB | {own} KiB ({resident} KiB with shared pages) | no anchor | at most 2 MiB | {} |",
        verdict(own <= 2048)
    );
    drop(black_box(ballast));

    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn row(what: &str, ours: f64, plain: f64, target: Option<(&str, bool)>) -> bool {
    let (text, met) = target.map_or(("", ""), |(text, met)| (text, verdict(met)));
    println!("| {what} | {ours:.2} ms | {plain:.2} ms | {text} | {met} |");
    target.is_none_or(|(_, met)| met)
}

fn verdict(met: bool) -> &'static str {
    if met { "yes" } else { "NO" }
}

/// Takes turns, so that a change in load falls on both.
async fn medians(
    rounds: usize,
    ours: impl AsyncFn() -> f64,
    plain: impl AsyncFn() -> f64,
) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        samples[0].push(ours().await);
        samples[1].push(plain().await);
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[rounds / 2]
    })
}

fn ms_since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}

fn plain(program: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn run_true() -> f64 {
    let began = Instant::now();
    let tree = Command::new("true").spawn().await.unwrap();
    assert!(tree.exited().await.success());
    let took = ms_since(began);
    assert!(tree.stop(Grace::none()).await.report().stopped());
    took
}

async fn run_true_plain() -> f64 {
    let began = Instant::now();
    assert!(plain("true").spawn().unwrap().wait().await.unwrap().success());
    ms_since(began)
}

async fn stop_hundred() -> f64 {
    let tree = Command::new("sh").args(["-c", HUNDRED_SLEEPERS]).spawn().await.unwrap();
    tree.take_stdout().unwrap().next().await.unwrap().unwrap();
    let began = Instant::now();
    let report = tree.stop(Grace::none()).await.into_report();
    let took = ms_since(began);
    assert_eq!(
        (report.stopped(), report.scope(), report.killed().len()),
        (true, Scope::Contained, 101)
    );
    took
}

async fn stop_hundred_plain() -> f64 {
    use rustix::process::{Pid, Signal, kill_process_group};
    let mut child = plain("sh").args(["-c", HUNDRED_SLEEPERS]).process_group(0).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap();
    let began = Instant::now();
    kill_process_group(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), Signal::KILL)
        .unwrap();
    assert_eq!(lines.next_line().await.unwrap(), None);
    child.wait().await.unwrap();
    ms_since(began)
}

async fn read(script: &str, expected: usize) -> f64 {
    let tree = Command::new("sh").args(["-c", script]).spawn().await.unwrap();
    let (began, mut lines, mut count) = (Instant::now(), tree.take_stdout().unwrap(), 0);
    while let Some(line) = lines.next().await {
        black_box(line.unwrap());
        count += 1;
    }
    assert_eq!(count, expected);
    ms_since(began)
}

async fn read_plain(script: &str, expected: usize) -> f64 {
    let mut child = plain("sh").args(["-c", script]).spawn().unwrap();
    let (began, mut lines, mut count) =
        (Instant::now(), BufReader::new(child.stdout.take().unwrap()).split(b'\n'), 0);
    while let Some(line) = lines.next_segment().await.unwrap() {
        black_box(line);
        count += 1;
    }
    assert_eq!(count, expected);
    let took = ms_since(began);
    child.wait().await.unwrap();
    took
}

/// In KiB: the pages that only the anchor maps, and all that it has resident.
async fn anchor_memory() -> (u64, u64) {
    let tree = Command::new("sh").args(["-c", "echo $PPID; cat"]).spawn().await.unwrap();
    let anchor =
        String::from_utf8(tree.take_stdout().unwrap().next().await.unwrap().unwrap()).unwrap();
    let rollup = fs::read_to_string(format!("/proc/{anchor}/smaps_rollup")).unwrap();
    tree.stop(Grace::none()).await;
    let sum = |prefix: &str| {
        let lines = rollup.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
    };
    (sum("Private_"), sum("Rss:"))
}
