//! A scratch repository with a home of its own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use collab_core::{
    Error,
    store::{Memory, Store},
};
use collab_git::{Change, LandOutcome, LandSettings, Landing, Message, Repository, Work, Worktree};
use tempfile::TempDir;

const CONFIG: &str =
    "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n";
/// Counts itself, and fails on a file that says `bad`, or on `left` with `right`.
const CHECK: &str =
    "git rev-parse HEAD >>~/checks; ! git grep ^bad$ && ! { test -e left && test -e right; }";

pub(crate) struct Scratch {
    _folder: TempDir,
    pub home: PathBuf,
    pub root: PathBuf,
    pub store: Arc<dyn Store>,
    pub settings: LandSettings,
}

impl Scratch {
    /// `main` is checked out, and has the files `a` and `b`.
    pub(crate) fn new() -> Self {
        Self::under(&std::env::temp_dir())
    }

    pub(crate) fn under(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        let home = folder.path().canonicalize().unwrap();
        let root = home.join("project");
        fs::create_dir_all(&root).unwrap();
        fs::create_dir(home.join("bin")).unwrap();
        fs::write(home.join(".gitconfig"), CONFIG).unwrap();
        let mut settings = LandSettings::new(CHECK);
        settings.into = Some("main".into());
        let scratch =
            Self { _folder: folder, home, root, store: Arc::new(Memory::new()), settings };
        scratch.sh("git init -q; echo a >a; echo b >b; git add .; git commit -qm Begin");
        scratch
    }

    pub(crate) fn env(&self) -> Vec<(&'static str, String)> {
        let (home, path) = (self.home.display(), std::env::var("PATH").unwrap());
        let path = format!("{home}/bin:{path}");
        vec![("HOME", home.to_string()), ("PATH", path), ("GIT_CONFIG_NOSYSTEM", "1".into())]
    }

    /// Runs a script in the user's checkout, and gives its stdout.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.sh_in(&self.root, script)
    }

    #[track_caller]
    pub(crate) fn sh_in(&self, dir: &Path, script: &str) -> String {
        let mut command = Command::new("sh");
        let output = command
            .args(["-ec", script])
            .env_clear()
            .envs(self.env())
            .current_dir(dir)
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        assert!(output.status.success(), "{script}\n{stdout}{stderr}");
        stdout.trim_end().to_owned()
    }

    /// Puts a shell script on the PATH.
    pub(crate) fn program(&self, name: &str, script: &str) {
        let (source, path) = (self.home.join("source"), self.home.join("bin").join(name));
        fs::write(&source, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
        // Written by another process, since a child of ours could still have it open when it is run.
        assert!(Command::new("cp").arg(source).arg(path).status().unwrap().success());
    }

    /// Runs `script` before each `git`, with the real one in `$real`.
    pub(crate) fn wrap_git(&self, script: &str) {
        let real = self.sh("rm -f ~/bin/git; command -v git");
        self.program("git", &format!("real={real}\n{script}\nexec $real \"$@\""));
    }

    pub(crate) async fn repository(&self) -> Repository {
        Repository::open_with_env(&self.root, self.env()).await.unwrap()
    }

    pub(crate) async fn try_open(&self, owner: &str) -> Result<Landing, Error> {
        let repository = Repository::open_with_env(&self.root, self.env()).await?;
        let (store, home) = (Arc::clone(&self.store), self.home.join("data"));
        Landing::builder(store, &repository, home, self.settings.clone()).open(owner).await
    }

    pub(crate) async fn open(&self) -> Landing {
        self.try_open("night").await.unwrap()
    }

    /// Runs a script in the worktree of this name, and saves what it did.
    pub(crate) async fn work(
        &self,
        landing: &Landing,
        name: &str,
        script: &str,
    ) -> (Worktree, Work) {
        let worktree = landing.worktree(name).await.unwrap();
        self.sh_in(worktree.path(), script);
        let work = worktree.save("1").await.unwrap();
        (worktree, work)
    }

    pub(crate) async fn submit(
        &self,
        landing: &Landing,
        name: &str,
        script: &str,
    ) -> (Worktree, Work) {
        let (worktree, work) = self.work(landing, name, script).await;
        landing.submit(name, squash(&work, name)).await.unwrap();
        (worktree, work)
    }

    /// One change, from its worktree to its outcome.
    pub(crate) async fn land(&self, name: &str, script: &str) -> LandOutcome {
        let landing = self.open().await;
        let (worktree, _) = self.submit(&landing, name, script).await;
        let outcome = landing.outcome(name).await.unwrap();
        worktree.release().await.unwrap();
        landing.close().await;
        outcome
    }

    /// The subjects on `main`, oldest first.
    pub(crate) fn log(&self) -> String {
        self.sh("git log --reverse --first-parent --format=%s main").replace('\n', " ")
    }

    pub(crate) fn checks(&self) -> Vec<String> {
        self.sh("cat ~/checks 2>/dev/null || true").lines().map(str::to_owned).collect()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.home.join(name).exists()
    }
}

pub(crate) fn squash(work: &Work, subject: &str) -> Change {
    Change::squash(work, &Message::new(subject, ""))
}

pub(crate) async fn resubmit(landing: &Landing, id: &str, work: &Work) -> LandOutcome {
    landing.submit(id, squash(work, id)).await.unwrap();
    landing.outcome(id).await.unwrap()
}

#[track_caller]
pub(crate) fn assert_landed(outcome: LandOutcome) {
    assert!(matches!(outcome, LandOutcome::Landed { .. }), "{outcome:?}");
}

#[track_caller]
pub(crate) fn assert_stuck(outcome: LandOutcome, words: &str) {
    assert!(
        matches!(&outcome, LandOutcome::Stuck { reason } if reason.contains(words)),
        "{outcome:?}"
    );
}
