//! What rules accept and decline, held against a real shell.

use std::{fs, path::Path, process::Command};

use harness_session::{Approvals, ReviewKind, Rules, Subject};
use serde_json::{Value, json};

const CWD: &str = "/work";

fn rules(rules: Value) -> Rules {
    serde_json::from_value(rules).unwrap()
}

fn command(line: &str) -> Subject {
    let mut subject = Subject::new(ReviewKind::Command, line, []);
    subject.command = Some(line.to_owned());
    subject
}

fn accepts(rules: &Rules, subject: &Subject) -> bool {
    rules.accepting(subject, Path::new(CWD)).is_some()
}

fn declines(rules: &Rules, line: &str, approvals: Approvals) -> bool {
    rules.declines().against(&command(line), Path::new(CWD), approvals).is_some()
}

#[test]
fn a_line_is_accepted_only_if_it_is_plain_and_every_command_in_it_is() {
    let rules = rules(json!({"accept": {"commands": ["cargo test *", "git diff *", "make"]}}));
    for line in [
        "cargo test",
        "  'cargo' \"test\" --offline 'a b' src/*.rs",
        "cargo test 2>&1 | git diff && make; make # why",
        "cargo test \\\n  --all >/dev/null",
        "/bin/bash -lc 'cargo test x'",
        "git diff '$(not run)'",
    ] {
        assert!(accepts(&rules, &command(line)), "{line}");
    }
    for line in [
        "",
        "cargo",
        "cargo tests",
        "make install",
        "./cargo test",
        "cargo test; rm x",
        "cargo test\nrm x",
        "cargo test $(make)",
        "cargo test \"`make`\"",
        "cargo test $HOME",
        "cargo test <(make)",
        "RUSTC=evil cargo test",
        "cargo test > out",
        "cargo test >/dev/null extra",
        "cargo test < in",
        "cargo test <<END\nx\nEND",
        "make() { make; }",
        "/tmp/bash -c 'cargo test'",
        "bash -c 'cargo test' extra",
        "sudo cargo test",
        "cargo test 'open",
    ] {
        assert!(!accepts(&rules, &command(line)), "{line}");
    }
}

#[test]
fn only_a_rule_that_says_so_lets_a_command_leave_the_sandbox_or_the_directory() {
    let rules = rules(json!({"accept": {"commands": ["make"], "unsandboxed": ["npm ci"]}}));
    let leaving = |line| {
        let mut subject = command(line);
        subject.unsandboxed = true;
        accepts(&rules, &subject)
    };
    assert_eq!(["npm ci", "make", "npm ci && make"].map(leaving), [true, false, false]);
    let within = |cwd: &str| {
        let mut subject = command("make");
        subject.cwd = Some(cwd.into());
        accepts(&rules, &subject)
    };
    assert_eq!(["/work/api", "/etc", "/work/../etc"].map(within), [true, false, false]);
}

#[test]
fn a_decline_finds_its_command_wherever_it_is_and_beats_an_accept() {
    let rules =
        rules(json!({"accept": {"commands": ["*"]}, "decline": {"commands": ["git push *"]}}));
    for line in [
        "git push",
        "ls && /usr/bin/git push -f",
        "git -C repo push origin",
        "g'it' pu\\sh",
        "echo $(git push)",
        "for x in a; do git push $x; done",
        "A=1 env -i B=2 sudo -u me git push",
        "timeout 5 sh -ec 'cd x; git push'",
        "/bin/bash -lc \"eval 'git push'\"",
        "env -S 'git push'",
        "find . -exec git push \\;",
    ] {
        assert!(
            declines(&rules, line, Approvals::Ask) && !accepts(&rules, &command(line)),
            "{line}"
        );
    }
    for line in [
        "git log push",
        "echo git push",
        "git commit -m 'git push'",
        "git -C $DIR status",
        "echo $(date) > x",
        "sh test.sh",
    ] {
        assert!(!declines(&rules, line, Approvals::All), "{line}");
    }
    let long = "ls ".repeat(100_000);
    for line in [
        "$GIT push",
        "git $(echo push)",
        "echo git push | sh",
        "eval \"$X\"",
        "git 'push",
        "{git,push}",
        &long,
    ] {
        let verdicts =
            [Approvals::All, Approvals::Ask].map(|approvals| declines(&rules, line, approvals));
        assert!(verdicts == [true, false] && !accepts(&rules, &command(line)), "{line:.80}");
    }
    assert!(!accepts(&rules, &command(&"$(".repeat(20_000))));
}

#[test]
fn a_change_is_accepted_only_if_every_file_is_named_by_a_rule() {
    let rules = rules(
        json!({"accept": {"files": ["src/**", "./docs/", "*.md"]}, "decline": {"files": ["src/secret"]}}),
    );
    let changing = |paths: &[&str]| {
        let mut subject = Subject::new(ReviewKind::FileChange, "", []);
        subject.paths = paths.iter().map(|path| Path::new(CWD).join(path)).collect();
        accepts(&rules, &subject)
    };
    assert!(changing(&["src/a/b.rs", "docs/x/y.txt", "README.md"]));
    for paths in [
        &[][..],
        &["src/a", "build.rs"],
        &["/other/src/a"],
        &["x/README.md"],
        &["src/.git/config"],
        &["src/.cargo/config.toml"],
        &["src/secret/key"],
    ] {
        assert!(!changing(paths), "{paths:?}");
    }
}

#[test]
fn a_pattern_that_would_not_mean_what_it_seems_to_is_refused() {
    for pattern in ["", "git * push", "git push*", "a && b", "A=1 make", "echo $HOME", "make > out"]
    {
        assert!(
            serde_json::from_value::<Rules>(json!({"decline": {"commands": [pattern]}})).is_err(),
            "{pattern}"
        );
    }
    for pattern in ["", "../x", "~/x", "!x", "a["] {
        assert!(
            serde_json::from_value::<Rules>(json!({"decline": {"files": [pattern]}})).is_err(),
            "{pattern}"
        );
    }
}

/// With no `PATH`, bash hands each command to a function that writes down its first two words.
#[test]
fn no_line_that_is_accepted_makes_bash_do_anything_else() {
    const PIECES: [&str; 62] = [
        " ",
        " ",
        " ",
        "\t",
        "\n",
        "\r",
        "\u{a0}",
        ";",
        "&&",
        "||",
        "|",
        "&",
        "|&",
        "(",
        ")",
        "{",
        "}",
        "{ ",
        "; }",
        "'",
        "'",
        "\"",
        "\"",
        "`",
        "$",
        "$(",
        "${",
        "$((",
        "$'",
        "\\",
        "\\\n",
        " \\\n",
        "\\ ",
        "#",
        " #",
        "!",
        "=",
        "x=",
        "*",
        "[",
        "]",
        ",",
        "~",
        "-",
        "1",
        "2",
        ">",
        ">>",
        "<",
        "<<",
        "<<<",
        ">&",
        " 2>&1",
        " >/dev/null",
        "bad",
        " bad",
        "; bad",
        "ok go",
        " ok go",
        "; ok go",
        "\nok go",
        "sh -c ",
    ];
    let rules = rules(json!({"accept": {"commands": ["ok go *"]}}));
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let lines = std::env::var("RULE_LINES").map_or(20_000, |count| count.parse().unwrap());
    let mut accepted = std::collections::BTreeSet::new();
    for _ in 0..lines {
        let mut line = ["ok go", "ok go ", "ok go ", ""][dice.usize(..4)].to_owned();
        line.extend((0..dice.usize(1..7)).map(|_| dice.choice(PIECES).unwrap()));
        if accepts(&rules, &command(&line)) {
            accepted.insert(line);
        }
    }
    assert!(accepted.len() > 500, "only {} lines were accepted", accepted.len());

    let recorder = r#"command_not_found_handle() { printf '%s\n' "$1 $2" >&9; }; PATH=/none; sh() { eval "$2"; }; exec 9>&1 >/dev/null; eval "$1"; wait"#;
    for line in accepted {
        let mut bash = Command::new("bash");
        let ran = bash
            .args(["--norc", "-c", recorder, "bash", &line])
            .current_dir(&folder)
            .output()
            .unwrap();
        let ran = String::from_utf8_lossy(&ran.stdout);
        assert!(ran.lines().all(|words| words == "ok go"), "{line:?} ran {ran:?}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{line:?} wrote a file");
    }
}

#[test]
fn fuzzed_rules_and_lines_are_read_and_no_line_hides_a_declined_command() {
    // The rules, and on the next line a command.
    let rule = r#"{"accept":{"commands":["cargo test *"],"files":["src/**/*.rs"],"tools":["mcp__a__*"]},"decline":{"commands":["git push *"],"files":["{a,b}/[c-d]?"]}}"#;
    let samples = [
        "cargo test 'a b' \"c\" 2>&1 | cargo test && cargo test # why",
        "env -u A B=c sudo -u me timeout 5 bash -lc 'git -C \"a b\" push' <<END\nx\nEND",
        "if a; then for b in $(c `d`); do ( e ${f:-g} <(h) ); done; fi; case x in y) git push;; esac",
    ];
    let usual = serde_json::from_str::<Rules>(rule).unwrap();
    collab_testkit::fuzz(&samples.map(|line| format!("{rule}\n{line}")), |input| {
        let input = String::from_utf8_lossy(input);
        let (given, line) = input.split_once('\n').unwrap_or((&input, ""));
        if let Ok(given) = serde_json::from_str::<Rules>(given) {
            accepts(&given, &command(line));
            declines(&given, line, Approvals::All);
        }
        let with_push = format!("git push\n{line}");
        assert!(
            !accepts(&usual, &command(&with_push)) && declines(&usual, &with_push, Approvals::All)
        );
    });
}
