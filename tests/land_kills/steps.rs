//! Kills at each named step, by a `git` on the PATH that strikes once.

use std::fs;

use crate::{
    Case,
    trial::{Runner, Target, Trial, count},
};

/// Each step, by a pattern for the arguments of its `git`.
const STEPS: [(&str, &str, Target); 14] = [
    ("making a worktree", "'worktree add'", Target::Branch),
    ("filling a worktree", "'read-tree --reset'", Target::Branch),
    ("reusing a worktree", "'update-ref --no-deref HEAD'", Target::Branch),
    ("reading the work", "'update-index --add'", Target::Branch),
    ("saving the work", "'update-ref --no-deref refs/collab'", Target::Branch),
    ("merging", "merge-tree", Target::Branch),
    ("committing", "'commit-tree '[0-9a-f]", Target::Branch),
    ("putting a conflict into files", "'read-tree -m -u '*' '", Target::Branch),
    ("moving a branch", "'collab: land'", Target::Branch),
    ("locking the checkout", "'update-index -q'", Target::CheckedOut),
    ("updating the checkout", "'fsync=committed,index'*'read-tree -m -u'", Target::CheckedOut),
    ("moving a branch that is checked out", "'collab: land'", Target::CheckedOut),
    ("fetching", "' fetch --quiet'", Target::Remote),
    ("pushing", "' push --quiet'", Target::Remote),
];

const KILL_LANDER: &str = "kill -9 $(cat ~/pid) $$";
const ONCE: &str = "mkdir ~/struck 2>/dev/null";

pub(crate) fn cases(all: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    for (step, pattern, target) in STEPS {
        let strikes = [
            ("the lander, after", format!("$real \"$@\"; {KILL_LANDER}")),
            ("the lander, before", KILL_LANDER.to_owned()),
            ("git, after", "$real \"$@\"; kill -9 $$".to_owned()),
        ];
        for (name, strike) in strikes.into_iter().take(if all { 3 } else { 1 }) {
            let prepare = move |trial: &Trial| wrap_git(trial, pattern, &strike);
            // What was done must also be recognised when the branch has moved on since.
            cases.push(case(
                format!("{name} {step}"),
                target,
                name == "the lander, after",
                prepare,
            ));
        }
    }
    for (victim, strike) in [("the lander", KILL_LANDER), ("the check", "kill -9 $$")] {
        cases.push(case(format!("{victim}, in a check"), Target::Branch, false, move |trial| {
            fs::write(
                trial.sealed.home().join("on-check"),
                format!("if {ONCE}; then {strike}; fi"),
            )
            .unwrap();
        }));
    }
    for (victim, then, moves_on) in [
        ("git", "", false),
        ("both", KILL_LANDER, false),
        ("both, and the user goes on", KILL_LANDER, true),
    ] {
        let half_written = format!(
            "for last; do :; done; rm shared; $real show $last:one 2>/dev/null | head -c 99 >one; \
             test -s one || {{ rm one; $real show $last:two | head -c 99 >two; }}; {then}
             kill -9 $$"
        );
        cases.push(case(
            format!("{victim}, with files half written"),
            Target::CheckedOut,
            moves_on,
            move |trial| {
                wrap_git(trial, STEPS[10].1, &half_written);
            },
        ));
        // The real git is killed by a hook, while it holds its locks.
        let locked = format!(
            "shift $(($# - 3)); $real -c core.hooksPath=$HOME/bin update-ref \"$@\"; {then}\nkill -9 $$"
        );
        cases.push(case(
            format!("{victim}, with the branch locked"),
            Target::CheckedOut,
            moves_on,
            move |trial| {
                program(trial, "reference-transaction", "kill -9 $PPID");
                wrap_git(trial, "'collab: land'", &locked);
            },
        ));
    }
    cases
}

fn case(
    name: String,
    target: Target,
    moves_on: bool,
    prepare: impl FnOnce(&Trial) + Send + std::panic::UnwindSafe + 'static,
) -> Case {
    let run = move || {
        let trial = Trial::new(Runner::Lander, target, &["one", "two"]);
        prepare(&trial);
        trial.reap(trial.start());
        assert!(trial.sealed.home().join("struck").exists(), "the step never came");
        count("kills at a named step");
        if moves_on {
            trial.move_on();
        }
        trial.finish();
        assert_eq!(trial.sh("cat ~/*.round"), "1", "only the conflict took another round");
    };
    (name, Box::new(run))
}

fn wrap_git(trial: &Trial, pattern: &str, strike: &str) {
    let real = trial.sh("command -v git");
    let script = format!(
        "real={real}\ncase \"$*\" in *{pattern}*) if {ONCE}; then {strike}; fi;; esac\nexec $real \"$@\""
    );
    program(trial, "git", &script);
}

fn program(trial: &Trial, name: &str, script: &str) {
    fs::write(trial.sealed.home().join("source"), format!("#!/bin/sh\n{script}\n")).unwrap();
    // Written by another process, since a child of ours could still have it open when it is run.
    trial.sh(&format!("install ~/source ~/bin/{name}"));
}
