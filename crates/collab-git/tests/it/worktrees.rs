//! Giving out, reusing and removing worktrees.

use collab_core::Code;
use collab_git::worktrees;

use crate::scratch::{Scratch, assert_landed};

#[tokio::test]
async fn a_name_keeps_its_worktree_and_a_released_one_is_reused_warm() {
    let scratch = Scratch::new();
    scratch.sh("echo /build >.gitignore; git add .; git commit -qm Ignore; echo uncommitted >a");
    let landing = scratch.open().await;
    assert!(landing.find_worktree("one").await.unwrap().is_none());
    let one = landing.worktree("one").await.unwrap();
    assert!(one.path().starts_with(scratch.home.join("data")));
    assert_eq!(one.map(&scratch.root.join("x/y")).await.unwrap(), Some(one.path().join("x/y")));
    assert_eq!(one.map(&scratch.home).await.unwrap(), None);
    assert_eq!(scratch.sh_in(one.path(), "cat a; mkdir build; touch build/x new; echo 1 >b"), "a");

    let again = scratch.open().await.worktree("one").await.unwrap();
    assert_eq!(scratch.sh_in(again.path(), "cat b"), "1");
    for _ in 0..2 {
        again.release().await.unwrap();
    }
    assert_eq!(scratch.sh("git show $(git for-each-ref --format='%(refname)' refs/collab):b"), "1");

    scratch.sh("git commit -qam Later");
    let two = landing.worktree("two").await.unwrap();
    assert_eq!(two.path(), one.path());
    assert_eq!(
        scratch.sh_in(two.path(), "git status --short --ignored; cat a b"),
        "!! build/\nuncommitted\nb"
    );
    assert!(one.save("1").await.is_err(), "an old handle does not reach the next holder's files");
}

#[tokio::test]
async fn many_worktrees_are_made_at_once() {
    let scratch = Scratch::new();
    let mut making = tokio::task::JoinSet::new();
    for number in 0..16 {
        let landing = scratch.open().await;
        making.spawn(async move {
            landing.worktree(&(number / 2).to_string()).await.unwrap().path().to_owned()
        });
    }
    let paths: std::collections::BTreeSet<_> = making.join_all().await.into_iter().collect();
    assert_eq!((paths.len(), scratch.sh("git worktree list | wc -l").as_str()), (8, "9"));
}

#[tokio::test]
async fn a_failed_setup_or_checkout_shows_its_output_and_can_be_tried_again() {
    let mut scratch = Scratch::new();
    scratch.sh("git config filter.f.required true; git config filter.f.clean cat
        git config filter.f.smudge 'test -e ~/key && cat || { echo no key >&2; false; }'
        echo 'a filter=f' >.gitattributes; git add .; git commit -qm Filter");
    scratch.settings.setup = Some("test -e ~/network || { echo offline; exit 7; }".into());
    let landing = scratch.open().await;
    for (code, words, remedy) in
        [(Code::GitFailed, "no key", "key"), (Code::SetupFailed, "offline", "network")]
    {
        let error = landing.worktree("fix").await.unwrap_err();
        assert!(error.code() == code && error.message().contains(words), "{error}");
        scratch.sh(&format!("touch ~/{remedy}"));
    }
    assert_landed(scratch.land("fix", "cat a >c").await);
}

#[tokio::test]
async fn a_worktree_that_was_deleted_or_pruned_is_made_again() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    let (worktree, _) = scratch.work(&landing, "fix", "touch c").await;
    scratch.sh("rm -rf ~/data");
    scratch.sh_in(landing.worktree("fix").await.unwrap().path(), "cat c");
    worktree.release().await.unwrap();
    scratch.sh("rm -rf .git/worktrees");
    assert_landed(scratch.land("next", "test ! -e c; touch d").await);
}

#[tokio::test]
async fn removal_saves_what_no_ref_holds_and_leaves_no_trace() {
    let scratch = Scratch::new();
    assert_landed(scratch.land("c", "touch c").await);
    let stale = worktrees(&scratch.store).await.unwrap();
    let worktree = scratch.open().await.worktree("lost").await.unwrap();
    scratch.sh_in(worktree.path(), "echo only copy >d");
    let retaken = stale.iter().find(|it| it.path == worktree.path()).unwrap();
    assert_eq!(retaken.remove(&scratch.store).await.unwrap_err().code(), Code::Busy);

    let listed = worktrees(&scratch.store).await.unwrap();
    assert_eq!(
        listed.iter().filter_map(|it| Some(it.holder.clone()?.name)).collect::<Vec<_>>(),
        ["lost"]
    );
    for worktree in listed.iter().chain(&listed) {
        worktree.remove(&scratch.store).await.unwrap();
    }
    assert!(worktrees(&scratch.store).await.unwrap().is_empty());
    assert_eq!(scratch.sh("git worktree list | wc -l; ls ~/data/worktrees/*"), "1");
    assert_eq!(
        scratch.sh("git show $(git for-each-ref --format='%(refname)' refs/collab/night/lost):d"),
        "only copy"
    );
}

#[tokio::test]
async fn a_held_worktree_outlives_its_repository() {
    let scratch = Scratch::new();
    assert_landed(scratch.land("c", "touch c").await);
    let held = scratch.open().await.worktree("held").await.unwrap();
    scratch.sh("rm -rf .git");
    for worktree in worktrees(&scratch.store).await.unwrap() {
        let removed = worktree.remove(&scratch.store).await.is_ok();
        assert_eq!((removed, worktree.path.exists()), (worktree.path != held.path(), !removed));
    }
}
