//! Processes that another program started.

use std::time::Duration;

use proc_group::{Command, Foreign, Grace, Scope, Signal, Tree};

/// A shell that ignores TERM, with a child that has none of its variables. The tree only cleans up.
async fn marked(value: &str) -> Tree {
    let script = "trap '' TERM; env -i sh -c 'echo ready; exec sleep 300'; sleep 300";
    let tree = Command::new("sh").args(["-c", script]).env("JOB", value).spawn().await.unwrap();
    tree.take_stdout().unwrap().next().await.unwrap().unwrap();
    tree
}

#[tokio::test]
async fn those_with_the_exact_mark_are_stopped_with_their_descendants_and_no_others() {
    let job = format!("foreign-{}", std::process::id());
    let (ours, bystander) = (marked(&job).await, marked(&format!("{job}-other")).await);
    let mut foreign = Foreign::marked("JOB", &job);

    let seen = foreign.look().await.into_report();
    assert_eq!((seen.stopped(), seen.signals()), (false, &[][..]));
    assert!(seen.survivors().iter().any(|process| process.pid() == ours.pid()));

    let report = foreign.stop(Grace::default().term(Duration::from_millis(50))).await.into_report();
    assert_eq!((report.stopped(), report.scope()), (true, Scope::Observed));
    assert_eq!(report.signals().last(), Some(&Signal::Kill));
    assert_eq!(ours.snapshot().await.unwrap().processes(), []);
    assert_eq!(bystander.snapshot().await.unwrap().processes().len(), 2);
}
