//! What is taken from a worktree.

use collab_core::Code;
use collab_git::worktrees;

use crate::scratch::{Scratch, assert_landed, resubmit};

const TREE: &str = "git add -A; git write-tree";

#[tokio::test]
async fn names_links_modes_deletions_and_renames_arrive_whole() {
    let scratch = Scratch::new();
    scratch.sh(
        "mkdir dir gone linked; touch dir/x gone/x linked/x file; git add .; git commit -qm More",
    );
    let landing = scratch.open().await;
    let script = r#"for name in 'a b' -n ':(top)x' '*' 'é' 'q"\' "$(printf 'new\nline')" "$(printf '\377')"; do echo 1 >"./$name"; done
        chmod +x a; mv b renamed; ln -s /nowhere link; rm -r gone dir linked file
        echo 1 >dir; mkdir file; echo 1 >file/x; ln -s file linked; head -c 999 /dev/urandom >binary; mkfifo pipe"#;
    let (worktree, work) = scratch.submit(&landing, "odd", script).await;
    assert!(
        ["b", "renamed", "new\nline", "\u{fffd}"]
            .iter()
            .all(|it| work.changed.contains(&it.to_string()))
    );
    assert_landed(landing.outcome("odd").await.unwrap());
    assert_eq!(
        scratch.sh("git status --short; git rev-parse main^{tree}"),
        scratch.sh_in(worktree.path(), TREE)
    );
    let patch = landing.repository().diff(&work).await.unwrap();
    assert!(String::from_utf8_lossy(&patch).contains("rename from b\nrename to renamed"));
}

#[tokio::test]
async fn whatever_was_done_with_git_the_files_are_the_work() {
    for script in [
        "git checkout -qb mine; echo 1 >a; git commit -qam Mine; touch c",
        "git update-index --assume-unchanged a; echo 1 >a; touch c",
        "echo 1 >a; touch c; git rm -q --cached b; touch $(git rev-parse --git-dir)/index.lock",
        "git checkout -q --orphan new; echo 1 >a; git commit -qam Orphan; touch c",
        "git checkout -q --orphan unborn; echo 1 >a; touch c",
        "echo 1 >a; touch c; rm .git; git init -q",
        "echo 1 >a; touch c; touch d; git add d; rm d",
    ] {
        let scratch = Scratch::new();
        let landing = scratch.open().await;
        let (worktree, work) = scratch.submit(&landing, "fix", script).await;
        assert_eq!(work.changed, ["a", "c"], "{script}");
        assert_landed(landing.outcome("fix").await.unwrap());
        assert_eq!(scratch.log(), "Begin fix");

        worktree.release().await.unwrap();
        let next = landing.worktree("next").await.unwrap();
        assert_eq!(next.path(), worktree.path());
        let state = scratch.sh_in(
            next.path(),
            "git status -sb; git log -1 --format=%s; echo 2 >a; git add a; git status -s",
        );
        assert_eq!(state, "## HEAD (no branch)\nfix\nM  a", "{script}");
    }
}

#[tokio::test]
async fn what_others_landed_is_neither_blamed_on_the_work_nor_undone_by_it() {
    let scratch = Scratch::new();
    scratch.sh("echo 1 >a; git commit -qam Second");
    let landing = scratch.open().await;
    let (_, older) = scratch.submit(&landing, "older", "git checkout -q HEAD~; touch c").await;
    landing.worktree("newer").await.unwrap();
    scratch.sh("echo 2 >b; git commit -qam Third");
    let (_, newer) = scratch
        .submit(&landing, "newer", "touch d; git add d; git commit -qm D; git merge -q main")
        .await;
    assert_eq!([older.changed, newer.changed], [["c"], ["d"]]);
    assert_landed(landing.outcome("newer").await.unwrap());
    assert_eq!(scratch.sh("cat a b; ls c d"), "1\n2\nc\nd");
}

#[tokio::test]
async fn nothing_that_is_ignored_or_was_put_there_is_taken() {
    let mut scratch = Scratch::new();
    scratch.sh(r"printf '.env\n*.log\nmodules/\nother\n' >.gitignore; git add .; git commit -qm Ignore
        printf '\357\273\277.env\r\nplain\r\n' >.worktreeinclude; echo secret >.env; touch plain other");
    scratch.settings.setup = Some(
        "mkdir -p modules made; touch modules/x made/x; ln -s ~ link; echo set >a; rm b".into(),
    );
    let landing = scratch.open().await;
    let script = "grep -q secret .env; test ! -e plain; test ! -e other; echo more >>.env
        echo '*.log' >.gitignore; touch x.log made/mine modules/mine; git add -Af; git commit -qm All";
    let (_, work) = scratch.work(&landing, "fix", script).await;
    assert_eq!(work.changed, [".gitignore", "made/mine", "modules/mine"]);
    assert_eq!(scratch.sh("cat .env"), "secret");
}

#[tokio::test]
async fn a_label_saves_once_and_no_ref_is_ever_replaced() {
    let mut scratch = Scratch::new();
    let landing = scratch.open().await;
    let (worktree, first) = scratch.work(&landing, "a/../b.lock", "touch c").await;
    scratch.sh_in(worktree.path(), "touch junk");
    assert_eq!(worktree.save("1").await.unwrap(), first);
    let outside =
        |paths: &[&str]| paths.iter().map(|path| scratch.root.join(path)).collect::<Vec<_>>();
    assert_eq!(first.outside(landing.repository(), &outside(&["cc", "c/d"])).await.unwrap(), ["c"]);
    for covering in ["c", "", ".."] {
        assert!(
            first.outside(landing.repository(), &outside(&[covering])).await.unwrap().is_empty()
        );
    }

    scratch.store = std::sync::Arc::new(collab_core::store::Memory::new());
    let (_, second) = scratch.work(&scratch.open().await, "a/../b.lock", "touch d").await;
    let kept = scratch.sh(&format!("git rev-parse {} {}", first.reference, second.reference));
    assert_eq!(kept, format!("{}\n{}", first.commit, second.commit));
}

#[tokio::test]
async fn a_nested_repository_is_named_and_its_worktree_is_kept() {
    let scratch = Scratch::new();
    let landing = scratch.open().await;
    let script = "touch c; git init -q empty; rm b; git init -q b; cd b; touch x; git add x; git commit -qm X";
    let (worktree, work) = scratch.work(&landing, "fix", script).await;
    assert_eq!(work.unsaved, ["b", "empty/"]);
    assert_eq!(worktree.update(&work).await.unwrap_err().code(), Code::WorkUnsaved);
    worktree.release().await.unwrap();
    assert_ne!(landing.worktree("next").await.unwrap().path(), worktree.path());

    let listed = worktrees(&scratch.store).await.unwrap();
    let kept = listed.iter().find(|it| it.path == worktree.path()).unwrap();
    assert_eq!(kept.kept, work.unsaved);
    assert_eq!(kept.remove(&scratch.store).await.unwrap_err().code(), Code::WorkUnsaved);
    scratch.sh_in(worktree.path(), "cat b/x; rm -rf b empty");
    kept.remove(&scratch.store).await.unwrap();
}

#[tokio::test]
async fn no_program_that_was_named_from_a_worktree_is_run() {
    let mut scratch = Scratch::new();
    scratch.settings.check = "true".into();
    scratch.program("planted", r"xargs -0 </proc/$PPID/cmdline >>~/ran; cat");
    let landing = scratch.open().await;
    let script = "echo '* filter=a=b merge=m' >.gitattributes; echo 1 >a; git init -q nested
        for dir in . nested; do for key in core.fsmonitor filter.a=b.clean filter.a=b.smudge merge.m.driver diff.external
        do git -C $dir config $key planted; done; git -C $dir config core.hooksPath ~/bin; done
        cp ~/bin/planted ~/bin/reference-transaction";
    let (_, work) = scratch.submit(&landing, "fix", script).await;
    assert_landed(landing.outcome("fix").await.unwrap());
    landing.repository().diff(&work).await.unwrap();
    assert_eq!(scratch.sh("touch ~/ran; cat ~/ran"), "");
}

#[tokio::test]
async fn a_restart_trusts_what_the_user_has_configured_and_not_what_a_worktree_has() {
    for is_saved in [false, true] {
        let scratch = Scratch::new();
        scratch.program("planted", "touch ~/ran; cat");
        let worktree = scratch.open().await.worktree("fix").await.unwrap();
        let script = "printf 'a filter=agent\nb filter=user\n' >.gitattributes; echo 1 >a
            git config filter.agent.clean planted; git config filter.agent.smudge planted";
        scratch.sh_in(worktree.path(), script);
        if is_saved {
            worktree.save("1").await.unwrap();
        }
        assert_landed(scratch.land("fix", "true").await);

        scratch.sh("git config filter.user.clean 'tr a-z A-Z'; echo B >b");
        scratch.sh("git -c filter.agent.clean= commit -qam Filter");
        assert_landed(scratch.land("next", "echo 2 >a; echo c >b").await);
        assert_eq!((scratch.has("ran"), scratch.sh("git show main:b")), (false, "C".to_owned()));
    }
}

#[tokio::test]
async fn the_users_filters_and_line_ends_apply() {
    let scratch = Scratch::new();
    scratch.sh("git config filter.rot.clean 'tr a-m n-z'; git config filter.rot.smudge 'tr n-z a-m'; git config core.safecrlf true
        printf '*.enc filter=rot\n*.txt text eol=crlf\n' >.gitattributes; echo abc >x.enc; git add .; git commit -qm Filter");
    assert_landed(scratch.land("fix", "grep -qx abc x.enc; echo def >x.enc; echo 1 >x.txt").await);
    assert_eq!(
        scratch.sh("git show main:x.enc main:x.txt; cat x.enc; wc -c <x.txt"),
        "qrs\n1\ndef\n3"
    );
}

fn with_submodules() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("git() { command git -c protocol.file.allow=always \"$@\"; }
        for it in inner sub; do git init -q ../$it; (cd ../$it; echo 1 >x; git add x; git commit -qm One); done
        (cd ../sub; git submodule -q add ~/inner inner; git commit -qm Two; git commit -qm Three --allow-empty)
        git submodule -q add ~/sub lib/sub; git submodule -q update --init --recursive; git commit -qm Sub");
    scratch
}

#[tokio::test]
async fn submodules_are_filled_and_a_moved_one_lands() {
    let mut scratch = with_submodules();
    scratch.settings.check = "cat lib/sub/inner/x".into();
    let config = scratch.sh("cat .git/config");
    assert_landed(scratch.land("c", "cat lib/sub/inner/x >c").await);

    let landing = scratch.open().await;
    let (worktree, work) = scratch.work(&landing, "move", "git -C lib/sub checkout -q HEAD~").await;
    assert_eq!((&work.changed[..], work.unsaved.len()), (&["lib/sub".to_owned()][..], 0));
    worktree.update(&work).await.unwrap();
    assert_landed(resubmit(&landing, "move", &worktree.save("2").await.unwrap()).await);
    assert_eq!(scratch.sh("git -C ~/sub log -1 --format=%s $(git rev-parse main:lib/sub)"), "Two");
    assert_eq!(scratch.sh("cat .git/config"), config);
}

#[tokio::test]
async fn work_inside_a_submodule_is_named() {
    let scratch = with_submodules();
    let landing = scratch.open().await;
    let script = "cd lib/sub; git commit -qm Local --allow-empty; echo 2 >inner/x";
    assert_eq!(
        scratch.work(&landing, "edit", script).await.1.unsaved,
        ["lib/sub", "lib/sub/inner/x"]
    );
    let (_, removed) = scratch.work(&landing, "remove", "rm -rf lib .gitmodules").await;
    assert_eq!(
        (removed.changed, removed.unsaved),
        (vec![".gitmodules".into(), "lib/sub".into()], vec![])
    );
}

#[tokio::test]
async fn a_submodule_that_the_user_lacks_comes_from_its_remote() {
    let scratch = with_submodules();
    scratch.sh("git submodule -q deinit -f --all; rm -rf .git/modules");
    let refused = scratch.open().await.worktree("fix").await.unwrap_err();
    assert!(refused.message().contains("transport 'file' not allowed"), "{refused}");
    scratch.sh("git config --global protocol.file.allow always");
    let config = scratch.sh("cat .git/config");
    assert_landed(scratch.land("fix", "cat lib/sub/inner/x >c").await);
    assert_eq!(scratch.sh("cat .git/config"), config);
}
