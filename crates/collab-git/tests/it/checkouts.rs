//! A target that the user has checked out, and is working in.

use collab_testkit::SmallDisk;

use crate::scratch::{Scratch, assert_landed, assert_stuck, resubmit, squash};

const STATE: &str = "git status --short --ignored; git diff; git diff --cached; git stash list; cat .git/config
    git for-each-ref | sed '/refs.collab/d; /heads.main/d'; ls .git/hooks; ls .git | grep -e lock -e collab- || true";

#[tokio::test]
async fn the_files_follow_and_all_else_stays_and_no_hook_runs() {
    let scratch = Scratch::new();
    scratch.sh("touch c d; git add .; git commit -qm More; git tag v1; echo 1 >c; git stash -q
        echo staged >b; git add b; echo edited >>b; rm d; touch new");
    let before = scratch.sh(STATE);
    scratch.program("hook", "touch ~/hook-ran");
    let hooks =
        "post-checkout post-index-change reference-transaction pre-commit post-commit post-merge";
    scratch.sh(&format!("for it in {hooks}; do cp ~/bin/hook .git/hooks/$it; done"));

    assert_landed(scratch.land("fix", "cat b >copy; echo 1 >a; rm c").await);
    assert!(!scratch.has("hook-ran"));
    scratch.sh(&format!("cd .git/hooks; rm {hooks}"));
    assert_eq!(scratch.sh(STATE), before);
    assert_eq!(scratch.sh("cat a copy; ls"), "1\nb\na\nb\ncopy\nnew");
}

#[tokio::test]
async fn what_is_not_committed_is_never_overwritten_and_other_work_lands() {
    for (users, work, named) in [
        ("echo mine >a", "echo 1 >a", "a"),
        ("echo mine >a; git add a", "rm a", "a"),
        ("rm a", "echo 1 >a", "a"),
        ("echo mine >c", "echo 1 >c", "c"),
        ("echo mine >c; git add c; rm c", "mkdir c; touch c/d", "c"),
        (
            "echo mine >c; echo c >.git/info/exclude",
            "rm ~/project/.git/info/exclude; echo 1 >c",
            "c",
        ),
        ("echo mine >.env; echo .env >.gitignore", "echo 1 >.env", ".env"),
        ("mkdir c; echo mine >c/d; echo c >.gitignore", "echo 1 >c", "c/d"),
        ("ln -s ~ c; echo c >.gitignore", "mkdir c; touch c/d", "c"),
    ] {
        let scratch = Scratch::new();
        scratch.sh(users);
        let landing = scratch.open().await;
        scratch.submit(&landing, "blocked", work).await;
        scratch.submit(&landing, "free", "touch free").await;
        let state = format!("{STATE}; cat a c c/d .env 2>/dev/null || true");
        let before = scratch.sh(&state);
        assert_stuck(landing.outcome("blocked").await.unwrap(), &format!("{named:?}"));
        assert_landed(landing.outcome("free").await.unwrap());
        assert_eq!(scratch.sh(&state), before, "{users}");
    }
}

#[tokio::test]
async fn an_edit_that_git_is_told_to_overlook_is_not_overwritten() {
    for flag in ["assume-unchanged", "skip-worktree"] {
        let scratch = Scratch::new();
        scratch.sh(&format!("git update-index --{flag} a; echo mine >a"));
        assert_stuck(scratch.land("fix", "echo 1 >a").await, "a");
        assert_eq!((scratch.sh("cat a").as_str(), scratch.log().as_str()), ("mine", "Begin"));
    }
}

#[tokio::test]
async fn an_operation_under_way_is_named() {
    let diverge = "git checkout -qb side; echo 1 >b; git commit -qam Side; git checkout -q main; echo 2 >b; git commit -qam Main";
    for (command, word) in [
        ("merge side", "a merge"),
        ("rebase side", "a rebase"),
        ("cherry-pick side", "a cherry-pick"),
    ] {
        let scratch = Scratch::new();
        scratch.sh(&format!("{diverge}; git {command} || true"));
        assert_stuck(scratch.land("fix", "touch c").await, word);
    }
}

#[tokio::test]
async fn another_gits_lock_is_named_and_left() {
    for lock in ["index.lock", "HEAD.lock", "refs/heads/main.lock"] {
        let scratch = Scratch::new();
        let landing = scratch.open().await;
        let (_, work) =
            scratch.submit(&landing, "fix", "echo 1 >a; mkdir c; touch c/d; rm b").await;
        scratch.sh(&format!("touch .git/{lock}"));
        assert_stuck(landing.outcome("fix").await.unwrap(), lock);
        assert_eq!(scratch.sh(&format!("rm .git/{lock}; git status --short; ls")), "a\nb");
        assert_landed(resubmit(&landing, "again", &work).await);
    }
}

#[tokio::test]
async fn an_update_that_fails_halfway_is_undone() {
    let scratch = Scratch::new();
    scratch.sh(r#"echo 'z filter=f' >.gitattributes; git add .; git commit -qm Filter; git config filter.f.required true
        git config filter.f.clean cat; git config filter.f.smudge 'test $PWD != ~/project && cat'"#);
    let outcome = scratch
        .land("fix", "chmod +x a; rm b; mkdir b; echo 1 >b/c; ln -s a link; echo 1 >z")
        .await;
    assert_stuck(outcome, "smudge");
    assert_eq!(scratch.sh("git status --short; ls; cat b"), "a\nb\nb");
}

#[tokio::test]
async fn a_sparse_checkout_stays_sparse_while_work_and_checks_see_everything() {
    for index in ["--sparse-index", "--no-sparse-index"] {
        let mut scratch = Scratch::new();
        scratch.sh(&format!("mkdir in out; touch in/c out/d; git add .; git commit -qm More; git sparse-checkout set {index} in"));
        scratch.settings.check = "test -e out/d".into();
        assert_landed(
            scratch
                .land(
                    "fix",
                    "git status; git reset -q --hard; cat out/d; echo 1 >out/d; echo 2 >in/c",
                )
                .await,
        );
        assert_eq!(
            scratch.sh("git status --short; ls; cat in/c; git show main:out/d"),
            "a\nb\nin\n2\n1"
        );
    }
}

#[tokio::test]
async fn a_branch_is_moved_in_whichever_checkout_has_it() {
    let scratch = Scratch::new();
    scratch.sh("git checkout -qb side");
    assert_landed(scratch.land("c", "touch c").await);
    scratch.sh("git worktree add -q ../other main");
    assert_landed(scratch.land("d", "touch d").await);
    assert_eq!(scratch.sh("ls; cd ../other; git status --short; ls"), "a\nb\na\nb\nc\nd");
}

#[tokio::test]
async fn a_full_disk_at_any_point_loses_nothing() {
    let Some(disk) = SmallDisk::enter(16) else { return };
    let scratch = Scratch::under(disk.path());
    let landing = scratch.open().await;
    let (mut unsaved, mut stuck, mut landed) = (0, 0, 0);
    for free in [0, 16, 40, 100, 140, 170, 200, 230, 500] {
        let id = free.to_string();
        let worktree = landing.worktree(&id).await.unwrap();
        scratch.sh_in(worktree.path(), &format!("yes | head -c 100000 >big{id}; echo {id} >a"));
        disk.leave_free(free * 1024);
        if worktree.save("1").await.is_err() {
            unsaved += 1;
            disk.make_room();
        }
        let work = worktree.save("1").await.unwrap();
        landing.submit(&id, squash(&work, &id)).await.unwrap();
        let _ = landing.outcome(&id).await;
        disk.make_room();
        let outcome = landing.outcome(&id).await.unwrap();
        assert_eq!(scratch.sh("git status --short"), "", "{outcome}");
        let has_landed = scratch.sh("cat a") == id;
        *(if has_landed { &mut landed } else { &mut stuck }) += 1;
        if has_landed {
            assert_landed(outcome)
        } else {
            assert_stuck(outcome, "")
        }
        worktree.release().await.unwrap();
    }
    assert!(unsaved > 0 && stuck > 0 && landed > 0, "{unsaved}, {stuck}, {landed}");
    scratch.sh("git fsck");
}
