//! What is refused before any work begins, and the odd repositories that are not.

use std::time::Duration;

use collab_core::Code;
use collab_git::{LandSettings, Landing, Message, Repository};

use crate::scratch::{Scratch, assert_landed};

async fn refusal(scratch: &Scratch) -> (Code, String) {
    let error = scratch.try_open("night").await.unwrap_err();
    (error.code(), error.to_string())
}

#[tokio::test]
async fn an_old_or_missing_git_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.program("git", "echo 'git version 2.37.1 (Apple Git-137.1)'");
    let (code, message) = refusal(&scratch).await;
    assert!(
        code == Code::GitTooOld && message.contains("2.38") && message.contains("2.37.1"),
        "{message}"
    );
    let missing = Repository::open_with_env(&scratch.root, [("PATH", "/nowhere")]).await;
    assert_eq!(missing.unwrap_err().code(), Code::GitTooOld);
}

#[tokio::test]
async fn a_git_that_cannot_be_given_a_merge_base_gets_the_same_result() {
    let scratch = Scratch::new();
    scratch.wrap_git(r#"case "$*" in *" version") echo git version 2.38.0; exit;; *--merge-base*) exit 129;; esac"#);
    let landing = scratch.open().await;
    scratch.submit(&landing, "one", "echo 1 >a").await;
    scratch.submit(&landing, "two", "echo 2 >b").await;
    assert_landed(landing.outcome("two").await.unwrap());
    assert_eq!(scratch.sh("cat a b; git rev-list --count main"), "1\n2\n3");
}

#[tokio::test]
async fn what_is_no_checkout_or_has_no_commit_is_refused() {
    let scratch = Scratch::new();
    scratch.sh("rm -rf .git");
    assert_eq!(refusal(&scratch).await.0, Code::NotARepository);
    scratch.sh("git init -q");
    assert_eq!(refusal(&scratch).await.0, Code::NoCommit);
    scratch.sh("rm -rf .git; git init -q --bare");
    assert_eq!(refusal(&scratch).await.0, Code::NotARepository);
}

#[tokio::test]
async fn a_missing_identity_is_refused_and_none_is_made_up() {
    let scratch = Scratch::new();
    scratch.sh("git config --global --unset user.email");
    assert_eq!(refusal(&scratch).await.0, Code::NoIdentity);
}

#[tokio::test]
async fn a_target_that_cannot_be_is_refused() {
    let mut scratch = Scratch::new();
    for into in ["mian", "a..b", "main~1"] {
        scratch.settings.into = Some(into.into());
        let (code, message) = refusal(&scratch).await;
        assert!(code == Code::UnknownBranch && message.contains(into), "{message}");
    }
    scratch.settings.into = None;
    scratch.sh("git branch collab");
    let (code, message) = refusal(&scratch).await;
    assert!(code == Code::UnknownBranch && message.contains("refs/heads/collab"), "{message}");
    scratch.settings.remote = Some("https://me:secret@example.invalid/x".into());
    let (code, message) = refusal(&scratch).await;
    assert!(code == Code::UnknownBranch && !message.contains("secret"), "{message}");
}

#[tokio::test]
async fn worktrees_are_not_kept_inside_the_checkout() {
    let scratch = Scratch::new();
    let (repository, home) = (scratch.repository().await, scratch.root.join(".local"));
    let opening =
        Landing::builder(scratch.store.clone(), &repository, home, scratch.settings.clone());
    assert!(opening.open("night").await.unwrap_err().message().contains("inside the repository"));
}

#[tokio::test]
async fn the_default_target_is_made_from_a_detached_head_once() {
    let mut scratch = Scratch::new();
    scratch.settings.into = None;
    scratch.sh("git checkout -q --detach; git commit -qm Detached --allow-empty");
    assert_eq!(scratch.open().await.branch(), "collab/night");
    scratch.sh("git commit -qm Later --allow-empty");
    assert_landed(scratch.land("fix", "echo 1 >a").await);
    assert_eq!(scratch.sh("git log --format=%s collab/night; cat a"), "fix\nDetached\nBegin\na");
}

#[tokio::test]
async fn every_shape_of_checkout_lands() {
    let shapes = [
        "git commit -qm More --allow-empty; git clone -q --depth 1 file://$PWD ../other",
        "git checkout -qb side; git worktree add -q ../other main",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../other main",
        "git clone -q --separate-git-dir ../elsewhere . ../other",
        "git config uploadpack.allowFilter true; git clone -q --filter=blob:none file://$PWD ../other",
        "git init -q --object-format=sha256 ../other; cd ../other; echo a >a; git add a; git commit -qm Begin",
        "git clone -q . ../other; cd ../other; git config feature.manyFiles true; git update-index --force-write-index",
        "git clone -q . ../other; cd ../other; git config core.splitIndex true; git update-index --split-index",
        "git init -q ../top; git -C ../top -c protocol.file.allow=always submodule -q add $PWD sub; ln -s top/sub ../other",
        "git clone -q . '../an odd\nname'; ln -s 'an odd\nname' ../other",
        // Git has this format from 2.45 on.
        "git clone -q --ref-format=reftable . ../other || git clone -q . ../other",
    ];
    for shape in shapes {
        let mut scratch = Scratch::new();
        scratch.sh(shape);
        scratch.root = scratch.home.join("other");
        for name in ["one", "two"] {
            let outcome = scratch.land(name, &format!("echo {name} >a")).await;
            assert_eq!(scratch.sh("git status --short; cat a"), name, "{shape}: {outcome}");
        }
    }
}

#[tokio::test]
async fn the_variables_of_a_hook_and_of_the_store_reach_nothing() {
    let mut scratch = Scratch::new();
    scratch.settings.check = r#"test -z "$COLLAB_STORE$GIT_DIR$GIT_INDEX_FILE""#.into();
    let set = ["COLLAB_STORE", "GIT_DIR", "GIT_INDEX_FILE"].map(|name| (name, "/nowhere".into()));
    let repository = Repository::open_with_env(&scratch.root, scratch.env().into_iter().chain(set));
    let (store, home) = (scratch.store.clone(), scratch.home.join("data"));
    let landing =
        Landing::builder(store, &repository.await.unwrap(), home, scratch.settings.clone());
    let landing = landing.open("night").await.unwrap();
    scratch.submit(&landing, "fix", "echo 1 >a").await;
    assert_landed(landing.outcome("fix").await.unwrap());
}

#[test]
fn settings_read_from_a_table_and_name_their_mistakes() {
    let read = |text: &str| {
        let settings: LandSettings = toml::from_str(text).map_err(|error| error.to_string())?;
        settings.validate().map(|()| settings).map_err(|error| error.to_string())
    };
    assert_eq!(read("check = 'make'"), Ok(LandSettings::new("make")));
    let settings = read("check = 'make'\ncheck-timeout = '2M'\nprotect = 'ci'").unwrap();
    assert_eq!(
        (settings.check_timeout, &settings.protect[..]),
        (Duration::from_secs(120), &["ci".to_owned()][..])
    );
    assert_eq!(read(&toml::to_string(&settings).unwrap()), Ok(settings));
    for (line, word) in [
        ("batch = 0", "batch"),
        ("setup = ' '", "setup"),
        ("into = '-f'", "into"),
        ("chek = 'x'", "chek"),
        ("check-timeout = '5'", "duration"),
        ("protect = ['{a,b}']", "protect"),
        ("protect = ['../a']", "protect"),
    ] {
        let mistake = read(&format!("check = 'make'\n{line}")).unwrap_err();
        assert!(mistake.contains(word), "{line}: {mistake}");
    }
}

#[test]
fn a_message_is_clean_and_its_trailers_cannot_be_forged() {
    let body = "Done.\r\n\x1b[2Jx\0\r\n---\r\n\r\ncollab-task : other\r\n";
    let message =
        Message::new("\u{feff}\r\n  Fix it \r\nand more", body).trailer("Collab-Task", "a\nb");
    assert_eq!(
        message.to_string(),
        "Fix it\n\nDone.\n[2Jx\n> ---\n\n> collab-task : other\n\nCollab-Task: a b\n"
    );
    assert_eq!(Message::new(&"é".repeat(80), "").to_string(), "é".repeat(71) + "…\n");
}
