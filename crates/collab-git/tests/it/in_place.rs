//! Undoing work in the user's own checkout.

use crate::scratch::Scratch;

const STATE: &str = "git status --short --ignored -uall; git diff --cached
    find . -name .git -prune -o -type f -exec cksum {} + -exec stat -c '%n %a' {} + -o -print | sort";

#[tokio::test]
async fn the_paths_come_back_exactly_and_the_work_can_be_brought_back() {
    let scratch = Scratch::new();
    scratch.sh(r"mkdir src; cd src; echo '* text=auto' >.gitattributes; echo .env >.gitignore; echo secret >.env
        for it in clean edited staged gone folder; do echo 1 >$it; done; printf '1\r\n' >crlf; ln -s clean link
        git add . 2>/dev/null; git commit -qm More; echo 2 >edited; echo 2 >staged; git add staged; echo 2 >untracked; chmod 600 edited");
    let (repository, before) = (scratch.repository().await, scratch.sh(STATE));
    let snapshot =
        repository.snapshot(&[scratch.root.join("src"), scratch.root.join("new")]).await.unwrap();
    let snapshot = serde_json::from_str(&serde_json::to_string(&snapshot).unwrap()).unwrap();
    assert_eq!(repository.save_since(&snapshot, &["t", "s"]).await.unwrap(), None);

    scratch.sh("echo others >a; touch new; cd src; for it in clean edited staged crlf; do echo 3 >$it; done; chmod +x clean; git add clean
        rm gone untracked .gitignore folder; mkdir -p deep/er folder; touch deep/er/x folder/x; ln -sf edited link");
    let work = repository.save_since(&snapshot, &["t", "s"]).await.unwrap().unwrap();
    assert!(!work.changed.iter().any(|path| path == "a" || path.ends_with(".env")), "{work:?}");
    for _ in 0..2 {
        assert!(repository.put_back(&snapshot, &work).await.unwrap());
    }
    assert_eq!(scratch.sh(&format!("grep -q others a; echo a >a; {STATE}")), before);

    scratch.sh(&repository.restore_command(&work));
    assert_eq!(scratch.sh("cat src/edited; ls new src/deep/er"), "3\nnew\n\nsrc/deep/er:\nx");
}

#[tokio::test]
async fn later_edits_stay_and_all_stay_if_head_moved() {
    let scratch = Scratch::new();
    let (repository, all) = (scratch.repository().await, [scratch.home.clone()]);
    let snapshot = repository.snapshot(&all).await.unwrap();
    scratch.sh("echo 1 >a; echo 1 >b");
    let work = repository.save_since(&snapshot, &["t"]).await.unwrap().unwrap();
    scratch.sh("git commit -qm Moved --allow-empty");
    assert!(!repository.put_back(&snapshot, &work).await.unwrap());
    assert_eq!(repository.uncommitted(&all).await.unwrap(), ["a", "b"]);

    scratch.sh("git reset -q --soft HEAD~; echo mine >b");
    assert!(repository.put_back(&snapshot, &work).await.unwrap());
    assert_eq!(scratch.sh("cat a b"), "a\nmine");
    assert!(
        repository
            .uncommitted(&[scratch.root.join("a"), "/elsewhere".into()])
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn it_needs_no_commit_no_identity_and_no_settled_index() {
    let conflict = "git checkout -qb side; echo 1 >b; git commit -qam 1; git checkout -q main; echo 2 >b; git commit -qam 2; git merge side || true";
    for state in ["rm -rf .git ~/.gitconfig; git init -q", conflict] {
        let scratch = Scratch::new();
        scratch.sh(state);
        let (repository, before) = (scratch.repository().await, scratch.sh(STATE));
        let snapshot = repository.snapshot(std::slice::from_ref(&scratch.root)).await.unwrap();
        scratch.sh("echo 3 >b; touch c");
        let work = repository.save_since(&snapshot, &["t"]).await.unwrap().unwrap();
        assert!(repository.put_back(&snapshot, &work).await.unwrap());
        assert_eq!(scratch.sh(STATE), before);
    }
}
