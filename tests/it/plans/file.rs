//! Plan files, good and bad.

use std::fs;

use super::subtask;
use crate::collab::Collab;

const CLEAN: &str = r#"id = "t"

[[subtask]]
id = "a"
host = "codex"
prompt = """
Two lines.
@@say a"""
writes = ["src/api"]
approve = "all"
check-timeout = "20m"

[[subtask]]
id = "b"
host = "claude"
after = ["a"]
prompt = "@@say b"
"#;

/// A task refuses any plan but its own, so a form that it accepts was read the same.
#[tokio::test]
async fn a_plan_reads_the_same_however_it_was_saved_and_a_change_is_named() {
    let collab = Collab::new();
    let run = async |text: &str| {
        fs::write(collab.file("t.toml"), text).unwrap();
        collab.run_plan("t").await
    };
    run(CLEAN).await.exits(0);
    let typed = CLEAN
        .replace("host = \"codex\"", "\n  Host='Codex'  # the first")
        .replace("[\"a\"]", "'a'")
        .replace("src/api", "./src//api/")
        .replace("\"all\"", "'ALL'")
        .replace("check-timeout = \"20m\"", "check_timeout = '1200 S'\nretries = 0\ncwd = '.'");
    for text in [format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), typed] {
        run(&text).await.exits(0);
    }

    let changes = [
        (
            CLEAN.replace("say b", "say c"),
            r#"prompt of subtask b was "@@say b", and is now "@@say c""#,
        ),
        (
            CLEAN.replace("approve = \"all\"", ""),
            r#"approve of subtask a was "all", and is now not set"#,
        ),
        (format!("{CLEAN}{}", subtask("c", "codex", "hi", "")), "subtask c is new"),
        (CLEAN[..CLEAN.rfind("[[").unwrap()].to_owned(), "subtask b is gone"),
        (format!("parallel = 9\n{CLEAN}"), "parallel was 4, and is now 9"),
    ];
    for (text, difference) in changes {
        let message = run(&text).await.refused(2, "task_exists");
        assert!(message.contains(difference), "{message}");
    }
    assert_eq!(collab.sealed.model().times_prompted("@@say b"), 1);
}

#[tokio::test]
async fn a_bad_plan_is_refused_whole_with_line_and_cause() {
    let collab = Collab::new();
    let (first, last) = ("approve = \"all\"", "prompt = \"@@say b\"");
    let with = |more: &str| format!("{last}\n{more}");
    let mistakes = [
        ("writes =", "wirtes =".into(), "line 9: unknown key \"wirtes\"; did you mean writes?"),
        (
            "id = \"t\"",
            "id = 't'\nparalel = 2".into(),
            "line 2: unknown key \"paralel\"; did you mean parallel?",
        ),
        ("id = \"t\"", "id = 't'\nparallel = 0".into(), "line 2: parallel must be at least 1"),
        ("id = \"t\"", String::new(), "line 1: the plan has no id"),
        ("\"claude\"", "'nonesuch'".into(), "line 15: there is no host \"nonesuch\""),
        ("[\"a\"]", "['c']".into(), "line 16: b comes after c, and there is no such subtask"),
        (first, "after = ['b']".into(), "line 10: there is a cycle: a after b after a"),
        ("id = \"b\"", "id = 'a'".into(), "line 14: two subtasks have the id a"),
        (first, "cwd = 'absent'".into(), "line 10: there is no folder "),
        (first, "timeout = 'soon'".into(), "line 10: timeout: \"soon\" is not a duration"),
        (first, "sandbox = 'none'".into(), "line 10: "),
        (first, "schema = 'absent.json'".into(), "line 3: subtask a: cannot use the schema"),
        (first, "resume = '00000000-0000-4000-8000-000000000000'".into(), "line 10: subtask a: "),
        (first, "timeout = 30".into(), "line 10: timeout: 30 is not a duration"),
        (first, "approve = all".into(), "line 10: "),
        (first, "rate-limit-wait = '0'".into(), "line 10: with no wait, a rate limit"),
        (first, "check_timeout = '1s'".into(), "line 11: the key check-timeout is given twice"),
        ("\"src/api\"", r"'src\api'".into(), "line 9: writes: "),
        ("\"src/api\"", "'src/*.rs'".into(), "line 9: writes: "),
        (last, String::new(), "line 13: subtask b has no prompt"),
        (last, with("sandbox = 'read-only'"), "line 18: sandbox is an option of codex"),
        (
            last,
            with("background = true"),
            "line 18: the stop of a background session can only be observed",
        ),
        (last, with(&format!("locks = {}", "[".repeat(100_000))), "line 18: "),
    ];
    for (clean, mistake, expected) in mistakes {
        fs::write(collab.file("t.toml"), CLEAN.replace(clean, &mistake).replace('\n', "\r\n"))
            .unwrap();
        let message = collab.run_plan("t").await.refused(2, "invalid_plan");
        assert!(message.starts_with(&format!("t.toml, {expected}")), "{expected}\n{message}");
    }
    collab.run_plan("absent").await.refused(2, "invalid_argument");
    assert!(!std::path::Path::new(&collab.store).exists(), "nothing was written");
}

#[tokio::test]
async fn only_a_subtask_that_is_still_to_start_needs_its_folder() {
    let collab = Collab::new();
    let failing = subtask("b", "codex", "@@say b", "cwd = 'b'\ncheck = 'test -e mended'");
    collab.plan("t", &[subtask("a", "codex", "@@say a", "cwd = 'a'"), failing]);
    let folders = ["a", "b"].map(|name| collab.file(name));
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    collab.run_plan("t").await.exits(1);
    folders.iter().for_each(|folder| fs::remove_dir(folder).unwrap());

    collab.ok(&["task", "retry", "t", "b"]).await;
    assert!(collab.run_plan("t").await.refused(2, "invalid_plan").ends_with("/b"));
    fs::create_dir_all(collab.file("b/mended")).unwrap();
    collab.run_plan("t").await.exits(0);
}
