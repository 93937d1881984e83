//! What lands, what does not, and in which order.

use std::time::Duration;

use collab_core::Code;
use collab_git::{Change, LandOutcome, Message};
use collab_testkit::eventually;

use crate::scratch::{Scratch, assert_landed, assert_stuck, resubmit, squash};

/// Says that it has begun, and waits to be let go.
const HELD: &str = "touch ~/begun; until test -e ~/go; do sleep 0.02; done";

fn conflict(path: &str) -> LandOutcome {
    LandOutcome::Conflict { paths: vec![path.into()] }
}

#[tokio::test]
async fn a_night_with_a_bad_change_a_conflict_and_a_clash_keeps_the_target_green() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    let mut works = Vec::new();
    for (name, script) in [
        ("first", "echo 1 >a"),
        ("bad", "echo bad >c"),
        ("left", "touch left"),
        ("second", "echo 2 >a; touch extra"),
        ("right", "touch right"),
        ("good", "echo good >b"),
    ] {
        works.push(scratch.submit(&landing, name, script).await);
    }
    assert_landed(landing.outcome("good").await.unwrap());
    assert_eq!(landing.outcome("second").await.unwrap(), conflict("a"));
    assert!(matches!(landing.outcome("right").await.unwrap(), LandOutcome::Failed { .. }));
    let failed = landing.outcome("bad").await.unwrap();
    assert!(
        matches!(&failed, LandOutcome::Failed { output } if output.ends_with("c:bad")),
        "{failed}"
    );

    let (worktree, work) = &works[3];
    assert_eq!(worktree.update(work).await.unwrap(), ["a"]);
    let shown =
        scratch.sh_in(worktree.path(), "cut -c1-7 a; cat b; git status --short; echo 12 >a");
    assert_eq!(shown, "<<<<<<<\n1\n=======\n2\n>>>>>>>\ngood\n M a\n?? extra");
    assert_eq!(worktree.update(work).await.unwrap(), ["a"], "a repeat leaves the files alone");
    assert_landed(resubmit(&landing, "again", &worktree.save("2").await.unwrap()).await);

    assert_eq!(scratch.log(), "Begin first left good again");
    assert_eq!(scratch.sh("git status --short; cat a; ls extra"), "12\nextra");
    let tips = scratch.sh("git reflog --format=%H main | sed '$d'");
    assert!(tips.lines().all(|tip| scratch.checks().iter().any(|it| it == tip)), "{tips}");
}

#[tokio::test]
async fn ready_changes_share_a_check_up_to_the_batch() {
    let mut scratch = Scratch::new();
    scratch.settings.batch = 3;
    let landing = scratch.open().await;
    for name in ["c", "d", "e", "f"] {
        scratch.submit(&landing, name, &format!("touch {name}")).await;
    }
    assert_landed(landing.outcome("f").await.unwrap());
    assert_eq!((scratch.log().as_str(), scratch.checks().len()), ("Begin c d e f", 2));
}

#[tokio::test]
async fn an_id_lands_once_and_the_same_work_again_changes_nothing() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    let (_, work) = scratch.submit(&landing, "fix", "echo 1 >>a").await;
    let first = resubmit(&landing, "fix", &work).await;
    assert_eq!(resubmit(&landing, "twin", &work).await, LandOutcome::Unchanged);
    scratch.sh("git revert --no-edit HEAD");
    assert_eq!(resubmit(&scratch.open().await, "fix", &work).await, first);
    assert_eq!(landing.cancel("fix").await.unwrap(), first);
    assert_eq!(scratch.sh("cat a"), "a");
    assert_eq!(landing.outcome("never").await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn conflict_markers_never_land() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    let (worktree, mut work) = scratch.work(&landing, "late", "echo 2 >a").await;
    assert_landed(scratch.land("early", "echo 1 >a").await);
    for (round, script, path) in
        [("x", "true", "a"), ("y", "mv a z", "z"), ("z", "sed '/^[<>]/d' z >y; mv y z", "z")]
    {
        assert!(!worktree.update(&work).await.unwrap().is_empty());
        scratch.sh_in(worktree.path(), script);
        work = worktree.save(round).await.unwrap();
        assert_eq!(resubmit(&landing, round, &work).await, conflict(path), "{script}");
    }
    // A heading is no marker, and neither is one in a file that is meant to show them.
    scratch.sh("echo 'doc conflict-marker-size=32' >.gitattributes; git add .; git commit -qm Doc");
    assert_landed(
        scratch.land("doc", r"printf 'Install\n=======\n' >rst; echo '<<<<<<< HEAD' >doc").await,
    );
}

#[tokio::test]
async fn a_target_that_fails_by_itself_blames_nobody_and_takes_a_fix() {
    let scratch = Scratch::new();
    scratch.sh("echo bad >a; git commit -qam Break");
    let landing = scratch.open().await;
    let (_, innocent) = scratch.submit(&landing, "innocent", "touch c").await;
    assert_stuck(landing.outcome("innocent").await.unwrap(), "fails by itself");
    let (_, fix) = scratch.work(&landing, "fix", "echo a >a").await;
    let both = vec![("c".into(), squash(&innocent, "c")), ("fix".into(), squash(&fix, "fix"))];
    landing.submit_all(both).await.unwrap();
    assert_landed(landing.outcome("c").await.unwrap());
    assert_eq!(scratch.log(), "Begin Break c fix");
}

#[tokio::test]
async fn a_target_that_moves_during_the_check_is_merged_and_checked_again() {
    let mut scratch = Scratch::new();
    scratch.settings.check += "&& { test -e ~/once || { touch ~/once; git -C ~/project commit -qm Mine --allow-empty; }; }";
    assert_landed(scratch.land("fix", "touch c").await);
    assert_eq!(scratch.log(), "Begin Mine fix");
    assert_eq!(scratch.checks()[1..], [scratch.sh("git rev-parse main")]);
}

#[tokio::test]
async fn a_commit_that_the_user_took_off_the_target_does_not_come_back() {
    let scratch = Scratch::new();
    scratch.sh("touch secret; git add .; git commit -qm Oops");
    let landing = scratch.open().await;
    scratch.submit(&landing, "fix", "touch c").await;
    scratch.sh("git reset -q --hard HEAD~");
    assert_landed(landing.outcome("fix").await.unwrap());
    assert_eq!(scratch.sh("ls"), "a\nb\nc");
}

#[tokio::test]
async fn a_cancel_ends_the_check_and_the_rest_lands() {
    let mut scratch = Scratch::new();
    scratch.settings.check = format!("test ! -e c || {{ {HELD}; }}");
    let landing = scratch.open().await;
    let (_, work) = scratch.submit(&landing, "c", "touch c").await;
    scratch.submit(&landing, "d", "touch d").await;
    let cancel = async {
        eventually("the check runs", || scratch.has("begun")).await;
        scratch.open().await.cancel("c").await.unwrap()
    };
    let (landed, cancelled) = tokio::join!(landing.outcome("d"), cancel);
    assert_landed(landed.unwrap());
    assert_eq!((cancelled, scratch.log().as_str()), (LandOutcome::Cancelled, "Begin d"));
    assert_eq!(landing.cancel("early").await.unwrap(), LandOutcome::Cancelled);
    assert_eq!(resubmit(&landing, "early", &work).await, LandOutcome::Cancelled);
}

#[tokio::test]
async fn a_cancel_during_the_move_is_told_that_the_work_landed() {
    let scratch = Scratch::new();
    scratch.wrap_git(&format!(r#"case "$*" in *"collab: land"*) {HELD};; esac"#));
    let landing = scratch.open().await;
    scratch.submit(&landing, "c", "touch c").await;
    let cancel = async {
        eventually("the move is under way", || scratch.has("begun")).await;
        tokio::join!(biased; landing.cancel("c"), async { scratch.sh("touch ~/go") }).0
    };
    let (landed, cancelled) = tokio::join!(landing.outcome("c"), cancel);
    assert_eq!(landed, cancelled);
    assert_landed(landed.unwrap());
}

#[tokio::test]
async fn owners_take_turns_oldest_first_each_with_its_own_check() {
    let mut scratch = Scratch::new();
    scratch.settings.check = format!("{HELD}; echo night >>~/turns");
    let night = scratch.open().await;
    scratch.settings.check = "echo day >>~/turns".into();
    let day = scratch.try_open("day").await.unwrap();
    scratch.submit(&night, "c", "touch c").await;
    let later = async {
        eventually("the first check runs", || scratch.has("begun")).await;
        scratch.submit(&day, "d", "touch d").await;
        scratch.submit(&night, "e", "touch e").await;
        tokio::join!(biased; day.outcome("d"), async { scratch.sh("touch ~/go") }).0
    };
    let (first, second) = tokio::join!(night.outcome("c"), later);
    [first, second, night.outcome("e").await].into_iter().for_each(|it| assert_landed(it.unwrap()));
    assert_eq!(
        (scratch.log().as_str(), scratch.sh("cat ~/turns").as_str()),
        ("Begin c d e", "night\nday\nnight")
    );

    // Work that nobody waits for holds nobody up, and does not land by itself.
    scratch.submit(&scratch.try_open("idle").await.unwrap(), "f", "touch f").await;
    scratch.submit(&day, "g", "touch g").await;
    assert_landed(day.outcome("g").await.unwrap());
    assert_eq!(scratch.log(), "Begin c d e g");
}

#[tokio::test]
async fn a_check_is_limited_leaves_no_process_and_is_repeated_if_it_is_killed() {
    let mut scratch = Scratch::new();
    scratch.settings.check =
        "test -e ~/killed || { touch ~/killed; kill -9 $$; }; setsid sleep 600 & echo $! >~/pid"
            .into();
    assert_landed(scratch.land("c", "touch c").await);
    scratch.sh("! kill -0 $(cat ~/pid)");
    scratch.settings.check = "sleep 600".into();
    scratch.settings.check_timeout = Duration::from_millis(100);
    assert_stuck(scratch.land("d", "touch d").await, "did not end within 100ms");
}

#[tokio::test]
async fn a_check_sees_neither_a_worktree_nor_what_the_last_check_left() {
    let mut scratch = Scratch::new();
    scratch.sh("echo /cache >.gitignore; git add .; git commit -qm Ignore");
    scratch.settings.check =
        "test ! -e cache/planted && test ! -e junk && grep -qx b b && touch junk && echo x >b"
            .into();
    for name in ["c", "d"] {
        assert_landed(
            scratch.land(name, &format!("mkdir -p cache; touch cache/planted {name}")).await,
        );
    }
}

#[tokio::test]
async fn a_cache_that_goes_by_the_second_cannot_pass_a_bad_change() {
    let mut scratch = Scratch::new();
    scratch.sh("echo /cache >.gitignore; git add .; git commit -qm Ignore");
    scratch.settings.check =
        "key=cache/$(date -r a +%s); mkdir -p cache; test -e $key || cp a $key; ! grep bad $key"
            .into();
    scratch.settings.batch = 1;
    let landing = scratch.open().await;
    scratch.submit(&landing, "good", "touch c").await;
    scratch.submit(&landing, "bad", "echo bad >a").await;
    assert!(matches!(landing.outcome("bad").await.unwrap(), LandOutcome::Failed { .. }));
}

#[tokio::test]
async fn protected_paths_never_land_even_through_a_rename() {
    let mut scratch = Scratch::new();
    scratch.settings.protect = ["ci/**", "*.lock", "./deploy/", "/top"].map(Into::into).into();
    let landing = scratch.open().await;
    let script =
        "mkdir -p CI/x deploy src/ci; touch CI/x/y deploy/z src/a.lock src/ci/ok src/top top";
    let (_, work) = scratch.submit(&landing, "many", script).await;
    assert_eq!(work.protected, ["CI/x/y", "deploy/z", "src/a.lock", "top"]);
    assert_eq!(
        landing.outcome("many").await.unwrap(),
        LandOutcome::Protected { paths: work.protected }
    );

    let (_, work) = scratch.work(&landing, "edit", "echo more >>a").await;
    scratch.sh("mkdir ci; git mv a ci; git commit -qm Move");
    assert_eq!(
        resubmit(&landing, "edit", &work).await,
        LandOutcome::Protected { paths: vec!["ci/a".into()] }
    );
}

#[tokio::test]
async fn a_branch_lands_with_its_history_and_an_unrelated_one_is_stuck_alone() {
    let scratch = Scratch::new();
    scratch.sh("git tag topic; git checkout -qb topic; touch c; git add c; git commit -qm Topic
        git checkout -q --orphan other; git commit -qm Other; git checkout -q main");
    let (landing, repository) = (scratch.open().await, scratch.repository().await);
    let branches = ["other", "topic", "topic"].map(|name| (name, Message::new("Merge", "")));
    let changes = Change::merges(&repository, &branches).await.unwrap();
    landing
        .submit_all(
            ["other", "topic", "twice"].map(String::from).into_iter().zip(changes).collect(),
        )
        .await
        .unwrap();
    assert_stuck(landing.outcome("other").await.unwrap(), "no history");
    assert_eq!(landing.outcome("twice").await.unwrap(), LandOutcome::Unchanged);
    assert_eq!(scratch.sh("git log -1 --format=%s main^2"), "Topic");
    for name in ["nothing", "--all", "^main", "", "main\nmain", "main:a"] {
        let unknown = Change::merges(&repository, &[(name, Message::new("", ""))]).await;
        assert_eq!(unknown.unwrap_err().code(), Code::UnknownBranch);
    }
}

#[tokio::test]
async fn commits_are_the_users_and_are_signed_or_stuck() {
    let scratch = Scratch::new();
    scratch.sh("git config commit.gpgSign yes; git config gpg.program false");
    assert_stuck(scratch.land("c", "touch c").await, "cannot be signed");
    scratch.program("signer", r"cat >/dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\nx\n'");
    scratch.sh("git config gpg.program signer");
    assert_landed(scratch.land("d", "touch d").await);
    assert_eq!(
        scratch.sh("git log -1 --format='%an %ce'; git cat-file commit main | grep -c ^gpgsig"),
        "Tester tester@example.com\n1"
    );
    assert_eq!(scratch.log(), "Begin d");
}

#[tokio::test]
async fn a_long_record_opens_from_its_checkpoint() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    scratch.submit(&landing, "c", "touch c").await;
    for id in 0..300 {
        landing.cancel(&id.to_string()).await.unwrap();
    }
    assert_landed(scratch.open().await.outcome("c").await.unwrap());
}
