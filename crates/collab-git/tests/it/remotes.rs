//! A target on a remote.

use collab_core::Code;

use crate::scratch::{Scratch, assert_landed, assert_stuck};

fn with_remote() -> Scratch {
    let mut scratch = Scratch::new();
    scratch.sh("git clone -q --bare . ../origin; git remote add origin ~/origin; git clone -q ../origin ../theirs");
    scratch.settings.remote = Some("origin".into());
    scratch
}

fn remote_log(scratch: &Scratch, branch: &str) -> String {
    scratch.sh(&format!("git -C ~/origin log --reverse --format=%s {branch}")).replace('\n', " ")
}

#[tokio::test]
async fn work_is_pushed_after_what_others_pushed_and_the_local_branch_stays() {
    let mut scratch = with_remote();
    scratch.settings.check += "&& { test -e ~/once || { touch ~/once; cd ~/theirs; git commit -qm Theirs --allow-empty; git push -q; }; }";
    assert_landed(scratch.land("fix", "touch c").await);
    assert_eq!(
        (remote_log(&scratch, "main").as_str(), scratch.log().as_str()),
        ("Begin Theirs fix", "Begin")
    );
    assert_eq!(scratch.sh("git -C ~/origin for-each-ref --format='%(refname)'"), "refs/heads/main");

    scratch.settings.into = None;
    assert_landed(scratch.land("more", "touch d").await);
    assert_eq!(remote_log(&scratch, "collab/night"), "Begin more");
}

#[tokio::test]
async fn a_push_runs_the_users_hook() {
    let scratch = with_remote();
    scratch.program("hook", "echo not today; exit 1");
    scratch.sh("cp ~/bin/hook .git/hooks/pre-push");
    assert_stuck(scratch.land("fix", "touch c").await, "not today");
    assert_eq!(remote_log(&scratch, "main"), "Begin");
}

#[tokio::test]
async fn a_push_whose_answer_is_lost_is_looked_up_when_the_remote_is_back() {
    let scratch = with_remote();
    scratch.wrap_git(
        r#"case "$*" in *" push --quiet"*) $real "$@"; mv ~/origin ~/away; exit 128;; esac"#,
    );
    let landing = scratch.open().await;
    scratch.submit(&landing, "fix", "echo 1 >>a").await;
    assert_eq!(landing.outcome("fix").await.unwrap_err().code(), Code::LandingUnsettled);
    assert_eq!(landing.cancel("fix").await.unwrap_err().code(), Code::LandingUnsettled);
    scratch
        .sh("mv ~/away ~/origin; cd ~/theirs; git pull -q; git revert --no-edit HEAD; git push -q");
    assert_landed(landing.outcome("fix").await.unwrap());
    assert_eq!(remote_log(&scratch, "main"), r#"Begin fix Revert "fix""#);
}
