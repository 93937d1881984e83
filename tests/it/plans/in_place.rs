//! Plans without `[land]`, in the user's own checkout.

use std::fs;

use super::{row, standing, subtask};
use crate::collab::{Collab, text};

const TEST: (&str, &str) = ("test.sh", "! grep -l broken f?");

#[tokio::test]
async fn a_subtask_that_breaks_its_file_is_put_back_and_the_other_five_complete() {
    let collab = Collab::new();
    collab.repository(&[TEST, ("f1", "committed\n")]);
    fs::write(collab.file("f1"), "the user's edit\n").unwrap();
    let step = |n| {
        let prompt = format!("@@run echo {} >> f{n}", if n == 1 { "broken" } else { "fixed" });
        subtask(
            &format!("s{n}"),
            "codex",
            &prompt,
            &format!("writes = 'f{n}'\ncheck = 'sh test.sh'\nretries = {}", u8::from(n == 1)),
        )
    };
    collab.plan("t", &[0, 1, 2, 3, 4, 5].map(step));
    let finished = collab.run_plan("t").await;
    let status = finished.exits(1);
    for id in ["s0", "s2", "s3", "s4", "s5"] {
        assert_eq!(standing(status, id), ("completed", 1, false));
    }
    assert_eq!(standing(status, "s1"), ("failed", 2, false));
    assert_eq!(
        (collab.read("f1"), &row(status, "s1")["changed"][0]),
        ("the user's edit\n".to_owned(), &"f1".into())
    );

    let restore = text(&row(status, "s1")["restore"]);
    let for_people = collab.command(&["task", "status", "t"]).output().await.unwrap().stdout;
    assert!(String::from_utf8(for_people).unwrap().contains(&restore));
    assert!(collab.sealed.command("sh").args(["-c", &restore]).status().unwrap().success());
    assert_eq!(collab.read("f1"), "the user's edit\nbroken\nbroken\n");
}

#[tokio::test]
async fn edits_that_may_be_the_users_stay_and_hold_the_next_check_up_once() {
    let collab = Collab::new();
    collab.repository(&[TEST]);
    let steps = [("bad", "@@run echo broken > f1"), ("good", "@@run echo fixed > f2")];
    collab
        .plan("t", &steps.map(|(id, prompt)| subtask(id, "codex", prompt, "check = 'sh test.sh'")));
    let finished = collab.run_plan("t").await;
    assert_eq!(standing(finished.exits(3), "good"), ("stuck", 0, false));
    assert!(text(&row(finished.exits(3), "good")["reason"]["message"]).contains("edits: f1."));

    fs::write(collab.file("f1"), "mended by hand\n").unwrap();
    assert_eq!(standing(collab.run_plan("t").await.exits(1), "good"), ("completed", 1, false));
}

#[tokio::test]
async fn what_someone_wrote_between_two_attempts_is_not_put_back() {
    let collab = Collab::new();
    collab.repository(&[("f1", "")]);
    // The first attempt meets a rate limit, and the second fails its check.
    collab.plan(
        "t",
        &[subtask(
            "a",
            "codex",
            "@@flaky 1 429",
            "writes = '.'\ncheck = 'touch f2; false'\nrate-limit-wait = '1h'",
        )],
    );
    let run = collab.start_plan("t");
    collab.until_note("t", "a", "goes on at").await;
    fs::write(collab.file("f1"), "the user's edit\n").unwrap();
    run.signal_group(nix::sys::signal::Signal::SIGKILL);
    run.finish().await;

    collab.plan(
        "t",
        &[subtask(
            "a",
            "codex",
            "@@flaky 1 429",
            "writes = '.'\ncheck = 'touch f2; false'\nrate-limit-wait = '1ms'",
        )],
    );
    let finished = collab.json(&["task", "run", "t.toml", "--amend"]).await;
    assert_eq!(standing(finished.exits(1), "a"), ("failed", 2, false));
    assert_eq!(
        (collab.read("f1"), collab.file("f2").exists()),
        ("the user's edit\n".to_owned(), false)
    );
}
